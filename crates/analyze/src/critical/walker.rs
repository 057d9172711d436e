//! Follows every thread of a command, each with the path that has led to it.

use holdup_trace::{Event, EventKind, Gap, Tables, TaskState, ThreadId, Time, Waker};
use rustc_hash::FxHashMap;

use super::savings::{Saving, Savings};
use super::trail::{Cost, Doing, Mark, Sum, Trail};
use crate::figures::{add, part_of};
use crate::runtimes::Cause;
use crate::thresholds::{MAX_MARKS, MAX_SAVINGS};
use crate::timeline::{Ending, Observer, OffCpu, Run, Scope, Wake};
use crate::waits::Places;

/// A time, with what all threads have spent until then on a CPU, and on one or waiting for one.
#[derive(Clone, Copy, Default)]
struct Moment {
    time: Time,
    cpu_ns: u64,
    ready_ns: u64,
    wakeups: u64,
}

#[derive(Clone)]
struct Course {
    /// It leads from the command's start to `until`.
    trail: Trail,
    until: Moment,
    doing: Doing,
    savings: Savings,
    /// Its first thread.
    process: ThreadId,
}

/// The path, summed up.
pub struct Walk {
    pub sum: Sum,
    /// The first thread of each thread's process.
    pub processes: FxHashMap<ThreadId, ThreadId>,
    /// The command has ended.
    pub is_whole: bool,
    pub savings: Vec<(ThreadId, Saving)>,
}

pub struct Walker<'p> {
    places: &'p Places,
    /// The command's first thread.
    command: ThreadId,
    grain_ns: u64,
    /// The processes whose savings are wanted.
    asked: Vec<ThreadId>,
    courses: FxHashMap<ThreadId, Course>,
    processes: FxHashMap<ThreadId, ThreadId>,
    now: Moment,
    /// How many threads are running, and how many are runnable.
    counts: [u64; 2],
    /// The latest time at which a thread would have ended, without each of those processes.
    latest_ends: [Time; MAX_SAVINGS],
    /// The same for the command's last thread so far, with its course and whether it has ended.
    last: Option<(Course, bool, [Time; MAX_SAVINGS])>,
}

impl<'p> Walker<'p> {
    pub(crate) fn new(
        places: &'p Places,
        command: ThreadId,
        duration_ns: u64,
        mut asked: Vec<ThreadId>,
    ) -> Self {
        asked.truncate(MAX_SAVINGS);
        let (courses, processes, now, counts, latest_ends, last) = Default::default();
        let grain_ns = duration_ns / MAX_MARKS;
        Self {
            places,
            command,
            grain_ns,
            asked,
            courses,
            processes,
            now,
            counts,
            latest_ends,
            last,
        }
    }

    pub(crate) fn finish(self) -> Option<Walk> {
        let (course, is_whole, latest_ends) = self.last?;
        // The command cannot end before all that it has waited for.
        let bound = |(saving, latest): (Saving, Time)| {
            let most_ns = saving.most_ns.min(course.until.time.since(latest));
            Saving { least_ns: saving.least_ns.min(most_ns), most_ns }
        };
        let savings = course.savings.0.into_iter().zip(latest_ends).map(bound);
        Some(Walk {
            sum: course.trail.sum(self.grain_ns),
            processes: self.processes,
            is_whole,
            savings: self.asked.into_iter().zip(savings).collect(),
        })
    }

    fn tick(&mut self, time: Time) {
        let (ns, [running, runnable]) = (time.since(self.now.time), self.counts);
        self.now = Moment {
            time: time.max(self.now.time),
            cpu_ns: self.now.cpu_ns.saturating_add(ns.saturating_mul(running)),
            ready_ns: self.now.ready_ns.saturating_add(ns.saturating_mul(running + runnable)),
            ..self.now
        };
    }

