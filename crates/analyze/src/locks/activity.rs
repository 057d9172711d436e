//! What a lock's holders did while others waited.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use holdup_trace::Tables;
use rustc_hash::FxHashMap;

use super::blame::{Charge, Doing};
use super::class::program;
use super::results::{Activity, HoldingSpot, Lock, Named, State};
use crate::threads::{add, part_of, sum};
use crate::{Task, sites};

/// The waiting caused by each thing that a holder did, and by each detail of it.
type Deeds = BTreeMap<String, BTreeMap<String, u64>>;

/// Running is shared out among the samples. It never adds up to more than the charge.
pub(super) fn of<'a>(charge: &Charge, tables: &'a Tables) -> Vec<Activity<'a>> {
    let (all_ns, all_samples) =
        (sum(charge.activity.values().copied()), sum(charge.samples.values().copied()));
    let mut parts = Vec::new();
    for (&doing, &ns) in &charge.activity {
        let ns = if all_ns > charge.caused_ns { part_of(charge.caused_ns, ns, all_ns) } else { ns };
        if doing.state == State::Running && all_samples > 0 {
            parts.extend(charge.samples.iter().map(|(&stack, &count)| {
                (Doing { stack: Some(stack), ..doing }, part_of(ns, count, all_samples))
            }));
        } else {
            parts.push((doing, ns));
        }
    }
    parts.sort_by_key(|&(doing, ns)| (Reverse(ns), doing));
    let describe = |(Doing { state, stack, cause, on, behind }, ns)| Activity {
        state,
        ns,
        stack: stack.map(|id| tables.site(None, Some(id))),
        cause,
        lock: None,
        on,
        behind: behind.map(|id| Task::of(Some(id), tables)),
    };
    parts.into_iter().filter(|(_, ns)| *ns > 0).map(describe).collect()
}

/// Once all locks have names: fills them in, and merges the holders by spot.
pub(super) fn conclude(lock: &mut Lock, names: &FxHashMap<usize, Named>) {
    let mut by_spot = BTreeMap::new();
    for holder in &mut lock.holders {
        let Some((spot, site)) = holder.spot.zip(holder.site.as_ref()) else { continue };
        let (caused_ns, _, doing) =
            by_spot.entry(spot).or_insert_with(|| (0, site.clone(), BTreeMap::new()));
        add(caused_ns, holder.caused_ns);
        for activity in &mut holder.activity {
            let on = activity.on.and_then(|it| names.get(&it)).filter(|it| it.contention);
            activity.lock = on.map(|it| it.class.to_string());
            activity.cause = if on.is_some() { Some(crate::Cause::Lock) } else { activity.cause };
            let (what, detail) = words(activity, spot.frame.function);
            let details: &mut BTreeMap<_, u64> = doing.entry(what).or_default();
            add(details.entry(detail).or_default(), activity.ns);
        }
    }
    let describe = |(spot, (caused_ns, site, doing)): (_, (_, Vec<_>, Deeds))| {
        // A detail is told only if it is true of most.
        let join = |(what, details): (String, BTreeMap<String, u64>)| {
            let ns = sum(details.values().copied());
            (what + details.iter().find(|(_, part)| **part > ns / 2).map_or("", |it| it.0), ns)
        };
        let mut doing: Vec<_> = doing.into_iter().map(join).collect();
        doing.sort_by_key(|(_, ns)| Reverse(*ns));
        HoldingSpot { spot, caused_ns, program: program(&site), site, doing }
    };
    lock.holding_spots = by_spot.into_iter().map(describe).collect();
    lock.holding_spots.sort_by_key(|spot| Reverse(spot.caused_ns));
}

fn words(activity: &Activity, holder: Option<&str>) -> (String, String) {
    let spot = activity.stack.as_ref().and_then(|stack| sites::spot_of(stack));
    match (activity.state, &activity.lock) {
        (State::Running, _) => {
            let elsewhere = spot.filter(|it| it.frame.function != holder || it.call.is_some());
            let name = elsewhere
                .map(|it| if it.frame.function == holder { it.name() } else { it.frame.label() });
            ("running".into(), name.map(|it| format!(" in {it}")).unwrap_or_default())
        }
        (State::Runnable, _) => (
            "waiting for a CPU".into(),
            activity.behind.map(|it| format!(" behind {}", it.comm)).unwrap_or_default(),
        ),
        (State::Blocked, Some(lock)) => (format!("waiting for {lock}"), String::new()),
        (State::Blocked, None) => {
            (spot.map_or("asleep".into(), |it| format!("asleep in {}", it.name())), String::new())
        }
    }
}
