//! Follows each recorded thread from switch to switch.
//!
//! Every nanosecond of a thread's life is in one [`Run`] or one [`OffCpu`], or is reported as unknown.

mod lookahead;
mod observer;
mod overrides;
mod quality;
mod scope;
mod spans;
mod tasks;
mod weight;

use holdup_trace::{
    CoroutineAct, Departure, Event, EventKind, Found, Gap, Place, Sampling, Scheduler, Switch,
    Tables, TaskState, ThreadId, Time, UNKNOWN_CPU, Waker,
};
use rustc_hash::FxHashMap;

use self::lookahead::{Arrival, Lookahead, Search};
pub use self::observer::Observer;
pub use self::overrides::Overrides;
pub(crate) use self::overrides::place;
pub use self::quality::Unseen;
pub use self::quality::{Estimated, Quality};
pub use self::scope::{Scope, ThreadFilter};
pub use self::spans::{Ending, Exit, OffCpu, Run, Wake};
pub use self::tasks::Task;
pub(crate) use self::tasks::{known_cpu, named};
pub use self::weight::Weight;

struct Life {
    /// `None` while it runs.
    off: Option<OffCpu>,
    /// Its latest run. The end is not known yet. One that is not sure is a gap.
    run: Run,
    /// A wakeup that came while the thread was still on its CPU.
    early_waker: Option<Waker>,
    /// When it left its CPU or was woken, whatever the scope. It is 0 if no budget applies to that.
    since: Time,
    /// It has been seen at work while it is off its CPU, and its return has been looked for.
    is_sought: bool,
}

pub struct Timeline<O> {
    pub observer: O,
    scope: Scope,
    lives: FxHashMap<ThreadId, Life>,
    lookahead: Lookahead,
    serial: u64,
    first: Option<Time>,
    now: Time,
    /// The same, whatever the scope.
    clock: Time,
    sampling: Sampling,
    /// The time in which short waits were left out, if any wait was weighted.
    lean_ns: Option<u64>,
    quality: Quality,
}

impl<O: Observer> Timeline<O> {
    pub fn new(scope: Scope, observer: O) -> Self {
        let (lives, lookahead, serial, quality, clock, sampling, lean_ns) = Default::default();
        let (now, first) = (scope.from, None);
        Self {
            observer,
            now,
            clock,
            sampling,
            lean_ns,
            scope,
            lives,
            lookahead,
            serial,
            first,
            quality,
        }
    }

    /// Events must come in order of time. The observer may hear of one only in a later call.
    #[inline]
    pub fn feed(&mut self, event: &Event, tables: &Tables) {
        if self.lookahead.first().is_none() && self.absentee(event, tables).is_none() {
            return self.take(event, None, tables);
        }
        self.lookahead.push(event);
        self.take_held(true, tables);
    }

    /// The thread that acts in this event, if it is not known to have returned to a CPU.
    #[inline]
    fn absentee(&self, event: &Event, tables: &Tables) -> Option<ThreadId> {
        let thread = lookahead::actor(event).filter(|_| O::FOLLOWS_THREADS)?;
        self.lives.get(&thread).filter(|it| it.off.is_some() && !it.is_sought)?;
        let has_arrivals = tables.recording().is_none_or(|it| !it.departures_only);
        (has_arrivals && scheduler(thread, tables).is_none()).then_some(thread)
    }

    fn take_held(&mut self, may_more_come: bool, tables: &Tables) {
        while let Some(first) = self.lookahead.first() {
            let mut arrival = None;
            if let Some(thread) = self.absentee(first, tables) {
                match self.lookahead.search(thread) {
                    Search::Open if may_more_come => return,
                    Search::Found(it) => arrival = Some(it),
                    Search::Open | Search::Failed => {
                        self.lives.entry(thread).and_modify(|it| it.is_sought = true);
                    }
                }
            }
            if let Some(event) = self.lookahead.pop() {
                self.take(&event, arrival, tables);
            }
        }
    }

