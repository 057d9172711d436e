//! Findings for what holds turns up in their midst.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::finding::{Evidence, Facts, Finding, FindingKind, Line};
use super::pattern::Pattern;
use crate::blame::State;
use crate::figures::units::{count, counted, duration, percent};
use crate::figures::{add, sum};
use crate::model::{Chain, Delay, Part, Role, Root, Source};
use crate::roles::Way;
use crate::runtimes::{Cause, vocabulary};
use crate::thresholds::*;

const MAX_LINES: usize = 2;

/// Each role that matters with its delays. Without requests, any loop may be the program's job.
fn each<'f, 'a>(facts: &Facts<'f, 'a>) -> impl Iterator<Item = (&'f Role<'a>, &'f Delay<'a>)> {
    let has_requests = facts.roles.iter().any(|it| it.requests);
    let all = facts.roles.iter().zip(facts.delays);
    let all = all.flat_map(|(role, delays)| delays.iter().map(move |it| (role, it)));
    all.filter(move |(role, delay)| {
        role.requests
            || !has_requests
                && matches!(delay.source, Source::Pool(_, None) | Source::Timeout(_))
                && delay.turns >= MIN_BACKGROUND_TURNS
    })
}

fn matters(role: &Role, delay: &Delay, facts: &Facts) -> bool {
    let (stalls, stalled_ns, longest_ns) = delay.stalls;
    let is_stall = stalled_ns >= STALLS_NS && (stalls > 1 || longest_ns >= SLOW_REQUEST_NS);
    let is_shortage =
        matches!(delay.source, Source::Pool(..) | Source::Queue(_) | Source::Timeout(_))
            && delay.own_ns >= STALLS_NS.max(role.busy_ns / 2).max(role.turns * SHORTAGE_NS);
    // A stage of a pipeline is meant to compute, and to wait for the next.
    let is_flow = facts.plan(role).is_piped
        && matches!(
            delay.parts.first().map(|it| it.cause),
            Some(None | Some(Cause::Pipe | Cause::Child))
        );
    let is_batch = delay.source == Source::Computing && is_swamped(role, delay, facts);
    (is_stall || is_shortage) && !is_flow && !is_batch
}

fn life_ns(role: &Role, facts: &Facts) -> u64 {
    sum(facts.plan(role).slots.iter().map(|&it| facts.model.pass.lives[it].times.life_ns()))
}

/// Its long turns are many requests in a row, as all the reading and writing in them shows.
fn is_swamped(role: &Role, delay: &Delay, facts: &Facts) -> bool {
    let io = delay.parts.iter().filter(|it| vocabulary::says_io(it.spot.and_then(|it| it.call)));
    role.busy_ns >= life_ns(role, facts) / 2 && sum(io.map(|it| it.ns)) >= delay.lost_ns / IO_SHARE
}

/// The locks that stall requests, however little they cost in all.
pub(super) fn stalling_locks<'f>(facts: &Facts<'f, '_>) -> Vec<&'f str> {
    let lock = |(role, delay): (&Role, &'f Delay)| match &delay.source {
        Source::Lock(name) if matters(role, delay, facts) => Some(&**name),
        _ => None,
    };
    each(facts).filter_map(lock).collect()
}

/// What requests wait for that is no lock, CPU, disk or memory.
pub(super) fn other_waiting_ns(facts: &Facts) -> u64 {
    let is_other = |it: &&Delay| {
        !matches!(
            it.source,
            Source::Lock(_)
                | Source::Pool(_, Some(_))
                | Source::Machine(_)
                | Source::Cpu
                | Source::Computing
        )
    };
    sum(each(facts).map(|it| it.1).filter(is_other).map(|it| it.lost_ns))
}

