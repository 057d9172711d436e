//! Follows each recorded thread from switch to switch.
//!
//! Every nanosecond of a thread's life is in one run or one absence, or is reported as unknown.

use holdup_trace::{Departure, Event, Switch, Tables, TaskState, ThreadId, Time, Waker, What};
use rustc_hash::FxHashMap;

use crate::{Quality, Scope};

/// A thread's time off the CPU. All times are clipped to the scope.
#[derive(Clone, Copy, Debug)]
pub struct Absence {
    pub thread: ThreadId,
    /// Counts the absences of all threads, in the order in which they began.
    pub serial: u64,
    /// The thread is in scope.
    pub selected: bool,
    pub start: Time,
    /// `None` for the wait between birth and the first run.
    pub exit: Option<Exit>,
    pub wake: Option<Wake>,
    /// Equal to `start` until the absence is over.
    pub end: Time,
    pub ending: Ending,
}

/// The switch that began an absence.
#[derive(Clone, Copy, Debug)]
pub struct Exit {
    pub cpu: u32,
    pub departure: Departure,
    pub successor: Option<ThreadId>,
    /// The switch itself is in scope, not just some of the absence after it.
    pub counted: bool,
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

impl Absence {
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
    /// False if the switch that ended it was lost, so that it ended some time before `end`.
    pub sure: bool,
}

#[allow(unused_variables, reason = "the defaults do nothing")]
pub trait Observer {
    fn ran(&mut self, run: &Run) {}
    fn left(&mut self, absence: &Absence, tables: &Tables) {}
    /// `sleeper` is `None` if the thread was not blocked, or not yet.
    fn woken(&mut self, wake: &Wake, sleeper: Option<&Absence>, tables: &Tables) {}
    /// Comes once after each `left`, however the absence ends. That can be some time ago.
    fn returned(&mut self, absence: &Absence, tables: &Tables) {}
    /// Events are missing between now and `until`.
    fn blinded(&mut self, now: Time, until: Time) {}
}

impl Observer for () {}

impl<A: Observer, B: Observer> Observer for (A, B) {
    fn ran(&mut self, run: &Run) {
        self.0.ran(run);
        self.1.ran(run);
    }

    fn left(&mut self, absence: &Absence, tables: &Tables) {
        self.0.left(absence, tables);
        self.1.left(absence, tables);
    }

    fn woken(&mut self, wake: &Wake, sleeper: Option<&Absence>, tables: &Tables) {
        self.0.woken(wake, sleeper, tables);
        self.1.woken(wake, sleeper, tables);
    }

    fn returned(&mut self, absence: &Absence, tables: &Tables) {
        self.0.returned(absence, tables);
        self.1.returned(absence, tables);
    }

    fn blinded(&mut self, now: Time, until: Time) {
        self.0.blinded(now, until);
        self.1.blinded(now, until);
    }
}

struct Life {
    selected: bool,
    /// `None` while it runs.
    absence: Option<Absence>,
    running_since: Time,
    /// A wakeup that came while the thread was still on its CPU. It ends the next sleep, unless
    /// that gets a wakeup of its own.
    early_waker: Option<Waker>,
}

pub struct Timeline<O> {
    pub observer: O,
    scope: Scope,
    lives: FxHashMap<ThreadId, Life>,
    absences: u64,
    first: Option<Time>,
    now: Time,
    quality: Quality,
}

impl<O: Observer> Timeline<O> {
    pub fn new(scope: Scope, observer: O) -> Self {
        let (lives, quality) = Default::default();
        Self { observer, now: scope.from, scope, lives, absences: 0, first: None, quality }
    }

    /// Events must come in order of time.
    pub fn feed(&mut self, event: &Event, tables: &Tables) {
        self.now = self.scope.clamp(event.time).max(self.now);
        self.first.get_or_insert(self.now);
        match &event.what {
            What::Switch(switch) => self.switch(switch, event.time, tables),
            What::Wakeup(wakeup) => self.wake(wakeup.thread, wakeup.waker, tables),
            What::Birth(birth) => self.leave(birth.thread, None, tables),
            What::Loss(loss) => {
                let until = Time(event.time.0.saturating_add(loss.span_ns));
                if event.time <= self.scope.until && until >= self.scope.from {
                    self.quality.count_loss(loss);
                }
                if loss.span_ns > 0 {
                    self.observer.blinded(self.now, self.scope.clamp(until));
                }
            }
            What::Rename(..) | What::End(_) => {}
        }
    }