    /// `arrival` has come before the event.
    fn take(&mut self, event: &Event, arrival: Option<Arrival>, tables: &Tables) {
        let before = self.now;
        (self.now, self.clock) = (self.scope.clamp(event.time).max(self.now), event.time);
        if self.sampling.weight != 1 && self.now > before {
            let lean_ns = self.lean_ns.get_or_insert(0);
            *lean_ns += if self.sampling.weight == 0 { self.now.since(before) } else { 0 };
        }
        self.first.get_or_insert(self.now);
        self.observer.reached(event.time, &self.scope, tables);
        if let Some(arrival) = arrival {
            self.arrive_unreported(arrival, tables);
        }
        self.observer.saw(event, &self.scope, tables);
        self.count(event, tables);
        if !O::FOLLOWS_THREADS {
            return;
        }
        match &event.what {
            EventKind::Switch(switch) => self.switch(switch, event.time, tables),
            EventKind::Wakeup(wakeup) => self.wake(wakeup.thread, wakeup.waker, tables),
            &EventKind::Coroutine(id, act) if O::FOLLOWS_COROUTINES => {
                self.coroutine(id, act, tables)
            }
            EventKind::Found(it)
                if !O::FOLLOWS_COROUTINES
                    && tables.thread(it.thread).is_some_and(|it| it.is_coroutine()) => {}
            EventKind::Birth(birth) => self.leave(birth.thread, None, tables),
            &EventKind::Found(Found { thread, cpu, departure: None }) => {
                self.arrive(thread, self.now, cpu, None, tables);
            }
            &EventKind::Found(Found { thread, cpu, departure: Some(departure) }) => {
                let in_scope = self.scope.has(thread, cpu, event.time, tables);
                let departure = Departure { scheduler: scheduler(thread, tables), ..departure };
                self.leave(
                    thread,
                    Some(Exit { cpu, departure, successor: None, in_scope, found: true }),
                    tables,
                );
            }
            &EventKind::GapStart(thread) => self.begin_gap(thread),
            EventKind::GapEnd(gap) => self.end_gap(gap.thread, Some(gap)),
            EventKind::Dismissal(thread) => self.clip(*thread, tables),
            EventKind::Loss(loss) if loss.span_ns > 0 => {
                self.observer
                    .blinded(self.scope.clamp(Time(event.time.0.saturating_add(loss.span_ns))));
            }
            _ => {}
        }
    }

    fn begin_gap(&mut self, thread: ThreadId) {
        if let Some(life) = self.lives.get_mut(&thread).filter(|it| it.off.is_none() && it.run.sure)
        {
            self.observer.ran(&Run { end: self.now, ..life.run });
            life.run = Run { start: self.now, sure: false, ..life.run };
            self.observer.gap_began(thread, self.now);
        }
    }

    /// Does nothing unless the thread is in one.
    #[inline]
    fn end_gap(&mut self, thread: ThreadId, sums: Option<&Gap>) {
        if self.sampling.long_ns > 0
            && let Some(life) = self.lives.get_mut(&thread).filter(|it| !it.run.sure)
        {
            let sums = sums.map(|it| weight::clipped(it, self.now.since(life.run.start)));
            self.observer.gap_ended(&Run { end: self.now, ..life.run }, sums.as_ref());
            self.quality.switches +=
                sums.filter(|_| life.run.selected).map_or(0, |it| it.switches());
            *life = Life::new(thread, life.run.selected, self.now);
        }
    }

    fn coroutine(&mut self, id: ThreadId, act: CoroutineAct, tables: &Tables) {
        match act {
            CoroutineAct::Sleeps(place) => {
                if self.lives.get(&id).is_some_and(|it| it.off.is_some()) {
                    if !self.observer.takes_over(id, place, tables) {
                        return;
                    }
                    self.coroutine(
                        id,
                        CoroutineAct::Woken(Waker::Thread(id, Place::default())),
                        tables,
                    );
                }
                let departure = Departure::of_coroutine(place, scheduler(id, tables));
                let exit = Exit {
                    cpu: UNKNOWN_CPU,
                    departure,
                    successor: None,
                    in_scope: false,
                    found: false,
                };
                self.leave(id, Some(exit), tables);
                self.lives.entry(id).and_modify(|it| it.since = Time(0));
            }
            CoroutineAct::Woken(waker) => {
                if let Waker::Thread(waker, _) = waker {
                    self.meet(waker, tables);
                }
                self.wake(id, waker, tables);
                self.arrive(id, self.now, UNKNOWN_CPU, None, tables);
            }
            CoroutineAct::RunsOn(_) | CoroutineAct::ResumesOn(_) => self.meet(id, tables),
            CoroutineAct::WaitsForOwner(other) | CoroutineAct::AwaitsEndOf(other) => {
                self.meet(other, tables)
            }
            CoroutineAct::IsStranded
            | CoroutineAct::DependsOn(_)
            | CoroutineAct::EndsUnseenSleep => {}
        }
    }

    /// A coroutine has no birth.
    fn meet(&mut self, id: ThreadId, tables: &Tables) {
        if !self.lives.contains_key(&id) && scheduler(id, tables).is_some() {
            self.arrive(id, self.now, UNKNOWN_CPU, None, tables);
        }
    }

