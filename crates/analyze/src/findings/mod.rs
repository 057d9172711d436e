//! Decides which waits are problems, and puts them in words.

mod locks;
mod pattern;
mod waste;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use holdup_trace::Tables;
use rustc_hash::FxHashMap;
use serde::Serialize;

pub use self::pattern::Pattern;
use crate::habits::Habits;
use crate::locks::{Lock, LockKind};
use crate::sites::Spot;
use crate::tally::{Origin, Stall, Tally};
use crate::threads::{Threads, add, sum};
use crate::units::{count, counted, duration};
use crate::why::{Chain, Deadlock, Root, Why};
use crate::{Cause, Causes, Quality};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingKind {
    Deadlock,
    Lock,
    Cpu,
    Throttled,
    Disk,
    Memory,
    Switches,
}

#[derive(Debug, Serialize)]
pub struct Finding<'a> {
    pub kind: FindingKind,
    pub title: String,
    pub lost_ns: u64,
    pub lock: Option<String>,
    pub pattern: Option<Pattern>,
    /// What usually helps.
    pub advice: Option<&'static str>,
    /// The costliest chain behind it.
    pub chain: Option<Chain<'a>>,
    #[serde(skip)]
    pub evidence: Evidence<'a>,
}

#[derive(Debug)]
pub enum Evidence<'a> {
    Lock(Box<Lock<'a>>),
    Deadlock(Deadlock<'a>),
    /// Where the time was lost, costliest first.
    Spots(Vec<(Spot<'a>, u64)>),
    /// The commonest switches, and how many there were in all.
    Switches(Vec<Origin<'a>>, u64),
    /// Where threads wake for nothing, and who wakes them.
    Waste(Spot<'a>, Option<Spot<'a>>),
    None,
}

impl<'a> Finding<'a> {
    fn new(kind: FindingKind, title: String, lost_ns: u64, evidence: Evidence<'a>) -> Self {
        Self {
            kind,
            title,
            lost_ns,
            lock: None,
            pattern: None,
            advice: None,
            chain: None,
            evidence,
        }
    }

    fn with_pattern(self, pattern: Option<Pattern>) -> Self {
        let Some((name, advice)) = pattern.map(Pattern::words) else { return self };
        Self { title: format!("{}: {name}", self.title), pattern, advice: Some(advice), ..self }
    }
}

/// A wait is a problem if it passes all three marks.
struct Threshold {
    ns: u64,
    percent_of_duration: u64,
    /// Of the time in which threads ran or were kept from it.
    percent_of_activity: u64,
}

const LOCK: Threshold =
    Threshold { ns: 10_000_000, percent_of_duration: 2, percent_of_activity: 1 };
const STALL: Threshold =
    Threshold { ns: 20_000_000, percent_of_duration: 10, percent_of_activity: 10 };
/// Every wakeup has some delay, so it takes more to call it a shortage.
const CPU: Threshold =
    Threshold { ns: 50_000_000, percent_of_duration: 10, percent_of_activity: 20 };

const STALLS: [(Cause, FindingKind, &str); 3] = [
    (Cause::Disk, FindingKind::Disk, "the disk"),
    (Cause::PageFault, FindingKind::Memory, "pages of memory"),
    (Cause::Lock, FindingKind::Lock, "file locks or the kernel's locks"),
];

/// What a switch is taken to cost, its wakeup included.
const SWITCH_NS: u64 = 2000;
/// A program switches a great deal if it does so this often, and at least this many times.
const BUSY_INTERVAL_NS: u64 = 100_000;
const MIN_SWITCHES: u64 = 5000;

/// What the findings are drawn from.
pub(crate) struct Facts<'f, 'a> {
    pub threads: &'f Threads,
    pub tally: &'f Tally,
    pub habits: &'f Habits,
    pub stalls: &'f [Stall<'a>],
    /// Those that are contention.
    pub locks: &'f [Lock<'a>],
    pub why: &'f Why<'a>,
    pub tables: &'a Tables,
}

/// Waiting for something else than a listed lock, whether or not it is enough for a finding.
pub(crate) type Cost = (FindingKind, Option<Pattern>, u64);

pub(crate) fn find<'a>(
    facts: &Facts<'_, 'a>,
    causes: &mut Causes,
) -> (Vec<Finding<'a>>, Vec<Cost>) {
    let &Facts { threads, tally, habits, stalls, locks, why, tables } = facts;
    let Quality { duration_ns, switches, .. } = why.quality;
    let accounts = || threads.accounts.values();
    let runnable_in_locks = sum(locks.iter().map(|lock| lock.queued_ns));
    let activity = sum(accounts().map(|it| it.times.running_ns + it.times.runnable_ns))
        .saturating_add(sum(stalls.iter().map(|stall| stall.blocked_ns)))
        .saturating_add(sum(locks.iter().map(|lock| lock.wait_ns)))
        .saturating_sub(runnable_in_locks);
    let passes = |threshold: &Threshold, ns: u64| {
        ns >= threshold.ns
            && ns >= duration_ns / 100 * threshold.percent_of_duration
            && ns >= activity / 100 * threshold.percent_of_activity
    };

    let mut findings: Vec<_> = why.deadlocks.iter().map(locks::deadlock).collect();
    let readers = locks.iter().filter(|lock| lock.kind == LockKind::ReadLock);
    let reading_ns =
        readers.filter_map(|lock| Some((*lock.addresses.first()?, lock.wait_ns))).collect();
    let context = locks::Context { threads, tally, chains: &why.chains, reading_ns, tables };
    let is_deadlocked =
        |lock: &Lock| why.deadlocks.iter().any(|it| it.classes.contains(&lock.class));
    findings.extend(
        locks
            .iter()
            .filter(|lock| passes(&LOCK, lock.wait_ns) && !is_deadlocked(lock))
            .map(|lock| context.finding(lock.clone())),
    );

    let (wasteful, waste): (Vec<_>, Vec<_>) =
        waste::find(habits, duration_ns, tables).into_iter().unzip();
    let accounted_for = runnable_in_locks.saturating_add(sum(waste.iter().map(|it| it.queued_ns)));
    let mut others =
        vec![(&CPU, cpu(accounted_for, threads, tables)), (&STALL, throttled(threads))];
    others.extend(STALLS.map(|kind| (&STALL, stall(kind, stalls, &why.chains))));
    let costs = others
        .iter()
        .map(|(_, it)| (it.kind, None, it.lost_ns))
        .chain(wasteful.iter().map(|it| (it.kind, it.pattern, it.lost_ns)))
        .collect();
    findings.extend(
        others
            .into_iter()
            .filter(|(threshold, it)| passes(threshold, it.lost_ns))
            .map(|(_, it)| it),
    );
    findings.extend(wasteful);

    let useful = switches.saturating_sub(sum(waste.iter().map(|it| it.wakeups)));
    if useful >= MIN_SWITCHES.max(duration_ns / BUSY_INTERVAL_NS)
        && useful.saturating_mul(SWITCH_NS) >= sum(accounts().map(|it| it.times.running_ns)) / 100
    {
        findings.push(switching(useful, &why.quality, tally.origins(causes, tables)));
    }
    findings
        .sort_by_key(|finding| Reverse((finding.kind == FindingKind::Deadlock, finding.lost_ns)));
    (findings, costs)
}

/// `counted` leaves out the switches that another finding has.
fn switching<'a>(counted: u64, quality: &Quality, origins: Vec<Origin<'a>>) -> Finding<'a> {
    let (rate, lost_ns) = (
        count((quality.switches as f64 * 1e9 / quality.duration_ns.max(1) as f64) as u64),
        counted.saturating_mul(SWITCH_NS),
    );
    let title = format!(
        "Switching {rate} times a second cost an estimated {} of CPU time",
        duration(lost_ns)
    );
    Finding::new(
        FindingKind::Switches,
        title,
        lost_ns,
        Evidence::Switches(origins, quality.switches),
    )
}

