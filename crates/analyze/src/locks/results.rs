//! What the lock report says.

use std::rc::Rc;

use holdup_trace::{Frame, FutexId, StackId, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::{LockKind, Spot, Unseen};
use crate::distribution::Bucket;
use crate::sites::Wrappers;
use crate::{Cause, Quality, Task};

#[derive(Debug, Serialize)]
pub struct Locks<'a> {
    #[serde(flatten)]
    pub quality: Quality,
    /// Whether the recording has the kernel's locks at all.
    pub kernel_locks: bool,
    /// Contended locks that the query left out.
    pub left_out: u64,
    /// The runtimes in the recording that keep their locks from the kernel.
    pub unseen: Vec<Unseen>,
    /// Costliest first. Waits for events are among them.
    pub locks: Vec<Lock<'a>>,
    #[serde(skip)]
    pub(super) involvement: FxHashMap<ThreadId, u64>,
    #[serde(skip)]
    pub(crate) contended: Contended,
    /// By the tracker's number for an instance.
    #[serde(skip)]
    pub(crate) names: FxHashMap<usize, Named>,
    /// The kernel lock that each site has slept on, by that number.
    #[serde(skip)]
    pub(crate) kernel_sites: FxHashMap<super::Site, usize>,
    #[serde(skip)]
    pub(crate) wrappers: Wrappers,
}

#[derive(Clone, Debug)]
pub(crate) struct Named {
    pub class: Rc<str>,
    /// The lock's own name, or its address, if its class has several.
    pub own: Option<Result<String, u64>>,
    pub kind: LockKind,
    pub contention: bool,
}

impl Named {
    pub fn exactly(&self) -> String {
        match &self.own {
            Some(Ok(name)) => name.clone(),
            Some(Err(address)) => format!("{} {address:#x}", self.class),
            None => self.class.to_string(),
        }
    }
}

/// What is used as a lock, not as a signal.
#[derive(Clone, Debug, Default)]
pub(crate) struct Contended {
    pub futexes: FxHashSet<FutexId>,
    /// For the locks that are known only by where they are taken.
    pub sites: FxHashSet<StackId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Space {
    User,
    Kernel,
}

#[derive(Clone, Debug, Serialize)]
pub struct Lock<'a> {
    pub space: Space,
    #[serde(rename = "type")]
    pub kind: LockKind,
    pub name: String,
    /// The same as `name`, except with `--instances`.
    pub class: String,
    /// Other names that it goes by.
    #[serde(skip)]
    pub aliases: Vec<String>,
    /// False if threads wait on it for an event, as on a semaphore that only others post.
    pub contention: bool,
    pub instances: u64,
    /// Its runtime shows no lock to the kernel, only where threads wait. So it may be several.
    pub by_site: bool,
    /// `None` unless it is one lock.
    pub address: Option<u64>,
    #[serde(skip)]
    pub addresses: Vec<u64>,
    #[serde(flatten)]
    pub times: WaitTimes,
    /// The part of the unassigned waiting in which a woken waiter had yet to reach a CPU.
    pub handover_ns: u64,
    /// The part of the waiting that is also waiting for a busy CPU.
    #[serde(skip)]
    pub queued_ns: u64,
    /// Waits for the kernel's futex hash lock in calls on this lock. They are not listed apart.
    pub futex_hash_waits: u64,
    pub futex_hash_ns: u64,
    pub acquisitions: Option<u64>,
    /// The acquisitions that found it taken.
    pub contended: Option<u64>,
    pub hold_ns: Option<u64>,
    pub max_hold_ns: Option<u64>,
    pub init_site: Option<Vec<Frame<'a>>>,
    pub waiters: Vec<Waiter<'a>>,
    pub holders: Vec<Holder<'a>>,
    pub threads: Vec<LockThread<'a>>,
    /// Of a kernel lock that records its owner: the waits that began while each thread had it.
    pub owners: Vec<LockThread<'a>>,
    /// Of the measured waits.
    pub histogram: Vec<Bucket>,
    /// `waiters` and `holders` again, merged where their spots are the same.
    #[serde(skip)]
    pub waiting_spots: Vec<WaitingSpot<'a>>,
    #[serde(skip)]
    pub holding_spots: Vec<HoldingSpot<'a>>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct WaitTimes {
    pub waits: u64,
    pub wait_ns: u64,
    /// Some of it is spinning, which is estimated from samples. `waits` is then a lower bound.
    pub estimated: bool,
    pub estimated_ns: u64,
    /// These three are of the measured waits, and `None` if all are estimated.
    pub median_wait_ns: Option<u64>,
    pub p99_wait_ns: Option<u64>,
    pub max_wait_ns: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Waiter<'a> {
    pub site: Vec<Frame<'a>>,
    pub spot: Option<Spot<'a>>,
    #[serde(flatten)]
    pub times: WaitTimes,
}

