//! Decides which request a thread has been working on.
//!
//! After a read, a thread works on what it has read, until it rests or turns to another request.
//! Before a write it has worked on what it writes.

use holdup_trace::Time;

use super::{Next, Tracker};
use crate::requests::desk::{Cue, Stint, Worker};
use crate::requests::explain::Tracks;
use crate::requests::open::Serial;
use crate::turns::{Culprit, Stage};
use crate::waits::Slot;

impl Tracker {
    /// Ends a thread's stint. Returns the request that it is still at, and when the work for what it
    /// does next has begun.
    pub(super) fn settle(
        &mut self,
        worker: Worker,
        next: Next,
        now: Time,
        tracks: &Tracks,
    ) -> (Option<Serial>, Time) {
        let desk = self.desk(worker.slot);
        desk.has_answered = matches!(next, Next::Answers(_));
        if worker.is_in_gap {
            desk.doubted_until = now;
        }
        let (since, cue, rest) =
            (std::mem::replace(&mut desk.since, now), desk.cue.take(), desk.rest.take());
        let owner = match cue {
            Some(Cue::Request(request)) => Some(request),
            Some(Cue::Answer { call, arrival }) => {
                let adopter =
                    if let (Next::Answers(it), None) = (next, rest) { Some(it) } else { None };
                let owner = self.book_answer(call, arrival, adopter, worker, tracks);
                // Only now is it known for which request that answer was read.
                if let Some(request) = owner.and_then(|it| self.requests.get_mut(&it)) {
                    request.cued = request.cued.max(since);
                }
                owner
            }
            None => None,
        };
        // A loop that reads in callbacks has gone on to the coroutine that answers.
        let answers_another = |own: Serial| {
            worker.coroutine.is_some() && matches!(next, Next::Answers(it) if it != own)
        };
        let owner = owner.filter(|&own| {
            self.requests
                .get(&own)
                .is_some_and(|it| it.coroutine.is_some() || !answers_another(own))
        });
        // A thread that does nothing else in between has waited for its request, whatever the stack says.
        let goes_on = owner.is_some_and(|it| self.concerns(it, next));
        let rest = rest
            .filter(|it| it.is_loop || !goes_on || worker.is_carrier || worker.coroutine.is_some());
        let until = rest.map_or(now, |it| it.began.max(since));
        if let Some(request) = owner {
            self.work(request, worker, next, since, until, tracks);
        }
        if owner.is_some() || rest.is_some() {
            self.note_stint(worker.slot, owner, since, until);
        }
        rest.into_iter().for_each(|it| self.desk(worker.slot).clear_after(it));
        let start = rest.map_or(if owner.is_some() { now } else { since }, |it| it.ended.min(now));
        if !matches!(next, Next::Answers(_) | Next::Calls) {
            self.note_stint(worker.slot, None, start, now);
        }
        (owner.filter(|_| rest.is_none()), start)
    }

    fn concerns(&self, owner: Serial, next: Next) -> bool {
        match next {
            Next::ReadsOn { request, .. } | Next::Answers(request) => request == owner,
            Next::ReadsAnswer { call, .. } => {
                self.calls.get(&call).is_some_and(|it| it.owner == Some(owner))
            }
            Next::Calls => true,
            Next::Ends => self.requests.get(&owner).is_some_and(|it| !it.calls.is_empty()),
            Next::Receives | Next::Parks => false,
        }
    }

    fn work(
        &mut self,
        request: Serial,
        worker: Worker,
        next: Next,
        from: Time,
        until: Time,
        tracks: &Tracks,
    ) {
        let goes_on = self.concerns(request, next);
        let Some(mut dealing) = self.dealing(request, worker, tracks) else { return };
        match next {
            Next::ReadsAnswer { arrival, .. } if goes_on => {
                dealing.work_beside_call(from, arrival.min(until))
            }
            Next::ReadsOn { arrival, .. } if goes_on => {
                dealing.resume(from);
                dealing.pass(Stage::Receiving, arrival.min(until));
            }
            Next::Answers(_) if goes_on => {}
            _ if !dealing.request.calls.is_empty() => dealing.work_beside_call(from, until),
            _ => {}
        }
        dealing.work(from, until);
    }

    pub(super) fn note_stint(&mut self, slot: Slot, owner: Option<Serial>, start: Time, end: Time) {
        if start < end {
            let request = owner.and_then(|it| self.requests.get(&it));
            let culprit = request.map_or(Culprit::Background, |it| Culprit::Request(it.name));
            self.desk(slot).note(Stint { start, end, culprit, owner });
        }
    }
}
