//! Why a thread left its CPU, in plain words.

use holdup_trace::{Departure, StackId, Tables, TaskState, ThreadId};
use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};

use crate::locks::{Contended, Locks, Primitives};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    Preempted,
    Yielded,
    Lock,
    Condition,
    Sleep,
    Poll,
    Pipe,
    Socket,
    Disk,
    PageFault,
    Child,
    Signal,
    Terminal,
    /// A kernel thread has nothing to do.
    NoWork,
    Exit,
    /// The idle task gave way.
    Idle,
    Other,
}

use Cause::*;

/// By the start of a kernel function's name. The first row that any frame matches decides, so a
/// page fault in a pipe's read is a page fault, and a lock in a disk's write is a lock.
/// `Condition` stands for any futex here.
const FUNCTIONS: [(Cause, &[&str]); 13] = [
    (PageFault, &["asm_exc_page_fault", "exc_page_fault", "handle_mm_fault"]),
    (Condition, &["futex_wait", "__futex_wait", "futex_do_wait", "futex_lock_pi", "do_futex"]),
    (
        Lock,
        &[
            "__mutex_lock",
            "rwsem_down_",
            "rt_mutex_slowlock",
            "percpu_rwsem_wait",
            "__down_common",
            "locks_lock_inode_wait",
            "flock_lock_inode_wait",
            "fcntl_setlk",
            "do_lock_file_wait",
            "__lock_sock",
        ],
    ),
    (
        Disk,
        &[
            "io_schedule",
            "folio_wait_",
            "balance_dirty_pages",
            "jbd2_log_wait_commit",
            "wait_transaction_locked",
            "vfs_fsync",
            "do_fsync",
            "xlog_wait",
            "sync_filesystem",
            "wb_wait_for_completion",
            "submit_bio_wait",
            "read_events",
            "p9_client_rpc",
            "rpc_wait_bit_killable",
            "request_wait_answer",
        ],
    ),
    (
        Poll,
        &[
            "ep_poll",
            "do_epoll_",
            "do_sys_poll",
            "do_poll",
            "do_select",
            "core_sys_select",
            "io_cqring_wait",
        ],
    ),
    (
        Pipe,
        &[
            "pipe_read",
            "pipe_write",
            "anon_pipe_",
            "fifo_pipe_",
            "pipe_wait_",
            "wait_for_partner",
            "fifo_open",
        ],
    ),
    (
        Socket,
        &[
            "unix_",
            "tcp_",
            "udp_",
            "inet_",
            "__inet_",
            "sk_wait_",
            "sk_stream_wait_",
            "sock_",
            "__skb_wait_",
            "netlink_recvmsg",
        ],
    ),
    (Sleep, &["do_nanosleep", "hrtimer_nanosleep", "timerfd_read", "msleep", "usleep_range"]),
    (Condition, &["eventfd_read", "__do_semtimedop", "do_semtimedop", "do_msgrcv", "wq_sleep"]),
    (Child, &["do_wait", "kernel_wait", "wait_for_vfork_done", "kernel_clone"]),
    (Signal, &["sigsuspend", "do_sigtimedwait", "signalfd_", "do_signal_stop", "ptrace_stop"]),
    (Terminal, &["n_tty_", "tty_read"]),
    (
        NoWork,
        &[
            "worker_thread",
            "smpboot_thread_fn",
            "rescuer_thread",
            "kthread",
            "rcu_gp_kthread",
            "io_wq_worker",
        ],
    ),
];
const TIMERS: [&str; 5] = [
    "hrtimer_wakeup",
    "process_timeout",
    "call_timer_fn",
    "__hrtimer_run_queues",
    "timerfd_tmrproc",
];
const FUTEX_ROW: usize = 1;
const LOCK_ROW: usize = 2;
/// The first so many of that row have contention tracepoints.
const TRACED_LOCKS: usize = 5;

/// x86-64 system calls, for when the kernel's functions were inlined or are not known.
const SYSCALLS: [(Cause, &[u32]); 8] = [
    (Yielded, &[24]),
    (Sleep, &[35, 230]),
    (Poll, &[7, 23, 232, 270, 271, 281, 441]),
    (Socket, &[42, 43, 44, 45, 46, 47, 288, 299, 307]),
    (Disk, &[26, 74, 75, 162, 277, 306]),
    (Child, &[58, 61, 247]),
    (Signal, &[34, 128, 130]),
    (Lock, &[73]),
];

impl Cause {
    /// The thread has work, and is kept from it.
    pub fn is_harmful(self) -> bool {
        matches!(self, Preempted | Yielded | Lock | Disk | PageFault)
    }

