//! Decides which waits are problems, and puts them in words.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use holdup_trace::Tables;
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::locks::{Lock, Locks};
use crate::sites::Spot;
use crate::tally::{Origin, Stall, Tally};
use crate::threads::{Threads, add, sum};
use crate::units::{count, counted, duration, percent};
use crate::{Cause, Causes, Quality};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingKind {
    Lock,
    Cpu,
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
    #[serde(skip)]
    pub evidence: Evidence<'a>,
}

#[derive(Debug)]
pub enum Evidence<'a> {
    Lock(Box<Lock<'a>>),
    /// Where the time was lost, costliest first.
    Spots(Vec<(Spot<'a>, u64)>),
    /// The commonest switches, and how many there were in all.
    Switches(Vec<Origin<'a>>, u64),
    None,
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

pub(crate) fn find<'a>(
    threads: &Threads,
    tally: &Tally,
    stalls: &[Stall<'a>],
    locks: Locks<'a>,
    causes: &mut Causes,
    tables: &'a Tables,
) -> Vec<Finding<'a>> {
    let Quality { duration_ns, switches, .. } = locks.quality;
    let accounts = || threads.accounts.values();
    let contended: Vec<_> = locks.locks.into_iter().filter(|lock| lock.contention).collect();
    let runnable_in_locks = sum(contended.iter().map(|lock| lock.queued_ns));
    let activity = sum(accounts().map(|it| it.times.running_ns + it.times.runnable_ns))
        .saturating_add(sum(stalls.iter().map(|stall| stall.blocked_ns)))
        .saturating_add(sum(contended.iter().map(|lock| lock.wait_ns)))
        .saturating_sub(runnable_in_locks);
    let passes = |threshold: &Threshold, ns: u64| {
        ns >= threshold.ns
            && ns >= duration_ns / 100 * threshold.percent_of_duration
            && ns >= activity / 100 * threshold.percent_of_activity
    };

    let harmful = contended.into_iter().filter(|lock| passes(&LOCK, lock.wait_ns));
    let mut findings: Vec<_> = harmful.map(|it| lock(it, threads)).collect();
    let queued = sum(threads.queued_behind.values().copied()).saturating_sub(runnable_in_locks);
    findings.extend(passes(&CPU, queued).then(|| cpu(queued, threads, tables)));
    findings.extend(
        STALLS.into_iter().map(|kind| stall(kind, stalls)).filter(|it| passes(&STALL, it.lost_ns)),
    );
    let switching_ns = switches.saturating_mul(SWITCH_NS);
    if switches >= MIN_SWITCHES
        && switches >= duration_ns / BUSY_INTERVAL_NS
        && switching_ns >= sum(accounts().map(|it| it.times.running_ns)) / 100
    {
        let rate = count((switches as f64 * 1e9 / duration_ns.max(1) as f64) as u64);
        let title = format!(
            "Switching {rate} times a second cost an estimated {} of CPU time",
            duration(switching_ns)
        );
        let evidence = Evidence::Switches(tally.origins(causes, tables), switches);
        findings.push(Finding {
            kind: FindingKind::Switches,
            title,
            lost_ns: switching_ns,
            lock: None,
            evidence,
        });
    }
    findings.sort_by_key(|finding| Reverse(finding.lost_ns));
    findings
}

fn lock<'a>(lock: Lock<'a>, threads: &Threads) -> Finding<'a> {
    let lives = lock
        .threads
        .iter()
        .filter_map(|it| threads.accounts.get(&it.id))
        .map(|it| it.times.life_ns());
    let (lives, whose) = (sum(lives), if lock.threads.len() == 1 { "its" } else { "their" });
    let share = (lives >= lock.wait_ns)
        .then(|| format!(" ({} of {whose} time)", percent(lock.wait_ns, lives)));
    let (cost, waiters) = (duration(lock.wait_ns), counted(lock.threads.len() as u64, "thread"));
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
    let (lost_ns, name) = (lock.wait_ns, Some(lock.name.clone()));
    Finding {
        kind: FindingKind::Lock,
        title,
        lost_ns,
        lock: name,
        evidence: Evidence::Lock(Box::new(lock)),
    }
}

fn cpu<'a>(lost_ns: u64, threads: &Threads, tables: &Tables) -> Finding<'a> {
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
    Finding { kind: FindingKind::Cpu, title, lost_ns, lock: None, evidence: Evidence::None }
}

fn stall<'a>((cause, kind, what): (Cause, FindingKind, &str), stalls: &[Stall<'a>]) -> Finding<'a> {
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
    let title = format!(
        "Waiting for {what} cost {} in {}",
        duration(lost_ns),
        counted(threads.len() as u64, "thread")
    );
    Finding { kind, title, lost_ns, lock: None, evidence: Evidence::Spots(spots) }
}
