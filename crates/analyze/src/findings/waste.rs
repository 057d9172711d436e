//! Findings for wakeups that are for nothing.

use std::collections::BTreeMap;

use holdup_trace::Tables;

use super::{Evidence, Finding, FindingKind, Pattern, SWITCH_NS};
use crate::habits::{Habit, Habits, Waste};
use crate::sites;
use crate::threads::{add, sum};
use crate::units::{count, counted, duration};

const MIN_WAKEUPS: u64 = 300;
const MIN_RATE: u64 = 200;
/// A thread that sleeps this often a second is not pacing its work, whatever it then does.
const FRANTIC_RATE: u64 = 4000;
/// Slower, it is polling if it keeps finding work after some rounds of none. One that only paces
/// itself has rounds that are all alike.
const MIN_REWARDS: u64 = 5;
const MAX_ROUNDS: u64 = 15;
const MAX_ROUNDS_IF_SURE: u64 = 200;
const MIN_YIELDS: u64 = 20;
/// Yielding matters from this much time, and one part in so many of the duration.
const YIELDING: (u64, u64) = (50_000_000, 10);

/// Each with the switches and the waiting for a CPU that it accounts for.
pub(super) fn find<'a>(
    habits: &Habits,
    duration_ns: u64,
    tables: &'a Tables,
) -> Vec<(Finding<'a>, Waste)> {
    let mut by_spot: BTreeMap<_, Waste> = BTreeMap::new();
    for (&(habit, stack), waste) in &habits.waste {
        let total = by_spot.entry((habit, sites::spot(stack, tables))).or_default();
        for (total, more) in [
            (&mut total.wakeups, waste.wakeups),
            (&mut total.rewards, waste.rewards),
            (&mut total.sure_rewards, waste.sure_rewards),
            (&mut total.running_ns, waste.running_ns),
            (&mut total.waiting_ns, waste.waiting_ns),
            (&mut total.queued_ns, waste.queued_ns),
            (&mut total.sampled_ns, waste.sampled_ns),
        ] {
            add(total, more);
        }
        waste
            .threads
            .iter()
            .for_each(|(&thread, &more)| add(total.threads.entry(thread).or_default(), more));
        total.waker = total.waker.max(waste.waker);
    }
    let rate = |wakeups: u64| (wakeups as f64 * 1e9 / duration_ns.max(1) as f64) as u64;
    let judge = |((habit, spot), waste): ((_, Option<sites::Spot<'a>>), Waste)| {
        let (spot, is_often) =
            (spot?, waste.wakeups >= MIN_WAKEUPS && rate(waste.wakeups) >= MIN_RATE);
        let cpu_ns =
            waste.running_ns.max(waste.wakeups.saturating_mul(SWITCH_NS)).max(waste.sampled_ns);
        let (function, threads) =
            (spot.frame.label(), counted(waste.threads.len() as u64, "thread"));
        let (lost_ns, futile) = (sum([cpu_ns, waste.waiting_ns]), counted(waste.wakeups, "wakeup"));
        let (pattern, title) = match habit {
            Habit::Herding if is_often => (
                Pattern::ThunderingHerd,
                format!(
                    "Waking all waiters in {function} cost {} in {threads}, in {futile} for nothing",
                    duration(lost_ns)
                ),
            ),
            Habit::Yielding
                if lost_ns >= YIELDING.0.max(duration_ns / YIELDING.1)
                    && (waste.wakeups >= MIN_YIELDS || cpu_ns >= YIELDING.0) =>
            {
                (
                    Pattern::Polling,
                    format!(
                        "Yielding in {function} cost an estimated {} in {threads}",
                        duration(lost_ns)
                    ),
                )
            }
            Habit::Sleeping if is_often => {
                // A busy machine slows the rounds down, so its share of their time is left out.
                let own_ns = duration_ns
                    .saturating_mul(waste.threads.len() as u64)
                    .saturating_sub(waste.waiting_ns);
                let is_frantic = waste.threads.values().any(|&it| rate(it) >= FRANTIC_RATE)
                    || own_ns / waste.wakeups <= 1_000_000_000 / FRANTIC_RATE;
                let is_rewarded = (waste.rewards >= MIN_REWARDS.max(waste.wakeups / MAX_ROUNDS)
                    || waste.sure_rewards >= MIN_REWARDS.max(waste.wakeups / MAX_ROUNDS_IF_SURE))
                    && waste.wakeups >= 3 * waste.rewards;
                let title = format!(
                    "Waking {} times a second for nothing in {function} cost {} in {threads}",
                    count(rate(waste.wakeups)),
                    duration(lost_ns)
                );
                (is_frantic || is_rewarded).then_some((Pattern::Polling, title))?
            }
            _ => return None,
        };
        let waker = sites::spot(waste.waker, tables).filter(|_| habit == Habit::Herding);
        let finding =
            Finding::new(FindingKind::Switches, title, lost_ns, Evidence::Waste(spot, waker));
        Some((finding.with_pattern(Some(pattern)), waste))
    };
    by_spot.into_iter().filter_map(judge).collect()
}
