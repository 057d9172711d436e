//! What is told of a chain of waits, and of a wait that does not end.

use std::collections::BTreeSet;

use holdup_trace::{Frame, TcpReason};
use serde::Serialize;

use super::objects::{Object, ObjectKind};
use crate::blame::{DeadlockKind, State};
use crate::figures::units::counted;
use crate::names::LockId;
use crate::runtimes::{Cause, LockKind, Spot};
use crate::timeline::Task;

#[derive(Clone, Debug, Serialize)]
pub struct Chain<'a> {
    pub lost_ns: u64,
    /// If a budget has estimated that: the truth is within this much, 19 times in 20.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_ns: Option<u64>,
    /// False if the victim only waits for another thread's signal, which may be its job.
    pub harmful: bool,
    /// How many threads have been its victim.
    pub threads: u64,
    pub root: Root,
    pub sentence: String,
    /// The same in parts, one for each step.
    #[serde(skip)]
    pub clauses: Vec<String>,
    /// From the victim to the root.
    pub steps: Vec<Step<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Root {
    Cpu,
    Disk,
    Memory,
    Network,
    /// Nagle's algorithm kept data back until a delayed ACK.
    DelayedAck,
    Retransmission,
    Sleep,
    RunQueue,
    /// The run queue, for a waiter that has been woken to take a lock.
    Handover,
    Quota,
    Spinning,
    /// By a signal, a debugger or the freezer.
    Stopped,
    /// A thread that was not recorded.
    Outside,
    Deadlock,
    /// A wait that nothing ended.
    Open,
    Unknown,
}

impl From<TcpReason> for Root {
    fn from(reason: TcpReason) -> Self {
        if reason == TcpReason::Retransmission { Self::Retransmission } else { Self::DelayedAck }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Step<'a> {
    /// The threads of all steps are those of one chain that did happen.
    #[serde(flatten)]
    pub task: Task<'a>,
    pub state: State,
    /// Why it is blocked.
    pub cause: Option<Cause>,
    /// The lock that it waits for.
    pub lock: Option<String>,
    #[serde(skip)]
    pub lock_id: Option<LockId>,
    pub object: Option<Object>,
    pub stack: Vec<Frame<'a>>,
    pub spot: Option<Spot<'a>>,
    /// Where it let the step before go on.
    pub release: Option<Spot<'a>>,
    /// Who had the CPU for most of the time that it was runnable, or who ended its wait from
    /// outside the recording.
    pub behind: Option<Task<'a>>,
    /// That is one of many processes of its program, and none of them had most of the time.
    #[serde(skip)]
    pub is_behind_many: bool,
    #[serde(skip)]
    pub kind: Option<LockKind>,
    /// It is runnable because it has been woken from this.
    #[serde(skip)]
    pub woken_from: Option<Cause>,
    /// It is runnable because it has given its CPU away.
    #[serde(skip)]
    pub has_yielded: bool,
    #[serde(skip)]
    pub niceness: i8,
    /// It waits for work there.
    #[serde(skip)]
    pub is_idle: bool,
    /// It sleeps between tries for a file lock.
    #[serde(skip)]
    pub backs_off: bool,
    /// It seems to run, and may be in a wait that was not followed.
    #[serde(skip)]
    pub is_doubted: bool,
}

impl Step<'_> {
    /// As a chain's first step it stands for all such waits, wherever in the program they are.
    pub fn is_anywhere(&self) -> bool {
        self.state == State::Runnable || self.cause == Some(Cause::Stopped)
    }
}

#[derive(Debug, Serialize)]
pub struct Stall<'a> {
    pub time_ns: u64,
    pub wait_ns: u64,
    /// Of its largest part, whose time `lost_ns` is.
    #[serde(flatten)]
    pub chain: Chain<'a>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Deadlock<'a> {
    pub kind: DeadlockKind,
    pub threads: Vec<u32>,
    pub locks: Vec<String>,
    /// The waiting for its locks, by its own threads and `others`.
    pub lost_ns: u64,
    pub others: u64,
    /// In a cycle, each waits for the next.
    pub waits: Vec<Stuck<'a>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Stuck<'a> {
    #[serde(flatten)]
    pub task: Task<'a>,
    /// `None` for a join.
    pub lock: Option<String>,
    #[serde(rename = "type")]
    pub kind: LockKind,
    pub object: Option<Object>,
    pub wait_ns: u64,
    /// Of a wait on another process, that process.
    pub owner: Option<Task<'a>>,
    /// As the lock has it, in the process's own namespace.
    pub owner_tid: Option<u32>,
    pub stack: Vec<Frame<'a>>,
    pub spot: Option<Spot<'a>>,
    /// The name of its lock's class.
    #[serde(skip)]
    pub class: Option<String>,
    #[serde(skip)]
    pub lock_id: Option<LockId>,
    /// It waits for a lock, and not just for what may be one.
    #[serde(skip)]
    pub is_at_lock: bool,
    /// Its lock has not been released meanwhile, and has never been held nearly so long.
    #[serde(skip)]
    pub is_unusual: bool,
    #[serde(skip)]
    pub is_in_handler: bool,
    /// It waits for room in a pipe.
    #[serde(skip)]
    pub writes: bool,
    /// It waits for an item in a channel, and not for room.
    #[serde(skip)]
    pub receives: bool,
    /// Its lock is from before a fork, as far as can be told.
    #[serde(skip)]
    pub is_forked: bool,
}

/// Coroutines at one place that do not go on.
#[derive(Clone, Debug, Serialize)]
pub struct Leak<'a> {
    pub count: u64,
    /// Nothing that can run has what some of them wait for.
    pub proven: bool,
    pub lost_ns: u64,
    /// The one that has waited longest.
    pub oldest: Stuck<'a>,
}

