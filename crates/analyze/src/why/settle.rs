//! Ends a wait: puts the waiter's step before each of its parts, and counts what they cost.

use holdup_trace::{TaskState, ThreadId, Time};

use super::follower::{Cost, Follower, MAX_ORDERED};
use super::nodes::{Doing, End};
use super::stalls::Longest;
use super::track::{self, Entry};
use crate::locks::State;
use crate::threads::add;
use crate::{Absence, Cause, Ending};

/// What the parts of a merged stretch can lose between them, as each is rounded down.
const ROUNDING_NS: u64 = 32;

impl Follower {
    /// Explains a sleep that no wakeup has.
    pub(super) fn abandon(&mut self, thread: ThreadId, until: Time, rest: End) {
        let Some(pending) = self.lives.get(&thread).and_then(|life| life.pending) else { return };
        let mut parts = std::mem::take(&mut self.spare);
        pending
            .lock()
            .into_iter()
            .for_each(|sleep| self.read_lock(sleep.lock, pending.start, until, &mut parts));
        self.settle(thread, until, parts, rest);
    }

    /// Accounts for the rest of an absence, which is the time on the run queue.
    pub(super) fn close(&mut self, absence: &Absence, unwoken: End) {
        let (thread, ready, now) = (absence.thread, absence.ready(), absence.end);
        self.abandon(thread, ready, unwoken);
        let slept = self.lives.get(&thread).and_then(|life| life.slept);
        let lock = slept.and_then(|it| it.lock().map(|sleep| (it.step, sleep)));
        let node = match lock {
            Some((step, sleep)) if !absence.throttled => {
                self.taken(sleep.lock, now);
                let handover = self.handover(thread);
                self.nodes.link(step, handover, thread)
            }
            _ => {
                lock.into_iter().for_each(|(_, sleep)| self.taken(sleep.lock, now));
                let (stack, niceness) =
                    absence.departure().map_or((None, 0), |it| (it.place.user_stack, it.niceness));
                let end = match absence.ending {
                    _ if absence.throttled => End::Throttled,
                    Ending::Arrived { predecessor: Some(ahead), .. } => End::Behind(Some(ahead)),
                    _ => End::Behind(
                        absence
                            .exit
                            .filter(|it| it.departure.state == TaskState::Runnable)
                            .and_then(|it| it.successor),
                    ),
                };
                self.nodes.leaf(
                    Doing {
                        state: State::Runnable,
                        cause: slept.map_or(Cause::Preempted, |it| it.doing.cause),
                        instance: None,
                        site: (None, stack),
                        niceness,
                    },
                    end,
                )
            }
        };
        let entry = Entry::solid(ready, now, node);
        let life = self.lives.entry(thread).or_default();
        life.track.push(entry);
        if !absence.selected {
            return;
        }
        let queued = Longest { thread, start: ready, end: now, main: (entry.ns, node) };
        if let Some(slept) = slept {
            let main = life.main.map_or(queued.main, |it| it.max(queued.main));
            let rank = match (lock, slept.doing.cause) {
                (Some((_, sleep)), _) => usize::from(sleep.kind.is_ambiguous()),
                (_, Cause::Lock | Cause::Disk | Cause::PageFault) => 0,
                _ => 2,
            };
            self.stalls[rank].note(Longest {
                start: slept.sleep.map_or(slept.start, |it| it.since),
                main,
                ..queued
            });
        }
        if lock.is_none() {
            self.stalls[0].note(queued);
        }
        self.charge(thread, &entry);
    }

    pub(super) fn charge(&mut self, thread: ThreadId, entry: &Entry) {
        if entry.ns > 0 || entry.samples > 0 {
            let cost = self.costs.entry(entry.node).or_insert(Cost {
                ns: 0,
                samples: 0,
                worst: (0, thread),
            });
            add(&mut cost.ns, entry.ns);
            add(&mut cost.samples, entry.samples.into());
            cost.worst = cost.worst.max((entry.ns, thread));
        }
    }

    /// Ends the pending sleep. `parts` are what is known of it, and `rest` explains the remainder.
    pub(super) fn settle(&mut self, thread: ThreadId, now: Time, mut parts: Vec<Entry>, rest: End) {
        if let Some(pending) = self.lives.get_mut(&thread).and_then(|life| life.pending.take()) {
            if let Some(sleep) = pending.sleep.filter(|_| pending.counted) {
                self.locks.entry(sleep.lock).or_default().leave();
            }
            if parts.len() > MAX_ORDERED {
                track::merge(&mut parts);
            }
            if pending.lock().is_none() && !parts.is_empty() {
                let (waits, ns) = self.signal_waits.entry(pending.doing.site).or_default();
                *waits += 1;
                add(ns, now.since(pending.start));
            }
            let mut left = now.since(pending.start);
            for part in &mut parts {
                part.ns = part.ns.min(left);
                left -= part.ns;
            }
            if let Some(part) = parts
                .iter_mut()
                .find(|it| it.ns > 0 && it.ns < it.end.since(it.start))
                .filter(|_| left <= ROUNDING_NS)
            {
                part.ns += std::mem::take(&mut left);
            }
            if left > 0 {
                let node = if rest == End::Handover {
                    self.handover(thread)
                } else {
                    self.nodes.end(rest)
                };
                // What is unknown mostly comes first.
                let gap =
                    parts.first().map(|it| it.start).filter(|it| it.since(pending.start) == left);
                parts.insert(
                    if gap.is_some() { 0 } else { parts.len() },
                    Entry {
                        start: pending.start,
                        end: gap.unwrap_or(now),
                        node,
                        ns: left,
                        samples: 0,
                    },
                );
            }
            for part in &mut parts {
                part.node = self.nodes.link(pending.step, part.node, thread);
                if pending.selected {
                    self.charge(thread, part);
                }
            }
            let life = self.lives.entry(thread).or_default();
            life.main = parts.iter().map(|it| (it.ns, it.node)).max();
            parts.iter().for_each(|&part| life.track.push(part));
        }
        parts.clear();
        self.spare = parts;
    }
}
