//! What happened, in order of time.
//!
//! The order of fields and variants is the file format: see `record.rs` before changing one.

use serde::{Deserialize, Serialize};

use crate::{
    Backlog, Exchange, FileLocking, FutexId, Gap, KernelLockId, OtherEnds, ResourceId, Sampling,
    StackId, TcpDelay, Thread, ThreadId, Time,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub time: Time,
    pub what: EventKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum EventKind {
    Switch(Switch),
    Wakeup(Wakeup),
    Birth(Birth),
    /// A thread took a new name, or a new tid at exec.
    Rename(ThreadId, Thread),
    Loss(Loss),
    /// The recording ended in good order. A trace without this is cut short.
    End(End),
    Found(Found),
    /// A thread has left the recorded cgroup, or a coroutine has ended or is no longer followed.
    Dismissal(ThreadId),
    Migration(Migration),
    /// The kernel has added this many nanoseconds to a thread's run time.
    Runtime(ThreadId, u64),
    KernelWait(KernelWait),
    KernelHold(KernelHold),
    Sample(Sample),
    HoldTotals(Box<HoldTotals>),
    KernelSpins(Box<KernelSpins>),
    Ownership(Ownership),
    /// Time has passed. It tells a reader of a live recording that it has everything up to here.
    Pulse,
    FileLocking(FileLocking),
    TcpDelay(TcpDelay),
    OtherEnds(OtherEnds),
    Coroutine(ThreadId, CoroutineAct),
    Sampling(Sampling),
    /// The thread leaves its CPU, and its switches are left out from this one on.
    GapStart(ThreadId),
    GapEnd(Gap),
    Exchange(Exchange),
    Backlog(Backlog),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum CoroutineAct {
    /// Its futex stands for a lock, a side of a channel or a condition, which are none. One of Tokio's
    /// can do this several times in a row, for each thing that could wake it.
    Sleeps(Place),
    /// An interrupt is a timer or the network. If it is its own waker, it has never stopped.
    Woken(Waker),
    /// That thread's next event, which has the same time, is in this coroutine.
    RunsOn(ThreadId),
    /// The same, and it has not run since its sleep.
    ResumesOn(ThreadId),
    /// It is going to wait for that one's end.
    AwaitsEndOf(ThreadId),
    /// That one holds the lock that it sleeps for.
    WaitsForOwner(ThreadId),
    /// Nothing that can run has what it sleeps on.
    IsStranded,
    /// That one has what it sleeps on, and is stranded too.
    DependsOn(ThreadId),
    /// This is a thread, which has ended a sleep whose start was not seen.
    EndsUnseenSleep,
}

/// What runs coroutines: the tasks that wait inside a runtime, where the kernel does not see that.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Scheduler {
    #[default]
    Go,
    Tokio,
    Asyncio,
    /// Java's virtual threads.
    Loom,
}

impl Scheduler {
    pub fn name(self) -> &'static str {
        match self {
            Self::Go => "Go",
            Self::Tokio => "Tokio",
            Self::Asyncio => "asyncio",
            Self::Loom => "Java",
        }
    }

    /// What its users call a coroutine.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Go => "goroutine",
            Self::Tokio | Self::Asyncio => "task",
            Self::Loom => "virtual thread",
        }
    }

    /// A coroutine keeps its thread until it sleeps.
    pub fn is_cooperative(self) -> bool {
        self != Self::Go
    }
}

/// In place of a CPU's number, in a recording that does not have it.
pub const UNKNOWN_CPU: u32 = u32::MAX;

/// A CPU went from one thread to another. `None` is the CPU's idle task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Switch {
    pub cpu: u32,
    pub prev: Option<ThreadId>,
    pub next: Option<ThreadId>,
    /// Present when `prev` is a recorded thread, unless a budget has left that side out.
    pub departure: Option<Departure>,
    /// `next` has waited through a time in which its cgroup's CPU quota was used up.
    #[serde(skip)]
    pub after_throttling: bool,
}

/// How and where a recorded thread left its CPU.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Departure {
    pub state: TaskState,
    /// Which of the kernel's two switch counters this switch added to.
    pub voluntary: bool,
    /// The kernel accounts this sleep as waiting for I/O.
    pub io_wait: bool,
    /// The thread's long-lived registers are as they were at its previous futex sleep, as they
    /// must be if it is still in the same call.
    pub same_call: bool,
    /// A wakeup was under way, so one that came just before this switch ends this sleep.
    pub being_woken: bool,
    /// The switch that put the thread on the CPU is missing, and the kernel says that it has run
    /// this long since.
    pub unseen_run_ns: Option<u64>,
    /// Switches of this thread that a sampling recorder passed over before this one.
    pub skipped: u32,
    pub place: Place,
    /// The nice value, continued downwards through the real-time priorities, and 20 for
    /// `SCHED_IDLE`. It is 0 if it is not known.
    #[serde(skip)]
    pub niceness: i8,
    /// It is a futex sleep that is known to have no timeout.
    #[serde(skip)]
    pub endless: bool,
    /// What it sleeps on. In a plain sleep, it is the file lock that it has just been refused.
    #[serde(skip)]
    pub resource: Option<ResourceId>,
    /// Of a coroutine. It is in no file: the coroutine's definition has it.
    #[serde(skip)]
    pub scheduler: Option<Scheduler>,
}

