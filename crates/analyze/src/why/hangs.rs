//! The waits that are open when the recording ends: who owns their locks, and which can never end.
//!
//! A long wait alone is never a deadlock. That takes a cycle of owners, or an owner that is gone,
//! read from the locks themselves while all their waiters slept.

use std::collections::BTreeMap;

use holdup_trace::{Owner, OwnerLayout, Ownership, Tables, ThreadId, Time};
use rustc_hash::FxHashSet;

use super::follower::{Follower, Pending};
use super::nodes::End;
use super::results::{Deadlock, DeadlockKind, Stuck};
use crate::locks::{LockKind, Locks, Release};
use crate::threads::sum;
use crate::{Absence, Task, sites};

/// A mutex can be released by another thread than its owner, so an owner that is gone, or is the
/// waiter itself, says nothing until the wait has lasted this long. Nor is a shorter one stuck.
const PATIENCE_NS: u64 = 250_000_000;

pub(super) struct Hang {
    absence: Absence,
    pending: Pending,
    ownership: Option<Ownership>,
}

impl Hang {
    fn ns(&self) -> u64 {
        self.absence.end.since(self.absence.start)
    }

    fn is_old(&self) -> bool {
        self.ns() >= PATIENCE_NS || self.absence.exit.is_some_and(|it| it.found)
    }

    fn owner(&self) -> Option<ThreadId> {
        if let Owner::Recorded(owner) = self.ownership?.owner { Some(owner) } else { None }
    }

    /// The owner without whom it can never go on.
    fn needs(&self) -> Option<ThreadId> {
        self.owner().filter(|_| self.ownership.is_some_and(|it| !it.timed))
    }
}

pub(super) struct Hangs {
    waits: BTreeMap<ThreadId, Hang>,
    deadlocks: Vec<(DeadlockKind, Vec<ThreadId>)>,
}

impl Follower {
    /// Explains what is open, owners first.
    pub(super) fn close_all(&mut self) -> Hangs {
        let (open, mut waits) = (std::mem::take(&mut self.open), BTreeMap::new());
        for absence in open.iter().filter(|it| it.wake.is_none()) {
            let pending = self
                .lives
                .get(&absence.thread)
                .and_then(|life| life.pending)
                .filter(|it| it.sleep.is_some());
            waits.extend(pending.map(|pending| {
                (absence.thread, Hang { absence: *absence, pending, ownership: None })
            }));
        }
        for &(time, ownership) in &self.owners {
            let fits = |hang: &&mut Hang| {
                hang.absence.start < time
                    && hang.pending.sleep.is_some_and(|it| has_layout(it.kind, ownership.layout))
            };
            waits
                .get_mut(&ownership.waiter)
                .filter(fits)
                .into_iter()
                .for_each(|hang| hang.ownership = Some(ownership));
        }
        let hangs = Hangs { deadlocks: deadlocks(&waits), waits };
        let mut unclosed: BTreeMap<_, _> = open.iter().map(|it| (it.thread, it)).collect();
        for absence in
            hangs.deadlocks.iter().flat_map(|it| &it.1).filter_map(|thread| unclosed.remove(thread))
        {
            self.close(absence, End::Deadlock);
        }
        while let Some((&first, _)) = unclosed.first_key_value() {
            let owners =
                std::iter::successors(Some(first), |thread| hangs.waits.get(thread)?.owner());
            let path: Vec<_> = owners.map_while(|thread| unclosed.remove(&thread)).collect();
            for absence in path.into_iter().rev() {
                hangs
                    .waits
                    .get(&absence.thread)
                    .into_iter()
                    .for_each(|hang| self.blame_owner(hang));
                self.close(absence, End::Open);
            }
        }
        for hang in hangs.waits.values().filter(|it| it.absence.selected) {
            if let Some((owner, sleep)) = hang.owner().zip(hang.pending.lock()) {
                let since =
                    self.locks.get(&sleep.lock).and_then(|it| it.last_release).unwrap_or(Time(0));
                self.tracker.add_owner(
                    sleep.instance,
                    owner,
                    hang.absence.end.since(hang.absence.start.max(since)),
                );
            }
        }
        hangs
    }

    /// Nobody has released the lock since its present hold began, so that hold is the owner's.
    fn blame_owner(&mut self, hang: &Hang) {
        let Some((owner, sleep)) = hang.owner().zip(hang.pending.lock()) else { return };
        if let Some(since) = self.locks.get_mut(&sleep.lock).and_then(|it| it.held_since.take()) {
            self.catch_up(owner, hang.absence.end);
            self.add_hold(
                Release { lock: sleep.lock, site: None, since: Time(0) },
                owner,
                (since, hang.absence.end),
            );
        }
    }
}