    /// Adds what the thread has done until then to its trail. A return to a CPU can be told late.
    fn advance(&mut self, thread: ThreadId, time: Time) -> Option<&mut Course> {
        self.tick(time);
        let (course, now) = (self.courses.get_mut(&thread)?, Moment { time, ..self.now });
        let (from, ns) = (course.until, time.since(course.until.time));
        if ns > 0 {
            let (cpu_ns, ready_ns) = (now.cpu_ns - from.cpu_ns, now.ready_ns - from.ready_ns);
            let (mark, cost) = (
                Mark { thread, start: from.time, end: time },
                Cost { ns, cpu_ns, ready_ns, wakeups: now.wakeups - from.wakeups, samples: 0 },
            );
            course.trail.push(mark, course.doing, cost, self.grain_ns);
            course.until = now;
            if let Some(asked) = self.asked.iter().position(|&it| it == course.process) {
                course.savings.spend(asked, ns);
            }
        }
        Some(course)
    }

    fn turn_to(&mut self, thread: ThreadId, doing: Doing) {
        let Some(course) = self.courses.get_mut(&thread) else { return };
        let before = std::mem::replace(&mut course.doing, doing);
        for (count, state) in self.counts.iter_mut().zip([Doing::Running, Doing::Runnable]) {
            *count = (*count + u64::from(doing == state)).saturating_sub((before == state).into());
        }
    }

    /// The thread is seen at work. A kernel need not report its return to an idle CPU, and then it
    /// has been running for all this time.
    fn at_work(&mut self, thread: ThreadId, time: Time) -> Option<&mut Course> {
        self.tick(time);
        if let Some(since) = self
            .courses
            .get(&thread)
            .filter(|it| it.doing == Doing::Runnable)
            .map(|it| it.until.time)
        {
            self.start_running(thread, since);
        }
        self.advance(thread, time)
    }

    fn start_running(&mut self, thread: ThreadId, since: Time) {
        if self.courses.get(&thread).is_some_and(|it| it.doing != Doing::Running) {
            add(&mut self.now.cpu_ns, self.now.time.since(since));
            self.turn_to(thread, Doing::Running);
        }
    }

    fn born(&mut self, thread: ThreadId, parent: Option<ThreadId>, now: Time, tables: &Tables) {
        self.tick(now);
        let (until, doing, is_command) = (self.now, Doing::Unknown, thread == self.command);
        let course = match parent.and_then(|it| self.at_work(it, now)) {
            Some(parent) => Course { doing, ..parent.clone() },
            None if is_command => Course {
                trail: Trail::default(),
                until,
                doing,
                savings: Savings::default(),
                process: thread,
            },
            None => return,
        };
        let is_first = tables.thread(thread).is_none_or(|it| it.pid == it.tid);
        let process = if is_first { thread } else { course.process };
        self.processes.insert(thread, process);
        self.courses.insert(thread, Course { process, ..course });
    }

    fn end(&mut self, thread: ThreadId, has_exited: bool) {
        self.turn_to(thread, Doing::Unknown);
        let Some(course) = self.courses.remove(&thread) else { return };
        for (latest, saving) in
            self.latest_ends.iter_mut().zip(course.savings.0).filter(|_| has_exited)
        {
            *latest = Time(course.until.time.0.saturating_sub(saving.most_ns)).max(*latest);
        }
        // Of those that are still there at the end, the first thread stands for the command.
        if course.process == self.command && self.last.as_ref().is_none_or(|it| it.1) {
            self.last = Some((course, has_exited, self.latest_ends));
        }
    }
}

