//! The sums that are kept for a lock.

use holdup_trace::StackId;

use super::WaitTimes;
use crate::distribution::Distribution;
use crate::threads::add;

#[derive(Clone, Default)]
pub(super) struct Waits {
    pub measured: Distribution,
    /// Runs of samples that found one thread spinning, and the time that they stand for.
    pub spells: u64,
    pub spinning_ns: u64,
}

impl Waits {
    pub fn count(&self) -> u64 {
        self.measured.count.saturating_add(self.spells)
    }

    pub fn total_ns(&self) -> u64 {
        self.measured.total.saturating_add(self.spinning_ns)
    }

    pub fn merge(&mut self, other: &Self) {
        self.measured.merge(&other.measured);
        add(&mut self.spells, other.spells);
        add(&mut self.spinning_ns, other.spinning_ns);
    }

    pub fn times(&self) -> WaitTimes {
        let is_known = self.measured.count > 0 || self.spinning_ns == 0;
        WaitTimes {
            waits: self.count(),
            wait_ns: self.total_ns(),
            estimated: self.spinning_ns > 0,
            estimated_ns: self.spinning_ns,
            median_wait_ns: is_known.then(|| self.measured.percentile(50)),
            p99_wait_ns: is_known.then(|| self.measured.percentile(99)),
            max_wait_ns: is_known.then_some(self.measured.max),
        }
    }
}

/// One thread's part in a lock's contention.
#[derive(Clone, Copy, Default)]
pub(super) struct Share {
    pub sleeps: u64,
    pub releases: u64,
    pub waits: u64,
    pub wait_ns: u64,
    pub max_wait_ns: Option<u64>,
    pub spells: u64,
    pub spinning_ns: u64,
    pub caused_ns: u64,
}

impl Share {
    pub fn add_wait(&mut self, ns: u64) {
        self.merge(Self { waits: 1, wait_ns: ns, max_wait_ns: Some(ns), ..Self::default() });
    }

    /// Of the waiting alone.
    pub fn merge(&mut self, other: Self) {
        add(&mut self.waits, other.waits.saturating_add(other.spells));
        add(&mut self.wait_ns, other.wait_ns.saturating_add(other.spinning_ns));
        self.max_wait_ns = self.max_wait_ns.max(other.max_wait_ns);
    }
}

/// Measured holds.
#[derive(Clone, Default)]
pub(super) struct Holds {
    pub count: u64,
    pub contended: Option<u64>,
    pub total_ns: u64,
    pub max_ns: u64,
    /// The locks that followed each other at this address; 0 if that is not known.
    pub lives: u64,
    /// Of a spinlock, with weights.
    pub holders: Vec<(StackId, u64)>,
}

impl Holds {
    pub fn merge(&mut self, other: &Self) {
        add(&mut self.count, other.count);
        add(&mut self.total_ns, other.total_ns);
        other.contended.into_iter().for_each(|more| add(self.contended.get_or_insert(0), more));
        (self.max_ns, self.lives) = (self.max_ns.max(other.max_ns), self.lives.max(other.lives));
        self.holders.extend(&other.holders);
    }
}
