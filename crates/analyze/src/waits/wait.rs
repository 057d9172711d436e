//! One wait, as the program feels it: all the sleeps of one call.

use holdup_trace::{Departure, Tables, TaskState, Time};

use super::places::{Places, PointId, StepId};
use crate::thresholds::{FILE_RETRY_NS, RETRY_NS};
use crate::timeline::Weight;

#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub step: StepId,
    pub point: PointId,
    /// Its thread is in scope.
    pub selected: bool,
    /// Clipped to the scope: its start, its last wakeup, and its last return to a CPU.
    pub start: Time,
    pub ready: Time,
    pub end: Time,
    /// The same three as they were. Verdicts rest on these.
    pub began: Time,
    pub woke: Time,
    pub ended: Time,
    /// It began before the recording.
    pub found: bool,
    /// It is known to have no timeout.
    pub endless: bool,
    /// Where the thread left its CPU last, unless it is back for a look at its lock.
    pub away: Option<StepId>,
    pub is_asleep: bool,
    /// It may be for a lock, and did not time out. Then it lasts until the thread runs.
    pub is_released: bool,
    /// It tries for a file lock again and again.
    pub polls: bool,
    /// Of the part of it that has ended last.
    pub weight: Weight,
}

/// A lock that a thread has waited for and has not been seen to release.
#[derive(Clone, Copy)]
pub struct Handoff {
    pub wait: Wait,
    /// Others slept when it got the lock, so its very next release cannot go unseen.
    pub must_wake: bool,
}

impl Wait {
    pub fn new(step: StepId, point: PointId, selected: bool, start: Time, began: Time) -> Self {
        #[rustfmt::skip]
        let wait = Self {
            step, point, selected, start, ready: start, end: start, began, woke: began, ended: began,
            found: false, endless: false, away: None, is_asleep: false, is_released: false,
            polls: false, weight: Weight::ONE,
        };
        wait
    }

    /// How often that part counts in the sums, if it is in scope.
    pub fn times(&self) -> Option<u64> {
        self.selected.then_some(self.weight.times())
    }

    /// Whether the thread has been back on a CPU for too long to be in the same call still.
    pub fn is_stale(&self, now: Time) -> bool {
        self.away.is_none()
            && now.since(self.ended) > if self.polls { FILE_RETRY_NS } else { RETRY_NS }
    }

    /// Whether the thread leaves its CPU in the same call, having lost the race for its lock.
    pub fn goes_on(
        &self,
        to: PointId,
        how: &Departure,
        places: &mut Places,
        tables: &Tables,
    ) -> bool {
        let (old, new) = (&places[self.point], &places[to]);
        if how.state == TaskState::Runnable {
            let word = how.place.futex.filter(|it| it.op.sleeps());
            return self.polls
                || word.is_some_and(|it| places.objects.of_word(it.futex) == old.object)
                || old.object.is_some()
                    && places.is_same_call([old.place.user_stack, new.place.user_stack], tables);
        }
        let is_same_lock = match old.object {
            Some(_) => (old.object, old.primitive.kind) == (new.object, new.primitive.kind),
            None => new.is_kernel_lock_sleep(),
        };
        // One that polls goes through a whole call each time, on one word or another.
        let is_same_call =
            old.place.user_stack == new.place.user_stack && (how.same_call || old.object.is_none());
        is_same_lock && (is_same_call || new.primitive.polls)
    }
}
