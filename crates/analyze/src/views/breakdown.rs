//! Time off the CPU by cause and by thread, each with the places where it was spent.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use holdup_trace::ThreadId;
use rustc_hash::FxHashSet;

use super::summary::Summary;
use crate::runtimes::{Cause, Spot};
use crate::waits::Amount;

pub struct Part<'a> {
    pub cause: Cause,
    /// `None` for preemption, which strikes anywhere.
    pub spot: Option<Spot<'a>>,
    pub amount: Amount,
}

/// Parts are in order of their time, the longest first.
pub struct Breakdown<'a> {
    /// Without the idle threads.
    pub by_cause: BTreeMap<Cause, Vec<Part<'a>>>,
    pub by_thread: BTreeMap<ThreadId, Vec<Part<'a>>>,
}

type Sums<'a, K> = BTreeMap<K, BTreeMap<(Cause, Option<Spot<'a>>), Amount>>;

impl<'a> Breakdown<'a> {
    pub fn new(summary: &Summary<'a>) -> Self {
        let idle: FxHashSet<_> =
            summary.threads.iter().filter(|it| it.idle).map(|it| it.id).collect();
        let (mut by_cause, mut by_thread) = (Sums::new(), Sums::new());
        for (_, step) in summary.model.departures().filter(|(_, it)| it.thread != ThreadId::IDLE) {
            let key = summary.model.origin(step);
            by_thread.entry(step.thread).or_default().entry(key).or_default().add(step.amount);
            if !idle.contains(&step.thread) {
                by_cause.entry(key.0).or_default().entry(key).or_default().add(step.amount);
            }
        }
        Self { by_cause: ranked(by_cause), by_thread: ranked(by_thread) }
    }
}

fn ranked<K: Ord>(sums: Sums<K>) -> BTreeMap<K, Vec<Part>> {
    let rank = |(key, parts): (K, BTreeMap<_, Amount>)| {
        let mut parts: Vec<_> =
            parts.into_iter().map(|((cause, spot), amount)| Part { cause, spot, amount }).collect();
        parts.sort_by_key(|part| Reverse(part.amount.off_ns));
        (key, parts)
    };
    sums.into_iter().map(rank).collect()
}
