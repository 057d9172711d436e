//! What the pass knows.

use std::collections::BTreeSet;
use std::rc::Rc;

use holdup_trace::{OtherEnds, Ownership, Place, ResourceId, StackId, Tables, ThreadId, Time};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use crate::blame::{ChainBuilder, End, Hangs, Judge, Longest, NodeId, Stall};
use crate::timeline::{OffCpu, Run};
use crate::turns::{Kind, Turn, Turns};
use crate::waits::{
    Amount, Conducts, Futile, Handoff, Manner, ObjectId, Places, PointId, Share, Slot, Spinning,
    StepId, Wait,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Times {
    pub voluntary: u64,
    pub involuntary: u64,
    pub running_ns: u64,
    pub runnable_ns: u64,
    pub blocked_ns: u64,
    /// Time around lost events, which is in none of the three states.
    pub unknown_ns: u64,
}

impl Times {
    pub fn life_ns(&self) -> u64 {
        self.running_ns + self.runnable_ns + self.blocked_ns + self.unknown_ns
    }
}

/// What is told as it ends.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Listening {
    /// Nothing. The longest waits are kept.
    #[default]
    No,
    WaitsOver(u64),
    Everything,
}

impl Listening {
    /// What is longer is told.
    pub fn floor_ns(self) -> Option<u64> {
        match self {
            Self::No => None,
            Self::WaitsOver(ns) => Some(ns),
            Self::Everything => Some(0),
        }
    }
}

#[allow(clippy::large_enum_variant, reason = "the large one is the common one")]
pub enum Told {
    Run(Run),
    /// With the wait that it is a part of, and the main chains of its sleep and of all of it.
    OffCpu(OffCpu, Option<Wait>, StepId, [Option<(u64, NodeId)>; 2]),
    Wait(Stall),
    Turn(Turn, Kind),
}

pub struct Refusal {
    pub lock: ResourceId,
    pub holder: Option<ThreadId>,
    pub is_freed: bool,
}

pub struct Life {
    pub thread: ThreadId,
    pub pid: u32,
    pub times: Times,
    pub wait: Option<Wait>,
    /// Where it left its CPU last.
    pub step: StepId,
    /// What has ended its present sleep, where no holder or waker explains that.
    pub rest: End,
    /// Of a lock with one word, and of one whose waiters may have words of their own.
    pub handoffs: [Option<Handoff>; 2],
    pub must_wake: bool,
    /// What the lock that it sleeps on has said, and when.
    pub ownership: Option<(Time, Ownership)>,
    /// The same for a sleep on another process.
    pub others: Option<(Time, Rc<OtherEnds>)>,
    /// The file lock that it has been refused since it last slept.
    pub refusal: Option<Refusal>,
    /// When it last came back from a sleep, whatever the scope.
    pub awake_since: Time,
    pub died: Option<Time>,
    pub is_selected: bool,
    /// The end of its process ended its latest sleep.
    pub is_killed: bool,
    pub is_goroutine: bool,
    pub is_in_gap: bool,
    /// The goroutine that its present sample or time off the CPU is in.
    pub passenger: Option<Slot>,
}

#[derive(Default)]
pub struct Analysis {
    pub(crate) places: Places,
    pub(crate) conducts: Conducts,
    pub(crate) spinning: Spinning,
    pub(crate) futile: Futile,
    pub(crate) chains: ChainBuilder,
    pub(crate) turns: Turns,
    pub(crate) longest: Longest,
    pub(crate) lives: Vec<Life>,
    pub(super) slots: FxHashMap<ThreadId, Slot>,
    /// By process.
    pub(super) living: BTreeSet<(u32, Slot)>,
    /// How often a thread took a lock at the first stack and released it at the second.
    pub(crate) sections: FxHashMap<(StackId, StackId), u64>,
    pub(crate) releasers: FxHashSet<(ObjectId, StackId)>,
    /// Whether a lock taken at the first stack can be the one released at the third to the second.
    pub(super) same_code: FxHashMap<[Option<StackId>; 3], bool>,
    /// For each thread, the first of its process with its name that another queued behind.
    pub(super) namesakes: (FxHashMap<ThreadId, ThreadId>, FxHashMap<(u32, String), ThreadId>),
    pub(crate) preemptions: FxHashMap<(StepId, ThreadId), Amount>,
    /// The waits for a kernel lock that began while each thread had it.
    pub(crate) owners: FxHashMap<(PointId, ThreadId), Share>,
    /// By process: what hung as a signal came, when that was, and when the latest came.
    pub(super) signalled: FxHashMap<u32, (Hangs, Time, Time)>,
    pub(crate) hangs: Vec<Hangs>,
    /// The threads that have been refused each file lock, and may still want it.
    pub(super) refused: FxHashMap<ResourceId, BTreeSet<Slot>>,
    /// The waiter that woke itself last, unless a release has woken one since.
    pub(super) timed_out: FxHashMap<ObjectId, Slot>,
    pub(super) lossy_until: Option<Time>,
    pub(super) first: Option<Time>,
    /// The first thread of the command, if the recording began with one.
    pub(crate) command: Option<ThreadId>,
    /// The latest event's time, whatever the scope.
    pub(crate) clock: Time,
    pub(super) in_scope: bool,
    pub(super) has_ended: bool,
    pub(crate) picks_threads: bool,
    pub(super) listening: Listening,
    pub(crate) told: Vec<Told>,
}

