//! Waits for the kernel's own locks.
//!
//! A wait is told only as it ends. So each sleeping lock keeps its latest releases, and a wait is
//! split over those that it spans.

use std::collections::VecDeque;

use holdup_trace::{Frame, KernelLockId, KernelWait, Place, StackId, Tables, ThreadId, Time};
use rustc_hash::FxHashMap;

use super::instance::{Instances, Object, Site};
use super::primitive::plain;
use crate::threads::add;
use crate::{Scope, sites};

const MAX_RELEASES: usize = 256;
/// One release wakes all readers, each within this time of the last.
const SAME_RELEASE_NS: u64 = 20_000;
pub(super) const FUTEX_HASH: &str = "futex_hash_bucket";

const UNLOCKS: [&str; 9] = [
    "rwsem_wake",
    "up_read",
    "up_write",
    "downgrade_write",
    "__mutex_unlock_slowpath",
    "mutex_unlock",
    "rt_mutex_slowunlock",
    "rt_mutex_unlock",
    "percpu_up_",
];

/// Spinlocks that have no symbol, by the start of the name of a function that takes no other.
const TAKERS: [(&str, &str); 9] = [
    ("raw_spin_rq_lock", "rq_lock"),
    ("futex_q_lock", FUTEX_HASH),
    ("futex_wake", FUTEX_HASH),
    ("futex_wait_setup", FUTEX_HASH),
    ("futex_unqueue", FUTEX_HASH),
    ("futex_requeue", FUTEX_HASH),
    ("folio_lruvec_lock", "lru_lock"),
    ("__pte_offset_map_lock", "page table lock"),
    ("pte_offset_map_lock", "page table lock"),
];

#[derive(Clone, Copy)]
struct Release {
    time: Time,
    /// When the thread that it woke had the lock, or slept again.
    taken: Time,
    holder: ThreadId,
    site: Site,
}

#[derive(Default)]
pub(super) struct KernelLocks {
    /// Whether each kernel stack that has woken a thread is a release.
    unlocks: FxHashMap<StackId, bool>,
    takes_futex_hash: FxHashMap<Option<StackId>, bool>,
    /// The releases that have woken each thread since its last wait ended.
    wakeups: FxHashMap<ThreadId, VecDeque<Release>>,
    releases: FxHashMap<KernelLockId, VecDeque<Release>>,
}

impl KernelLocks {
    pub fn woken(
        &mut self,
        thread: ThreadId,
        time: Time,
        holder: ThreadId,
        place: Place,
        tables: &Tables,
    ) {
        let Some(stack) = place.kernel_stack else { return };
        if *self
            .unlocks
            .entry(stack)
            .or_insert_with(|| tables.frames(Some(stack)).any(|it| is_unlock(&it)))
        {
            let release =
                Release { time, taken: time, holder, site: (place.kernel_stack, place.user_stack) };
            push(self.wakeups.entry(thread).or_default(), release);
        }
    }

    pub fn forget(&mut self, thread: ThreadId) {
        self.wakeups.remove(&thread);
    }

    pub fn blinded(&mut self) {
        self.wakeups.clear();
        self.releases.clear();
    }

    pub fn waited(
        &mut self,
        wait: &KernelWait,
        now: Time,
        scope: &Scope,
        instances: &mut Instances,
        tables: &Tables,
    ) {
        let began = Time(now.0.saturating_sub(wait.wait_ns));
        if !wait.kind.spins() {
            self.note_releases(wait, began, now);
        }
        if !scope.has_thread(wait.thread) || began > scope.until || now < scope.from {
            return;
        }
        let site = (wait.place.kernel_stack, wait.place.user_stack);
        let is_hash = || name_by_taker(site.0, tables) == Some(FUTEX_HASH);
        let object = match wait.place.futex {
            Some(call) if *self.takes_futex_hash.entry(site.0).or_insert_with(is_hash) => {
                Object::Bucket(wait.lock, call.futex)
            }
            _ => Object::Kernel(wait.lock),
        };
        let index = instances.get(object, plain(wait.kind.into()), tables);
        let (instance, start, end) =
            (&mut instances.all[index], scope.clamp(began), scope.clamp(now));
        instance.add_wait(wait.thread, site, end.since(start));
        wait.owner
            .into_iter()
            .for_each(|owner| instance.owners.entry(owner).or_default().add_wait(end.since(start)));

        let Some(releases) = self.releases.get(&wait.lock) else { return };
        let first = releases.partition_point(|it| it.time <= began);
        // Older releases may have been dropped, and what they caused is then unknown.
        let known =
            if first == 0 && releases.len() == MAX_RELEASES { releases[0].time } else { began };
        let mut since = scope.clamp(known);
        for release in releases.range(first..) {
            let (released, taken) =
                (scope.clamp(release.time).max(since), scope.clamp(release.taken));
            add(
                &mut instance.holders.entry(release.site).or_default().caused_ns,
                released.since(since),
            );
            add(
                &mut instance.threads.entry(release.holder).or_default().caused_ns,
                released.since(since),
            );
            add(&mut instance.runnable_ns, taken.since(released));
            since = taken.max(released);
        }
    }

    fn note_releases(&mut self, wait: &KernelWait, began: Time, now: Time) {
        let Some(wakeups) = self
            .wakeups
            .get_mut(&wait.thread)
            .filter(|it| it.back().is_some_and(|it| it.time >= began))
        else {
            return;
        };
        wakeups.iter_mut().last().into_iter().for_each(|last| last.taken = now);
        let releases = self.releases.entry(wait.lock).or_default();
        for release in wakeups.drain(..).filter(|it| it.time >= began) {
            let is_known = |it: &Release| {
                it.holder == release.holder && it.time.0.abs_diff(release.time.0) < SAME_RELEASE_NS
            };
            if !releases.iter().rev().take(4).any(is_known) {
                push(releases, release);
            }
        }
    }
}

/// Keeps the list in order of time, and bounded.
fn push(releases: &mut VecDeque<Release>, release: Release) {
    if releases.len() == MAX_RELEASES {
        releases.pop_front();
    }
    releases.insert(releases.partition_point(|it| it.time <= release.time), release);
}

pub(super) fn is_unlock(frame: &Frame) -> bool {
    frame.kernel && frame.function.is_some_and(|name| UNLOCKS.iter().any(|it| name.starts_with(it)))
}

pub(super) fn name_by_taker(stack: Option<StackId>, tables: &Tables) -> Option<&'static str> {
    let mut is_plumbing = true;
    let mut near = tables
        .frames(stack)
        .take_while(|frame| std::mem::replace(&mut is_plumbing, sites::is_runtime(frame)));
    near.find_map(|frame| {
        TAKERS
            .iter()
            .find(|(start, _)| frame.function.is_some_and(|it| it.starts_with(start)))
            .map(|it| it.1)
    })
}