impl Departure {
    pub fn new(state: TaskState, place: Place) -> Self {
        let (io_wait, same_call, being_woken, unseen_run_ns, skipped) = Default::default();
        let voluntary = state != TaskState::Runnable;
        Self {
            state,
            voluntary,
            io_wait,
            same_call,
            being_woken,
            unseen_run_ns,
            skipped,
            place,
            niceness: 0,
            endless: false,
            resource: None,
            scheduler: None,
        }
    }

    /// When the thread that leaves at `left` came to its CPU, if the kernel did not report that.
    pub fn unreported_arrival(&self, left: Time) -> Option<Time> {
        Some(Time(left.0.saturating_sub(self.unseen_run_ns?)))
    }

    pub fn of_coroutine(place: Place, scheduler: Option<Scheduler>) -> Self {
        Self { scheduler, ..Self::new(TaskState::Sleeping, place) }
    }

    /// How many switches it stands for.
    pub fn weight(&self) -> u64 {
        1 + u64::from(self.skipped)
    }
}

/// Where a thread was at an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    pub kernel_stack: Option<StackId>,
    /// `None` when the thread has no user side, as while it exits. A stack that was given up
    /// is an empty stack that is not whole.
    pub user_stack: Option<StackId>,
    /// The system call that it was in, by the numbers of [`holdup_cpu::syscalls`].
    pub syscall: Option<u32>,
    pub futex: Option<FutexCall>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FutexCall {
    pub futex: FutexId,
    pub op: FutexOp,
    /// The process asked for a futex that other processes can share.
    pub shared: bool,
    /// A sleeper expected the word to be 2, which is how most mutexes say "held, with
    /// waiters". The word itself is the program's data and is not kept.
    pub expects_two: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FutexOp {
    Wait,
    WaitBitset,
    /// `futex_waitv`. The futex is the first of its list.
    WaitMany,
    WaitRequeuePi,
    LockPi,
    Wake,
    UnlockPi,
    /// Requeue and `FUTEX_WAKE_OP`, which also act on a second word.
    WakeTwo,
}

impl FutexOp {
    pub fn sleeps(self) -> bool {
        !matches!(self, Self::Wake | Self::UnlockPi | Self::WakeTwo)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TaskState {
    Runnable,
    Sleeping,
    Uninterruptible,
    Stopped,
    Traced,
    Dead,
    Zombie,
    Parked,
    Idle,
    Unknown,
}

impl TaskState {
    /// The letter that the kernel, `ps` and perf use.
    pub fn letter(self) -> Option<char> {
        Some(match self {
            Self::Runnable => 'R',
            Self::Sleeping => 'S',
            Self::Uninterruptible => 'D',
            Self::Stopped => 'T',
            Self::Traced => 't',
            Self::Dead => 'X',
            Self::Zombie => 'Z',
            Self::Parked => 'P',
            Self::Idle => 'I',
            Self::Unknown => return None,
        })
    }

    /// The thread will never run again.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Dead | Self::Zombie)
    }
}

/// A recorded thread was woken. This can come just before the switch that puts it to sleep.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wakeup {
    pub cpu: u32,
    pub thread: ThreadId,
    pub waker: Waker,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Waker {
    /// A bystander's place has at most its kernel stack.
    Thread(ThreadId, Place),
    /// The handler's kernel stack, without the frames of whatever it interrupted.
    Interrupt(Option<StackId>),
    /// The kernel stack that tells a thread from an interrupt could not be had.
    Unknown,
}

/// A recorded thread was created, and is runnable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Birth {
    pub thread: ThreadId,
    pub parent: Option<ThreadId>,
}

/// Events are missing somewhere in the `span_ns` that follow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub span_ns: u64,
    pub events: u64,
    /// The part of `events` that were switches out of recorded threads.
    pub switches: u64,
    /// The part of `events` that no buffer would have saved: the kernel skipped their hook, or had
    /// no memory for it.
    #[serde(skip)]
    pub unhooked: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct End {
    /// Recorded threads that were still alive.
    pub survivors: u64,
}

/// A thread that was there before it was recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Found {
    pub thread: ThreadId,
    /// Where it runs, or ran last.
    pub cpu: u32,
    /// `None` if it is running.
    pub departure: Option<Departure>,
}

