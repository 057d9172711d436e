//! Findings for locks: what each cost, and which pattern its chains show.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::finding::{Evidence, Facts, Finding, FindingKind};
use super::pattern::Pattern;
use crate::blame::{DeadlockKind, State};
use crate::figures::units::{counted, duration, percent};
use crate::figures::{add, sum};
use crate::model::{Chain, Deadlock, Lock, Object, ObjectKind, Root, Space, Stuck};
use crate::names::Class;
use crate::runtimes::{Cause, LockKind, kernel};
use crate::thresholds::*;
use crate::timeline::Task;

/// One for each deadlock, one for each process's other stuck threads, and one for each other class.
/// Those in `stalling` matter however little they cost.
pub(super) fn find<'a>(facts: &Facts<'_, 'a>, stalling: &[&str]) -> Vec<Finding<'a>> {
    let mut sides = FxHashMap::<_, Vec<_>>::default();
    for lock in facts.locks.iter().filter(|it| it.contention) {
        sides.entry((&*lock.class, lock.kind.family())).or_default().push(lock);
    }
    let deadlocked: BTreeSet<_> = facts
        .deadlocks
        .iter()
        .flat_map(|it| &it.waits)
        .filter_map(|it| it.class.as_deref())
        .collect();
    let (mut findings, mut stuck) =
        (Vec::from_iter(facts.deadlocks.iter().map(deadlock)), BTreeMap::<_, Vec<_>>::new());
    let mut summer = None;
    for class in facts
        .model
        .naming
        .classes
        .iter()
        .filter(|it| it.members[0].is_lock && !deadlocked.contains(&*it.name))
    {
        let Some(sides) = sides.remove(&(&*class.name, class.members[0].primitive.kind.family()))
        else {
            continue;
        };
        if !matters(&sides, stalling.contains(&&*class.name), facts) {
            continue;
        }
        let is_starved = is_starved(&sides, facts);
        let waits = facts
            .stuck
            .iter()
            .filter(|it| it.class.as_deref() == Some(&class.name) && it.is_at_lock);
        if !is_starved
            && waits.clone().any(|it| it.is_unusual && it.owner_tid.is_none() && it.owner.is_none())
        {
            waits.for_each(|it| stuck.entry(it.task.pid).or_default().push(it.clone()));
            continue;
        }
        // A side that is hardly waited for does not make it a wait for both.
        let lock = match sides[..] {
            [main, other] if other.wait_ns > main.wait_ns / BEHIND_SHARE => {
                let members = Vec::from_iter(&class.members);
                summer
                    .get_or_insert_with(|| facts.model.summer())
                    .sum_up(class, &members)
                    .map(|it| Lock { kind: main.kind, ..it })
            }
            _ => sides.first().map(|&it| it.clone()),
        };
        findings.extend(lock.map(|lock| finding(lock, class, is_starved, facts)));
    }
    findings.extend(stuck.into_values().map(hang));
    findings
}

/// On a busy machine, any lock is now and then held by, or handed to, a thread without a CPU.
fn matters(sides: &[&Lock], is_stalling: bool, facts: &Facts) -> bool {
    let ns = sum(sides.iter().map(|it| it.wait_ns));
    let is_for_cpu = |chain: &&Chain| {
        matches!(chain.root, Root::RunQueue | Root::Handover)
            && is_for(chain, sides[0])
            && matches!(
                pattern(chain, sides[0]),
                None | Some(Pattern::HolderPreempted | Pattern::LockConvoy)
            )
    };
    let own_ns = || {
        let for_cpu_ns = sum(facts.chains.iter().filter(is_for_cpu).map(|it| it.lost_ns));
        // The kernel does not say who reads under its locks, and those may have had no CPU either.
        let doubted = sides.iter().filter(|it| for_cpu_ns > 0 && it.space == Space::Kernel);
        let doubted = doubted.map(|it| it.unknown_ns()).chain([sides[0].stolen_ns()]);
        ns.saturating_sub(for_cpu_ns).saturating_sub(sum(doubted))
    };
    let floor_ns = BUSY_MACHINE.0.min(facts.model.quality.duration_ns / BUSY_MACHINE.1);
    // Each brief collision on a lock that is tried for costs a whole sleep.
    let is_trifle =
        sides[0].backs_off && sides[0].max_wait_ns < Some(LONG_SLEEP_NS) && ns < floor_ns;
    is_stalling && (ns >= floor_ns || own_ns() >= ns / 2)
        || facts.passes(&LOCK, ns)
            && !is_trifle
            && (ns >= floor_ns || facts.passes(&LOCK, own_ns()))
}

/// The chain begins with a wait for either side of the lock.
fn is_for(chain: &Chain, lock: &Lock) -> bool {
    chain.steps.first().is_some_and(|it| {
        it.lock.as_ref() == Some(&lock.class)
            && it.kind.map(LockKind::family) == Some(lock.kind.family())
    })
}

