//! Findings for waits on a connection or a pipe, whether or not a request is in them.

use std::collections::BTreeSet;

use holdup_trace::TcpReason;

use super::finding::{Evidence, Facts, Finding, FindingKind};
use super::pattern::Pattern;
use crate::blame::End;
use crate::figures::units::{counted, duration};
use crate::figures::{ranked, sum};
use crate::model::{Object, ObjectKind, Root, Stuck};
use crate::roles::Verdict;
use crate::thresholds::BUSY_NS;
use crate::waits::StepId;

pub(super) fn tcp_pattern(root: Root) -> Option<Pattern> {
    match root {
        Root::DelayedAck => Some(Pattern::DelayedAck),
        Root::Retransmission => Some(Pattern::Retransmission),
        _ => None,
    }
}

/// A thread that is idle loses nothing by a peer's slow sending. Its own holds the peer up.
pub(super) fn tcp<'a>(root: Root, facts: &Facts<'_, 'a>) -> Finding<'a> {
    let (model, judge) = (facts.model, facts.model.judge());
    let is_own = |step, node| match judge.links(node) {
        (links, End::Tcp(reason)) if links.len() == 1 && Root::from(reason) == root => {
            reason != TcpReason::PeersNagle || judge.verdict(step) != Some(Verdict::Idle)
        }
        _ => false,
    };
    let steps = ranked(
        judge.costs().filter(|(step, it)| is_own(*step, it.0)).map(|(step, it)| (step, it.1)),
    );
    let (lost_ns, waited) =
        (sum(steps.iter().map(|it| it.1)), |step: StepId| judge.places[step].waited());
    let object = model.object_among(steps.iter().map(|&(step, ns)| (waited(step), ns)));
    let threads: BTreeSet<_> = steps.iter().map(|it| judge.places[it.0].thread).collect();
    let spots = ranked(
        steps.iter().filter_map(|&(step, ns)| Some((model.waiting_spot(waited(step).point)?, ns))),
    );
    let title = format!(
        "TCP held up the connection to {} for {} in {}",
        object.as_ref().map_or("a peer", Object::label),
        duration(lost_ns),
        counted(threads.len() as u64, "thread"),
    );
    let finding =
        Finding::new(FindingKind::Peer, title, lost_ns, Evidence::Spots("waiting", spots));
    Finding { object, ..finding.with_pattern(tcp_pattern(root)) }
}

/// Without proof of a deadlock, the reader may just be very slow.
pub(super) fn full_pipes<'a>(facts: &Facts<'_, 'a>) -> Option<Finding<'a>> {
    let floor_ns = BUSY_NS.max(facts.model.quality.duration_ns / 2);
    let mut waits = Vec::from_iter(
        facts.stuck.iter().filter(|it| it.writes && it.wait_ns >= floor_ns).cloned(),
    );
    let title = format!(
        "{} stuck on a full pipe, which nobody has read for {}",
        counted(waits.len() as u64, "thread"),
        duration(waits.iter().map(|it| it.wait_ns).min()?),
    );
    let (lost_ns, object) = (sum(waits.iter().map(|it| it.wait_ns)), waits.first()?.object.clone());
    let readers = BTreeSet::from_iter(waits.iter().filter_map(|it| Some(it.owner?.pid)));
    let is_parent = |it: &&Stuck| it.object.as_ref().is_some_and(|it| it.kind == ObjectKind::Child);
    waits.extend(
        facts.stuck.iter().filter(is_parent).filter(|it| readers.contains(&it.task.pid)).cloned(),
    );
    let finding = Finding::new(FindingKind::Stall, title, lost_ns, Evidence::Stuck(waits));
    Some(Finding { object, ..finding.with_advice(Pattern::UnreadPipe) })
}