/// The scheduler moved a recorded thread to another CPU's queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Migration {
    /// Where the move was made, and the task that ran there.
    pub cpu: u32,
    pub by: Option<ThreadId>,
    pub thread: ThreadId,
    pub from: u32,
    pub to: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum KernelLockKind {
    Spinlock,
    RwlockRead,
    RwlockWrite,
    RwsemRead,
    RwsemWrite,
    Mutex,
    RtMutex,
    PerCpuRead,
    PerCpuWrite,
    Semaphore,
    /// Lockdep's events do not say.
    Unknown,
}

impl KernelLockKind {
    /// Reads the flags of the `contention_begin` tracepoint.
    pub fn from_flags(flags: u32) -> Self {
        let [spin, read, write, rt, per_cpu, mutex] =
            [0, 1, 2, 3, 4, 5].map(|bit| flags >> bit & 1 != 0);
        let side = |reader, writer| if read { reader } else { writer };
        match () {
            () if mutex => Self::Mutex,
            () if per_cpu => side(Self::PerCpuRead, Self::PerCpuWrite),
            () if spin && (read || write) => side(Self::RwlockRead, Self::RwlockWrite),
            () if read || write => side(Self::RwsemRead, Self::RwsemWrite),
            () if spin => Self::Spinlock,
            () if rt => Self::RtMutex,
            () => Self::Semaphore,
        }
    }
}

/// A wait for a kernel lock has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelWait {
    pub thread: ThreadId,
    pub lock: KernelLockId,
    pub kind: KernelLockKind,
    pub wait_ns: u64,
    pub place: Place,
    /// Who had the lock when the wait began, if the lock records that.
    #[serde(skip)]
    pub owner: Option<ThreadId>,
}

impl KernelLockKind {
    pub fn spins(self) -> bool {
        matches!(self, Self::Spinlock | Self::RwlockRead | Self::RwlockWrite)
    }
}

/// Brief waits for a kernel lock that spins, all alike, which ended in the last tenth of a second.
/// They can outnumber switches many times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelSpins {
    /// Its `wait_ns` is the unit of `steps`.
    pub wait: KernelWait,
    /// From the shortest wait up: how much longer each is than the one before.
    pub steps: Vec<u16>,
}

impl KernelSpins {
    pub fn waits(&self) -> impl Iterator<Item = KernelWait> {
        self.steps.iter().scan(0u64, |units, &step| {
            *units += u64::from(step);
            Some(KernelWait { wait_ns: units.saturating_mul(self.wait.wait_ns), ..self.wait })
        })
    }
}

/// Just after this time, the memory around a sleeper's futex named an owner. That is true only if
/// the futex is of the kind that `layout` says, which the sleeper's stack tells. It is read during
/// long sleeps, and as the recording ends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ownership {
    pub waiter: ThreadId,
    pub layout: OwnerLayout,
    /// As the waiter's process knows it.
    pub tid: u32,
    pub owner: Owner,
    /// The wait has a timeout.
    pub timed: bool,
    /// The owner is gone because only one thread comes through a fork, and it was another.
    #[serde(skip)]
    pub across_fork: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum OwnerLayout {
    GlibcMutex,
    GlibcRwlock,
    /// The word is a tid with flags: a robust, priority-inheriting or musl mutex.
    MutexWord,
    /// The word is the tid of a thread that is being joined.
    Join,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Owner {
    Recorded(ThreadId),
    NotRecorded,
    /// There is no such thread where the owner would have to be.
    Gone,
}

/// A kernel lock was released.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelHold {
    pub thread: ThreadId,
    pub lock: KernelLockId,
    pub hold_ns: u64,
}

/// A timer found a recorded thread running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub thread: ThreadId,
    /// The running that it stands for.
    pub period_ns: u64,
    /// It has no kernel stack.
    pub place: Place,
    pub spin: Option<Spin>,
}

/// A thread is in a short loop around the processor's instruction for waiting.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spin {
    /// The word that the loop watches, if that can be told.
    pub word: Option<FutexId>,
    /// It has just run that instruction. Elsewhere in the loop, it may be passing through.
    pub paused: bool,
}

/// What `--hold` counted of one lock, over its life in the recording.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HoldTotals {
    pub lock: MeasuredLock,
    /// How many locks it stands for: those that followed each other at one address, were made by
    /// the same code and, but for the last, were never contended.
    pub lives: u64,
    pub acquisitions: u64,
    /// Acquisitions that found the lock taken.
    pub contended: Option<u64>,
    pub hold_ns: u64,
    pub max_hold_ns: u64,
    /// Of a spinlock: where it was taken while others spun, with weights.
    pub holders: Vec<(StackId, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum MeasuredLock {
    Mutex(FutexId),
    ReadLock(FutexId),
    WriteLock(FutexId),
    Spinlock(FutexId),
    Kernel(KernelLockId, KernelLockKind),
}
