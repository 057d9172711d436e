//! Findings for what is no lock: a CPU, the quota, the disk, memory, a barrier and a stop.

use std::collections::BTreeSet;

use holdup_trace::ThreadId;

use super::finding::{Evidence, Facts, Finding, FindingKind};
use super::outside;
use super::pattern::Pattern;
use crate::blame::{End, State};
use crate::figures::units::{counted, duration};
use crate::figures::{ranked, sum};
use crate::model::{Chain, Model, Root};
use crate::runtimes::{self, Cause, LockKind};
use crate::thresholds::{BEHIND_SHARE, CPU, STALL, TCP, Threshold};
use crate::timeline::Task;
use crate::waits::StepId;

/// Each with the mark that it must pass. `wasted_ns` is the queueing that other findings have.
pub(super) fn find<'a>(
    facts: &Facts<'_, 'a>,
    wasted_ns: u64,
) -> Vec<(&'static Threshold, Finding<'a>)> {
    let (model, judge) = (facts.model, facts.model.judge());
    let (mut queued, mut throttled, mut blocked) = (Vec::new(), Vec::new(), Vec::new());
    for (step, (node, ns, _)) in judge.costs().filter(|(_, it)| it.1 > 0) {
        let (links, end) = judge.links(node);
        match (links[0].state, end) {
            (State::Runnable, End::Behind(Some(ahead))) => queued.push((ahead, ns)),
            (State::Runnable, End::Throttled) => throttled.push((step, ns)),
            (State::Blocked, _) if model.lock_at(judge.places[step].point).is_none() => {
                blocked.push((step, ns))
            }
            _ => {}
        }
    }
    let spinners_ns = sum(facts.locks.iter().map(|it| it.preempted_ns));
    let stall = |cause, kind, what| {
        let own = blocked.iter().filter(|(step, _)| judge.places.at(*step).cause == cause);
        stall(&Vec::from_iter(own.copied()), kind, what, facts)
    };
    let stopped =
        stall(Cause::Stopped, FindingKind::Stopped, "Being stopped by a signal or a debugger");
    let (lost_ns, threads) = totals(&throttled, model);
    let quota =
        format!("The cgroup's CPU quota cost {} of waiting in {threads}", duration(lost_ns));
    let quota = Finding::new(FindingKind::Throttled, quota, lost_ns, Evidence::None);
    vec![
        (&CPU, cpu(queued, wasted_ns.saturating_add(spinners_ns), model)),
        (&CPU, barrier(facts)),
        (&TCP, outside::tcp(Root::DelayedAck, facts)),
        (&TCP, outside::tcp(Root::Retransmission, facts)),
        (&STALL, quota.with_pattern(Some(Pattern::QuotaThrottling))),
        (&STALL, stall(Cause::Disk, FindingKind::Disk, "Waiting for the disk")),
        (&STALL, stall(Cause::PageFault, FindingKind::Memory, "Waiting for pages of memory")),
        (
            &STALL,
            stall(Cause::Lock, FindingKind::Lock, "Waiting for file locks or the kernel's locks"),
        ),
        (&STALL, stopped.with_advice(Pattern::Stopped)),
    ]
}

/// The time, and "3 threads".
fn totals(parts: &[(StepId, u64)], model: &Model) -> (u64, String) {
    let threads: BTreeSet<_> = parts.iter().map(|it| model.places()[it.0].thread).collect();
    (sum(parts.iter().map(|it| it.1)), counted(threads.len() as u64, "thread"))
}

