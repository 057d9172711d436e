//! The turns of one kind: all their durations, the slowest, and a sample with their parts.
//!
//! The sample is taken apart for each doubling of the duration, so rare slow turns are all in it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::rc::Rc;

use holdup_trace::Time;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::legs::{Leg, Tally, Way};
use crate::blame::{NodeId, Piece};
use crate::figures::{Distribution, sum};
use crate::thresholds::MAX_SAMPLED_TURNS;
use crate::waits::Slot;

#[derive(Clone)]
pub struct Turn {
    pub slot: Slot,
    pub start: Time,
    pub ns: u64,
    /// It was under way at an end of the recording or the range, and so was longer.
    pub is_cut: bool,
    /// How many requests it is known to have served in a row, without a sleep. At least one.
    pub served: u32,
    /// The rest of it was running, but for `passive_ns`.
    pub pieces: Vec<Piece>,
    /// Only a measured request has these: the time that is no thread's, and all of its legs.
    pub passive_ns: u64,
    pub way: Option<Rc<Way>>,
}

impl Turn {
    pub fn new(slot: Slot, start: Time, ns: u64, is_cut: bool) -> Self {
        Self { slot, start, ns, is_cut, served: 1, pieces: Vec::new(), passive_ns: 0, way: None }
    }

    pub fn running_ns(&self) -> u64 {
        self.ns.saturating_sub(sum(self.pieces.iter().map(|it| it.ns).chain([self.passive_ns])))
    }

    pub fn legs(&self) -> impl Iterator<Item = &Leg> {
        self.way.iter().flat_map(|it| &it.legs)
    }

    pub fn calls(&self) -> impl Iterator<Item = &Tally> {
        self.way.iter().flat_map(|it| &it.calls)
    }

    /// One of its legs, as if that were all of it.
    pub fn only(&self, leg: &Leg) -> Self {
        Self {
            pieces: leg.pieces.clone(),
            passive_ns: if leg.context.is_active() { 0 } else { leg.rest_ns() },
            way: Some(Rc::new(Way { legs: vec![leg.clone()], ..Way::default() })),
            ..Self::new(self.slot, self.start, leg.ns, self.is_cut)
        }
    }
}

/// How often a turn counts.
#[derive(Clone, Copy)]
pub struct Counts {
    /// Among the durations.
    pub times: u64,
    /// In the sample, beside others that are about as long. With 0, its parts were not recorded.
    pub weight: u64,
}

struct Kept {
    luck: u32,
    weight: u64,
    turn: Turn,
}

#[derive(Default)]
struct Stratum {
    count: u64,
    /// One turn in two to this power is kept.
    level: u32,
    kept: Vec<Kept>,
    /// It stands for all of them until one is kept.
    unexplained: Option<Turn>,
}

#[derive(Default)]
pub struct Book {
    pub durations: Distribution,
    /// How many of those were under way at an end of the recording.
    pub cut: u64,
    /// When the latest began.
    pub latest: Time,
    /// Where samples found its turns running.
    pub samples: FxHashMap<NodeId, u64>,
    slowest: BTreeMap<(Reverse<u64>, Time, Slot), Turn>,
    /// No shorter turn is among them.
    floor_ns: u64,
    strata: Vec<Stratum>,
}

impl Book {
    /// `turn` has no pieces yet, since most turns are not kept.
    #[inline]
    pub fn add(
        &mut self,
        turn: Turn,
        Counts { times, weight }: Counts,
        pieces: &[Piece],
        most: usize,
    ) {
        self.durations.add_times(turn.ns, times);
        self.latest = self.latest.max(turn.start);
        self.cut += if turn.is_cut { times } else { 0 };
        for piece in pieces.iter().filter(|it| it.samples > 0) {
            *self.samples.entry(piece.node).or_default() += u64::from(piece.samples) * times;
        }
        let whole = || Turn { pieces: pieces.to_vec(), ..turn.clone() };
        if turn.ns > self.floor_ns {
            self.slowest.insert((Reverse(turn.ns), turn.start, turn.slot), whole());
            if self.slowest.len() > most {
                self.floor_ns = self.slowest.pop_last().map_or(0, |it| it.1.ns);
            }
        }
        let power = turn.ns.max(1).ilog2() as usize;
        if self.strata.len() <= power {
            self.strata.resize_with(power + 1, Stratum::default);
        }
        let stratum = &mut self.strata[power];
        stratum.count += times;
        if weight == 0 {
            stratum.unexplained.get_or_insert_with(whole);
            return;
        }
        // Every n-th would fall into step with a program's own rhythm.
        let luck = FxBuildHasher.hash_one((turn.start.0, stratum.count)).trailing_zeros();
        if luck >= stratum.level {
            stratum.kept.push(Kept { luck, weight, turn: whole() });
            if stratum.kept.len() > MAX_SAMPLED_TURNS {
                stratum.level += 1;
                stratum.kept.retain(|it| it.luck >= stratum.level);
            }
        }
    }

    pub fn slowest(&self) -> impl Iterator<Item = &Turn> {
        self.slowest.values()
    }

    /// Each with the number of turns that it stands for.
    pub fn sample(&self) -> impl Iterator<Item = (f64, &Turn)> {
        self.strata.iter().flat_map(|stratum| {
            let count = stratum.count as f64;
            let each = count / sum(stratum.kept.iter().map(|it| it.weight)) as f64;
            let spare = stratum.unexplained.iter().filter(|_| stratum.kept.is_empty());
            let kept = stratum.kept.iter().map(move |it| (each * it.weight as f64, &it.turn));
            kept.chain(spare.map(move |it| (count, it)))
        })
    }
}
