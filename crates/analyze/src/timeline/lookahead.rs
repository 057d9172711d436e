//! Holds events back until a return to a CPU that the kernel did not report can be placed.
//!
//! The thread's next switch out says how long it has run. By then it may have released a lock or
//! woken a client, and their waits are explained by what it has done so far.

use std::collections::VecDeque;

use holdup_trace::{CoroutineAct, Event, EventKind, Switch, ThreadId, Time, Waker, Wakeup};

use crate::thresholds::{LOOKAHEAD_EVENTS, LOOKAHEAD_NS};

#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub thread: ThreadId,
    pub time: Time,
    pub cpu: u32,
}

impl Arrival {
    /// The unreported one that a switch out at `time` tells of.
    pub fn before(switch: &Switch, time: Time) -> Option<Self> {
        let time = switch.departure.as_ref()?.unreported_arrival(time)?;
        Some(Self { thread: switch.prev?, time, cpu: switch.cpu })
    }
}

pub(super) enum Search {
    Found(Arrival),
    /// Later events may tell.
    Open,
    Failed,
}

#[derive(Default)]
pub(super) struct Lookahead {
    held: VecDeque<Event>,
    /// How many of them the search for the first one's thread has passed.
    searched: usize,
}

/// The thread that must be on a CPU for this to happen.
pub(super) fn actor(event: &Event) -> Option<ThreadId> {
    match event.what {
        EventKind::Wakeup(Wakeup { waker: Waker::Thread(thread, _), .. })
        | EventKind::Coroutine(_, CoroutineAct::RunsOn(thread) | CoroutineAct::ResumesOn(thread)) => {
            Some(thread)
        }
        EventKind::Sample(ref sample) => Some(sample.thread),
        EventKind::Birth(ref birth) => birth.parent,
        _ => None,
    }
}

impl Lookahead {
    pub fn first(&self) -> Option<&Event> {
        self.held.front()
    }

    pub fn push(&mut self, event: &Event) {
        self.held.push_back(event.clone());
    }

    pub fn pop(&mut self) -> Option<Event> {
        self.searched = 0;
        self.held.pop_front()
    }

    /// For the thread that acts in the first event.
    pub fn search(&mut self, thread: ThreadId) -> Search {
        let Some(seen) = self.first().map(|it| it.time) else { return Search::Failed };
        while let Some(event) = self.held.get(self.searched) {
            match &event.what {
                EventKind::Switch(switch) if switch.prev == Some(thread) => {
                    return Arrival::before(switch, event.time)
                        .map_or(Search::Failed, Search::Found);
                }
                EventKind::Switch(switch) if switch.next == Some(thread) => return Search::Failed,
                EventKind::End(_) => return Search::Failed,
                _ if event.time.since(seen) > LOOKAHEAD_NS || self.searched >= LOOKAHEAD_EVENTS => {
                    return Search::Failed;
                }
                _ => self.searched += 1,
            }
        }
        Search::Open
    }
}