fn cpu<'a>(queued: Vec<(ThreadId, u64)>, accounted_for: u64, model: &Model) -> Finding<'a> {
    let (queued, tables) = (ranked(queued), model.tables);
    let is_own = |thread| tables.thread(thread).is_some_and(|it| it.recorded);
    let task = |thread| Task::of(Some(thread), tables);
    let (all, own) = (
        sum(queued.iter().map(|it| it.1)),
        sum(queued.iter().filter(|it| is_own(it.0)).map(|it| it.1)),
    );
    let processes = ranked(queued.iter().map(|&(thread, ns)| (task(thread).pid, ns)));
    let hog = processes.first().filter(|(_, ns)| *ns > all / 2);
    let hog =
        hog.and_then(|(pid, _)| queued.iter().map(|it| it.0).find(|&it| task(it).pid == *pid));
    let cpus = tables
        .recording()
        .map(|it| format!(" (the machine has {})", counted(it.cpus.into(), "CPU")));
    let (behind, pattern) = match hog.filter(|&it| !is_own(it)).map(task) {
        Some(hog)
            if tables.recording().is_some_and(|it| it.recorder_pid == hog.pid && hog.pid != 0) =>
        {
            ("holdup itself".into(), Pattern::CostOfRecording)
        }
        Some(hog) => (format!("{} (pid {})", hog.comm, hog.pid), Pattern::BusyMachine),
        None if own > all / 2 => {
            (format!("other recorded threads{}", cpus.unwrap_or_default()), Pattern::TooManyThreads)
        }
        None => ("other programs".into(), Pattern::BusyMachine),
    };
    let lost_ns = all.saturating_sub(accounted_for);
    let title = format!("Waiting for a CPU cost {}, most of it behind {behind}", duration(lost_ns));
    Finding::new(FindingKind::Cpu, title, lost_ns, Evidence::None).with_pattern(Some(pattern))
}

/// Threads that spin at a barrier wait for whatever the rest of their process runs.
fn barrier<'a>(facts: &Facts<'_, 'a>) -> Finding<'a> {
    let barriers = || facts.locks.iter().filter(|it| it.kind == LockKind::Barrier && it.estimated);
    let (lost_ns, spinners) =
        (sum(barriers().map(|it| it.estimated_ns)), || barriers().flat_map(|it| &it.threads));
    let (pids, threads): (BTreeSet<_>, BTreeSet<_>) = spinners().map(|it| (it.pid, it.id)).unzip();
    let samples = facts.model.samples().filter(|(slot, spot, _)| {
        pids.contains(&Some(facts.model.pass.lives[*slot].pid))
            && spot.call.is_none()
            && !runtimes::is_runtime(&spot.frame)
    });
    let work = ranked(samples.map(|(_, spot, count)| (spot, count)));
    let name = barriers().next().map(|it| &*it.name).unwrap_or_default();
    let title = format!(
        "Spinning at {name} cost an estimated {} in {}",
        duration(lost_ns),
        counted(threads.len() as u64, "thread")
    );
    let finding =
        Finding::new(FindingKind::Barrier, title, lost_ns, Evidence::Spots("waits for", work));
    let finding = finding.with_pattern(Some(Pattern::UnevenWork));
    let class = facts.model.naming.classes.iter().find(|it| *it.name == *name);
    Finding {
        advice: class.and_then(|it| it.members[0].primitive.advice).or(finding.advice),
        ..finding
    }
}

fn stall<'a>(
    parts: &[(StepId, u64)],
    kind: FindingKind,
    what: &str,
    facts: &Facts<'_, 'a>,
) -> Finding<'a> {
    let (model, (own_ns, threads)) = (facts.model, totals(parts, facts.model));
    let spots = ranked(
        parts
            .iter()
            .filter_map(|&(step, ns)| Some((model.spot(model.places().at(step).site())?, ns))),
    );
    // Threads that wait for a signal from one that is stalled are kept waiting by the same thing.
    let is_behind = |chain: &&Chain| {
        matches!(
            (kind, chain.root),
            (FindingKind::Disk, Root::Disk) | (FindingKind::Memory, Root::Memory)
        ) && chain.harmful
            && chain.steps.len() > 1
            && chain.steps.iter().all(|it| it.lock.is_none())
    };
    let behind_ns = Some(sum(facts.chains.iter().filter(is_behind).map(|it| it.lost_ns)))
        .filter(|&it| it > own_ns / BEHIND_SHARE);
    let more =
        behind_ns.map(|ns| format!(", and {} in others that waited for those", duration(ns)));
    let object =
        model.object_among(parts.iter().map(|&(step, ns)| (model.places()[step].waited(), ns)));
    let on = object.as_ref().and_then(|it| it.telling_name()).map(|it| format!(", on {it}"));
    let (on, more) = (on.unwrap_or_default(), more.unwrap_or_default());
    let title = format!("{what} cost {} in {threads}{on}{more}", duration(own_ns));
    let finding = Finding::new(
        kind,
        title,
        own_ns.saturating_add(behind_ns.unwrap_or(0)),
        Evidence::Spots("from", spots),
    );
    Finding {
        object,
        chain: behind_ns.and(facts.chains.iter().find(is_behind)).cloned(),
        ..finding
    }
}
