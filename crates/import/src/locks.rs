//! Pairs the kernel's lock events into waits and holds.

use holdup_trace::{
    Definition, EventKind, KernelHold, KernelLock, KernelLockId, KernelLockKind, KernelWait, Place,
    Tables, ThreadId, Time,
};
use rustc_hash::FxHashMap;

/// A thread and a lock. Every CPU has an idle task, so the CPU tells those apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Attempt {
    pub who: Result<ThreadId, u32>,
    pub lock: KernelLockId,
}

#[derive(Default)]
pub struct LockEvents {
    /// By address: its id, and the name that lockdep gave it.
    ids: FxHashMap<u64, (KernelLockId, Vec<u8>)>,
    count: u32,
    waiting: FxHashMap<Attempt, (Time, KernelLockKind, Place)>,
    holding: FxHashMap<Attempt, Vec<Time>>,
}

impl LockEvents {
    /// `class` is lockdep's name, if any. Another name at the same address is another lock.
    pub fn lock(
        &mut self,
        address: u64,
        class: &[u8],
        variable: impl FnOnce() -> Option<String>,
        tables: &mut Tables,
    ) -> KernelLockId {
        if let Some((id, _)) = self.ids.get(&address).filter(|(_, known)| known == class) {
            return *id;
        }
        self.count += 1;
        let id = KernelLockId(self.count);
        let name =
            if class.is_empty() { variable() } else { Some(String::from_utf8_lossy(class).into()) };
        tables.define(Definition::KernelLock(id, KernelLock { address, name }));
        self.ids.insert(address, (id, class.to_vec()));
        id
    }

    /// A mutex begins twice, to spin and then to sleep. That is one wait.
    pub fn begin_wait(&mut self, attempt: Attempt, now: Time, kind: KernelLockKind, place: Place) {
        self.waiting.entry(attempt).or_insert((now, kind, place));
    }

    pub fn end_wait(&mut self, attempt: Attempt, now: Time) -> Option<EventKind> {
        // Lockdep announces an acquisition before the wait for it. The hold starts only now.
        if let Some(start) = self.holding.get_mut(&attempt).and_then(|starts| starts.last_mut()) {
            *start = now;
        }
        let (start, kind, place) = self.waiting.remove(&attempt)?;
        let thread = attempt.who.unwrap_or(ThreadId::IDLE);
        Some(EventKind::KernelWait(KernelWait {
            thread,
            lock: attempt.lock,
            kind,
            wait_ns: now.since(start),
            place,
            owner: None,
        }))
    }

    pub fn acquire(&mut self, attempt: Attempt, now: Time) {
        self.holding.entry(attempt).or_default().push(now);
    }

    pub fn release(&mut self, attempt: Attempt, now: Time) -> Option<EventKind> {
        let starts = self.holding.get_mut(&attempt)?;
        let start = starts.pop()?;
        if starts.is_empty() {
            self.holding.remove(&attempt);
        }
        // A wait that was given up ends in a release too.
        let thread = self
            .waiting
            .remove(&attempt)
            .is_none()
            .then_some(attempt.who.unwrap_or(ThreadId::IDLE))?;
        Some(EventKind::KernelHold(KernelHold {
            thread,
            lock: attempt.lock,
            hold_ns: now.since(start),
        }))
    }
}
