//! Wakeups that are for nothing: polling, and thundering herds.
//!
//! A wakeup is futile if the thread is back where it slept almost at once, and has neither woken
//! anyone nor waited for anything but a lock in between.

use holdup_trace::{Place, StackId, Time};
use rustc_hash::FxHashMap;

use super::places::{Point, Slot, WakePoint};
use crate::figures::add;
use crate::runtimes::{Cause, LockKind};
use crate::thresholds::{FUTILE_NS, HERD, MAX_POLL_NS, SAME_CALL_NS, WORK_NS};
use crate::timeline::{Ending, OffCpu};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Habit {
    Sleeping,
    Yielding,
    Herding,
}

#[derive(Clone, Default)]
pub struct Waste {
    pub wakeups: u64,
    /// Runs of futile wakeups that ended in some work.
    pub rewards: u64,
    /// Those in which the work was more than time, which a hypervisor can steal.
    pub sure_rewards: u64,
    pub running_ns: u64,
    pub slept_ns: u64,
    /// From a wakeup on, waiting for a CPU or a lock.
    pub waiting_ns: u64,
    /// The part of that behind another task.
    pub queued_ns: u64,
    /// What samples show in `sched_yield`, which switches only if another task is runnable.
    pub sampled_ns: u64,
    pub threads: FxHashMap<Slot, u64>,
    pub waker: Option<StackId>,
}

impl Waste {
    pub fn merge(&mut self, other: &Self) {
        add(&mut self.wakeups, other.wakeups);
        add(&mut self.rewards, other.rewards);
        add(&mut self.sure_rewards, other.sure_rewards);
        add(&mut self.running_ns, other.running_ns);
        add(&mut self.slept_ns, other.slept_ns);
        add(&mut self.waiting_ns, other.waiting_ns);
        add(&mut self.queued_ns, other.queued_ns);
        add(&mut self.sampled_ns, other.sampled_ns);
        other
            .threads
            .iter()
            .for_each(|(&slot, &more)| add(self.threads.entry(slot).or_default(), more));
        self.waker = self.waker.max(other.waker);
    }
}

/// From one sleep to the next.
#[derive(Default)]
struct Round {
    /// Where it slept last, if a futile return there would be a habit.
    habit: Option<(Habit, Option<StackId>)>,
    waker: Option<StackId>,
    slept_ns: u64,
    running_ns: u64,
    waiting_ns: u64,
    queued_ns: u64,
    has_woken: bool,
    /// It has waited for a lock or a page, or released a lock to a waiter.
    has_contended: bool,
    /// Futile wakeups in a row.
    streak: u64,
    /// How many rounds it stands for.
    times: u64,
}

/// The wakeups that seem to come from one call.
#[derive(Default)]
struct Burst {
    /// Where the waker was, and where they slept.
    places: (Place, Option<StackId>),
    clock: u64,
    first: Vec<Slot>,
}

#[derive(Default)]
struct Habits {
    round: Round,
    is_at_lock: bool,
    /// Its running in all, and when it last began to run.
    clock: (u64, Time),
    burst: Burst,
}

#[derive(Default)]
pub struct Futile {
    pub waste: FxHashMap<(Habit, Option<StackId>), Waste>,
    threads: Vec<Habits>,
    /// Of interrupts and of threads that are not recorded.
    outside: Burst,
}

impl Futile {
    pub fn add_thread(&mut self) {
        self.threads.push(Habits::default());
    }

    /// How its round ends is not seen.
    pub fn lose(&mut self, slot: Slot) {
        self.threads[slot].round = Round::default();
    }

    pub fn sampled_yielding(&mut self, slot: Slot, stack: Option<StackId>, ns: u64) {
        let waste = self.waste.entry((Habit::Yielding, stack)).or_default();
        add(&mut waste.sampled_ns, ns);
        waste.threads.entry(slot).or_default();
    }

    pub fn ran(&mut self, slot: Slot, ns: u64) {
        let thread = &mut self.threads[slot];
        add(&mut thread.round.running_ns, ns);
        add(&mut thread.clock.0, ns);
    }