impl Analysis {
    pub(crate) fn listening(listening: Listening) -> Self {
        Self { listening, ..Self::default() }
    }

    pub(crate) fn judge(&self) -> Judge<'_> {
        let recorded_ns = self.clock.since(self.first.unwrap_or(self.clock));
        Judge {
            places: &self.places,
            conducts: &self.conducts,
            nodes: &self.chains.nodes,
            evidence: &self.turns.evidence,
            plan: &self.turns.plan,
            recorded_ns,
        }
    }

    pub(crate) fn living_slots(&self) -> impl Iterator<Item = Slot> {
        self.living.iter().map(|it| it.1)
    }

    /// The living ones.
    pub(crate) fn threads_of(&self, pid: u32) -> impl Iterator<Item = Slot> {
        self.living.range((pid, 0)..=(pid, Slot::MAX)).map(|it| it.1)
    }

    /// The waits of the threads that are off their CPUs.
    pub(crate) fn open_waits(&self) -> impl Iterator<Item = Wait> {
        self.living
            .iter()
            .filter_map(|&(_, slot)| self.lives[slot].wait.filter(|it| it.away.is_some()))
    }

    pub(super) fn is_lock(&self, point: PointId) -> bool {
        self.conducts.is_lock(point, &self.places[point])
    }

    pub(super) fn living_slot(&self, thread: ThreadId) -> Option<Slot> {
        self.slots.get(&thread).copied().filter(|&slot| self.lives[slot].died.is_none())
    }

    #[inline]
    pub(super) fn slot(&mut self, thread: ThreadId, now: Time, tables: &Tables) -> Slot {
        self.living_slot(thread).unwrap_or_else(|| self.admit(thread, now, tables))
    }

    fn admit(&mut self, thread: ThreadId, now: Time, tables: &Tables) -> Slot {
        let slot = *self.slots.entry(thread).or_insert(self.lives.len());
        if slot == self.lives.len() {
            let running = (Place::default(), Manner::Running, 0);
            let step = self.places.step((slot, thread), running, true, tables);
            let about = tables.thread(thread);
            let (pid, is_goroutine) = about.map_or((0, false), |it| (it.pid, it.is_goroutine()));
            let (times, wait, handoffs, must_wake, ownership, awake_since, died, others, refusal) =
                Default::default();
            #[rustfmt::skip]
            self.lives.push(Life {
                thread, pid, times, wait, step, rest: End::Unknown, handoffs, must_wake, ownership,
                awake_since, died, is_selected: !self.picks_threads, is_killed: false, others, refusal,
                is_goroutine, is_in_gap: false, passenger: None,
            });
            self.chains.add_thread((step, self.places[step].point), now);
            if about.is_some_and(|it| it.has_unseen_waits) {
                self.chains.doubt(slot, true);
            }
            self.conducts.add_thread();
            self.futile.add_thread();
            self.turns.evidence.add_thread(thread, is_goroutine);
        }
        self.lives[slot].died = None;
        self.lose_turn(slot, now);
        self.living.insert((self.lives[slot].pid, slot));
        slot
    }

    /// The thread has exited, or is no longer recorded.
    pub(super) fn retire(&mut self, slot: Slot, now: Time) {
        if self.lives[slot].thread != ThreadId::IDLE {
            self.lives[slot].died = Some(self.clock);
            self.living.remove(&(self.lives[slot].pid, slot));
            self.chains.forget(slot, now);
        }
    }
}