fn throttled<'a>(threads: &Threads) -> Finding<'a> {
    let lost_ns = sum(threads.throttled.values().copied());
    let title = format!(
        "The cgroup's CPU quota cost {} of waiting in {}",
        duration(lost_ns),
        counted(threads.throttled.len() as u64, "thread")
    );
    Finding::new(FindingKind::Throttled, title, lost_ns, Evidence::None)
        .with_pattern(Some(Pattern::QuotaThrottling))
}

/// `accounted_for` is the part of the queueing that other findings have.
fn cpu<'a>(accounted_for: u64, threads: &Threads, tables: &Tables) -> Finding<'a> {
    // By process: its share, and its thread with the largest.
    let mut processes = FxHashMap::default();
    for (thread, &ns) in
        threads.queued_behind.iter().filter_map(|(&id, ns)| Some((tables.thread(id)?, ns)))
    {
        let (total, most) = processes.entry(thread.pid).or_insert((0, (0, thread)));
        add(total, ns);
        *most = if ns > most.0 { (ns, thread) } else { *most };
    }
    let all = sum(threads.queued_behind.values().copied());
    let own = sum(processes.values().filter(|(_, (_, thread))| thread.recorded).map(|(ns, _)| *ns));
    let lost_ns = all.saturating_sub(accounted_for);
    let cpus = tables
        .recording()
        .map(|it| format!(" (the machine has {})", counted(it.cpus.into(), "CPU")));
    let cause = match processes.values().find(|(ns, _)| *ns > all / 2) {
        Some((_, (_, thread))) if !thread.recorded => {
            format!(", most of it behind {} (pid {})", thread.comm, thread.pid)
        }
        _ if own > all / 2 => {
            format!(", most of it behind other recorded threads{}", cpus.unwrap_or_default())
        }
        _ => ", most of it behind other programs".into(),
    };
    let title = format!("Waiting for a CPU cost {}{cause}", duration(lost_ns));
    let pattern = if own > all / 2 { Pattern::TooManyThreads } else { Pattern::BusyMachine };
    Finding::new(FindingKind::Cpu, title, lost_ns, Evidence::None).with_pattern(Some(pattern))
}