fn has_layout(kind: LockKind, layout: OwnerLayout) -> bool {
    match layout {
        OwnerLayout::GlibcMutex | OwnerLayout::MutexWord => kind == LockKind::Mutex,
        OwnerLayout::GlibcRwlock => kind.goes_with(LockKind::ReadLock),
        OwnerLayout::Join => kind == LockKind::Join,
    }
}

fn deadlocks(waits: &BTreeMap<ThreadId, Hang>) -> Vec<(DeadlockKind, Vec<ThreadId>)> {
    let (mut found, mut seen, mut orphans) = (Vec::new(), FxHashSet::default(), BTreeMap::new());
    for (&first, hang) in waits {
        let next =
            |thread: &ThreadId| waits.get(thread)?.needs().filter(|it| waits.contains_key(it));
        let path: Vec<_> =
            std::iter::successors(Some(first), next).take_while(|&it| seen.insert(it)).collect();
        match path
            .last()
            .and_then(next)
            .and_then(|again| path.iter().position(|&it| it == again))
            .map(|at| &path[at..])
        {
            Some([alone]) if waits[alone].is_old() => {
                found.push((DeadlockKind::Relock, vec![*alone]))
            }
            Some(cycle @ [_, _, ..]) => found.push((DeadlockKind::Cycle, cycle.to_vec())),
            _ => {}
        }
        if hang.ownership.is_some_and(|it| it.owner == Owner::Gone) && hang.is_old() {
            orphans
                .entry(hang.pending.sleep.map(|it| it.lock))
                .or_insert_with(Vec::new)
                .push(first);
        }
    }
    found.extend(orphans.into_values().map(|waiters| (DeadlockKind::DeadOwner, waiters)));
    found
}

impl Hangs {
    pub fn describe<'a>(
        &self,
        locks: &Locks,
        tables: &'a Tables,
    ) -> (Vec<Deadlock<'a>>, Vec<Stuck<'a>>) {
        let named = |hang: &Hang| locks.names.get(&hang.pending.sleep?.instance);
        let stuck = |hang: &Hang| {
            let stack = tables.site(None, hang.pending.doing.site.1);
            let is_join = hang.pending.sleep.is_some_and(|it| it.kind == LockKind::Join);
            Stuck {
                task: Task::of(Some(hang.absence.thread), tables),
                lock: named(hang).filter(|_| !is_join).map(|it| it.exactly()),
                kind: hang.pending.sleep.map_or(LockKind::Futex, |it| it.kind),
                wait_ns: hang.ns(),
                owner: hang.owner().map(|it| Task::of(Some(it), tables)),
                owner_tid: hang.ownership.map(|it| it.tid),
                spot: sites::spot_of(&stack),
                stack,
            }
        };
        let deadlock = |(kind, threads): &(DeadlockKind, Vec<ThreadId>)| {
            let members = || threads.iter().map(|thread| &self.waits[thread]);
            let in_it: FxHashSet<_> =
                members().filter_map(|it| Some(it.pending.sleep?.lock)).collect();
            let all: Vec<_> = self
                .waits
                .values()
                .filter(|it| it.pending.lock().is_some_and(|it| in_it.contains(&it.lock)))
                .collect();
            let waits: Vec<_> = members().map(stuck).collect();
            let mut names: Vec<_> = waits.iter().filter_map(|it| it.lock.clone()).collect();
            names.dedup();
            all.iter().any(|it| it.absence.selected).then(|| Deadlock {
                kind: *kind,
                threads: waits.iter().map(|it| it.task.tid).collect(),
                locks: names,
                lost_ns: sum(all.iter().map(|it| it.ns())),
                others: all.iter().filter(|it| !threads.contains(&it.absence.thread)).count()
                    as u64,
                classes: members().filter_map(|it| Some(named(it)?.class.to_string())).collect(),
                waits,
            })
        };
        let mut deadlocks: Vec<_> = self.deadlocks.iter().filter_map(deadlock).collect();
        deadlocks.sort_by_key(|it| std::cmp::Reverse(it.lost_ns));

        let in_deadlock: FxHashSet<_> = self.deadlocks.iter().flat_map(|it| &it.1).collect();
        // A semaphore or a bare futex that nobody has released may be a lock or a signal.
        let is_stuck = |hang: &&Hang| {
            hang.pending.lock().is_some()
                && hang.is_old()
                && hang.absence.selected
                && !in_deadlock.contains(&hang.absence.thread)
        };
        let mut others: Vec<_> = self.waits.values().filter(is_stuck).map(stuck).collect();
        others.sort_by_key(|it| (it.kind.is_ambiguous(), std::cmp::Reverse(it.wait_ns)));
        (deadlocks, others)
    }
}