#[derive(Clone, Debug, Serialize)]
pub struct Holder<'a> {
    /// `None` for what cannot be assigned.
    pub site: Option<Vec<Frame<'a>>>,
    pub spot: Option<Spot<'a>>,
    pub caused_ns: u64,
    pub activity: Vec<Activity<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Runnable,
    Blocked,
}

#[derive(Clone, Debug, Serialize)]
pub struct Activity<'a> {
    pub state: State,
    /// The waiting that it caused meanwhile.
    pub ns: u64,
    /// `None` for running that no sample shows.
    pub stack: Option<Vec<Frame<'a>>>,
    /// Why it was blocked, and on which lock.
    pub cause: Option<Cause>,
    pub lock: Option<String>,
    #[serde(skip)]
    pub(super) on: Option<usize>,
    /// Who had the CPU that it waited for.
    pub behind: Option<Task<'a>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct LockThread<'a> {
    #[serde(skip)]
    pub id: ThreadId,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub comm: Option<&'a str>,
    pub waits: u64,
    pub wait_ns: u64,
    /// `None` if all of it is estimated.
    pub max_wait_ns: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct WaitingSpot<'a> {
    pub spot: Option<Spot<'a>>,
    pub times: WaitTimes,
    /// The costliest stack through it.
    pub site: Vec<Frame<'a>>,
    /// For a spot in the kernel, where the program was in that stack.
    pub program: Option<Spot<'a>>,
}

#[derive(Clone, Debug)]
pub struct HoldingSpot<'a> {
    pub spot: Spot<'a>,
    pub caused_ns: u64,
    pub site: Vec<Frame<'a>>,
    pub program: Option<Spot<'a>>,
    /// What it did meanwhile, in words, and the waiting that this caused.
    pub doing: Vec<(String, u64)>,
}

impl std::ops::Deref for Lock<'_> {
    type Target = WaitTimes;

    fn deref(&self) -> &WaitTimes {
        &self.times
    }
}

impl Locks<'_> {
    /// The waiting for locks that a thread suffered or caused.
    pub(crate) fn involvement(&self, thread: ThreadId) -> u64 {
        self.involvement.get(&thread).copied().unwrap_or(0)
    }
}

impl Lock<'_> {
    /// "Mutex ledger_lock", "Kernel spinlock tasklist_lock".
    pub fn title(&self) -> String {
        match self.space {
            Space::User => format!("{} {}", self.kind.noun(), self.name),
            Space::Kernel => format!("Kernel {} {}", self.kind.noun().to_lowercase(), self.name),
        }
    }

    /// The spinning that no holder is blamed for.
    pub fn unblamed_spinning_ns(&self) -> u64 {
        self.estimated_ns.min(self.unassigned_ns() - self.handover_ns)
    }

    fn unassigned_ns(&self) -> u64 {
        self.holders.iter().find(|holder| holder.site.is_none()).map_or(0, |it| it.caused_ns)
    }

    /// The waiting that is neither a known hold, a handover nor spinning.
    pub fn unknown_ns(&self) -> u64 {
        self.unassigned_ns() - self.handover_ns - self.unblamed_spinning_ns()
    }
}
