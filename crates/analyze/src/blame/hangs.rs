//! Decides which of the waits that are open at one moment can never end.
//!
//! A long wait alone is never a deadlock. That takes proof, and waits that have no timeout: a cycle
//! of owners or an owner that is gone, read from the locks themselves; a signal handler in the call
//! that it interrupted; or a process in which every thread waits for another.

use std::collections::{BTreeMap, BTreeSet};

use holdup_trace::{Owner, Ownership, Tables, ThreadId, Time};
use serde::Serialize;

use super::judge::Judge;
use crate::runtimes::{self, LockKind};
use crate::thresholds::PATIENCE_NS;
use crate::waits::Wait;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DeadlockKind {
    Cycle,
    Relock,
    DeadOwner,
    /// No thread of the process is left to wake another.
    Standstill,
}

/// A thread that is asleep on a futex. The wait's ends are at the moment of the look.
#[derive(Clone, Copy)]
pub struct Hang {
    pub wait: Wait,
    pub ownership: Option<Ownership>,
    /// Nobody has released its lock since then.
    pub quiet_since: Time,
}

impl Hang {
    pub fn is_old(&self) -> bool {
        self.wait.found || self.wait.ended.since(self.wait.began) >= PATIENCE_NS
    }

    pub fn owner(&self) -> Option<ThreadId> {
        if let Owner::Recorded(owner) = self.ownership?.owner { Some(owner) } else { None }
    }

    /// The owner without whom it can never go on.
    fn needs(&self) -> Option<Owner> {
        self.ownership.filter(|it| !it.timed).map(|it| it.owner)
    }
}

/// Of one look.
#[derive(Default)]
pub struct Hangs {
    pub waits: BTreeMap<ThreadId, Hang>,
    pub deadlocks: Vec<(DeadlockKind, Vec<ThreadId>)>,
}

impl Hangs {
    /// `processes` has all threads of each process whose threads are all known.
    pub fn new(
        waits: BTreeMap<ThreadId, Hang>,
        processes: &[Vec<ThreadId>],
        judge: Judge,
        tables: &Tables,
    ) -> Self {
        let mut hangs = Self { waits, deadlocks: Vec::new() };
        hangs.find_cycles();
        hangs.find_hopeless(judge, tables);
        let explained: BTreeSet<_> = hangs.deadlocks.iter().flat_map(|it| it.1.clone()).collect();
        for threads in processes.iter().filter(|all| !all.iter().any(|it| explained.contains(it))) {
            let stuck = hangs.standstill(threads, judge).filter(|it| !it.is_empty());
            hangs.deadlocks.extend(stuck.map(|it| (DeadlockKind::Standstill, it)));
        }
        hangs
    }

    fn find_cycles(&mut self) {
        let next = |thread: &ThreadId| match self.waits.get(thread)?.needs()? {
            Owner::Recorded(owner) => self.waits.contains_key(&owner).then_some(owner),
            _ => None,
        };
        let mut seen = BTreeSet::new();
        for &first in self.waits.keys() {
            let path: Vec<_> = std::iter::successors(Some(first), next)
                .take_while(|&it| seen.insert(it))
                .collect();
            let again = path
                .last()
                .and_then(next)
                .and_then(|again| path.iter().position(|&it| it == again));
            match again.map(|at| &path[at..]) {
                Some([alone]) if self.waits[alone].is_old() => {
                    self.deadlocks.push((DeadlockKind::Relock, vec![*alone]))
                }
                Some(cycle @ [_, _, ..]) => {
                    self.deadlocks.push((DeadlockKind::Cycle, cycle.to_vec()))
                }
                _ => {}
            }
        }
    }

    fn find_hopeless(&mut self, judge: Judge, tables: &Tables) {
        let mut orphans = BTreeMap::<_, Vec<_>>::new();
        for (&thread, hang) in self.waits.iter().filter(|(_, it)| it.is_old()) {
            let point = &judge.places[hang.wait.point];
            if hang.needs() == Some(Owner::Gone) {
                orphans.entry(point.object).or_default().push(thread);
            } else if hang.wait.endless
                && point.primitive.kind == LockKind::Mutex
                && point.primitive.owners.is_empty()
                && runtimes::is_interrupted_call(&tables.site(None, point.place.user_stack))
            {
                self.deadlocks.push((DeadlockKind::Relock, vec![thread]));
            }
        }
        self.deadlocks.extend(orphans.into_values().map(|it| (DeadlockKind::DeadOwner, it)));
    }

    /// Those of the threads that wait for a lock, if none of them can ever be woken.
    fn standstill(&self, threads: &[ThreadId], judge: Judge) -> Option<Vec<ThreadId>> {
        let mut at_locks = Vec::new();
        for &thread in threads {
            let wait = self.waits.get(&thread).filter(|it| it.wait.endless && it.is_old())?.wait;
            let (point, is_lock) = (&judge.places[wait.point], judge.is_lock(wait.point));
            // Another process can wake a shared futex, and a signal handler can post a semaphore.
            let is_from_within = point.primitive.kind == LockKind::Join
                || !point.place.futex?.shared
                    && (is_lock || point.primitive.kind != LockKind::Semaphore);
            is_from_within.then_some(())?;
            at_locks.extend(is_lock.then_some(thread));
        }
        Some(at_locks)
    }
}
