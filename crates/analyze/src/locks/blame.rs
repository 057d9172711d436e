//! Charges the waiting at one lock to the holds that caused it.
//!
//! While threads sleep on a lock, its holder must wake one to release it. So all sleeping since
//! the lock was last handed over is the next releaser's doing. From a release until the woken
//! thread runs, or another finds the lock taken, the lock may be free: that is nobody's hold.

use holdup_trace::{StackId, ThreadId, Time};
use rustc_hash::FxHashMap;

use super::State;
use crate::Cause;
use crate::threads::add;

/// The changes in a queue that are kept for one hold.
const MAX_MARKS: usize = 1024;

/// From `time` on, `sleepers` slept. Before it, the hold had cost `total_ns`.
#[derive(Clone, Copy, Default)]
struct Mark {
    time: Time,
    total_ns: u64,
    sleepers: u64,
}

impl Mark {
    fn total_at(self, time: Time) -> u64 {
        self.total_ns.saturating_add(time.since(self.time).saturating_mul(self.sleepers))
    }
}

/// The threads asleep on one lock.
#[derive(Default)]
pub struct Queue {
    sleepers: u64,
    /// The current hold; empty if nobody sleeps or the lock is being handed over.
    marks: Vec<Mark>,
    /// The handover that is under way.
    handover: Option<Mark>,
    pub handover_ns: u64,
    pub last_release: Time,
    /// The latest change. A return to the CPU can be told late, and then counts from here.
    pub latest: Time,
}

/// What the holds that ended at one stack caused.
#[derive(Clone, Default)]
pub struct Charge {
    pub caused_ns: u64,
    pub activity: FxHashMap<Doing, u64>,
    /// Where samples found the holder running, and how often.
    pub samples: FxHashMap<StackId, u64>,
}

/// What a holder did while others waited.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Doing {
    pub state: State,
    pub stack: Option<StackId>,
    pub cause: Option<Cause>,
    /// The instance that it waited for itself.
    pub on: Option<usize>,
    pub behind: Option<ThreadId>,
}

impl Queue {
    pub fn has_sleepers(&self) -> bool {
        self.sleepers > 0
    }

    /// A thread found the lock taken. It may be back from a `pause`.
    pub fn join(&mut self, now: Time, goes_on: bool) {
        if self.sleepers == 0 && !goes_on {
            self.marks.clear();
        }
        self.sleepers += 1;
        self.end_handover(now);
        self.mark(now);
    }

    /// A sleeper was woken, by a release or not.
    pub fn leave(&mut self, now: Time) {
        self.sleepers = self.sleepers.saturating_sub(1);
        if self.handover.is_some() {
            self.begin_handover(now);
        } else {
            self.mark(now);
        }
    }

    /// A sleeper was woken by its own timer, to look at the lock and most likely sleep again.
    pub fn pause(&mut self, now: Time) {
        match (self.sleepers, self.marks.last()) {
            (1, Some(last)) => {
                self.marks.push(Mark { time: now, total_ns: last.total_at(now), sleepers: 0 });
                (self.sleepers, self.latest) = (0, now);
            }
            _ => self.leave(now),
        }
    }

    /// A woken thread is on a CPU. It either takes the lock or finds it taken.
    pub fn resume(&mut self, now: Time) {
        let now = now.max(self.latest);
        if self.handover.is_some() {
            self.end_handover(now);
            self.mark(now);
        }
    }

    /// What the hold had cost by then.
    pub fn cost_at(&self, time: Time) -> u64 {
        let marks = &self.marks[..self.marks.partition_point(|mark| mark.time <= time)];
        marks.last().map_or(0, |mark| mark.total_at(time))
    }

    /// Ends the hold, and charges it from `since` on if the holder is known. Returns that charge.
    pub fn release(&mut self, since: Time, now: Time, holder: Option<&mut Charge>) -> u64 {
        let caused_ns = holder.map_or(0, |charge| {
            let ns = self.cost_at(now).saturating_sub(self.cost_at(since));
            add(&mut charge.caused_ns, ns);
            ns
        });
        self.marks.clear();
        self.last_release = now;
        self.begin_handover(now);
        caused_ns
    }

    /// A sleeper that pauses counts for `patience_ns`.
    pub fn is_held(&self, now: Time, patience_ns: u64) -> bool {
        !self.marks.is_empty() && (self.sleepers > 0 || now.since(self.latest) <= patience_ns)
    }

    /// Forgets who sleeps, because events are missing.
    pub fn reset(&mut self) {
        *self = Self {
            handover_ns: self.handover_ns,
            last_release: self.last_release,
            latest: self.latest,
            ..Self::default()
        };
    }

    fn mark(&mut self, now: Time) {
        self.latest = now;
        // With no sleeper left, the hold will end unseen.
        if self.sleepers == 0 {
            return self.marks.clear();
        }
        let total_ns = self.marks.last().map_or(0, |last| last.total_at(now));
        if self.marks.len() >= MAX_MARKS {
            self.marks.drain(..MAX_MARKS / 2);
        }
        self.marks.push(Mark { time: now, total_ns, sleepers: self.sleepers });
    }

    fn begin_handover(&mut self, now: Time) {
        self.latest = now;
        self.end_handover(now);
        self.handover = Some(Mark { time: now, total_ns: 0, sleepers: self.sleepers });
    }

    fn end_handover(&mut self, now: Time) {
        add(&mut self.handover_ns, self.handover.take().map_or(0, |since| since.total_at(now)));
    }
}