    fn count(&mut self, &Event { time, ref what }: &Event, tables: &Tables) {
        match what {
            EventKind::Switch(switch) => {
                let is_asked_for =
                    tables.recording().map_or(switch.departure.is_some(), |it| it.counts(switch));
                if is_asked_for
                    && self.scope.has(
                        switch.prev.unwrap_or(ThreadId::IDLE),
                        switch.cpu,
                        time,
                        tables,
                    )
                {
                    self.quality.count_switch(switch.departure.as_ref(), tables);
                }
            }
            EventKind::Loss(loss)
                if time <= self.scope.until
                    && time.0.saturating_add(loss.span_ns) >= self.scope.from.0 =>
            {
                self.quality.count_loss(loss);
            }
            &EventKind::Sampling(sampling) => {
                self.sampling = Sampling { long_ns: sampling.long_ns.max(1), ..sampling }
            }
            _ => {}
        }
    }

    /// Clips what is still open to the last event.
    pub fn finish(mut self, tables: &Tables) -> (O, Quality) {
        self.take_held(false, tables);
        let mut threads: Vec<_> = self.lives.keys().copied().collect();
        threads.sort_unstable();
        threads.iter().for_each(|&thread| self.end_gap(thread, None));
        self.observer.ending(self.now, tables);
        threads.into_iter().for_each(|thread| self.clip(thread, tables));
        self.observer.ended(tables);
        let start = tables
            .recording()
            .map(|it| self.scope.clamp(it.start))
            .or(self.first)
            .unwrap_or(self.now);
        (self.quality.start_ns, self.quality.duration_ns) = (start.0, self.now.since(start));
        self.quality.limits = tables.recording().map(|it| it.limits.clone()).unwrap_or_default();
        if let Some(recording) = tables.recording() {
            self.quality.skipped_hooks.clone_from(&recording.skipped_hooks);
            self.quality.unread.clone_from(&recording.unread);
        }
        self.quality.limits.extend(self.scope.overrides.misses(tables));
        self.quality.estimated = self.lean_ns.map(|ns| Estimated {
            under_ns: self.sampling.long_ns,
            recorded_share: 1.0 - ns as f64 / self.quality.duration_ns.max(ns).max(1) as f64,
        });
        self.quality.limits.extend(self.quality.estimated.map(Estimated::sentence));
        (self.observer, self.quality)
    }

    /// Each living thread, and where it is unless it runs.
    pub(crate) fn lives(&self) -> impl Iterator<Item = (ThreadId, Option<&OffCpu>)> {
        self.lives.iter().map(|(&thread, life)| (thread, life.off.as_ref()))
    }

    fn clip(&mut self, thread: ThreadId, tables: &Tables) {
        self.end_gap(thread, None);
        let Some(life) = self.lives.remove(&thread) else { return };
        let is_blind = tables.recording().is_some_and(|it| it.departures_only);
        let (end, ending) = (self.now, if is_blind { Ending::Lost } else { Ending::Open });
        match life.off {
            Some(off) => self.observer.returned(&OffCpu { end, ending, ..off }, tables),
            None => self.observer.ran(&Run { end, ..life.run }),
        }
    }

    fn switch(&mut self, switch: &Switch, time: Time, tables: &Tables) {
        let Switch { cpu, prev, next, .. } = *switch;
        let exit = |scope: &Scope, thread, departure| Exit {
            cpu,
            departure,
            successor: next,
            in_scope: scope.has(thread, cpu, time, tables),
            found: false,
        };
        if let (Some(thread), Some(departure)) = (prev, switch.departure) {
            if let Some(arrival) = Arrival::before(switch, time) {
                self.arrive_unreported(arrival, tables);
            }
            self.leave(thread, Some(exit(&self.scope, thread, departure)), tables);
        } else if prev.is_none() && tables.recording().is_some_and(|it| it.whole_machine) {
            // The idle task's switches count, as in /proc/stat, but it waits for nothing.
            let departure = Departure::new(TaskState::Runnable, Place::default());
            let off = self.begin(
                ThreadId::IDLE,
                Some(exit(&self.scope, ThreadId::IDLE, departure)),
                tables,
            );
            self.observer.left(&off, tables);
            self.observer.returned(&OffCpu { ending: Ending::Never, ..off }, tables);
        }
        if let Some(thread) = next {
            if switch.after_throttling
                && let Some(off) = self.lives.get_mut(&thread).and_then(|life| life.off.as_mut())
            {
                off.throttled = true;
            }
            self.arrive(thread, self.now, cpu, prev, tables);
        }
    }