fn stall<'a>(
    (cause, kind, what): (Cause, FindingKind, &str),
    stalls: &[Stall<'a>],
    chains: &[Chain<'a>],
) -> Finding<'a> {
    let (mut spots, mut threads, mut lost_ns) = (BTreeMap::new(), BTreeSet::new(), 0);
    for stall in stalls.iter().filter(|stall| stall.cause == cause) {
        stall
            .spot
            .into_iter()
            .for_each(|spot| add(spots.entry(spot).or_default(), stall.blocked_ns));
        add(&mut lost_ns, stall.blocked_ns);
        threads.insert(stall.thread);
    }
    let mut spots = Vec::from_iter(spots);
    spots.sort_by_key(|(_, ns)| Reverse(*ns));
    // Threads that wait for a signal from one that is stalled are kept waiting by the same thing.
    let root = if kind == FindingKind::Disk { Root::Disk } else { Root::Memory };
    let is_behind = |chain: &&Chain| {
        kind != FindingKind::Lock
            && chain.harmful
            && chain.root == root
            && chain.steps.len() > 1
            && chain.steps.iter().all(|it| it.lock.is_none())
    };
    let (behind_ns, chain) =
        (sum(chains.iter().filter(is_behind).map(|it| it.lost_ns)), chains.iter().find(is_behind));
    let is_much = behind_ns > lost_ns / 10;
    let more =
        is_much.then(|| format!(", and {} in others that waited for those", duration(behind_ns)));
    let title = format!(
        "Waiting for {what} cost {} in {}{}",
        duration(lost_ns),
        counted(threads.len() as u64, "thread"),
        more.unwrap_or_default()
    );
    let finding = Finding::new(
        kind,
        title,
        if is_much { lost_ns.saturating_add(behind_ns) } else { lost_ns },
        Evidence::Spots(spots),
    );
    Finding { chain: chain.filter(|_| is_much).cloned(), ..finding }
}