impl Leak<'_> {
    pub fn title(&self) -> String {
        let Stuck { task, spot, stack, .. } = &self.oldest;
        let who = counted(self.count, task.noun());
        let place =
            spot.map(|it| format!(" in {}", crate::names::title_of(it, stack))).unwrap_or_default();
        match (self.proven, self.count) {
            (true, 1) => {
                format!("{who} can never go on{place}: nothing that can run has what it waits for")
            }
            (true, _) => {
                format!("{who} can never go on{place}: nothing that can run has what they wait for")
            }
            (false, _) => format!("{who} have piled up{place}, and more keep coming"),
        }
    }
}

impl Stuck<'_> {
    /// What a coroutine does that is at no lock.
    pub fn way(&self) -> &'static str {
        match self.kind {
            LockKind::Channel if self.receives => "waits to receive, or in a select",
            LockKind::Channel => "waits to send",
            LockKind::Join => "waits for others to end",
            LockKind::Semaphore => "waits for a semaphore",
            _ => "waits to be woken",
        }
    }
}

impl Deadlock<'_> {
    pub fn title(&self) -> String {
        let (locks, first) = (self.locks.join(", "), self.waits.first());
        let waiters =
            counted(self.threads.len() as u64, first.map_or("thread", |it| it.task.noun()));
        let tid = |of: fn(&Stuck) -> Option<u32>| first.and_then(of).unwrap_or(0);
        match self.kind {
            DeadlockKind::Cycle => {
                format!("Deadlock: {waiters} wait for each other through {locks}")
            }
            DeadlockKind::Stranded => {
                let places = BTreeSet::from_iter(
                    self.waits.iter().filter_map(|it| Some(it.spot?.short_name())),
                );
                format!(
                    "Deadlock: {waiters} can only be woken by each other, in {}",
                    Vec::from_iter(places).join(", ")
                )
            }
            DeadlockKind::Relock if first.is_some_and(|it| it.is_in_handler) => format!(
                "Deadlock: a signal handler waits for {locks}, which its own thread ({}) holds",
                tid(|it| Some(it.task.tid))
            ),
            DeadlockKind::Forked => format!(
                "Deadlock: {locks} was held across a fork, by thread {} of the parent, and nobody in the child can release it",
                tid(|it| it.owner_tid)
            ),
            DeadlockKind::Standstill if first.is_some_and(|it| it.is_forked) => format!(
                "Deadlock: a child's only thread is stuck on {locks}, which was probably held across its fork"
            ),
            DeadlockKind::Unsignalled if self.locks.len() != 1 => format!(
                "Deadlock: {} stuck waiting for a signal, a result or a thread's end, and no thread can go on",
                counted(self.threads.len() as u64, "thread")
            ),
            DeadlockKind::Unsignalled => format!(
                "Deadlock: {} stuck on {locks}, and no thread is left to wake it",
                counted(self.threads.len() as u64, "thread"),
            ),
            DeadlockKind::Stalemate => {
                let pids = BTreeSet::from_iter(self.waits.iter().map(|it| it.task.pid));
                let pipe = |it: &Stuck| {
                    let is_pipe = it.object.as_ref().is_some_and(|it| it.kind == ObjectKind::Pipe);
                    is_pipe.then_some(if it.writes { "a full pipe" } else { "an empty pipe" })
                };
                let ways = BTreeSet::from_iter(
                    self.waits.iter().filter_map(|it| it.lock.as_deref().or(pipe(it))),
                );
                let who = match pids.len() {
                    1 => "a process waits for itself".into(),
                    count => format!("{count} processes wait for each other"),
                };
                format!("Deadlock: {who} through {}", Vec::from_iter(ways).join(", "))
            }
            DeadlockKind::Standstill => format!(
                "Deadlock: {} stuck on {locks}, and no thread is left to release {}",
                counted(self.threads.len() as u64, "thread"),
                if self.locks.len() == 1 { "it" } else { "them" }
            ),
            DeadlockKind::Relock => format!(
                "Deadlock: thread {} waits for {locks}, which it holds itself",
                tid(|it| Some(it.task.tid))
            ),
            DeadlockKind::DeadOwner => format!(
                "Deadlock: the owner of {locks} (thread {}) has died without releasing it",
                tid(|it| it.owner_tid)
            ),
        }
    }
}
