//! Findings that only measured requests show: queues, calls, and requests that nobody reads.

use std::collections::BTreeSet;

use holdup_trace::EndpointId;

use super::facts::Facts;
use super::finding::{Evidence, Finding, FindingKind, Line, Urgency};
use super::pattern::Pattern;
use super::phrases::{call_lines, meaning, part_lines, title, whom};
use crate::blame::State;
use crate::figures::sum;
use crate::figures::units::{count, counted, duration, percent};
use crate::jobs::{Admitted, Delay, Source};
use crate::model::{Kind, Object, ObjectKind, UnreadRequests};
use crate::turns::Stage;

pub(super) fn finding<'a>(
    admitted: &Admitted<'_, 'a>,
    delay: &Delay<'a>,
    facts: &Facts<'_, 'a>,
) -> Option<Finding<'a>> {
    let model = facts.model;
    let call = || delay.call_facts.as_ref();
    let (kind, pattern, what) = match admitted.source {
        Source::Workers(listener) => {
            return Some(too_few_workers(listener, admitted, delay, facts));
        }
        Source::Peer(_) => (
            FindingKind::Peer,
            Pattern::SlowUpstream,
            format!("wait for {}", whom(&call()?.callee)),
        ),
        Source::Connections(_) => {
            let (most, whom) =
                (counted(call()?.most_at_once.into(), "connection"), whom(&call()?.callee));
            (FindingKind::Queue, Pattern::ConnectionLimit, format!("queue for {most} to {whom}"))
        }
        Source::Repeated { .. } => {
            let (times, whom) = (count(call()?.per_request as u64), call()?.callee.whom());
            (
                FindingKind::Call,
                Pattern::RepeatedCall,
                format!("make {times} round trips to {whom} each"),
            )
        }
        Source::Awaiting(listener) => {
            let program = server(listener, facts)
                .map_or("their server", |it| model.program(model.task_at(it.reader)));
            (
                FindingKind::Stall,
                Pattern::Awaiting,
                format!("wait inside {program} while no thread works on them"),
            )
        }
        _ => return None,
    };
    let mut lines = call().map(call_lines).unwrap_or_default();
    lines.extend(part_lines(&delay.parts));
    lines.push(Line::adds(delay));
    let object = call().map(|it| Object {
        name: Some(it.callee.peer.into()),
        ..Object::nameless(ObjectKind::Socket)
    });
    let title = title(delay, &what);
    Some(Finding {
        object,
        ..Finding::new(kind, title, delay.lost_ns, Evidence::Lines(lines)).with_advice(pattern)
    })
}

fn server<'f, 'a>(listener: EndpointId, facts: &Facts<'f, 'a>) -> Option<Kind<'f, 'a>> {
    facts.model.kinds().into_iter().find(|it| it.label.listener == listener)
}

fn too_few_workers<'a>(
    listener: EndpointId,
    admitted: &Admitted<'_, 'a>,
    delay: &Delay<'a>,
    facts: &Facts<'_, 'a>,
) -> Finding<'a> {
    let (model, duration_ns) = (facts.model, facts.model.quality.duration_ns.max(1));
    let kinds =
        Vec::from_iter(model.kinds().into_iter().filter(|it| it.label.listener == listener));
    let readers = BTreeSet::from_iter(kinds.iter().flat_map(Kind::readers));
    // Workers can come and go, so these are the mean number that were alive.
    let life_ns = sum(readers.iter().map(|&it| model.pass.lives[it].times.life_ns()));
    let workers = (life_ns as f64 / duration_ns as f64).round().max(1.0) as u64;
    let samples = Vec::from_iter(kinds.iter().map(|it| crate::model::Sample::of(&it.books())));
    let total = |is_wanted: fn(&crate::turns::Context) -> bool| {
        sum(samples
            .iter()
            .map(|it| it.total(|it| it.way.as_ref().map_or(0, |way| way.ns_where(is_wanted)))))
    };
    let queued_ns = total(|it| it.stage == Stage::Busy && it.within.is_none());
    let served_ns =
        total(|it| it.within.is_some() || matches!(it.stage, Stage::Working | Stage::Calling(_)));
    let requests = sum(kinds.iter().map(|it| it.times().count)).max(1);
    let program =
        kinds.first().map_or("their server", |it| model.program(model.task_at(it.reader)));
    let waiting = match (queued_ns as f64 / duration_ns as f64).round() as u64 {
        0 | 1 => "requests wait".into(),
        many => format!("{} requests wait", count(many)),
    };
    let verb = if workers == 1 { "is" } else { "are" };
    let title = format!(
        "Too few workers in {program}: {workers} of {workers} {verb} busy, and {waiting} in the queue for {} of their time",
        percent(delay.lost_ns.min(delay.jobs.total_ns), delay.jobs.total_ns)
    );
    let mut lines = vec![Line::lead(
        "serves",
        format!(
            "{}: a request takes {} once it is read",
            model.address(listener),
            duration(served_ns / requests)
        ),
    )];
    lines.extend(part_lines(&delay.parts));
    lines.push(Line::adds(delay));
    let running =
        delay.parts.iter().filter(|it| matches!(it.state, State::Running | State::Runnable));
    // An event loop can need its whole CPU while each of its requests mostly waits for a call.
    let times = readers.iter().map(|&it| &model.pass.lives[it].times);
    let computes = sum(running.map(|it| it.ns)) > sum(delay.parts.iter().map(|it| it.ns)) / 2
        || sum(times.map(|it| sum([it.running_ns, it.runnable_ns]))) > life_ns / 2;
    let idle_ns = sum(readers.iter().map(|&it| model.pass.lives[it].tied_ns));
    let advice = match () {
        () if idle_ns > life_ns / 2 => {
            "workers wait on idle connections: shorten keep-alive, put a proxy in front, or add workers"
        }
        () if computes => "make these requests cheaper, or add workers if there are CPUs to spare",
        () => Pattern::TooFewWorkers.advice(),
    };
    let lost_ns = admitted.charges.iter().map(|it| it.loss.all_ns).fold(queued_ns, u64::max);
    let finding = Finding::new(FindingKind::Queue, title, lost_ns, Evidence::Lines(lines));
    let finding = Finding { advice: Some(advice), ..finding.with_advice(Pattern::TooFewWorkers) };
    match meaning(&delay.parts).filter(|it| it.is_of_callers) {
        Some(it) => Finding {
            title: format!(
                "Requests queue in {program} behind {}: {workers} of {workers} {verb} taken",
                it.noun
            ),
            advice: Some(it.advice),
            ..finding
        },
        None => finding,
    }
}

/// Nothing is known of their way, so no job measures them.
pub(super) fn unread<'a>(unread: &UnreadRequests) -> Finding<'a> {
    let title = format!(
        "{} reads none of {} at {}: the oldest has waited {}",
        unread.comm,
        counted(unread.count, "waiting request"),
        unread.listener,
        duration(unread.max_ns)
    );
    let lost_ns = unread.max_ns;
    let finding = Finding::new(FindingKind::Queue, title, lost_ns, Evidence::None);
    Finding {
        request_ns: lost_ns,
        urgency: Urgency::Awaited { lost_ns: 0 },
        ..finding.with_advice(Pattern::UnreadRequests)
    }
}
