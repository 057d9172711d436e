//! Decides which waits are problems, and puts them in words.

mod delays;
mod finding;
mod goroutines;
mod locks;
mod others;
mod outside;
pub(crate) mod path;
mod pattern;
mod requests;
mod waste;

use std::cmp::Reverse;

pub(crate) use self::finding::Facts;
pub use self::finding::{Evidence, Finding, FindingKind, Line, Origin};
pub use self::pattern::Pattern;
use crate::figures::sum;
use crate::thresholds::{MAX_STRETCH, STALLS_NS};

/// Waiting for something else than a listed lock, whether or not it is enough for a finding.
pub(crate) type Cost = (FindingKind, Option<Pattern>, u64);

pub(crate) fn find<'a>(facts: &Facts<'_, 'a>) -> (Vec<Finding<'a>>, Vec<Cost>) {
    let (wasteful, waste): (Vec<_>, Vec<_>) = waste::find(facts.model).into_iter().unzip();
    let others = others::find(facts, sum(waste.iter().map(|it| it.queued_ns)));
    let costs = others
        .iter()
        .map(|(_, it)| (it.kind, it.pattern.filter(|_| it.kind == FindingKind::Peer), it.lost_ns));
    let costs = costs.chain(wasteful.iter().map(|it| (it.kind, it.pattern, it.lost_ns)));
    let costs =
        costs.chain([(FindingKind::Stall, None, requests::other_waiting_ns(facts))]).collect();

    let mut findings = locks::find(facts, &requests::stalling_locks(facts));
    findings.extend(
        others.into_iter().filter(|(mark, it)| facts.passes(mark, it.lost_ns)).map(|it| it.1),
    );
    findings.extend(outside::full_pipes(facts));
    findings.extend(goroutines::find(facts));
    findings.extend(wasteful);
    findings.extend(waste::switching(facts, sum(waste.iter().map(|it| it.wakeups))));
    requests::add_to(&mut findings, facts);
    findings.sort_by_key(|it| Reverse(rank(it)));
    (findings, costs)
}

/// What holds a whole command up comes first, unless a lock costs more.
pub(crate) fn add_path<'a>(findings: &mut Vec<Finding<'a>>, path: Finding<'a>) {
    findings
        .insert(findings.iter().take_while(|it| outweighs_path(it, path.lost_ns)).count(), path);
}

pub(crate) fn outweighs_path(finding: &Finding, path_ns: u64) -> bool {
    finding.kind == FindingKind::Deadlock
        || finding.kind == FindingKind::Lock && finding.lost_ns > path_ns
}

/// By what requests lose, if that is more than a trifle, and then by what threads do. A busy machine
/// stretches any fault of the program's own, so it must cost far more to come first.
fn rank(finding: &Finding) -> (bool, u64, u64) {
    let is_others =
        matches!(finding.pattern, Some(Pattern::BusyMachine | Pattern::CostOfRecording));
    let stretch = if is_others { MAX_STRETCH } else { 1 };
    let request_ns = if finding.request_ns >= STALLS_NS { finding.request_ns } else { 0 };
    (finding.kind == FindingKind::Deadlock, request_ns / stretch, finding.lost_ns / stretch)
}
