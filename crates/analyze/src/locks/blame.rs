//! Charges the waiting at one lock to the holds that caused it.
//!
//! While threads sleep on a lock, its holder must wake one to release it. So all sleeping since
//! the lock was last handed over is the next releaser's doing. From a release until the woken
//! thread runs, or another finds the lock taken, the lock may be free: that is nobody's hold.

use std::collections::VecDeque;

use holdup_trace::{StackId, Time};
use rustc_hash::FxHashMap;

use super::State;
use crate::threads::add;
use crate::{Absence, Ending};

/// How far back a holder's activity is known: its own absences, and changes in the queue.
const MAX_HISTORY: usize = 64;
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
    pub activity: FxHashMap<(State, Option<StackId>), u64>,
}

/// A thread's latest absences.
#[derive(Default)]
pub struct History {
    absences: VecDeque<(Time, Time, Time, Option<StackId>)>,
    known_since: Time,
    /// An absence whose end has not been seen: its start, its wakeup and its stack.
    open: Option<(Time, Time, Option<StackId>)>,
}

impl History {
    pub fn leave(&mut self, absence: &Absence) {
        self.open = Some((
            absence.start,
            absence.ready(),
            absence.departure().and_then(|it| it.place.user_stack),
        ));
    }

    pub fn note(&mut self, absence: &Absence) {
        self.open = None;
        if absence.ending == Ending::Lost {
            *self = Self { known_since: absence.end, ..Self::default() };
            return;
        }
        if self.absences.len() == MAX_HISTORY
            && let Some((_, _, end, _)) = self.absences.pop_front()
        {
            self.known_since = end;
        }
        let stack = absence.departure().and_then(|departure| departure.place.user_stack);
        self.absences.push_back((absence.start, absence.ready(), absence.end, stack));
    }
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
    pub fn release(
        &mut self,
        since: Time,
        now: Time,
        holder: Option<(&mut Charge, &History)>,
    ) -> u64 {
        let caused_ns =
            holder.map_or(0, |(charge, history)| self.charge(since, now, charge, history));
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

    fn charge(&self, since: Time, now: Time, charge: &mut Charge, history: &History) -> u64 {
        let Some(first) = self.marks.first() else { return 0 };
        let known_since = first.time.max(history.known_since).max(since);
        let total_at = |time: Time| self.cost_at(time.max(known_since));
        let caused_ns = self.cost_at(now).saturating_sub(self.cost_at(since));
        // A holder whose return to the CPU is missing slept until its wakeup. The rest is unknown.
        let open = history.open.map(|(start, ready, stack)| (start, ready, ready, stack));
        let mut running =
            total_at(open.map_or(now, |it| it.2)).saturating_sub(total_at(known_since));
        for &(start, ready, end, stack) in
            history.absences.iter().chain(&open).rev().take_while(|it| it.2 > known_since)
        {
            for (state, from, until) in
                [(State::Blocked, start, ready), (State::Runnable, ready, end)]
            {
                let ns = total_at(until).saturating_sub(total_at(from));
                if ns > 0 {
                    running = running.saturating_sub(ns);
                    add(charge.activity.entry((state, stack)).or_default(), ns);
                }
            }
        }
        add(charge.activity.entry((State::Running, None)).or_default(), running);
        add(&mut charge.caused_ns, caused_ns);
        caused_ns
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
