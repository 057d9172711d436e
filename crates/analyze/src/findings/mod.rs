//! Decides which waits are problems, and puts them in words.

mod finding;
mod locks;
mod others;
mod pattern;
mod waste;

use std::cmp::Reverse;

pub(crate) use self::finding::Facts;
pub use self::finding::{Evidence, Finding, FindingKind, Origin};
pub use self::pattern::Pattern;
use crate::figures::sum;

/// Waiting for something else than a listed lock, whether or not it is enough for a finding.
pub(crate) type Cost = (FindingKind, Option<Pattern>, u64);

pub(crate) fn find<'a>(facts: &Facts<'_, 'a>) -> (Vec<Finding<'a>>, Vec<Cost>) {
    let (wasteful, waste): (Vec<_>, Vec<_>) = waste::find(facts.model).into_iter().unzip();
    let others = others::find(facts, sum(waste.iter().map(|it| it.queued_ns)));
    let costs = others.iter().map(|(_, it)| (it.kind, None, it.lost_ns));
    let costs = costs.chain(wasteful.iter().map(|it| (it.kind, it.pattern, it.lost_ns))).collect();

    let mut findings = locks::find(facts);
    findings.extend(
        others.into_iter().filter(|(mark, it)| facts.passes(mark, it.lost_ns)).map(|it| it.1),
    );
    findings.extend(wasteful);
    findings.extend(waste::switching(facts, sum(waste.iter().map(|it| it.wakeups))));
    findings.sort_by_key(|it| Reverse((it.kind == FindingKind::Deadlock, it.lost_ns)));
    (findings, costs)
}
