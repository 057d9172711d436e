//! How many waits one stands for, where a budget has left short ones out.

use holdup_trace::{Gap, Sampling};

use crate::figures::part_of;
use crate::thresholds::MAX_WEIGHT;

#[derive(Clone, Copy, Debug)]
pub struct Weight {
    times: u16,
    /// It is too long to have been left out.
    pub is_long: bool,
}

impl Weight {
    pub const ONE: Self = Self { times: 1, is_long: false };

    /// Of a wait that has lasted so long, and ends now.
    #[inline]
    pub fn of(ns: u64, sampling: Sampling) -> Self {
        let is_long = ns >= sampling.long_ns;
        Self { times: if is_long { 1 } else { sampling.weight.min(MAX_WEIGHT) as u16 }, is_long }
    }

    /// What follows a long part of a wait is never left out either.
    #[inline]
    pub fn then(self, next: Self) -> Self {
        if self.is_long { self } else { next }
    }

    #[inline]
    pub fn times(self) -> u64 {
        self.times.into()
    }

    #[inline]
    pub fn scale(self, amount: u64) -> u64 {
        amount.saturating_mul(self.times())
    }
}

/// The share of a gap's sums that falls to so much of it.
pub fn clipped(gap: &Gap, ns: u64) -> Gap {
    // Times are rounded, and a count must not lose one by that.
    let count = |all: u32| part_of(2 * u64::from(all), ns, gap.span_ns).div_ceil(2) as u32;
    let blocked_ns = part_of(gap.blocked_ns, ns, gap.span_ns).min(ns);
    Gap {
        thread: gap.thread,
        span_ns: ns,
        voluntary: count(gap.voluntary),
        involuntary: count(gap.involuntary),
        blocked_ns,
        runnable_ns: part_of(gap.runnable_ns, ns, gap.span_ns).min(ns - blocked_ns),
    }
}