/// Adds its own, and tells the others what requests lose by them.
pub(super) fn add_to<'a>(findings: &mut Vec<Finding<'a>>, facts: &Facts<'_, 'a>) {
    let mut explained = vec![0; facts.model.pass.turns.plan.roles.len()];
    let (mut all, mut made) = (Vec::from_iter(each(facts)), BTreeMap::new());
    all.sort_by_key(|it| Reverse(it.1.lost_ns));
    for (role, delay) in all {
        let is_same = |it: &Finding| match &delay.source {
            Source::Lock(name) => it.lock.as_ref() == Some(name),
            Source::Machine(cause) => it.lock.is_none() && it.kind == machine_kind(*cause),
            Source::Cpu => matches!(it.kind, FindingKind::Cpu | FindingKind::Throttled),
            _ => false,
        };
        let is_own = !matches!(delay.source, Source::Lock(_) | Source::Cpu);
        let known = made.get(&delay.source).copied().filter(|_| delay.source != Source::Computing);
        let index = match known.or_else(|| findings.iter().position(is_same)) {
            Some(index) => index,
            None if is_own && matters(role, delay, facts) => {
                findings.push(finding(role, delay, facts));
                *made.entry(&delay.source).insert_entry(findings.len() - 1).get()
            }
            None => continue,
        };
        let found = &mut findings[index];
        if let (Evidence::Lines(lines), Some(_), true) =
            (&mut found.evidence, &found.role, role.requests)
        {
            let (name, spot, stack) = Default::default();
            let note = format!("{} in {}", duration(delay.lost_ns), role.name);
            let is_worth_it =
                delay.lost_ns >= found.lost_ns / BEHIND_SHARE && lines.len() < 4 * MAX_LINES;
            lines.extend(is_worth_it.then_some(Line { heading: "also", name, spot, stack, note }));
        }
        if found.role.is_none() {
            (found.role, found.gain) = (Some(role.name.clone()), delay.gain);
        }
        add(&mut found.request_ns, if role.requests { delay.lost_ns } else { 0 });
        add(
            &mut explained[role.number],
            if delay.source == Source::Cpu { 0 } else { delay.lost_ns },
        );
    }
    // The locks that a pool or a pause is made of are a part of that finding.
    let is_whole = |it: &&Delay| {
        matches!(it.source, Source::Pool(..) | Source::Pause) && made.contains_key(&it.source)
    };
    let parts = facts.delays.iter().flatten().filter(is_whole).flat_map(|it| &it.parts);
    let absorbed = Vec::from_iter(parts.filter_map(|it| it.object.as_ref()?.name.as_ref()));
    findings.retain(|it| {
        it.kind != FindingKind::Lock || it.lock.as_ref().is_none_or(|it| !absorbed.contains(&it))
    });
    let unexplained =
        facts.roles.iter().filter(|it| it.requests && explained[it.number] < it.busy_ns / 2);
    findings.extend(unexplained.filter_map(|it| never_idle(it, facts)));
}

fn machine_kind(cause: Cause) -> FindingKind {
    match cause {
        Cause::Disk => FindingKind::Disk,
        Cause::PageFault => FindingKind::Memory,
        Cause::Stopped => FindingKind::Stopped,
        Cause::Lock => FindingKind::Lock,
        _ => FindingKind::Cpu,
    }
}

fn finding<'a>(role: &Role<'a>, delay: &Delay<'a>, facts: &Facts<'_, 'a>) -> Finding<'a> {
    let part = delay.parts.first();
    let (kind, pattern, what) = diagnose(role, delay, facts);
    let who = match role.noun {
        "request" if role.handed => format!("Requests handed to {}", role.name),
        "request" => "Requests".into(),
        _ => format!("Turns of {}", role.name),
    };
    let title = format!(
        "{who} {what}: {} in {} of {}, {} of their time",
        duration(delay.lost_ns),
        count(delay.turns.min(role.turns)),
        count(role.turns),
        percent(delay.lost_ns.min(role.busy_ns), role.busy_ns)
    );
    let figures =
        format!("a median of {}, at most {}", duration(delay.median_ns), duration(delay.max_ns));
    let mut lines = part_lines(&delay.parts);
    let heading = if matches!(delay.source, Source::Pool(..)) { "kept by" } else { "behind" };
    lines.extend(root_lines(heading, &delay.roots));
    if delay.trail.len() > TRAIL {
        let (name, spot, stack) = Default::default();
        lines.push(Line { heading: "under", name, spot, stack, note: delay.trail.join(" > ") });
    }
    lines.push(Line {
        heading: "adds",
        name: String::new(),
        spot: None,
        stack: Vec::new(),
        note: figures,
    });
    let lock = if let Source::Pool(_, lock) = &delay.source { lock.clone() } else { None };
    Finding {
        lock,
        pattern: Some(pattern),
        advice: Some(pattern.words().1),
        chain: delay.roots.iter().find(|it| it.steps.len() > 1).or(delay.roots.first()).cloned(),
        object: part.and_then(|it| it.object.clone()),
        ..Finding::new(kind, title, delay.lost_ns, Evidence::Lines(lines))
    }
}

