//! Findings for locks: what each cost, and which pattern its chains show.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::Facts;
use super::finding::{Evidence, Finding, FindingKind};
use super::machine;
use super::pattern::Pattern;
use crate::blame::State;
use crate::figures::units::{counted, estimate, percent};
use crate::figures::{add, is_notable, sum};
use crate::model::{Chain, Lock, Object, ObjectKind, Root};
use crate::names::{Class, LockId};
use crate::runtimes::{self, Cause, LockKind, kernel, ruby};
use crate::thresholds::*;
use crate::timeline::Task;

/// A class has two if it is a read/write lock. The costlier comes first.
fn sides<'f, 'a>(id: LockId, facts: &Facts<'f, 'a>) -> Vec<&'f Lock<'a>> {
    facts.locks.iter().filter(|it| it.id == id).collect()
}

/// With `needs_cpu`, it is a finding only by the time in which its holders had no CPU.
pub(super) fn finding<'a>(
    id: LockId,
    needs_cpu: bool,
    facts: &Facts<'_, 'a>,
) -> Option<Finding<'a>> {
    let class = facts.model.naming.class(id);
    // A side that is hardly waited for does not make it a wait for both.
    let lock = match sides(id, facts)[..] {
        [main, other] if is_notable(other.wait_ns, main.wait_ns) => {
            let both = facts.model.summer().sum_up(class, &Vec::from_iter(&class.members))?;
            Lock { kind: main.kind, ..both }
        }
        [main, ..] => main.clone(),
        [] => return None,
    };
    let finding = describe(lock, class, starves_writer(id, facts), facts);
    let is_cpus_fault = match finding.pattern {
        Some(Pattern::PriorityInversion) => false,
        Some(Pattern::HolderPreempted) => true,
        _ => needs_cpu && machine::is_busy_with_others(facts.model),
    };
    Some(Finding {
        kind: if is_cpus_fault { FindingKind::Cpu } else { FindingKind::Lock },
        ..finding
    })
}

/// The chain begins with a wait for either side of the lock.
fn is_for(chain: &Chain, lock: &Lock) -> bool {
    chain.steps.first().is_some_and(|it| it.lock_id == Some(lock.id))
}

fn describe<'a>(
    lock: Lock<'a>,
    class: &Class,
    is_starved: bool,
    facts: &Facts<'_, 'a>,
) -> Finding<'a> {
    let waiters: BTreeSet<_> = lock.threads.iter().map(|it| it.id).collect();
    let lives = sum(facts
        .threads
        .iter()
        .filter(|it| waiters.contains(&it.id))
        .map(|it| it.times.life_ns()));
    let whose = if waiters.len() == 1 { "its" } else { "their" };
    let share = (lives >= lock.wait_ns)
        .then(|| format!(" ({} of {whose} time)", percent(lock.wait_ns, lives)));
    let (about, waiting) = if lock.estimated_ns > lock.wait_ns / 2 {
        ("an estimated ", "spinning")
    } else {
        ("", "waiting")
    };
    let title = format!(
        "{} cost {about}{} of {waiting} in {}{}",
        lock.title(),
        estimate(lock.wait_ns, lock.error_ns),
        counted(
            waiters.len() as u64,
            Task::of(waiters.first().copied(), facts.model.tables).noun()
        ),
        share.unwrap_or_default()
    );
    let (pattern, chain) = if is_starved {
        (Some(Pattern::StarvedWriter), None)
    } else {
        diagnose(&lock, facts.chains)
    };
    let kind = if lock.kind.is_on_file() { ObjectKind::FileLock } else { ObjectKind::Lock };
    let (lost_ns, name, chain) = (lock.wait_ns, Some(lock.name.clone()), chain.cloned());
    let finding = Finding::new(FindingKind::Lock, title, lost_ns, Evidence::Lock(Box::new(lock)))
        .with_pattern(pattern);
    // Nobody can split a lock that is not theirs, or move work out of it.
    let member = &class.members[0];
    let own_advice =
        member.primitive.advice.or(member.is_in_kernel.then(|| kernel::advice(&class.name)));
    let is_about_the_lock = !matches!(pattern, Some(Pattern::QuotaThrottling | Pattern::Stopped));
    let holder = chain.as_ref().and_then(|it| it.steps.last()).filter(|_| is_about_the_lock);
    let is_behind_gvl = |chain: &Chain| {
        let ends = chain.steps.first().zip(chain.steps.last());
        chain.root == Root::Cpu
            && ends
                .is_some_and(|(waiter, last)| ruby::is_outside_section(&waiter.stack, &last.stack))
    };
    let meaning =
        match member.primitive.is_passed_with_gvl && chain.as_ref().is_some_and(is_behind_gvl) {
            true => Some(&runtimes::GVL_BEHIND_LOCK),
            false => holder.and_then(|it| runtimes::meaning(&it.stack)),
        };
    let finding = Finding {
        object: Some(Object { kind, name: name.clone(), group: None }),
        lock: name,
        chain,
        advice: own_advice.filter(|_| is_about_the_lock).or(finding.advice),
        ..finding
    };
    finding.with_meaning(meaning)
}

