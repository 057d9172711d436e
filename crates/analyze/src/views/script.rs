//! Every switch in order of time, with what became of it.
//!
//! A switch's outcome is known only when the thread returns, and an idle thread never does. So
//! a first pass notes the outcomes of long stays off the CPU, and the second holds back few switches.

use std::collections::VecDeque;
use std::rc::Rc;

use holdup_trace::{Departure, Frame, Place, Tables, Thread, Waker};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::model::{Model, Object};
use crate::runtimes::Cause;
use crate::timeline::{Observer, OffCpu, Task, known_cpu, named};

/// A stay is long if this many others begin during it.
const WINDOW: u64 = 1 << 14;

/// The first pass.
#[derive(Default)]
pub struct LongStays {
    latest: u64,
    outcomes: FxHashMap<u64, OffCpu>,
}

impl Observer for LongStays {
    fn left(&mut self, off: &OffCpu, _: &Tables) {
        self.latest = off.serial;
    }

    fn returned(&mut self, off: &OffCpu, _: &Tables) {
        if self.latest - off.serial > WINDOW {
            self.outcomes.insert(off.serial, *off);
        }
    }
}

/// A switch, with the names that its threads had then.
pub struct Row {
    pub off: OffCpu,
    pub thread: Rc<Thread>,
    pub successor: Option<Rc<Thread>>,
    pub waker: Option<Rc<Thread>>,
    settled: bool,
}

/// The second pass.
pub struct Script {
    long: LongStays,
    rows: VecDeque<Row>,
}

impl Script {
    pub fn new(long: LongStays) -> Self {
        Self { long, rows: VecDeque::new() }
    }

    /// The next switch, if its outcome is known yet.
    pub fn next_row(&mut self) -> Option<Row> {
        self.rows.front().filter(|row| row.settled)?;
        self.rows.pop_front()
    }
}

impl Observer for Script {
    fn left(&mut self, off: &OffCpu, tables: &Tables) {
        let Some(exit) = off.exit.filter(|exit| exit.in_scope) else { return };
        let (thread, successor) =
            (named(off.thread, tables), exit.successor.map(|id| named(id, tables)));
        let mut row = Row { off: *off, thread, successor, waker: None, settled: false };
        if let Some(outcome) = self.long.outcomes.remove(&off.serial) {
            row.settle(&outcome, tables);
        }
        self.rows.push_back(row);
    }

    fn returned(&mut self, off: &OffCpu, tables: &Tables) {
        if let Ok(index) = self.rows.binary_search_by_key(&off.serial, |row| row.off.serial) {
            self.rows[index].settle(off, tables);
        }
    }
}

#[derive(Serialize)]
pub struct Line<'a> {
    pub time_ns: u64,
    pub cpu: Option<u32>,
    pub pid: u32,
    pub tid: u32,
    pub comm: &'a str,
    pub command: Option<&'a str>,
    pub state: Option<char>,
    pub off_ns: Option<u64>,
    pub runnable_ns: Option<u64>,
    pub stack: Vec<Frame<'a>>,
    pub waker: Option<WakerLine<'a>>,
    /// Who got the CPU; `None` if it went idle.
    pub next: Option<Task<'a>>,
    pub cause: Cause,
    pub object: Option<Object>,
    /// It is no switch: the thread was off its CPU when the recording began.
    pub already_waiting: bool,
    /// How many switches it stands for: 1, or any number in a recording that sampled them.
    pub switches: u64,
}

#[derive(Serialize)]
pub struct WakerLine<'a> {
    pub kind: &'static str,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub comm: Option<&'a str>,
    /// `None` for a thread that was not recorded.
    pub stack: Option<Vec<Frame<'a>>>,
}

impl Row {
    fn settle(&mut self, outcome: &OffCpu, tables: &Tables) {
        (self.off, self.settled) = (*outcome, true);
        if let Some(Waker::Thread(id, _)) = outcome.wake.map(|wake| wake.waker) {
            self.waker = tables.thread(id).cloned();
        }
    }

    /// `model` is that of the whole trace, since a waker can be defined after the switch.
    pub fn line<'a, 't: 'a>(&'a self, model: &Model<'t>) -> Line<'a> {
        let (off, tables) = (&self.off, model.tables);
        let found = off.exit.is_some_and(|exit| exit.found);
        let stack = |kernel, user| tables.site(kernel, user);
        let known = |frames: Vec<Frame<'a>>| Some(frames).filter(|frames| !frames.is_empty());
        let waker = off.wake.and_then(|wake| match wake.waker {
            Waker::Thread(id, place) => {
                let thread = self.waker.as_ref().or(tables.thread(id));
                let (pid, tid, comm) =
                    (thread.map(|it| it.pid), thread.map(|it| it.tid), thread.map(|it| &*it.comm));
                Some(WakerLine {
                    kind: "thread",
                    pid,
                    tid,
                    comm,
                    stack: known(stack(place.kernel_stack, place.user_stack)),
                })
            }
            Waker::Interrupt(kernel) => Some(WakerLine {
                kind: "interrupt",
                pid: None,
                tid: None,
                comm: None,
                stack: known(stack(kernel, None)),
            }),
            Waker::Unknown => None,
        });
        let place = off.departure().map_or(Place::default(), |departure| departure.place);
        let waited = off.departure().and_then(|it| model.waited(off.thread, it));
        Line {
            time_ns: off.start.0,
            cpu: off.exit.and_then(|exit| known_cpu(exit.cpu)),
            pid: self.thread.pid,
            tid: self.thread.tid,
            comm: &self.thread.comm,
            command: self.thread.command.as_deref(),
            state: off.state().letter(),
            off_ns: off.off_ns(),
            runnable_ns: off.runnable_ns(),
            stack: stack(place.kernel_stack, place.user_stack),
            waker,
            next: self.successor.as_deref().map(Task::from),
            cause: waited.map_or(Cause::Other, |it| model.judge().cause(it.point)),
            object: waited
                .and_then(|it| model.object_at(it))
                .map(|it| it.ended_by(Some(&self.thread), self.waker.as_deref())),
            already_waiting: found,
            switches: off
                .weight
                .scale(off.departure().filter(|_| !found).map_or(0, Departure::weight)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::story::Story;
    use crate::{Scope, Timeline};

    #[test]
    fn a_long_sleep_comes_first_and_holds_back_no_other_switch() {
        let mut story = Story::default();
        story.runs(1).runs(2).at(1).sleeps(1, "read");
        for turn in 1..=3 * WINDOW {
            story.at(10 * turn).preempted(2).at(10 * turn + 4).runs(2);
        }
        story.at(1_000_001).timer_wakes(1).at(1_000_003).runs(1);

        let mut timeline =
            Timeline::new(Scope::default(), Script::new(story.play(LongStays::default()).0));
        let (mut lines, model) = (Vec::new(), story.model());
        for event in &story.events {
            timeline.feed(event, &story.tables);
            assert!(timeline.observer.rows.len() <= 2);
            while let Some(row) = timeline.observer.next_row() {
                let line = row.line(&model);
                lines.push((line.tid, line.off_ns, line.runnable_ns));
            }
        }
        assert_eq!(lines.len() as u64, 3 * WINDOW + 1);
        assert_eq!(lines[..2], [(1, Some(1_000_002), Some(2)), (2, Some(4), Some(4))]);
    }
}
