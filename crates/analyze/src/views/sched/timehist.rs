//! For each switch: how long the thread had waited, how long of that for a CPU, and how long it ran.

use holdup_trace::{
    Departure, Event, EventKind, Found, Frame, Gap, Place, StackId, Switch, Tables, TaskState,
    ThreadId, Time, Waker,
};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::RunTotals;
use crate::timeline::known_cpu;
use crate::timeline::{Observer, Scope, Task};

#[derive(Clone, Copy, Default)]
pub struct TimehistOptions {
    pub wakeups: bool,
    pub migrations: bool,
    /// Only the switches into and out of the idle task.
    pub idle_only: bool,
    pub max_stack: usize,
    pub totals: bool,
}

#[derive(Serialize)]
pub struct Row<'a> {
    pub time_ns: u64,
    pub cpu: Option<u32>,
    /// Who left the CPU, or who did the waking or moving; `None` for an interrupt.
    #[serde(flatten)]
    pub task: Option<Task<'a>>,
    #[serde(flatten)]
    pub kind: RowKind<'a>,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum RowKind<'a> {
    Switch {
        #[serde(flatten)]
        times: SwitchTimes,
        state: Option<char>,
        next: Task<'a>,
        stack: Stack<'a>,
    },
    Wakeup {
        woken: Task<'a>,
    },
    Migration {
        moved: Task<'a>,
        from: u32,
        to: u32,
    },
}

/// The innermost frames above the scheduler's own, looked up only if they are asked for.
#[derive(Clone, Copy)]
pub struct Stack<'a> {
    /// The kernel's and the user's.
    pub ids: (Option<StackId>, Option<StackId>),
    depth: usize,
    tables: &'a Tables,
}

impl<'a> Stack<'a> {
    pub fn frames(self) -> impl Iterator<Item = Frame<'a>> {
        let is_scheduler = |it: &Frame| {
            it.kernel && matches!(it.function, Some("schedule" | "__schedule" | "preempt_schedule"))
        };
        let all = self.tables.frames(self.ids.0).chain(self.tables.frames(self.ids.1));
        all.filter(move |frame| !is_scheduler(frame)).take(self.depth)
    }
}

impl Serialize for Stack<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.frames())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct SwitchTimes {
    /// From its previous switch out to its switch in.
    pub wait_ns: Option<u64>,
    /// From its wakeup to its switch in; 0 after a preemption, where nothing woke it.
    pub delay_ns: Option<u64>,
    pub run_ns: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct Marks {
    left: Option<(Time, TaskState)>,
    woken: Option<Time>,
    arrived: Option<Time>,
}

/// A thread, or the idle task of a CPU.
type Who = Result<ThreadId, u32>;

pub struct Timehist<F> {
    options: TimehistOptions,
    marks: FxHashMap<Who, Marks>,
    /// On each CPU, the thread that left it idle.
    before_idle: FxHashMap<u32, ThreadId>,
    pub totals: RunTotals,
    print: F,
}

impl<F: FnMut(&Row)> Timehist<F> {
    pub fn new(options: TimehistOptions, print: F) -> Self {
        let (marks, before_idle, totals) = Default::default();
        Self { options, marks, before_idle, totals, print }
    }

    fn switch(&mut self, switch: &Switch, now: Time, scope: &Scope, tables: &Tables) {
        let Switch { cpu, prev, next, departure, .. } = *switch;
        let is_idle = prev.is_none() && tables.recording().is_some_and(|it| it.whole_machine);
        if let Some(departure) =
            departure.or(is_idle.then(|| Departure::new(TaskState::Idle, Place::default())))
        {
            let marks = self.marks.entry(prev.ok_or(cpu)).or_default();
            let (times, slept_in) =
                (marks.times(&departure, now, scope), marks.left.map(|(_, state)| state));
            *marks = Marks {
                left: Some((now, departure.state)),
                woken: departure.being_woken.then_some(now),
                arrived: None,
            };
            if departure.state.is_final() {
                self.marks.remove(&prev.ok_or(cpu));
            }
            if scope.has(prev.unwrap_or(ThreadId::IDLE), cpu, now, tables) {
                self.report(switch, &departure, now, (times, slept_in), tables);
            }
        }
        if next.is_none_or(|id| tables.thread(id).is_some_and(|it| it.recorded)) {
            self.marks.entry(next.ok_or(cpu)).or_default().arrived = Some(now);
        }
        if let (Some(thread), None) = (prev, next) {
            self.before_idle.insert(cpu, thread);
        }
    }

