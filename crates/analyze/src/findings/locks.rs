//! A finding for a lock: what it cost, and which pattern its chains show.

use std::collections::{BTreeMap, BTreeSet};

use holdup_trace::Tables;

use super::{Evidence, Finding, FindingKind, Pattern};
use crate::Cause;
use crate::locks::{Lock, LockKind, State};
use crate::tally::Tally;
use crate::threads::{Threads, add, sum};
use crate::units::{counted, duration, percent};
use crate::why::{Chain, Deadlock, DeadlockKind, Root};

/// A pattern is named if it has this share of the lock's waiting.
const MAIN_PERCENT: u64 = 35;
/// Long work is bound to be preempted. That is the fault only if it adds this many times as much.
const MAX_STRETCH: u64 = 3;
/// A convoy is many threads taking many turns.
const CONVOY: (usize, u64) = (3, 40);
/// Nice values this far apart give one thread three times the other's CPU time.
const INVERSION: i16 = 5;
const STARVED_NS: u64 = 50_000_000;

pub(super) struct Context<'c, 'a> {
    pub threads: &'c Threads,
    pub tally: &'c Tally,
    pub chains: &'c [Chain<'a>],
    /// What readers waited, by the address of each read/write lock's class.
    pub reading_ns: BTreeMap<u64, u64>,
    pub tables: &'a Tables,
}

impl<'a> Context<'_, 'a> {
    pub fn finding(&self, lock: Lock<'a>) -> Finding<'a> {
        let lives = lock
            .threads
            .iter()
            .filter_map(|it| self.threads.accounts.get(&it.id))
            .map(|it| it.times.life_ns());
        let (lives, whose) = (sum(lives), if lock.threads.len() == 1 { "its" } else { "their" });
        let share = (lives >= lock.wait_ns)
            .then(|| format!(" ({} of {whose} time)", percent(lock.wait_ns, lives)));
        let (cost, waiters) =
            (duration(lock.wait_ns), counted(lock.threads.len() as u64, "thread"));
        let (about, waiting) = if lock.estimated_ns > lock.wait_ns / 2 {
            ("an estimated ", "spinning")
        } else {
            ("", "waiting")
        };
        let title = format!(
            "{} cost {about}{cost} of {waiting} in {waiters}{}",
            lock.title(),
            share.unwrap_or_default()
        );

        let (pattern, chain) = self.diagnose(&lock);
        let (lost_ns, name) = (lock.wait_ns, Some(lock.name.clone()));
        let finding = Finding {
            lock: name,
            chain: chain.cloned(),
            ..Finding::new(FindingKind::Lock, title, lost_ns, Evidence::Lock(Box::new(lock)))
        };
        finding.with_pattern(pattern)
    }

    /// The pattern with the largest share, and the costliest chain that shows it.
    fn diagnose(&self, lock: &Lock) -> (Option<Pattern>, Option<&Chain<'a>>) {
        let is_own = |chain: &&Chain| {
            chain.steps.first().is_some_and(|it| {
                it.lock.as_ref() == Some(&lock.class) && it.kind == Some(lock.kind)
            })
        };
        let mut shares: BTreeMap<_, (u64, &Chain)> = BTreeMap::new();
        for chain in self.chains.iter().filter(is_own) {
            let (ns, shown) = shares.entry(pattern(chain, lock)).or_insert((0, chain));
            add(ns, chain.lost_ns);
            // A busy machine stretches every hold, but is not why there is one.
            if shown.root == Root::RunQueue
                && chain.lost_ns >= shown.lost_ns / 20
                && chain.root != Root::RunQueue
            {
                *shown = chain;
            }
        }
        let part = |percent| lock.wait_ns / 100 * percent;
        let preempted = Some(Pattern::HolderPreempted);
        if let Some(&(stretch, _)) = shares.get(&preempted)
            && let Some((ns, _)) = shares
                .get_mut(&Some(Pattern::WorkUnderLock))
                .filter(|it| it.0 >= stretch / MAX_STRETCH)
        {
            add(ns, stretch);
        }
        let known =
            shares.iter().filter(|(pattern, _)| pattern.is_some()).max_by_key(|(_, (ns, _))| *ns);
        match known.filter(|(_, (ns, _))| *ns >= part(MAIN_PERCENT)) {
            _ if self.is_starved(lock) => (Some(Pattern::StarvedWriter), None),
            Some((pattern, (_, chain))) => (*pattern, Some(chain)),
            None => (None, self.chains.iter().find(is_own).filter(|it| it.steps.len() > 1)),
        }
    }

    /// A writer waits long while readers hardly do, and it is not one reader that keeps it out.
    fn is_starved(&self, lock: &Lock) -> bool {
        let reading_ns = sum(lock
            .addresses
            .iter()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .filter_map(|it| self.reading_ns.get(it).copied()));
        if lock.kind != LockKind::WriteLock
            || lock.max_wait_ns < Some(STARVED_NS)
            || reading_ns > lock.wait_ns / 4
            || !lock.owners.is_empty()
        {
            return false;
        }
        let reader = lock.holding_spots.first().and_then(|it| it.spot.frame.function);
        let is_writer = |thread| lock.threads.iter().any(|it| it.id == thread);
        let is_there =
            |stack| reader.is_none() || self.tables.frames(stack).any(|it| it.function == reader);
        let busy = self.tally.shapes.iter().filter(|(shape, (amount, _))| {
            amount.switches > 1 && !is_writer(shape.thread) && is_there(shape.place.user_stack)
        });
        lock.waiting_spots
            .iter()
            .all(|it| reader.is_none() || it.spot.and_then(|it| it.frame.function) != reader)
            && busy.map(|(shape, _)| shape.thread).collect::<BTreeSet<_>>().len() > 1
    }
}

