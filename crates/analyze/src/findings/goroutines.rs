//! Findings for what the goroutines that serve requests wait for, bar locks.

use std::collections::{BTreeMap, BTreeSet};

use super::finding::{Evidence, Facts, Finding, FindingKind};
use super::pattern::Pattern;
use crate::figures::units::{counted, duration};
use crate::figures::{add, sum};
use crate::runtimes::{Cause, LockKind};
use crate::thresholds::{LONG_SLEEP_NS, SLOW_REQUEST_NS, STALLS_NS};

/// One for each place whose usual wait is long.
pub(super) fn find<'a>(facts: &Facts<'_, 'a>) -> Vec<Finding<'a>> {
    let (model, judge, mut places) = (facts.model, facts.model.judge(), BTreeMap::new());
    for (id, point) in judge.places.each_point() {
        let is_delay = point.is_in_request == Some(true) && !judge.is_lock(id);
        let Some(spot) = is_delay.then(|| model.waiting_spot(id)).flatten() else { continue };
        let (waits, whole_ns, costs) = places
            .entry((spot, point.cause, point.primitive.kind))
            .or_insert_with(|| (0, 0, Vec::new()));
        *waits += point.waits;
        add(whole_ns, point.wait_ns);
        costs.extend(model.costs.get(&id).into_iter().flatten().copied());
    }
    let mut findings = Vec::new();
    for ((spot, cause, kind), (waits, whole_ns, costs)) in places {
        let (lost_ns, mean_ns) = (sum(costs.iter().map(|it| it.1)), whole_ns / waits.max(1));
        if mean_ns < LONG_SLEEP_NS || lost_ns < if waits > 1 { STALLS_NS } else { SLOW_REQUEST_NS }
        {
            continue;
        }
        let (what, pattern) = match cause {
            Cause::Sleep => ("sleep", Pattern::SleepInRequest),
            Cause::Socket => ("wait for the network", Pattern::WaitInRequest),
            _ if kind == LockKind::Channel => ("wait for a channel", Pattern::WaitInRequest),
            _ => ("wait for other goroutines", Pattern::WaitInRequest),
        };
        let victim =
            |it: &(_, u64, u64)| Some(judge.places[judge.links(it.0).0.first()?.step].slot);
        let title = format!(
            "Requests {what} in {}: {} in {}, {} a wait",
            spot.frame.label(),
            duration(lost_ns),
            counted(BTreeSet::from_iter(costs.iter().map(victim)).len() as u64, "goroutine"),
            duration(mean_ns),
        );
        let evidence = Evidence::Spots("waiting", vec![(spot, lost_ns)]);
        let mut chains = facts.chains.iter().filter(|it| it.harmful && it.steps.len() > 1);
        findings.push(Finding {
            chain: chains.find(|it| it.steps[0].spot == Some(spot)).cloned(),
            ..Finding::new(FindingKind::Stall, title, lost_ns, evidence).with_advice(pattern)
        });
    }
    findings
}