    fn arrive_unreported(&mut self, Arrival { thread, time, cpu }: Arrival, tables: &Tables) {
        if let Some(off) = self.lives.get(&thread).and_then(|life| life.off) {
            let earliest = off.wake.map_or(off.start, |wake| wake.time);
            let then = self.scope.clamp(time).min(self.now).max(earliest);
            self.arrive(thread, then, cpu, None, tables);
        }
    }

    fn begin(&mut self, thread: ThreadId, exit: Option<Exit>, tables: &Tables) -> OffCpu {
        let selected = self.scope.has_thread(thread)
            && exit.is_none_or(|it| self.scope.has_cpu(it.cpu, tables));
        self.serial += 1;
        let (serial, start) = (self.serial, self.now);
        OffCpu {
            thread,
            serial,
            selected,
            start,
            exit,
            wake: None,
            end: start,
            ending: Ending::Open,
            throttled: false,
            blocked_weight: Weight::ONE,
            weight: Weight::ONE,
        }
    }

    fn leave(&mut self, thread: ThreadId, exit: Option<Exit>, tables: &Tables) {
        self.end_gap(thread, None);
        let (now, mut off) = (self.now, self.begin(thread, exit, tables));
        let life = self.lives.entry(thread).or_insert_with(|| Life::new(thread, off.selected, now));
        match life.off {
            Some(earlier) => self
                .observer
                .returned(&OffCpu { end: now, ending: Ending::Lost, ..earlier }, tables),
            None => self.observer.ran(&Run { end: now, ..life.run }),
        }
        life.early_waker =
            life.early_waker.filter(|_| exit.is_some_and(|it| it.departure.being_woken));
        if off.state() != TaskState::Runnable {
            off.wake = life.early_waker.map(|waker| Wake { time: now, waker });
        }
        (life.off, life.is_sought) = (Some(off), false);
        life.since = if exit.is_none_or(|it| it.found) { Time(0) } else { self.clock };
        self.observer.left(&off, tables);
        if off.state().is_final() {
            self.observer.returned(&OffCpu { ending: Ending::Never, ..off }, tables);
            self.lives.remove(&thread);
        }
    }

    fn arrive(
        &mut self,
        thread: ThreadId,
        now: Time,
        cpu: u32,
        predecessor: Option<ThreadId>,
        tables: &Tables,
    ) {
        let selected = self.scope.has_thread(thread) && self.scope.has_cpu(cpu, tables);
        let Some(life) = self.lives.get_mut(&thread) else {
            if tables.thread(thread).is_some_and(|it| it.recorded) {
                self.lives.insert(thread, Life::new(thread, selected, now));
                self.observer.appeared(thread, now, tables);
            }
            return;
        };
        match &mut life.off {
            Some(off) => {
                (off.end, off.ending) = (now, Ending::Arrived { cpu, predecessor });
                off.weight = off
                    .blocked_weight
                    .then(Weight::of(self.clock.since(life.since), self.sampling));
                if off.wake.is_none() {
                    off.blocked_weight = off.weight;
                }
                self.observer.returned(off, tables);
            }
            None if !life.run.sure => return,
            None => self.observer.ran(&Run { end: now, sure: false, ..life.run }),
        }
        *life = Life::new(thread, selected, now);
    }

    fn wake(&mut self, thread: ThreadId, waker: Waker, tables: &Tables) {
        let wake = Wake { time: self.now, waker };
        let sleeper = self.lives.get_mut(&thread).and_then(|life| match &mut life.off {
            None => {
                life.early_waker = Some(waker);
                None
            }
            Some(off) if off.state() == TaskState::Runnable => None,
            // A second wakeup shows that an early one was spent on a sleep that never began.
            Some(off) if off.wake.is_some() && life.early_waker.is_none() => None,
            Some(off) => {
                (off.wake, life.early_waker) = (Some(wake), None);
                let slept_ns = self.clock.since(std::mem::replace(&mut life.since, self.clock));
                off.blocked_weight = Weight::of(slept_ns, self.sampling);
                Some(&*off)
            }
        });
        self.observer.woken(&wake, sleeper, tables);
    }
}

fn scheduler(id: ThreadId, tables: &Tables) -> Option<Scheduler> {
    tables.thread(id)?.scheduler()
}

impl Life {
    fn new(thread: ThreadId, selected: bool, now: Time) -> Self {
        let run = Run { thread, selected, start: now, end: now, sure: true };
        Self { off: None, run, early_waker: None, since: now, is_sought: false }
    }
}
