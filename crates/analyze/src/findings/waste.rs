//! Findings for wakeups that are for nothing, and for switching a great deal.

use std::collections::BTreeMap;

use super::finding::{Evidence, Facts, Finding, FindingKind, Origin};
use super::pattern::Pattern;
use crate::figures::units::{count, counted, duration};
use crate::figures::{ranked, sum};
use crate::model::Model;
use crate::runtimes::{Cause, Spot, loops};
use crate::thresholds::*;
use crate::waits::{Habit, Waste};

/// Each with the switches and the waiting for a CPU that it accounts for.
pub(super) fn find<'a>(model: &Model<'a>) -> Vec<(Finding<'a>, Waste)> {
    let mut by_spot: BTreeMap<_, Waste> = BTreeMap::new();
    // Nobody can change what a runtime's own threads do.
    let is_programs = |stack| !loops::is_helper(&model.tables.site(None, stack));
    for (&(habit, stack), waste) in model.pass.futile.waste.iter().filter(|it| is_programs(it.0.1))
    {
        by_spot.entry((habit, model.spot((None, stack)))).or_default().merge(waste);
    }
    let judge = |((habit, spot), waste)| Some((judge(habit, spot?, &waste, model)?, waste));
    by_spot.into_iter().filter_map(judge).collect()
}

fn rate(times: u64, model: &Model) -> u64 {
    (times as f64 * 1e9 / model.quality.duration_ns.max(1) as f64) as u64
}

fn judge<'a>(
    habit: Habit,
    spot: Spot<'a>,
    waste: &Waste,
    model: &Model<'a>,
) -> Option<Finding<'a>> {
    let (wakeups, duration_ns) = (waste.wakeups, model.quality.duration_ns);
    let is_often = wakeups >= MIN_FUTILE.0 && rate(wakeups, model) >= MIN_FUTILE.1;
    let cpu_ns = waste.running_ns.max(wakeups.saturating_mul(SWITCH_NS)).max(waste.sampled_ns);
    let (function, lost_ns) = (spot.frame.label(), sum([cpu_ns, waste.waiting_ns]));
    let cost =
        format!("{} in {}", duration(lost_ns), counted(waste.threads.len() as u64, "thread"));
    let all_wakeups = || sum(model.switches().filter(|it| it.0.1 == Some(spot)).map(|it| it.1));
    let (pattern, title) = match habit {
        Habit::Herding
            if is_often && waste.threads.len() > 1 && wakeups >= all_wakeups() / HERD_SHARE =>
        {
            let futile = counted(wakeups, "wakeup");
            (
                Pattern::ThunderingHerd,
                format!("Waking all waiters in {function} cost {cost}, in {futile} for nothing"),
            )
        }
        Habit::Yielding
            if lost_ns >= YIELDING.0.max(duration_ns / YIELDING.1)
                && (wakeups >= YIELDING.2 || cpu_ns >= YIELDING.0) =>
        {
            (Pattern::Polling, format!("Yielding in {function} cost an estimated {cost}"))
        }
        Habit::Sleeping if is_often && is_polling(waste) => {
            let rate = count(rate(wakeups, model));
            (
                Pattern::Polling,
                format!("Waking {rate} times a second for nothing in {function} cost {cost}"),
            )
        }
        _ => return None,
    };
    let waker = model.spot((None, waste.waker)).filter(|_| habit == Habit::Herding);
    Some(
        Finding::new(FindingKind::Switches, title, lost_ns, Evidence::Waste(spot, waker))
            .with_pattern(Some(pattern)),
    )
}

fn is_polling(waste: &Waste) -> bool {
    // A busy machine slows the rounds down, so its share of their time is left out.
    let is_frantic = sum([waste.slept_ns, waste.running_ns]) / waste.wakeups <= FRANTIC_NS;
    let (fewest, most, most_if_sure) = ROUNDS_A_REWARD;
    let is_rewarded = waste.rewards >= MIN_REWARDS.max(waste.wakeups / most)
        || waste.sure_rewards >= MIN_REWARDS.max(waste.wakeups / most_if_sure);
    is_frantic || is_rewarded && waste.wakeups >= fewest * waste.rewards
}

/// `futile` is the number of switches that other findings have.
pub(super) fn switching<'a>(facts: &Facts<'_, 'a>, futile: u64) -> Option<Finding<'a>> {
    let (model, all) = (facts.model, facts.model.quality.switches);
    let (useful, running_ns) =
        (all.saturating_sub(futile), sum(facts.threads.iter().map(|it| it.times.running_ns)));
    let lost_ns = useful.saturating_mul(SWITCH_NS);
    if useful < SWITCHING.1.max(model.quality.duration_ns / SWITCHING.0)
        || lost_ns < running_ns / SWITCHING.2
    {
        return None;
    }
    let title = format!(
        "Switching {} times a second cost an estimated {} of CPU time",
        count(rate(all, model)),
        duration(lost_ns)
    );
    let origins = ranked(model.switches().filter(|it| it.0.0 != Cause::Idle)).into_iter();
    let origins =
        Vec::from_iter(origins.map(|((cause, spot), switches)| Origin { cause, spot, switches }));
    let all = all.max(sum(origins.iter().map(|it| it.switches)));
    Some(Finding::new(FindingKind::Switches, title, lost_ns, Evidence::Switches(origins, all)))
}