/// Also says what the turns do, as the rest of a sentence about them.
fn diagnose(role: &Role, delay: &Delay, facts: &Facts) -> (FindingKind, Pattern, String) {
    use FindingKind::*;
    let part = delay.parts.first();
    let trail =
        if delay.trail.is_empty() { part.map_or(&[][..], |it| &it.trail) } else { &delay.trail };
    // The outermost function that only the long turns run is what makes them long.
    let rare = delay.usual.as_ref().and_then(|usual| trail.iter().find(|it| !usual.contains(*it)));
    let at = match rare.map_or(trail, std::slice::from_ref) {
        [] => String::new(),
        [.., caller, last] if delay.source == Source::Computing => format!(" in {caller} > {last}"),
        [.., last] => format!(" in {last}"),
    };
    let chain = part.and_then(|it| it.chain.as_ref());
    let is_loop = facts.plan(role).way == Some(Way::Epoll) && role.threads == 1;
    let stall = |pattern| if is_loop { Pattern::BlockedLoop } else { pattern };
    let ends = chain.and_then(|it| Some((it.steps.first()?, it.steps.get(1)?)));
    match (&delay.source, part.and_then(|it| it.cause), ends) {
        (Source::Pause, ..) => (
            Pause,
            Pattern::Pause,
            "stand still for garbage collection or another safepoint".into(),
        ),
        (Source::Pool(..), ..) => {
            (Pool, Pattern::EmptyPool, format!("wait{at} for a pool that has run out"))
        }
        (Source::Queue(_), ..) => {
            (Pool, Pattern::BusyWorkers, format!("queue{at} for workers that are all busy"))
        }
        (Source::Timeout(spot), ..) => {
            let worker = spot.map_or("their worker".into(), |it| it.frame.label());
            (
                Stall,
                Pattern::MissedSignal,
                format!("lie ready while {worker} sleeps on to a timeout"),
            )
        }
        (Source::Computing, ..) => {
            (Stall, stall(Pattern::LongComputation), format!("compute for long{at}"))
        }
        (Source::Machine(cause), ..) => {
            let what = match cause {
                Cause::Disk => "the disk",
                Cause::PageFault => "pages of memory",
                Cause::Stopped => "their process to be continued",
                _ => "a file lock or one of the kernel's",
            };
            (machine_kind(*cause), stall(Pattern::WaitInRequest), format!("wait{at} for {what}"))
        }
        (.., Some((own, other))) => {
            let whom = if own.task.pid == other.task.pid { "thread" } else { "process" };
            (Stall, stall(Pattern::WaitInRequest), format!("wait{at} for another {whom}"))
        }
        (Source::Root(Root::Sleep, _), ..) => {
            (Stall, stall(Pattern::SleepInRequest), format!("sleep{at}"))
        }
        (Source::Root(Root::Network | Root::Outside, _), ..) | (_, Some(Cause::Socket), _) => {
            (Peer, Pattern::SlowPeer, format!("wait{at} for a peer that is not recorded"))
        }
        (Source::Root(Root::Open, _), ..) => {
            (Stall, Pattern::StuckRequest, format!("are stuck{at}"))
        }
        _ => (Stall, stall(Pattern::WaitInRequest), format!("wait{at}")),
    }
}

fn part_lines<'a>(parts: &[Part<'a>]) -> Vec<Line<'a>> {
    let all = sum(parts.iter().map(|it| it.ns));
    let line = |part: &Part<'a>| {
        let heading = if part.state == State::Running { "running" } else { "waiting" };
        let name = match part.state {
            State::Runnable => "for a CPU".into(),
            _ if part.trail.is_empty() => "(no stack)".into(),
            _ => part.trail.join(" > "),
        };
        let on = part
            .object
            .as_ref()
            .and_then(|it| it.name.as_ref())
            .filter(|it| !it.starts_with("lock@"));
        let on = on.map(|it| format!("on {it}, "));
        let note = on.unwrap_or_default() + &percent(part.ns, all) + " of it";
        Line { heading, name, spot: part.spot, stack: part.stack.clone(), note }
    };
    parts.iter().take(MAX_LINES).filter(|it| it.ns >= all / OWN_CAUSE_SHARE).map(line).collect()
}

/// Who is at the end of the chains, and what they did.
fn root_lines<'a>(heading: &'static str, roots: &[Chain<'a>]) -> Vec<Line<'a>> {
    let others = || roots.iter().filter(|it| it.steps.len() > 1 || it.root == Root::Outside);
    let all = sum(others().map(|it| it.lost_ns));
    let line = |chain: &Chain<'a>| {
        let last = chain.steps.last()?;
        let task = last.behind.filter(|_| chain.steps.len() == 1).unwrap_or(last.task);
        let note = match chain.steps.len() {
            1 => format!("not recorded: add it, as in `holdup -p {},{}`", last.task.pid, task.pid),
            _ => crate::model::deed(last, Some(chain.root), ""),
        };
        let (name, spot) =
            (format!("{} ({})", task.comm, task.tid), last.spot.filter(|_| chain.steps.len() > 1));
        Some(Line {
            heading,
            name,
            spot,
            stack: spot.map(|_| last.stack.clone()).unwrap_or_default(),
            note,
        })
    };
    others()
        .take(MAX_LINES)
        .filter(|it| it.lost_ns >= all / BEHIND_SHARE)
        .filter_map(line)
        .collect()
}

/// Whatever is sent to it queues, unseen, in a socket or in the program.
fn never_idle<'a>(role: &Role<'a>, facts: &Facts<'_, 'a>) -> Option<Finding<'a>> {
    let life_ns = life_ns(role, facts);
    let is_long = role.busy_ns >= BUSY_NS.max(facts.model.quality.duration_ns / 2);
    let is_full = role.busy_ns >= life_ns / 100 * SATURATED_PERCENT && !facts.plan(role).is_spawned;
    (is_long && is_full).then(|| {
        let title = format!(
            "{} is never idle: {} busy for {} of the time, so what is sent there queues",
            role.name,
            counted(role.threads, "thread"),
            percent(role.busy_ns.min(life_ns), life_ns),
        );
        Finding {
            pattern: Some(Pattern::NeverIdle),
            advice: Some(Pattern::NeverIdle.words().1),
            role: Some(role.name.clone()),
            request_ns: role.busy_ns / 2,
            ..Finding::new(
                FindingKind::Pool,
                title,
                role.busy_ns,
                Evidence::Lines(part_lines(&role.usual)),
            )
        }
    })
}