impl Observer for Walker<'_> {
    fn saw(&mut self, event: &Event, scope: &Scope, tables: &Tables) {
        let (now, grain_ns) = (scope.clamp(event.time), self.grain_ns);
        match &event.what {
            EventKind::Birth(birth) => self.born(birth.thread, birth.parent, now, tables),
            EventKind::Sample(sample) if now == event.time => {
                // A gap is shared out at its end.
                if self.courses.get(&sample.thread).is_some_and(|it| it.doing != Doing::Unknown) {
                    self.at_work(sample.thread, now);
                }
                if let Some((course, stack)) =
                    self.courses.get_mut(&sample.thread).zip(sample.place.user_stack)
                {
                    let time = course.until.time;
                    let mark = Mark { thread: sample.thread, start: time, end: time };
                    course.trail.push(
                        mark,
                        Doing::Sampled(stack),
                        Cost { samples: 1, ..Cost::default() },
                        grain_ns,
                    );
                }
            }
            _ => {}
        }
    }

    fn ran(&mut self, run: &Run) {
        if !run.sure {
            self.turn_to(run.thread, Doing::Unknown);
            self.advance(run.thread, run.end);
            self.turn_to(run.thread, Doing::Running);
        }
    }

    fn gap_began(&mut self, thread: ThreadId, now: Time) {
        self.advance(thread, now);
        self.turn_to(thread, Doing::Unknown);
    }

    /// The path stays on the thread. Its sleeps are unknown, since another may have ended them.
    fn gap_ended(&mut self, run: &Run, sums: Option<&Gap>) {
        if let Some((gap, from)) = sums.zip(self.courses.get(&run.thread).map(|it| it.until.time)) {
            let (ready_ns, running_ns) = (gap.ready_ns(), gap.running_ns());
            self.tick(run.end);
            add(&mut self.now.cpu_ns, running_ns);
            add(&mut self.now.ready_ns, ready_ns);
            for (doing, ns) in [(Doing::Running, running_ns), (Doing::Runnable, ready_ns)] {
                self.turn_to(run.thread, doing);
                let until = Time(from.0 + part_of(run.end.since(from), ns, gap.span_ns));
                self.advance(run.thread, until);
            }
        }
        self.ran(run);
    }

    fn left(&mut self, off: &OffCpu, tables: &Tables) {
        self.advance(off.thread, off.start);
        let asleep =
            off.departure().filter(|it| it.state != TaskState::Runnable && off.wake.is_none());
        let doing = asleep.map_or(Doing::Runnable, |it| {
            self.places.waited(off.thread, it, tables).map_or(Doing::Unknown, Doing::Blocked)
        });
        self.turn_to(off.thread, doing);
    }

    fn woken(&mut self, wake: &Wake, sleeper: Option<&OffCpu>, _: &Tables) {
        let Some((thread, doing)) =
            sleeper.and_then(|it| Some((it.thread, self.courses.get(&it.thread)?.doing)))
        else {
            return;
        };
        let point =
            if let Doing::Blocked(it) = doing { Some(&self.places[it.point]) } else { None };
        // A thread that completes another's I/O in passing is not what that waited for.
        let waker = match wake.waker {
            Waker::Thread(waker, _) if point.is_some_and(|it| it.cause != Cause::Disk) => {
                self.at_work(waker, wake.time).cloned()
            }
            _ => None,
        };
        match waker.zip(self.courses.get_mut(&thread)) {
            Some((waker, course)) => {
                let slept_ns = wake.time.since(course.until.time);
                course.savings.wake(&waker.savings, slept_ns, point.is_some_and(|it| it.sends()));
                (course.trail, course.until) = (waker.trail, waker.until);
            }
            None => _ = self.advance(thread, wake.time),
        }
        self.now.wakeups += 1;
        self.turn_to(thread, Doing::Runnable);
    }

    fn returned(&mut self, off: &OffCpu, _: &Tables) {
        if off.ending == Ending::Lost {
            self.turn_to(off.thread, Doing::Unknown);
        }
        self.advance(off.thread, off.end);
        match off.ending {
            Ending::Never => self.end(off.thread, true),
            _ => self.start_running(off.thread, off.end),
        }
    }

    fn ending(&mut self, now: Time, _: &Tables) {
        let mut threads = Vec::from_iter(self.courses.keys().copied());
        threads.sort_unstable();
        for thread in threads {
            self.advance(thread, now);
            self.end(thread, false);
        }
    }
}