/// The pattern with the largest share, and the costliest chain that shows it.
fn diagnose<'c, 'a>(
    lock: &Lock,
    chains: &'c [Chain<'a>],
) -> (Option<Pattern>, Option<&'c Chain<'a>>) {
    let is_own = |chain: &&Chain| is_for(chain, lock);
    let mut shares: BTreeMap<_, (u64, &Chain)> = BTreeMap::new();
    for chain in chains.iter().filter(is_own) {
        let (ns, shown) = shares.entry(pattern(chain, lock)).or_insert((0, chain));
        add(ns, chain.lost_ns);
        if shown.root == Root::RunQueue
            && chain.root != Root::RunQueue
            && is_notable(chain.lost_ns, shown.lost_ns)
        {
            *shown = chain;
        }
    }
    // Long work is bound to be preempted, but it does not make anyone yield.
    let is_stretch = |chain: &&Chain| {
        pattern(chain, lock) == Some(Pattern::HolderPreempted)
            && chain.steps.get(1).is_some_and(|holder| !holder.has_yielded)
    };
    let stretch = sum(chains.iter().filter(is_own).filter(is_stretch).map(|it| it.lost_ns));
    if let Some((ns, _)) =
        shares.get_mut(&Some(Pattern::WorkUnderLock)).filter(|it| it.0 >= stretch / MAX_STRETCH)
    {
        add(ns, stretch);
    }
    let known =
        shares.iter().filter(|(pattern, _)| pattern.is_some()).max_by_key(|(_, (ns, _))| *ns);
    match known.filter(|(_, (ns, _))| *ns as f64 >= lock.wait_ns as f64 * PATTERN_SHARE) {
        Some((pattern, (_, chain))) => (*pattern, Some(chain)),
        None => (None, chains.iter().find(is_own).filter(|it| it.steps.len() > 1)),
    }
}

/// A writer waits long while readers hardly do, and it is not one reader that keeps it out.
pub(super) fn starves_writer(id: LockId, facts: &Facts) -> bool {
    let (sides, places) = (sides(id, facts), facts.model.places());
    let Some(lock) = sides.first() else { return false };
    if lock.kind != LockKind::WriteLock
        || lock.max_wait_ns < Some(facts.model.slow_ns())
        || sides.get(1).is_some_and(|readers| readers.wait_ns as f64 > lock.wait_ns as f64 * LARGE_SHARE)
        || !lock.owners.is_empty()
        // The locks of coroutines let a writer in first.
        || lock.threads.iter().any(|it| Task::of(Some(it.id), facts.model.tables).is_coroutine())
    {
        return false;
    }
    let reader = lock.holding_spots.first().and_then(|it| it.spot.frame.function);
    let is_there = |stack| {
        reader.is_none() || facts.model.tables.frames(stack).any(|it| it.function == reader)
    };
    let writers: BTreeSet<_> = lock.threads.iter().map(|it| it.id).collect();
    let busy = places.steps.iter().filter(|step| {
        step.amount.switches > 1
            && !writers.contains(&step.thread)
            && is_there(places[step.point].place.user_stack)
    });
    lock.waiting_spots
        .iter()
        .all(|it| reader.is_none() || it.spot.and_then(|it| it.frame.function) != reader)
        && busy.map(|step| step.thread).collect::<BTreeSet<_>>().len() > 1
}

fn pattern(chain: &Chain, lock: &Lock) -> Option<Pattern> {
    let [victim, holder, ..] = &chain.steps[..] else {
        return (chain.root == Root::Spinning).then_some(Pattern::Spinning);
    };
    let is_on_socket = holder.object.as_ref().is_some_and(|it| it.kind == ObjectKind::Socket);
    let is_convoy = lock.threads.len() >= CONVOY_THREADS && lock.waits >= CONVOY_WAITS;
    Some(match (holder.state, holder.cause.or(holder.woken_from)) {
        (State::Running, _) if holder.is_doubted => return None,
        (State::Running, _) => Pattern::WorkUnderLock,
        (State::Runnable, _) if chain.root == Root::Handover && lock.backs_off => {
            return Some(Pattern::LongBackoff);
        }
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
        (_, Some(Cause::Stopped)) => Pattern::Stopped,
        (_, Some(Cause::Lock)) => Pattern::NestedLock,
        (
            _,
            Some(Cause::Disk | Cause::PageFault | Cause::Pipe | Cause::Socket | Cause::Terminal),
        ) => Pattern::IoUnderLock,
        (_, Some(Cause::Condition)) if chain.root == Root::Network => Pattern::IoUnderLock,
        // A poll that only times out is a way to sleep, unless it is on a socket.
        (_, Some(Cause::Poll))
            if chain.steps.len() > 2 || chain.root != Root::Sleep || is_on_socket =>
        {
            Pattern::IoUnderLock
        }
        _ => Pattern::SleepUnderLock,
    })
}
