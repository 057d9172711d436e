//! Wakeups that are for nothing: polling, and thundering herds.
//!
//! A wakeup is futile if the thread is back where it slept almost at once, and has neither woken
//! anyone nor waited for anything but a lock in between.

use holdup_trace::{Event, Place, StackId, Tables, TaskState, ThreadId, Time, Waker, What};
use rustc_hash::FxHashMap;

use crate::threads::add;
use crate::{Absence, Cause, Causes, Observer, Run, Scope, Wake};

/// Going to sleep and coming back takes about half of this.
const FUTILE_NS: u64 = 40_000;
/// An interrupt can make a round look longer than that. Work takes longer still.
const WORK_NS: u64 = 5 * FUTILE_NS;
/// A longer sleep is a timer's job, and costs next to nothing.
const MAX_POLL_NS: u64 = 20_000_000;
/// One call wakes a herd, so its caller runs no more than this between two of them.
const SAME_CALL_NS: u64 = 20_000;
/// A herd has at least this many before the member that is counted.
const HERD: u32 = 2;
const SCHED_YIELD: u32 = 24;
/// Calls that wake one thread, however quickly they follow each other.
const WAKES_ONE: [&str; 5] = ["signal", "notify_one", "sem_post", "unlock", "Unsafe_Unpark"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Habit {
    Sleeping,
    Yielding,
    Herding,
}

#[derive(Clone, Default)]
pub(crate) struct Waste {
    pub wakeups: u64,
    /// Runs of futile wakeups that ended in some work.
    pub rewards: u64,
    /// Those in which the work was more than time, which a hypervisor can steal.
    pub sure_rewards: u64,
    pub running_ns: u64,
    /// From a wakeup on, waiting for a CPU or a lock.
    pub waiting_ns: u64,
    /// The part of that behind another task.
    pub queued_ns: u64,
    /// What samples show in `sched_yield`, which switches only if another task is runnable.
    pub sampled_ns: u64,
    pub threads: FxHashMap<ThreadId, u64>,
    pub waker: Option<StackId>,
}

#[derive(Default)]
struct Cycle {
    /// Where it slept last, if a futile return there would be a habit.
    habit: Option<(Habit, Option<StackId>)>,
    waker: Option<StackId>,
    running_ns: u64,
    waiting_ns: u64,
    queued_ns: u64,
    has_woken: bool,
    /// It has waited for a lock or a page, or released a lock to a waiter.
    has_contended: bool,
    /// Futile wakeups in a row.
    streak: u64,
    cause: Option<Cause>,
    /// Its running in all, and when it last began to run.
    clock: (u64, Time),
}

#[derive(Default)]
pub struct Habits {
    pub(crate) waste: FxHashMap<(Habit, Option<StackId>), Waste>,
    cycles: FxHashMap<ThreadId, Cycle>,
    /// For each waker, or `IDLE` for interrupts: its latest call, its clock then, and how many
    /// that call has woken.
    calls: FxHashMap<ThreadId, (Place, u64, u32)>,
    wakes_one: FxHashMap<Option<StackId>, bool>,
    causes: Causes,
}

impl Observer for Habits {
    fn saw(&mut self, event: &Event, scope: &Scope, _: &Tables) {
        if let What::Sample(sample) = &event.what
            && sample.place.syscall == Some(SCHED_YIELD)
            && scope.has_thread(sample.thread)
            && scope.has_time(event.time)
        {
            let waste = self.waste.entry((Habit::Yielding, sample.place.user_stack)).or_default();
            add(&mut waste.sampled_ns, sample.period_ns);
            waste.threads.entry(sample.thread).or_default();
        }
    }

    fn ran(&mut self, run: &Run) {
        let cycle = self.cycles.entry(run.thread).or_default();
        add(&mut cycle.running_ns, run.end.since(run.start));
        add(&mut cycle.clock.0, run.end.since(run.start));
    }

    fn left(&mut self, absence: &Absence, tables: &Tables) {
        let Some(departure) = absence.departure() else { return };
        if departure.state.is_final() {
            self.calls.remove(&absence.thread);
            self.cycles.remove(&absence.thread);
            return;
        }
        let (cause, cycle) = (
            self.causes.of(absence.thread, departure, tables),
            self.cycles.entry(absence.thread).or_default(),
        );
        cycle.cause = Some(cause);
        cycle.has_contended |= matches!(cause, Cause::Lock | Cause::PageFault);
        if matches!(cause, Cause::Preempted | Cause::Lock | Cause::PageFault) {
            return;
        }
        let here = departure.place.user_stack;
        let is_back = cycle.habit.is_some_and(|it| it.1 == here) && !cycle.has_woken;
        // Contention says nothing of whether there was work, except in a herd, which causes it.
        let tells = !cycle.has_contended || cycle.habit.is_some_and(|it| it.0 == Habit::Herding);
        let is_futile = tells && is_back && cycle.running_ns < FUTILE_NS;
        let is_reward = tells && cycle.streak > 1 && (!is_back || cycle.running_ns >= WORK_NS);
        if let Some(habit) = cycle.habit.filter(|_| absence.selected) {
            let waste = self.waste.entry(habit).or_default();
            waste.rewards += u64::from(is_reward);
            waste.sure_rewards += u64::from(is_reward && !is_back);
            if is_futile {
                (waste.wakeups, waste.waker) = (waste.wakeups + 1, cycle.waker);
                *waste.threads.entry(absence.thread).or_default() += 1;
                add(&mut waste.running_ns, cycle.running_ns);
            }
            // A thread that yields gives its turn away, whatever it finds afterwards.
            if is_futile || habit.0 == Habit::Yielding {
                add(&mut waste.waiting_ns, cycle.waiting_ns);
                add(&mut waste.queued_ns, cycle.queued_ns);
            }
        }
        let habit = match cause {
            Cause::Yielded => Some((Habit::Yielding, here)),
            _ => None,
        };
        *cycle = Cycle {
            habit,
            streak: if is_futile { cycle.streak + 1 } else { 0 },
            cause: cycle.cause,
            clock: cycle.clock,
            ..Cycle::default()
        };
    }

    fn woken(&mut self, wake: &Wake, sleeper: Option<&Absence>, tables: &Tables) {
        let cause = sleeper.and_then(|it| self.cycles.get(&it.thread)?.cause);
        let (waker, place, clock) = match wake.waker {
            Waker::Thread(waker, place) => {
                let cycle = self.cycles.get_mut(&waker);
                let clock = cycle.as_ref().map_or(wake.time.0, |it| {
                    it.clock.0.saturating_add(wake.time.since(it.clock.1))
                });
                match cycle.zip(cause) {
                    Some((cycle, Cause::Lock)) => cycle.has_contended = true,
                    Some((cycle, _)) => cycle.has_woken = true,
                    None => {}
                }
                (waker, place, clock)
            }
            Waker::Interrupt(kernel_stack) => {
                (ThreadId::IDLE, Place { kernel_stack, ..Place::default() }, wake.time.0)
            }
            Waker::Unknown => return,
        };
        let Some((sleeper, cause)) = sleeper.zip(cause).filter(|(_, cause)| *cause != Cause::Lock)
        else {
            return;
        };
        let here = sleeper.departure().and_then(|it| it.place.user_stack);
        let is_brief = wake.time.since(sleeper.start) <= MAX_POLL_NS;
        let habit = match cause {
            Cause::Sleep => is_brief.then_some(Habit::Sleeping),
            Cause::Condition | Cause::Poll
                if waker == ThreadId::IDLE && self.causes.is_timer(place.kernel_stack, tables) =>
            {
                is_brief.then_some(Habit::Sleeping)
            }
            Cause::Condition | Cause::Poll | Cause::Socket | Cause::Pipe => {
                let call = self.calls.entry(waker).or_default();
                let rank = if call.0 == place && clock.saturating_sub(call.1) <= SAME_CALL_NS {
                    call.2 + 1
                } else {
                    0
                };
                *call = (place, clock, rank);
                (rank >= HERD && !self.wakes_one(place.user_stack, here, tables))
                    .then_some(Habit::Herding)
            }
            _ => None,
        };
        let cycle = self.cycles.entry(sleeper.thread).or_default();
        (cycle.habit, cycle.waker) = (habit.map(|it| (it, here)), place.user_stack);
    }

    fn returned(&mut self, absence: &Absence, _: &Tables) {
        let Some(cycle) = self.cycles.get_mut(&absence.thread) else { return };
        let runnable_ns = absence.end.since(absence.ready());
        let is_lock = cycle.cause == Some(Cause::Lock) && absence.state() != TaskState::Runnable;
        cycle.clock.1 = absence.end;
        if cycle.has_contended && cycle.habit.is_none_or(|it| it.0 != Habit::Herding) {
            return;
        }
        add(
            &mut cycle.waiting_ns,
            if is_lock { absence.end.since(absence.start) } else { runnable_ns },
        );
        if let (crate::Ending::Arrived { predecessor: Some(_), .. }, false) =
            (absence.ending, is_lock)
        {
            add(&mut cycle.queued_ns, runnable_ns);
        }
    }
}

impl Habits {
    /// A barrier wakes all, and all of them have a reason.
    fn wakes_one(
        &mut self,
        waker: Option<StackId>,
        sleeper: Option<StackId>,
        tables: &Tables,
    ) -> bool {
        let mut has = |stack, parts: &[&str]| {
            let mut near = tables
                .frames(stack)
                .take_while(crate::sites::is_runtime)
                .filter_map(|it| it.function);
            *self
                .wakes_one
                .entry(stack)
                .or_insert_with(|| near.any(|name| parts.iter().any(|it| name.contains(it))))
        };
        has(waker, &WAKES_ONE) || has(sleeper, &["barrier"])
    }
}
