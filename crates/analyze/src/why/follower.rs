//! Explains each wait as it ends.

use holdup_trace::{
    Event, Ownership, Place, StackId, Tables, TaskState, ThreadId, Time, Waker, What,
};
use rustc_hash::FxHashMap;

use super::holding::Holding;
use super::nodes::{Doing, End, Item, ItemId, NodeId, Nodes};
use super::stalls::Ranking;
use super::track::{Entry, Track};
use crate::locks::{LockTracker, Site, Sleep, State};
use crate::{Absence, Cause, Causes, Ending, Observer, Run, Scope, Wake};

/// A wait with more parts than this loses their order.
pub(super) const MAX_ORDERED: usize = 8;
/// One call wakes all waiters for a signal, each within this time of the last.
const BROADCAST_NS: u64 = 100_000;

/// A sleep that has not been explained yet.
#[derive(Clone, Copy)]
pub(super) struct Pending {
    pub start: Time,
    pub doing: Doing,
    pub step: ItemId,
    pub sleep: Option<Sleep>,
    pub selected: bool,
    /// It is among its lock's sleepers.
    pub counted: bool,
    /// The signal that it waits for, if that is a futex: its process and address.
    pub signal: Option<(u32, u64)>,
}

impl Pending {
    pub fn lock(&self) -> Option<Sleep> {
        self.sleep.filter(|it| !it.kind.is_event())
    }
}

#[derive(Default)]
pub(super) struct Life {
    pub track: Track,
    /// Since when it has run, as far as its track does not have that.
    pub running_since: Option<Time>,
    pub pending: Option<Pending>,
    /// The sleep that the present absence began as.
    pub slept: Option<Pending>,
    /// The largest part of that.
    pub main: Option<(u64, NodeId)>,
}

/// What a chain has cost the threads that were asked about.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    pub ns: u64,
    pub samples: u64,
    /// The thread that lost the most at once, and how much.
    pub worst: (u64, ThreadId),
}

#[derive(Default)]
pub struct Follower {
    pub(super) tracker: LockTracker,
    pub(super) nodes: Nodes,
    pub(super) lives: FxHashMap<ThreadId, Life>,
    pub(super) locks: FxHashMap<usize, Holding>,
    pub(super) costs: FxHashMap<NodeId, Cost>,
    /// Of the waits that are surely harmful, of those that may be, and of the rest.
    pub(super) stalls: [Ranking; 3],
    /// The kernel lock that each step has turned out to wait for.
    pub(super) kernel_locks: FxHashMap<ItemId, usize>,
    /// How often and how long threads have waited for another thread at each site.
    pub(super) signal_waits: FxHashMap<Site, (u64, u64)>,
    pub(super) owners: Vec<(Time, Ownership)>,
    /// The absences that the recording's end has cut short.
    pub(super) open: Vec<Absence>,
    pub(super) picks_threads: bool,
    causes: Causes,
    /// For each signal: when the latest wakeup came, and the one before its call.
    signals: FxHashMap<(u32, u64), (Time, Time)>,
    /// One sample's stack stands for all with the same functions.
    alike: FxHashMap<StackId, StackId>,
    by_functions: FxHashMap<Vec<String>, StackId>,
    pub(super) known_since: Time,
    running: Option<NodeId>,
    pub(super) spare: Vec<Entry>,
}

impl Observer for Follower {
    fn saw(&mut self, event: &Event, scope: &Scope, tables: &Tables) {
        self.tracker.saw(event, scope, tables);
        self.picks_threads = scope.picks_threads();
        match &event.what {
            What::Sample(sample) if scope.has_time(event.time) => {
                let stack = self.like(sample.place.user_stack, tables);
                let node = self.nodes.leaf(Doing::RUNNING, End::Running(stack));
                if let Some(life) = self
                    .lives
                    .get_mut(&sample.thread)
                    .filter(|it| stack.is_some() && it.pending.is_none())
                {
                    life.track
                        .push(Entry { samples: 1, ..Entry::solid(event.time, event.time, node) });
                }
            }
            What::KernelWait(wait) if !wait.kind.spins() => {
                let began = scope.clamp(Time(event.time.0.saturating_sub(wait.wait_ns)));
                let slept = self.lives.get(&wait.thread).and_then(|life| life.slept);
                if let Some(slept) = slept.filter(|it| it.start >= began && it.sleep.is_none()) {
                    self.kernel_locks
                        .insert(slept.step, self.tracker.kernel_instance(wait, tables));
                }
            }
            What::Ownership(ownership) if scope.has_time(event.time) => {
                self.owners.push((event.time, *ownership))
            }
            What::Found(found) if found.departure.is_none() => {
                self.arrived(found.thread, scope.clamp(event.time))
            }
            // A thread whose first arrival ends no absence.
            What::Switch(switch) => {
                if let Some(next) = switch.next.filter(|it| {
                    !self.lives.contains_key(it) && tables.thread(*it).is_some_and(|it| it.recorded)
                }) {
                    self.arrived(next, scope.clamp(event.time));
                }
            }
            _ => {}
        }
    }