    /// Clips what is still open to the last event.
    pub fn finish(mut self, tables: &Tables) -> (O, Quality) {
        let mut lives: Vec<_> = self.lives.drain().collect();
        lives.sort_by_key(|(thread, _)| *thread);
        for (thread, life) in lives {
            let (selected, end) = (life.selected, self.now);
            match life.absence {
                Some(absence) => self.observer.returned(&Absence { end, ..absence }, tables),
                None => self.observer.ran(&Run {
                    thread,
                    selected,
                    start: life.running_since,
                    end,
                    sure: true,
                }),
            }
        }
        let start = tables
            .recording()
            .map(|it| self.scope.clamp(it.start))
            .or(self.first)
            .unwrap_or(self.now);
        (self.quality.start_ns, self.quality.duration_ns) = (start.0, self.now.since(start));
        (self.observer, self.quality)
    }

    fn switch(&mut self, switch: &Switch, time: Time, tables: &Tables) {
        if let (Some(thread), Some(departure)) = (switch.prev, switch.departure) {
            if let Some(ran_ns) = departure.unseen_run_ns
                && let Some(absence) = self.lives.get(&thread).and_then(|life| life.absence)
            {
                let earliest = absence.wake.map_or(absence.start, |wake| wake.time);
                let then = self.scope.clamp(Time(time.0.saturating_sub(ran_ns))).max(earliest);
                self.arrive(
                    thread,
                    then,
                    Ending::Arrived { cpu: switch.cpu, predecessor: None },
                    tables,
                );
            }
            let counted = self.scope.has_time(time) && self.scope.has_thread(thread);
            if counted {
                self.quality.count_switch(&departure, tables);
            }
            self.leave(
                thread,
                Some(Exit { cpu: switch.cpu, departure, successor: switch.next, counted }),
                tables,
            );
        }
        if let Some(thread) = switch.next {
            self.arrive(
                thread,
                self.now,
                Ending::Arrived { cpu: switch.cpu, predecessor: switch.prev },
                tables,
            );
        }
    }

    fn leave(&mut self, thread: ThreadId, exit: Option<Exit>, tables: &Tables) {
        let now = self.now;
        let life = self
            .lives
            .entry(thread)
            .or_insert_with(|| Life::new(self.scope.has_thread(thread), now));
        let selected = life.selected;
        match life.absence {
            Some(earlier) => self
                .observer
                .returned(&Absence { end: now, ending: Ending::Lost, ..earlier }, tables),
            None => self.observer.ran(&Run {
                thread,
                selected,
                start: life.running_since,
                end: now,
                sure: true,
            }),
        }
        let (serial, ending) = (self.absences, Ending::Open);
        let absence = life.absence.insert(Absence {
            thread,
            serial,
            selected,
            start: now,
            exit,
            wake: None,
            end: now,
            ending,
        });
        self.absences += 1;
        if exit.is_some_and(|it| it.departure.being_woken) && absence.state() != TaskState::Runnable
        {
            absence.wake = life.early_waker.map(|waker| Wake { time: now, waker });
        }
        self.observer.left(absence, tables);
        if absence.state().is_final() {
            absence.ending = Ending::Never;
            self.observer.returned(absence, tables);
            self.lives.remove(&thread);
        }
    }

    fn arrive(&mut self, thread: ThreadId, now: Time, ending: Ending, tables: &Tables) {
        let Some(life) = self.lives.get_mut(&thread) else {
            if tables.thread(thread).is_some_and(|it| it.recorded) {
                self.lives.insert(thread, Life::new(self.scope.has_thread(thread), now));
            }
            return;
        };
        let early_waker = life.early_waker.take();
        let start = std::mem::replace(&mut life.running_since, now);
        let Some(absence) = &mut life.absence else {
            return self.observer.ran(&Run {
                thread,
                selected: life.selected,
                start,
                end: now,
                sure: false,
            });
        };
        if absence.wake.is_none() && absence.state() != TaskState::Runnable {
            absence.wake = early_waker.map(|waker| Wake { time: absence.start, waker });
        }
        (absence.end, absence.ending) = (now, ending);
        self.observer.returned(absence, tables);
        life.absence = None;
    }

    fn wake(&mut self, thread: ThreadId, waker: Waker, tables: &Tables) {
        let wake = Wake { time: self.now, waker };
        let sleeper = self.lives.get_mut(&thread).and_then(|life| match &mut life.absence {
            None => {
                life.early_waker = Some(waker);
                None
            }
            Some(absence) if absence.state() == TaskState::Runnable => None,
            // A second wakeup shows that an early one was spent on a sleep that never began.
            Some(absence) if absence.wake.is_some() && life.early_waker.is_none() => None,
            Some(absence) => {
                (absence.wake, life.early_waker) = (Some(wake), None);
                Some(&*absence)
            }
        });
        self.observer.woken(&wake, sleeper, tables);
    }
}

impl Life {
    fn new(selected: bool, now: Time) -> Self {
        Self { selected, absence: None, running_since: now, early_waker: None }
    }
}
