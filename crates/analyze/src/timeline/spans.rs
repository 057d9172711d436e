//! The two things that a thread's life is made of.

use holdup_trace::{Departure, TaskState, ThreadId, Time, Waker};

use super::weight::Weight;

/// A thread's time off the CPU. All times are clipped to the scope.
#[derive(Clone, Copy, Debug)]
pub struct OffCpu {
    pub thread: ThreadId,
    /// Counts those of all threads, in the order in which they began.
    pub serial: u64,
    /// The thread is in scope.
    pub selected: bool,
    pub start: Time,
    /// `None` for the wait between birth and the first run.
    pub exit: Option<Exit>,
    pub wake: Option<Wake>,
    /// Equal to `start` until it is over.
    pub end: Time,
    pub ending: Ending,
    /// Its cgroup's CPU quota kept it from running.
    pub throttled: bool,
    /// Of its blocked part, once that is over; and of its switch and the rest.
    pub blocked_weight: Weight,
    pub weight: Weight,
}

/// The switch that began a time off the CPU.
#[derive(Clone, Copy, Debug)]
pub struct Exit {
    pub cpu: u32,
    pub departure: Departure,
    pub successor: Option<ThreadId>,
    /// This moment is in scope, not just some of the time after it.
    pub in_scope: bool,
    /// It is no switch: the thread was like this when the recording began.
    pub found: bool,
}

impl Exit {
    pub fn is_counted(&self) -> bool {
        self.in_scope && !self.found
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Wake {
    pub time: Time,
    pub waker: Waker,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// It is not over, or the recording ended first.
    Open,
    Arrived {
        cpu: u32,
        predecessor: Option<ThreadId>,
    },
    /// The switch back was lost, so it ended at some time before `end`.
    Lost,
    /// The thread is gone.
    Never,
}

impl OffCpu {
    pub fn departure(&self) -> Option<&Departure> {
        self.exit.as_ref().map(|exit| &exit.departure)
    }

    pub fn state(&self) -> TaskState {
        self.departure().map_or(TaskState::Runnable, |departure| departure.state)
    }

    /// When it stopped being blocked. Without a wakeup, all of a sleep counts as blocked.
    pub fn ready(&self) -> Time {
        match self.state() {
            TaskState::Runnable => self.start,
            _ => self.wake.map_or(self.end, |wake| wake.time),
        }
    }

    /// The time off the CPU that it stands for.
    pub fn weighted_ns(&self) -> Option<u64> {
        let (blocked, runnable) = (self.ready().since(self.start), self.end.since(self.ready()));
        self.off_ns()?;
        Some(self.blocked_weight.scale(blocked).saturating_add(self.weight.scale(runnable)))
    }

    pub fn off_ns(&self) -> Option<u64> {
        (!matches!(self.ending, Ending::Lost | Ending::Never)).then(|| self.end.since(self.start))
    }

    pub fn runnable_ns(&self) -> Option<u64> {
        let known = self.state() == TaskState::Runnable
            || self.wake.is_some()
            || self.ending == Ending::Open;
        self.off_ns().filter(|_| known).map(|_| self.end.since(self.ready()))
    }
}

/// A thread's time on a CPU.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub thread: ThreadId,
    pub selected: bool,
    pub start: Time,
    pub end: Time,
    /// False if the switch that ended it was lost, so that it ended some time before `end`, and for
    /// a gap.
    pub sure: bool,
}