    fn ran(&mut self, run: &Run) {
        if !run.sure
            && let Some(life) = self.lives.get_mut(&run.thread)
        {
            life.running_since = Some(run.end);
        }
    }

    fn left(&mut self, absence: &Absence, tables: &Tables) {
        self.tracker.left(absence, tables);
        let (thread, now) = (absence.thread, absence.start);
        let sleep =
            self.tracker.sleep_of(thread).filter(|_| absence.state() != TaskState::Runnable);
        let life = self.lives.entry(thread).or_default();
        // A waiter that polls is still in the same wait.
        if life
            .pending
            .and_then(|it| it.sleep)
            .zip(sleep)
            .is_some_and(|(old, new)| old.since == new.since && !new.passive)
        {
            life.running_since = None;
            return;
        }
        self.catch_up(thread, now);
        let Some(life) = self.lives.get_mut(&thread) else { return };
        (life.running_since, life.slept, life.main) = (None, None, None);
        let Some(departure) = absence
            .departure()
            .filter(|it| it.state != TaskState::Runnable && !it.state.is_final())
        else {
            return;
        };

        let (place, cause) = (departure.place, self.causes.of(thread, departure, tables));
        let is_lock = sleep.is_some_and(|it| !it.kind.is_event());
        // A futex's kernel stack says nothing, and varies.
        let site = (place.kernel_stack.filter(|_| sleep.is_none()), place.user_stack);
        let doing = Doing {
            state: State::Blocked,
            cause,
            instance: sleep.map(|it| it.instance),
            site,
            niceness: departure.niceness,
        };
        let word = place.futex.filter(|_| !is_lock).and_then(|it| tables.futex(it.futex));
        // A condition variable's two words are side by side.
        let signal = word.map(|it| (it.pid, it.address & !7));
        let counted = is_lock && absence.wake.is_none() && sleep.is_some_and(|it| !it.passive);
        let pending = Pending {
            start: now,
            doing,
            step: self.nodes.id_of(Item::Step(doing)),
            sleep,
            selected: absence.selected,
            counted,
            signal,
        };
        (life.pending, life.slept) = (Some(pending), Some(pending));
        if let Some(sleep) = sleep.filter(|_| counted) {
            self.locks.entry(sleep.lock).or_default().sleepers += 1;
            self.taken(sleep.lock, now);
        }
    }

    fn woken(&mut self, wake: &Wake, sleeper: Option<&Absence>, tables: &Tables) {
        self.tracker.woken(wake, sleeper, tables);
        let now = wake.time;
        if let Waker::Thread(waker, _) = wake.waker
            && self.lives.get(&waker).is_some_and(|it| it.running_since.is_some())
        {
            self.catch_up(waker, now);
        }
        if let (Some(release), Waker::Thread(holder, _)) = (self.tracker.release, wake.waker) {
            self.release(release, holder, sleeper.map_or(holder, |it| it.thread), now);
        }
        let Some((thread, pending)) =
            sleeper.and_then(|it| Some((it.thread, self.lives.get(&it.thread)?.pending?)))
        else {
            return;
        };
        let mut parts = std::mem::take(&mut self.spare);
        let rest = match (wake.waker, pending.lock()) {
            (Waker::Interrupt(_), Some(sleep)) if sleep.polls => return self.spare = parts,
            (_, Some(sleep)) if sleep.passive => End::Handover,
            (waker, Some(sleep)) => {
                self.read_lock(sleep.lock, pending.start, now, &mut parts);
                match waker {
                    Waker::Thread(id, _) if !self.lives.contains_key(&id) => End::Outsider(id),
                    Waker::Interrupt(_) if sleep.kind.is_ambiguous() => End::Timer,
                    _ => End::Unknown,
                }
            }
            (Waker::Thread(_, place), None)
                if self.causes.ends_process(place.kernel_stack, tables) =>
            {
                End::Open
            }
            (Waker::Thread(waker, place), None) => {
                self.follow_waker(&pending, waker, place, now, &mut parts)
            }
            (Waker::Interrupt(stack), None) if self.causes.is_timer(stack, tables) => End::Timer,
            (Waker::Interrupt(_), None) => End::Device,
            (Waker::Unknown, None) => End::Unknown,
        };
        self.settle(thread, now, parts, rest);
    }