    pub fn name(self) -> &'static str {
        match self {
            Preempted => "preempted",
            Yielded => "yielded",
            Lock => "lock",
            Condition => "condition",
            Sleep => "sleep",
            Poll => "poll",
            Pipe => "pipe",
            Socket => "socket",
            Disk => "disk",
            PageFault => "page fault",
            Child => "child",
            Signal => "signal",
            Terminal => "terminal",
            NoWork => "no work",
            Exit => "exit",
            Idle => "idle",
            Other => "other",
        }
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// What a kernel stack says.
#[derive(Clone, Copy)]
struct Reading {
    row: Option<usize>,
    yields: bool,
    is_timer: bool,
    ends_process: bool,
    /// It sleeps on a lock that the contention tracepoints tell of.
    in_kernel_lock: bool,
}

#[derive(Default)]
pub struct Causes {
    contended: Contended,
    readings: FxHashMap<Option<StackId>, Reading>,
    primitives: Primitives,
}

impl Causes {
    /// The locks tell which semaphores and unknown futexes are locks, and which are signals.
    pub fn new(locks: &Locks) -> Self {
        Self { contended: locks.contended.clone(), ..Self::default() }
    }

    /// Of a stack whose cause has been asked for.
    pub(crate) fn is_futex_wait(&self, kernel_stack: Option<StackId>) -> bool {
        self.readings.get(&kernel_stack).is_some_and(|reading| reading.row == Some(FUTEX_ROW))
    }

    /// Of a stack whose cause has been asked for.
    pub(crate) fn is_kernel_lock_wait(&self, kernel_stack: Option<StackId>) -> bool {
        self.readings.get(&kernel_stack).is_some_and(|reading| reading.in_kernel_lock)
    }

    /// Of an interrupt that has woken a thread. One without a stack is taken to be a timer.
    pub(crate) fn is_timer(&mut self, stack: Option<StackId>, tables: &Tables) -> bool {
        stack.is_none()
            || self.readings.entry(stack).or_insert_with(|| read(stack, tables)).is_timer
    }

    /// Of a thread that has woken another.
    pub(crate) fn ends_process(&mut self, stack: Option<StackId>, tables: &Tables) -> bool {
        self.readings.entry(stack).or_insert_with(|| read(stack, tables)).ends_process
    }

    pub fn of(&mut self, thread: ThreadId, departure: &Departure, tables: &Tables) -> Cause {
        let place = departure.place;
        let reading = *self
            .readings
            .entry(place.kernel_stack)
            .or_insert_with(|| read(place.kernel_stack, tables));
        let by_call = place
            .syscall
            .and_then(|call| SYSCALLS.iter().find(|(_, calls)| calls.contains(&call)))
            .map(|it| it.0);
        let by_stack = reading.row.map(|row| FUNCTIONS[row].0);
        match departure.state {
            _ if thread == ThreadId::IDLE => Idle,
            TaskState::Dead | TaskState::Zombie => Exit,
            TaskState::Stopped | TaskState::Traced => Signal,
            _ if reading.yields || by_call == Some(Yielded) => Yielded,
            TaskState::Runnable if !departure.voluntary => Preempted,
            _ if by_stack == Some(PageFault) => PageFault,
            _ if departure.io_wait && by_stack != Some(Poll) => Disk,
            _ if reading.row == Some(FUTEX_ROW) || place.futex.is_some_and(|it| it.op.sleeps()) => {
                let kind = self.primitives.of(place.futex, place.user_stack, tables).kind;
                let is_contended = place
                    .futex
                    .is_some_and(|call| self.contended.futexes.contains(&call.futex))
                    || place.user_stack.is_some_and(|stack| self.contended.sites.contains(&stack));
                if kind.is_event() || kind.is_ambiguous() && !is_contended {
                    Condition
                } else {
                    Lock
                }
            }
            _ => by_stack.or(by_call).unwrap_or(Other),
        }
    }
}

fn read(stack: Option<StackId>, tables: &Tables) -> Reading {
    let functions: Vec<_> = tables.frames(stack).filter_map(|frame| frame.function).collect();
    let matches = |prefixes: &[&str]| {
        functions.iter().any(|name| prefixes.iter().any(|it| name.starts_with(it)))
    };
    let row = FUNCTIONS.iter().position(|(_, prefixes)| matches(prefixes));
    // A kernel thread that is not in its main loop is waiting for something in particular.
    let is_main_loop = |row: &usize| {
        FUNCTIONS[*row].0 != NoWork || !matches(&["process_one_work", "process_scheduled_works"])
    };
    Reading {
        row: row.filter(is_main_loop),
        in_kernel_lock: matches(&FUNCTIONS[LOCK_ROW].1[..TRACED_LOCKS]),
        is_timer: matches(&TIMERS),
        ends_process: matches(&["zap_other_threads"]),
        yields: functions.iter().any(|name| name.ends_with("sched_yield")),
    }
}