    fn report(
        &mut self,
        switch: &Switch,
        departure: &Departure,
        now: Time,
        (mut times, slept_in): (SwitchTimes, Option<TaskState>),
        tables: &Tables,
    ) {
        let Switch { cpu, prev, next, .. } = *switch;
        match (prev, self.options.idle_only) {
            (Some(_), false) if !self.options.totals => {}
            (Some(thread), false) => self.totals.add_run(thread, times, slept_in),
            (Some(_), true) if next.is_some() => return,
            (Some(_), true) => times = SwitchTimes::default(),
            (None, idle_only) => {
                self.totals.add_idle(cpu, times);
                if let Some(&thread) = self.before_idle.get(&cpu).filter(|_| idle_only) {
                    self.totals.add_run(thread, times, None);
                }
            }
        }
        let stack = Stack {
            ids: (departure.place.kernel_stack, departure.place.user_stack),
            depth: self.options.max_stack,
            tables,
        };
        let kind = RowKind::Switch {
            times,
            state: departure.state.letter(),
            next: Task::of(next, tables),
            stack,
        };
        (self.print)(&Row {
            time_ns: now.0,
            cpu: known_cpu(cpu),
            task: Some(Task::of(prev, tables)),
            kind,
        });
    }
}

impl Marks {
    fn times(&self, departure: &Departure, now: Time, scope: &Scope) -> SwitchTimes {
        let inferred = departure.unreported_arrival(now);
        let Some(arrived) = self.arrived.or(inferred).map(|time| time.max(scope.from)) else {
            return SwitchTimes::default();
        };
        let was_preempted = matches!(self.left, Some((_, TaskState::Runnable)));
        SwitchTimes {
            wait_ns: self.left.map(|(left, _)| arrived.since(left)),
            delay_ns: self.woken.map(|woken| arrived.since(woken)).or(was_preempted.then_some(0)),
            run_ns: Some(now.since(arrived)),
        }
    }
}

impl<F: FnMut(&Row)> Observer for Timehist<F> {
    const FOLLOWS_THREADS: bool = false;

    fn saw(&mut self, event: &Event, scope: &Scope, tables: &Tables) {
        let (now, task) = (event.time, |id| Task::of(id, tables));
        let concerns = |cpu, ids: [Option<ThreadId>; 2]| {
            ids.into_iter().flatten().any(|id| scope.has(id, cpu, now, tables))
        };
        let (cpu, by, kind) = match &event.what {
            EventKind::Switch(switch) => return self.switch(switch, now, scope, tables),
            &EventKind::GapEnd(Gap { thread, .. }) => {
                self.marks
                    .insert(Ok(thread), Marks { left: None, woken: None, arrived: Some(now) });
                return;
            }
            EventKind::Birth(birth) => {
                return self.marks.entry(Ok(birth.thread)).or_default().woken = Some(now);
            }
            &EventKind::Found(Found { thread, departure, .. }) => {
                let (left, arrived) =
                    (departure.map(|it| (now, it.state)), departure.is_none().then_some(now));
                self.marks.insert(Ok(thread), Marks { left, woken: None, arrived });
                return;
            }
            EventKind::Wakeup(wakeup) => {
                self.marks.entry(Ok(wakeup.thread)).or_default().woken.get_or_insert(now);
                let waker = if let Waker::Thread(id, _) = wakeup.waker { Some(id) } else { None };
                if !self.options.wakeups || !concerns(wakeup.cpu, [waker, Some(wakeup.thread)]) {
                    return;
                }
                (
                    wakeup.cpu,
                    waker.map(|id| task(Some(id))),
                    RowKind::Wakeup { woken: task(Some(wakeup.thread)) },
                )
            }
            EventKind::Migration(it) if concerns(it.cpu, [it.by, Some(it.thread)]) => {
                self.totals.add_migration(it.thread);
                if !self.options.migrations {
                    return;
                }
                (
                    it.cpu,
                    Some(task(it.by)),
                    RowKind::Migration { moved: task(Some(it.thread)), from: it.from, to: it.to },
                )
            }
            _ => return,
        };
        (self.print)(&Row { time_ns: now.0, cpu: known_cpu(cpu), task: by, kind });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::story::Story;

    #[test]
    fn a_row_tells_of_the_wait_before_the_run_that_it_ends() {
        let mut story = Story::default();
        story.at(1).runs(1).at(10).sleeps(1, "read").at(30).timer_wakes(1).at(35).runs(1);
        story.at(40).preempted(1).at(47).runs(1).at(50).exits(1);
        let mut rows = Vec::new();
        story.play(Timehist::new(TimehistOptions::default(), |row: &Row| {
            if let RowKind::Switch { times, .. } = row.kind {
                rows.push([times.wait_ns, times.delay_ns, times.run_ns]);
            }
        }));
        assert_eq!(rows, [[None, None, Some(9)], [25, 5, 5].map(Some), [7, 0, 3].map(Some)]);
    }
}
