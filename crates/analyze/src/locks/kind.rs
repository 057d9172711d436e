//! What kind of thing a futex belongs to, told from the frames above the call.

use holdup_trace::{Frame, FutexCall, FutexOp, KernelLockKind};
use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LockKind {
    Mutex,
    ReadLock,
    WriteLock,
    Semaphore,
    Once,
    Futex,
    Condvar,
    Barrier,
    Join,
    Spinlock,
    RwsemRead,
    RwsemWrite,
    RtMutex,
    PerCpuRead,
    PerCpuWrite,
    Unknown,
}

use LockKind::*;

/// Each kind's name for `--type` and JSON, and in a sentence.
const NAMES: [(LockKind, &str, &str); 16] = [
    (Mutex, "mutex", "Mutex"),
    (ReadLock, "rwlock:R", "Read lock"),
    (WriteLock, "rwlock:W", "Write lock"),
    (Semaphore, "semaphore", "Semaphore"),
    (Once, "once", "One-time initialiser"),
    (Futex, "futex", "Lock"),
    (Condvar, "condvar", "Condition variable"),
    (Barrier, "barrier", "Barrier"),
    (Join, "join", "Join"),
    (Spinlock, "spinlock", "Spinlock"),
    (RwsemRead, "rwsem:R", "Read semaphore"),
    (RwsemWrite, "rwsem:W", "Write semaphore"),
    (RtMutex, "rtmutex", "Real-time mutex"),
    (PerCpuRead, "pcpu-sem:R", "Per-CPU read semaphore"),
    (PerCpuWrite, "pcpu-sem:W", "Per-CPU write semaphore"),
    (Unknown, "unknown", "Lock"),
];

/// By a part of a function's name. The innermost frame that matches decides.
const PRIMITIVES: &[(&str, LockKind)] = &[
    ("pthread_mutex_", Mutex),
    ("lll_lock_wait", Mutex),
    ("mtx_lock", Mutex),
    ("mtx_timedlock", Mutex),
    ("Mutex::lock_contended", Mutex),
    ("Mutex>::lock_contended", Mutex),
    ("pthread_rwlock_rdlock", ReadLock),
    ("pthread_rwlock_timedrdlock", ReadLock),
    ("pthread_rwlock_clockrdlock", ReadLock),
    ("::read_contended", ReadLock),
    ("pthread_rwlock_wrlock", WriteLock),
    ("pthread_rwlock_timedwrlock", WriteLock),
    ("pthread_rwlock_clockwrlock", WriteLock),
    ("::write_contended", WriteLock),
    ("sem_wait", Semaphore),
    ("sem_timedwait", Semaphore),
    ("sem_clockwait", Semaphore),
    ("pthread_once", Once),
    ("call_once_slow", Once),
    ("__cxa_guard_acquire", Once),
    ("::Once::call", Once),
    ("::Once>::call", Once),
    ("pthread_cond_", Condvar),
    ("cnd_wait", Condvar),
    ("cnd_timedwait", Condvar),
    ("Condvar::wait", Condvar),
    ("Condvar>::wait", Condvar),
    ("thread::park", Condvar),
    ("Thread::park", Condvar),
    ("Thread>::park", Condvar),
    ("Parker::park", Condvar),
    ("_M_futex_wait_until", Condvar),
    ("pthread_barrier_", Barrier),
    ("pthread_join", Join),
    ("pthread_timedjoin", Join),
    ("pthread_clockjoin", Join),
    ("thrd_join", Join),
    ("__atomic_wait", Condvar),
];

/// A primitive is never further than this from its system call. A frame further out is a
/// caller, such as the `pthread_once` whose initialiser takes a lock of its own.
const MAX_DEPTH: usize = 6;

const GLIBC: [&str; 4] = ["libc.so.6", "libc-2", "libpthread.so.0", "libpthread-2"];

impl LockKind {
    pub(crate) fn of<'a>(call: Option<FutexCall>, frames: impl Iterator<Item = Frame<'a>>) -> Self {
        let mut depth = 0;
        let mut near = frames.take_while(|frame| {
            depth += usize::from(!frame.inlined);
            depth <= MAX_DEPTH
        });
        let named = near.find_map(|frame| {
            let (function, is_glibc) = (
                frame.function?,
                frame.module_name().is_some_and(|it| GLIBC.iter().any(|name| it.starts_with(name))),
            );
            PRIMITIVES
                .iter()
                .find(|(part, _)| function.contains(part))
                .map(|(_, kind)| (*kind, is_glibc))
        });
        let (op, expects_two) = (call.map(|it| it.op), call.is_some_and(|it| it.expects_two));
        match named {
            _ if op == Some(FutexOp::LockPi) => Mutex,
            // glibc waits for the condition with a bitset, and then retakes the mutex without.
            Some((Condvar, true)) if op == Some(FutexOp::Wait) && expects_two => Mutex,
            Some((kind, _)) => kind,
            None => Futex,
        }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        NAMES.iter().map(|(kind, ..)| *kind)
    }

    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    pub fn noun(self) -> &'static str {
        NAMES[self as usize].2
    }

    /// Waiting for it is waiting for something to happen, and no thread holds it.
    pub fn is_event(self) -> bool {
        matches!(self, Condvar | Barrier | Join)
    }

    /// Programs use it both as a lock and as a signal.
    pub(crate) fn is_ambiguous(self) -> bool {
        matches!(self, Semaphore | Futex)
    }
}

impl From<KernelLockKind> for LockKind {
    fn from(kind: KernelLockKind) -> Self {
        match kind {
            KernelLockKind::Spinlock => Spinlock,
            KernelLockKind::RwlockRead => ReadLock,
            KernelLockKind::RwlockWrite => WriteLock,
            KernelLockKind::RwsemRead => RwsemRead,
            KernelLockKind::RwsemWrite => RwsemWrite,
            KernelLockKind::Mutex => Mutex,
            KernelLockKind::RtMutex => RtMutex,
            KernelLockKind::PerCpuRead => PerCpuRead,
            KernelLockKind::PerCpuWrite => PerCpuWrite,
            KernelLockKind::Semaphore => Semaphore,
            KernelLockKind::Unknown => Unknown,
        }
    }
}

impl Serialize for LockKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_are_in_the_order_of_the_kinds() {
        assert!(LockKind::all().enumerate().all(|(index, kind)| kind as usize == index));
    }
}
