//! Time off the CPU by cause and by thread, each with the places where it was spent.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use holdup_trace::{Tables, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::locks::Spot;
use crate::report::Amount;
use crate::summary::Summary;
use crate::{Cause, Causes};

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
    pub fn new(summary: &Summary, tables: &'a Tables) -> Self {
        let idle: FxHashSet<_> =
            summary.threads.iter().filter(|it| it.idle).map(|it| it.id).collect();
        let (mut by_cause, mut by_thread) = (Sums::new(), Sums::new());
        let (mut causes, mut spots) = (Causes::new(&summary.naming), FxHashMap::default());
        for (shape, (amount, _)) in
            summary.tally.shapes.iter().filter(|it| it.0.thread != ThreadId::IDLE)
        {
            let cause = shape.cause(&mut causes, tables);
            let stacks = (shape.place.kernel_stack, shape.place.user_stack);
            let spot = (cause != Cause::Preempted)
                .then(|| *spots.entry(stacks).or_insert_with(|| shape.spot(tables)));
            let key = (cause, spot.flatten());
            by_thread.entry(shape.thread).or_default().entry(key).or_default().add(*amount);
            if !idle.contains(&shape.thread) {
                by_cause.entry(cause).or_default().entry(key).or_default().add(*amount);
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
