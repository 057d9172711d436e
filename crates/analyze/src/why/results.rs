//! What `why` says.

use holdup_trace::Frame;
use serde::Serialize;

use crate::locks::{LockKind, Spot, State, Unseen};
use crate::{Cause, Quality, Task};

#[derive(Debug, Serialize)]
pub struct Why<'a> {
    #[serde(flatten)]
    pub quality: Quality,
    pub unseen: Vec<Unseen>,
    pub deadlocks: Vec<Deadlock<'a>>,
    /// Costliest first. No moment of a thread's waiting is in two.
    pub chains: Vec<Chain<'a>>,
    /// The waiting that is in no chain.
    pub idle_ns: u64,
    /// Longest first.
    pub stalls: Vec<Stall<'a>>,
    /// Threads outside any deadlock that were still waiting for a lock at the end.
    pub stuck: Vec<Stuck<'a>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Chain<'a> {
    pub lost_ns: u64,
    /// False if the victim only waits for another thread's signal, which may be its job.
    pub harmful: bool,
    pub root: Root,
    pub sentence: String,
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
    Sleep,
    RunQueue,
    /// The run queue, for a waiter that has been woken to take a lock.
    Handover,
    Quota,
    Spinning,
    /// A thread that was not recorded.
    Outside,
    Deadlock,
    /// A wait that nothing ended.
    Open,
    Unknown,
}

#[derive(Clone, Debug, Serialize)]
pub struct Step<'a> {
    /// One of the threads that have taken this part.
    #[serde(flatten)]
    pub task: Task<'a>,
    pub state: State,
    /// Why it is blocked.
    pub cause: Option<Cause>,
    /// The lock that it waits for.
    pub lock: Option<String>,
    pub stack: Vec<Frame<'a>>,
    pub spot: Option<Spot<'a>>,
    /// Where it let the step before go on.
    pub release: Option<Spot<'a>>,
    /// Who had the CPU for most of the time that it was runnable, or who ended its wait from
    /// outside the recording.
    pub behind: Option<Task<'a>>,
    #[serde(skip)]
    pub kind: Option<LockKind>,
    /// It is runnable because it has been woken from this.
    #[serde(skip)]
    pub woken_from: Option<Cause>,
    #[serde(skip)]
    pub niceness: i8,
}

#[derive(Debug, Serialize)]
pub struct Stall<'a> {
    pub time_ns: u64,
    pub wait_ns: u64,
    /// Of its largest part, whose time `lost_ns` is.
    #[serde(flatten)]
    pub chain: Chain<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DeadlockKind {
    Cycle,
    Relock,
    DeadOwner,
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
    #[serde(skip)]
    pub classes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Stuck<'a> {
    #[serde(flatten)]
    pub task: Task<'a>,
    /// `None` for a join.
    pub lock: Option<String>,
    #[serde(rename = "type")]
    pub kind: LockKind,
    pub wait_ns: u64,
    pub owner: Option<Task<'a>>,
    /// As the lock has it, in the process's own namespace.
    pub owner_tid: Option<u32>,
    pub stack: Vec<Frame<'a>>,
    pub spot: Option<Spot<'a>>,
}

impl Deadlock<'_> {
    pub fn title(&self) -> String {
        let (locks, first) = (self.locks.join(", "), self.waits.first());
        let tid = |of: fn(&Stuck) -> Option<u32>| first.and_then(of).unwrap_or(0);
        match self.kind {
            DeadlockKind::Cycle => format!(
                "Deadlock: {} threads wait for each other through {locks}",
                self.threads.len()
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