fn pattern(chain: &Chain, lock: &Lock) -> Option<Pattern> {
    let [victim, holder, ..] = &chain.steps[..] else {
        return (chain.root == Root::Spinning).then_some(Pattern::Spinning);
    };
    let is_convoy = lock.threads.len() >= CONVOY.0 && lock.waits >= CONVOY.1;
    Some(match (holder.state, holder.cause.or(holder.woken_from)) {
        (State::Running, _) => Pattern::WorkUnderLock,
        (State::Runnable, _) if chain.root == Root::Handover => {
            return is_convoy.then_some(Pattern::LockConvoy);
        }
        (State::Runnable, _) if chain.root == Root::Quota => Pattern::QuotaThrottling,
        (State::Runnable, _)
            if i16::from(holder.niceness) - i16::from(victim.niceness) >= INVERSION =>
        {
            Pattern::PriorityInversion
        }
        (State::Runnable, None) => Pattern::HolderPreempted,
        (_, Some(Cause::Lock)) => Pattern::NestedLock,
        (
            _,
            Some(Cause::Disk | Cause::PageFault | Cause::Pipe | Cause::Socket | Cause::Terminal),
        ) => Pattern::IoUnderLock,
        (_, Some(Cause::Poll)) if chain.steps.len() > 2 || chain.root != Root::Sleep => {
            Pattern::IoUnderLock
        }
        _ => Pattern::SleepUnderLock,
    })
}

pub(super) fn deadlock<'a>(deadlock: &Deadlock<'a>) -> Finding<'a> {
    let pattern = match deadlock.kind {
        DeadlockKind::Cycle => Pattern::LockCycle,
        DeadlockKind::Relock => Pattern::Relock,
        DeadlockKind::DeadOwner => Pattern::DeadOwner,
    };
    let finding = Finding::new(
        FindingKind::Deadlock,
        deadlock.title(),
        deadlock.lost_ns,
        Evidence::Deadlock(deadlock.clone()),
    );
    Finding {
        lock: deadlock.locks.first().cloned(),
        pattern: Some(pattern),
        advice: Some(pattern.words().1),
        ..finding
    }
}