    fn returned(&mut self, absence: &Absence, tables: &Tables) {
        self.tracker.returned(absence, tables);
        let (thread, now) = (absence.thread, absence.end);
        let Some(life) = self.lives.get_mut(&thread) else { return };
        match absence.ending {
            Ending::Never => return drop(self.lives.remove(&thread)),
            Ending::Open => return self.open.push(*absence),
            Ending::Lost => {
                let pending = life.pending.take().filter(|it| it.counted).and_then(|it| it.sleep);
                (life.track, life.running_since) = Default::default();
                return pending
                    .into_iter()
                    .for_each(|it| self.locks.entry(it.lock).or_default().leave());
            }
            Ending::Arrived { .. } => life.running_since = Some(now),
        }
        let polls = life.pending.and_then(|it| it.sleep).is_some_and(|it| it.polls && !it.passive);
        if polls && absence.wake.is_some_and(|it| matches!(it.waker, Waker::Interrupt(_))) {
            return;
        }
        self.close(absence, End::Unknown);
    }

    fn blinded(&mut self, until: Time) {
        self.tracker.blinded(until);
        self.known_since = self.known_since.max(until);
        self.locks.clear();
        self.lives
            .values_mut()
            .filter_map(|life| life.pending.as_mut())
            .for_each(|it| it.counted = false);
    }
}

impl Follower {
    fn arrived(&mut self, thread: ThreadId, now: Time) {
        self.lives.entry(thread).or_default().running_since = Some(now);
    }

    /// Brings a running thread's track up to now.
    pub(super) fn catch_up(&mut self, thread: ThreadId, now: Time) {
        let Some(life) = self.lives.get_mut(&thread) else { return };
        let Some(since) = life.running_since.as_mut().map(|since| std::mem::replace(since, now))
        else {
            return;
        };
        if life.pending.is_some() {
            self.abandon(thread, since, End::Unknown);
        }
        let node = *self
            .running
            .get_or_insert_with(|| self.nodes.leaf(Doing::RUNNING, End::Running(None)));
        self.lives.entry(thread).or_default().track.push(Entry::solid(since, now, node));
    }

    /// What a thread did, each behind a `Via`. Where it only waited for the same thing, what it
    /// waited for takes its place; that is where `passes_on` says `Some(true)`. `Some(false)`
    /// leaves a part out.
    pub(super) fn read_thread(
        &mut self,
        thread: ThreadId,
        via: Site,
        (from, until): (Time, Time),
        passes_on: impl Fn(&Entry, Doing) -> Option<bool>,
        parts: &mut Vec<Entry>,
    ) {
        self.lives
            .get(&thread)
            .into_iter()
            .for_each(|life| life.track.read(from.max(self.known_since), until, parts));
        let via = self.nodes.id_of(Item::Via(via));
        parts.retain_mut(|part| {
            match self.nodes.head(part.node).and_then(|doing| passes_on(part, doing)) {
                Some(true) => {
                    self.nodes.node(part.node).next.map(|next| part.node = next).is_some()
                }
                Some(false) => false,
                None => {
                    part.node = self.nodes.link(via, part.node, thread);
                    true
                }
            }
        });
    }

    fn follow_waker(
        &mut self,
        pending: &Pending,
        waker: ThreadId,
        place: Place,
        now: Time,
        parts: &mut Vec<Entry>,
    ) -> End {
        let cause = pending.doing.cause;
        if matches!(cause, Cause::Disk | Cause::Sleep) {
            return End::Device;
        }
        if !self.lives.contains_key(&waker) {
            return End::Outsider(waker);
        }
        let mut from = pending.start;
        if let Some(signal) = pending.signal {
            let (latest, before) = self.signals.entry(signal).or_default();
            if now.since(*latest) > BROADCAST_NS {
                *before = *latest;
            }
            (*latest, from) = (now, from.max(*before));
        }
        // Nobody holds a kernel lock while waiting for work.
        let in_kernel_lock = self.causes.is_kernel_lock_wait(pending.doing.site.0);
        let passes_on = |_: &Entry, doing: Doing| match (doing.state, doing.cause) {
            (State::Blocked, own)
                if own == cause
                    && (in_kernel_lock || cause == Cause::Lock)
                    && doing.instance.is_none() =>
            {
                Some(true)
            }
            (State::Blocked, Cause::Condition) if doing.site == pending.doing.site => Some(true),
            (State::Blocked, Cause::Disk | Cause::PageFault | Cause::Lock | Cause::Other) => None,
            (State::Blocked, _) if in_kernel_lock => Some(false),
            _ => None,
        };
        let via = (place.kernel_stack.filter(|_| in_kernel_lock), place.user_stack);
        self.read_thread(waker, via, (from, now), passes_on, parts);
        if from > pending.start {
            parts.insert(0, Entry::solid(pending.start, from, self.nodes.end(End::Surplus)));
        }
        End::Unknown
    }

    fn like(&mut self, stack: Option<StackId>, tables: &Tables) -> Option<StackId> {
        let stack = stack?;
        Some(*self.alike.entry(stack).or_insert_with(|| {
            let functions = tables
                .frames(Some(stack))
                .map(|it| it.function.or(it.module).unwrap_or_default().to_owned());
            *self.by_functions.entry(functions.collect()).or_insert(stack)
        }))
    }
}
