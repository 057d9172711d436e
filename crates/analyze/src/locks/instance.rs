//! What has been seen of one lock.

use holdup_trace::{FutexId, KernelLockId, StackId, ThreadId};
use rustc_hash::FxHashMap;

use super::LockKind;
use super::blame::{Charge, Queue};
use crate::distribution::Distribution;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Object {
    Futex(FutexId),
    Kernel(KernelLockId),
}

/// A kernel stack, which only a kernel lock's site has, and a user stack.
pub(super) type Site = (Option<StackId>, Option<StackId>);

/// One object, as one kind of lock.
pub(super) struct Instance {
    pub object: Object,
    pub kind: LockKind,
    pub queue: Queue,
    pub waiters: FxHashMap<Site, Distribution>,
    pub holders: FxHashMap<StackId, Charge>,
    pub threads: FxHashMap<ThreadId, Share>,
    /// The part of the waits that came after a wakeup, and the part of that behind another task.
    pub runnable_ns: u64,
    pub queued_ns: u64,
    pub uses: Uses,
}

/// One thread's part in a lock's contention.
#[derive(Clone, Copy, Default)]
pub(super) struct Share {
    pub sleeps: u64,
    pub waits: u64,
    pub wait_ns: u64,
    pub max_wait_ns: u64,
    pub caused_ns: u64,
}

/// What tells a lock from a signal.
#[derive(Clone, Copy, Default)]
pub(super) struct Uses {
    pub sleeps: u64,
    pub sleeps_expecting_two: u64,
    pub releases: u64,
    pub releases_by_waiters: u64,
}

impl Instance {
    pub fn new(object: Object, kind: LockKind) -> Self {
        let (queue, waiters, holders, threads, runnable_ns, queued_ns, uses) = Default::default();
        Self { object, kind, queue, waiters, holders, threads, runnable_ns, queued_ns, uses }
    }

    pub fn add_wait(&mut self, thread: ThreadId, site: Site, ns: u64) {
        self.waiters.entry(site).or_default().add(ns);
        let share = self.threads.entry(thread).or_default();
        share.waits += 1;
        share.wait_ns = share.wait_ns.saturating_add(ns);
        share.max_wait_ns = share.max_wait_ns.max(ns);
    }
}

/// Measured holds.
#[derive(Clone, Copy, Default)]
pub(super) struct Holds {
    pub count: u64,
    pub total_ns: u64,
    pub max_ns: u64,
}

impl Holds {
    pub fn merge(self, other: Self) -> Self {
        let (count, total_ns) =
            (self.count.saturating_add(other.count), self.total_ns.saturating_add(other.total_ns));
        Self { count, total_ns, max_ns: self.max_ns.max(other.max_ns) }
    }
}