    pub fn left(&mut self, slot: Slot, point: &Point, is_lock: bool, in_scope: bool) {
        let (Habits { round, is_at_lock, .. }, here) =
            (&mut self.threads[slot], point.place.user_stack);
        *is_at_lock = is_lock || point.cause == Cause::Lock;
        let contends = *is_at_lock || point.cause == Cause::PageFault;
        round.has_contended |= contends;
        if contends || matches!(point.cause, Cause::Preempted | Cause::Exit) {
            return;
        }
        let is_back = round.habit.is_some_and(|it| it.1 == here) && !round.has_woken;
        let is_futile = round.tells() && is_back && round.running_ns < FUTILE_NS;
        if let Some(habit) = round.habit.filter(|_| in_scope) {
            let waste = self.waste.entry(habit).or_default();
            // What is not yet known for a lock may turn out to be one.
            let is_reward = round.tells()
                && round.streak > 1
                && (round.running_ns >= WORK_NS
                    || !is_back && (habit.1 == here || !point.may_be_lock()));
            let scaled = |amount: u64| amount.saturating_mul(round.times);
            waste.rewards += scaled(is_reward.into());
            waste.sure_rewards += scaled((is_reward && !is_back).into());
            if is_futile {
                (waste.wakeups, waste.waker) = (waste.wakeups + round.times, round.waker);
                *waste.threads.entry(slot).or_default() += round.times;
                add(&mut waste.running_ns, scaled(round.running_ns));
                add(&mut waste.slept_ns, scaled(round.slept_ns));
            }
            // A thread that yields gives its turn away, whatever it finds afterwards.
            if is_futile || habit.0 == Habit::Yielding {
                add(&mut waste.waiting_ns, scaled(round.waiting_ns));
                add(&mut waste.queued_ns, scaled(round.queued_ns));
            }
        }
        let habit = (point.cause == Cause::Yielded).then_some((Habit::Yielding, here));
        *round = Round {
            habit,
            streak: if is_futile { round.streak + 1 } else { 0 },
            ..Round::default()
        };
    }

    /// `waker` is `None` for an interrupt or a thread that is not recorded.
    pub fn woken(
        &mut self,
        (slot, point, slept_ns): (Slot, &Point, u64),
        (waker, place, from): (Option<Slot>, Place, WakePoint),
        now: Time,
    ) {
        let (is_at_lock, here) = (self.threads[slot].is_at_lock, point.place.user_stack);
        let (burst, clock) = match waker.map(|it| &mut self.threads[it]) {
            Some(Habits { round, clock, burst, .. }) => {
                *(if is_at_lock { &mut round.has_contended } else { &mut round.has_woken }) = true;
                (burst, clock.0.saturating_add(now.since(clock.1)))
            }
            None => (&mut self.outside, now.0),
        };
        let habit = match point.cause {
            _ if is_at_lock => return,
            Cause::Sleep | Cause::Condition | Cause::Poll
                if point.cause == Cause::Sleep || from.kernel.is_timer =>
            {
                (slept_ns <= MAX_POLL_NS).then_some(Habit::Sleeping)
            }
            // A barrier wakes all, and all of them have a reason.
            _ if from.wakes_one || point.primitive.kind == LockKind::Barrier => None,
            Cause::Condition | Cause::Poll | Cause::Socket | Cause::Pipe => {
                burst.add(slot, (place, here), clock).then_some(Habit::Herding)
            }
            _ => None,
        };
        let round = &mut self.threads[slot].round;
        (round.habit, round.waker) = (habit.map(|it| (it, here)), place.user_stack);
        round.slept_ns = slept_ns;
    }

    pub fn returned(&mut self, slot: Slot, off: &OffCpu) {
        let Habits { round, is_at_lock, clock, .. } = &mut self.threads[slot];
        (clock.1, round.times) = (off.end, off.weight.times());
        if round.tells() {
            let ns = off.end.since(if *is_at_lock { off.start } else { off.ready() });
            add(&mut round.waiting_ns, ns);
            if !*is_at_lock && matches!(off.ending, Ending::Arrived { predecessor: Some(_), .. }) {
                add(&mut round.queued_ns, ns);
            }
        }
    }
}

impl Round {
    /// Contention says nothing of whether there was work, except in a herd, which causes it.
    fn tells(&self) -> bool {
        !self.has_contended || self.habit.is_some_and(|it| it.0 == Habit::Herding)
    }
}

impl Burst {
    /// Returns whether the thread is one too many. No call wakes the same thread twice.
    fn add(&mut self, slot: Slot, places: (Place, Option<StackId>), clock: u64) -> bool {
        if clock.saturating_sub(self.clock) > SAME_CALL_NS
            || self.first.contains(&slot)
            || self.places != places
        {
            self.first.clear();
        }
        (self.places, self.clock) = (places, clock);
        let is_herd = self.first.len() >= HERD;
        self.first.extend((!is_herd).then_some(slot));
        is_herd
    }
}