fn finding<'a>(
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
        duration(lock.wait_ns),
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
    Finding {
        object: Some(Object { kind, name: name.clone(), group: None }),
        lock: name,
        chain,
        advice: own_advice.filter(|_| is_about_the_lock).or(finding.advice),
        ..finding
    }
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
            && chain.lost_ns >= shown.lost_ns / OWN_CAUSE_SHARE
        {
            *shown = chain;
        }
    }
    if let Some(&(stretch, _)) = shares.get(&Some(Pattern::HolderPreempted))
        && let Some((ns, _)) =
            shares.get_mut(&Some(Pattern::WorkUnderLock)).filter(|it| it.0 >= stretch / MAX_STRETCH)
    {
        add(ns, stretch);
    }
    let known =
        shares.iter().filter(|(pattern, _)| pattern.is_some()).max_by_key(|(_, (ns, _))| *ns);
    match known.filter(|(_, (ns, _))| *ns >= lock.wait_ns / 100 * PATTERN_PERCENT) {
        Some((pattern, (_, chain))) => (*pattern, Some(chain)),
        None => (None, chains.iter().find(is_own).filter(|it| it.steps.len() > 1)),
    }
}

/// A writer waits long while readers hardly do, and it is not one reader that keeps it out.
fn is_starved(sides: &[&Lock], facts: &Facts) -> bool {
    let (lock, places) = (sides[0], facts.model.places());
    if lock.kind != LockKind::WriteLock
        || lock.max_wait_ns < Some(STARVED.0)
        || sides.get(1).is_some_and(|readers| readers.wait_ns > lock.wait_ns / STARVED.1)
        || !lock.owners.is_empty()
        // Go's locks let a writer in first.
        || lock.threads.iter().any(|it| Task::of(Some(it.id), facts.model.tables).is_goroutine())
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
    let is_convoy = lock.threads.len() >= CONVOY.0 && lock.waits >= CONVOY.1;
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
        (_, Some(Cause::Poll)) if chain.steps.len() > 2 || chain.root != Root::Sleep => {
            Pattern::IoUnderLock
        }
        _ => Pattern::SleepUnderLock,
    })
}

fn deadlock<'a>(deadlock: &Deadlock<'a>) -> Finding<'a> {
    let pattern = match deadlock.kind {
        DeadlockKind::Cycle => Pattern::LockCycle,
        DeadlockKind::Relock if deadlock.waits.iter().all(|it| it.is_in_handler) => {
            Pattern::LockInHandler
        }
        DeadlockKind::Relock => Pattern::Relock,
        DeadlockKind::DeadOwner => Pattern::DeadOwner,
        DeadlockKind::Forked => Pattern::HeldAcrossFork,
        DeadlockKind::Standstill if deadlock.waits.iter().all(|it| it.is_forked) => {
            Pattern::HeldAcrossFork
        }
        DeadlockKind::Standstill => Pattern::Stuck,
        DeadlockKind::Unsignalled => Pattern::Unsignalled,
        DeadlockKind::Stalemate if deadlock.waits.iter().any(|it| it.writes) => Pattern::UnreadPipe,
        DeadlockKind::Stalemate if deadlock.locks.is_empty() => Pattern::UnclosedPipe,
        DeadlockKind::Stalemate => Pattern::LockCycle,
    };
    let evidence = Evidence::Stuck(deadlock.waits.clone());
    let finding = Finding::new(FindingKind::Deadlock, deadlock.title(), deadlock.lost_ns, evidence);
    let objects = deadlock.waits.iter().filter_map(|it| it.object.as_ref());
    let object = objects.min_by_key(|it| it.kind == ObjectKind::Child).cloned();
    Finding { lock: deadlock.locks.first().cloned(), object, ..finding.with_advice(pattern) }
}

/// Locks that name no owner give no proof. Another thread may just be holding one for very long.
fn hang(waits: Vec<Stuck>) -> Finding {
    let locks: BTreeSet<_> = waits.iter().filter_map(|it| it.lock.as_deref()).collect();
    let title = format!(
        "{} stuck on {}, which nobody has released for {}",
        counted(waits.len() as u64, waits.first().map_or("thread", |it| it.task.noun())),
        Vec::from_iter(locks).join(", "),
        duration(waits.iter().filter(|it| it.is_unusual).map(|it| it.wait_ns).min().unwrap_or(0))
    );
    let (lock, lost_ns) =
        (waits.first().and_then(|it| it.class.clone()), sum(waits.iter().map(|it| it.wait_ns)));
    let pattern = if waits.iter().any(|it| it.is_in_handler) {
        Pattern::LockInHandler
    } else {
        Pattern::Stuck
    };
    let finding = Finding::new(FindingKind::Lock, title, lost_ns, Evidence::Stuck(waits));
    Finding { lock, ..finding.with_advice(pattern) }
}
