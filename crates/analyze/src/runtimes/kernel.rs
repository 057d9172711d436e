//! What the kernel's functions say, each by the start of its name.

use holdup_cpu::syscalls::*;
use holdup_trace::{Departure, Frame, StackId, Tables, TaskState};

use super::cause::Cause::{self, *};
use super::table::starts;

/// Its ways to sleep and to take a lock.
#[rustfmt::skip]
pub const PLUMBING: &[&str] = &[
    "bpf_trampoline", "__schedule", "schedule", "io_schedule", "preempt_schedule", "__cond_resched",
    "__switch_to", "context_switch", "finish_task_switch", "_raw_", "do_raw_", "queued_",
    "native_queued_", "__pv_queued_", "osq_", "mutex_", "__mutex_", "ww_mutex_", "__ww_mutex_",
    "rwsem_", "down_", "__down", "rt_mutex_", "__rt_mutex_", "percpu_down_", "__percpu_down_",
    "percpu_rwsem_", "lock_acquire", "lock_contended", "lock_release", "trace_contention_",
    "raw_spin_",
];

const FUTEXES: &[&str] =
    &["futex_wait", "__futex_wait", "futex_do_wait", "futex_lock_pi", "do_futex"];
/// The sleeping locks that have contention tracepoints.
const TRACED_LOCKS: &[&str] =
    &["__mutex_lock", "rwsem_down_", "rt_mutex_slowlock", "percpu_rwsem_wait", "__down_common"];

/// The first row that any frame matches decides, so a page fault in a pipe's read is a page fault,
/// and a lock in a disk's write is a lock.
#[rustfmt::skip]
const CAUSES: &[(Cause, &[&str])] = &[
    (Stopped, &["do_signal_stop", "ptrace_stop", "do_freezer_trap", "__refrigerator"]),
    (PageFault, &["asm_exc_page_fault", "exc_page_fault", "do_mem_abort", "handle_mm_fault"]),
    (Condition, FUTEXES),
    (Lock, TRACED_LOCKS),
    (Lock, &["locks_lock_inode_wait", "flock_lock_inode_wait", "fcntl_setlk", "do_lock_file_wait", "__lock_sock"]),
    (Disk, &[
        "io_schedule", "folio_wait_", "balance_dirty_pages", "jbd2_log_wait_commit",
        "wait_transaction_locked", "vfs_fsync", "do_fsync", "xlog_wait", "sync_filesystem",
        "wb_wait_for_completion", "submit_bio_wait", "read_events", "p9_client_rpc",
        "rpc_wait_bit_killable", "request_wait_answer",
    ]),
    (Poll, &["ep_poll", "do_epoll_", "do_sys_poll", "do_poll", "do_select", "core_sys_select"]),
    // Some kernels inline the first in the second.
    (Poll, &["io_cqring_wait", "__do_sys_io_uring_enter", "__x64_sys_io_uring_enter", "__arm64_sys_io_uring_enter"]),
    (Pipe, &["pipe_read", "pipe_write", "anon_pipe_", "fifo_pipe_", "pipe_wait_", "wait_for_partner", "fifo_open"]),
    (Socket, &[
        "unix_", "tcp_", "udp_", "inet_", "__inet_", "sk_wait_", "sk_stream_wait_", "sock_",
        "__skb_wait_", "netlink_recvmsg",
    ]),
    (Sleep, &["do_nanosleep", "hrtimer_nanosleep", "timerfd_read", "msleep", "usleep_range"]),
    (Condition, &["eventfd_read", "__do_semtimedop", "do_semtimedop", "do_msgrcv", "wq_sleep"]),
    (Child, &["do_wait", "kernel_wait", "wait_for_vfork_done", "kernel_clone"]),
    (Signal, &["sigsuspend", "do_sigtimedwait", "signalfd_"]),
    (Terminal, &["n_tty_", "tty_read"]),
    (NoWork, &["worker_thread", "smpboot_thread_fn", "rescuer_thread", "kthread", "rcu_gp_kthread", "io_wq_worker"]),
];

/// For when the kernel's functions were inlined or are not known.
const SYSCALLS: [(Cause, &[u32]); 7] = [
    (Sleep, SLEEPS),
    (Poll, POLLS),
    (Socket, SOCKET_CALLS),
    (Disk, SYNCS),
    (Child, CHILD_WAITS),
    (Signal, SIGNAL_WAITS),
    (Lock, &[FLOCK]),
];

const TIMERS: &[&str] = &[
    "hrtimer_wakeup",
    "process_timeout",
    "call_timer_fn",
    "__hrtimer_run_queues",
    "timerfd_tmrproc",
];

#[rustfmt::skip]
const UNLOCKS: &[&str] = &[
    "rwsem_wake", "up_read", "up_write", "downgrade_write", "__mutex_unlock_slowpath",
    "mutex_unlock", "rt_mutex_slowunlock", "rt_mutex_unlock", "percpu_up_",
];

/// A file lock's waiters are woken in any of these.
const FILE_LOCKS: &[&str] = &["locks_", "__locks_", "flock_lock_", "posix_lock_"];
/// There, one that has lost the race or gives up wakes those who queue behind it.
const FILE_LOCK_QUEUEING: &[&str] =
    &["locks_insert_block", "__locks_insert_block", "locks_delete_block", "__locks_delete_block"];

pub const FUTEX_HASH: &str = "futex_hash_bucket";

/// Spinlocks that have no symbol, by a function that takes no other.
const TAKERS: [(&str, &[&str]); 4] = [
    ("rq_lock", &["raw_spin_rq_lock"]),
    (
        FUTEX_HASH,
        &["futex_q_lock", "futex_wake", "futex_wait_setup", "futex_unqueue", "futex_requeue"],
    ),
    ("lru_lock", &["folio_lruvec_lock"]),
    ("page table lock", &["__pte_offset_map_lock", "pte_offset_map_lock"]),
];

/// What helps with one of its locks, which no program can split.
pub fn advice(lock: &str) -> &'static str {
    match lock {
        "mmap_lock" => "map, unmap and protect memory less often: keep buffers and reuse them",
        _ if lock.starts_with("inode.") => "give each thread a file or folder of its own",
        _ => "make the calls that take this kernel lock less often, or from fewer threads at once",
    }
}

/// What a kernel stack says.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    cause: Option<Cause>,
    yields: bool,
    pub is_futex: bool,
    /// It sleeps on a lock that the contention tracepoints tell of.
    pub in_kernel_lock: bool,
    /// It waits until someone opens the FIFO's other end.
    pub opens_fifo: bool,
    /// These are of a waker. One that makes room in a Unix socket also wakes its peer's reader.
    pub makes_room: bool,
    /// `Socket` or `Pipe`, if it writes to one.
    pub sends_data: Option<Cause>,
    pub is_timer: bool,
    pub frees_file_lock: bool,
    pub ends_process: bool,
    pub sends_signal: bool,
}

pub fn read(stack: Option<StackId>, tables: &Tables) -> Reading {
    let functions: Vec<_> = tables.frames(stack).filter_map(|frame| frame.function).collect();
    let has = |prefixes: &[&str]| functions.iter().any(|name| starts(Some(name), prefixes));
    // A kernel thread that is not in its main loop is waiting for something in particular.
    let is_main_loop =
        |cause: &Cause| *cause != NoWork || !has(&["process_one_work", "process_scheduled_works"]);
    Reading {
        cause: CAUSES
            .iter()
            .find(|(_, prefixes)| has(prefixes))
            .map(|it| it.0)
            .filter(is_main_loop),
        yields: functions.iter().any(|name| name.ends_with("sched_yield")),
        is_futex: has(FUTEXES),
        in_kernel_lock: has(TRACED_LOCKS),
        opens_fifo: has(&["fifo_open"]),
        makes_room: has(&["unix_write_space"]),
        sends_data: CAUSES
            .iter()
            .find(|it| matches!(it.0, Socket | Pipe) && has(it.1))
            .map(|it| it.0),
        is_timer: has(TIMERS),
        frees_file_lock: has(FILE_LOCKS) && !has(FILE_LOCK_QUEUEING),
        ends_process: has(&["zap_other_threads"]),
        sends_signal: has(&["signal_wake_up", "complete_signal", "__send_signal", "zap_"]),
    }
}

impl Reading {
    /// `Condition` stands for any futex here.
    pub fn cause(self, departure: &Departure) -> Cause {
        let place = departure.place;
        let by_call =
            |call| SYSCALLS.iter().find(|(_, calls)| calls.contains(&call)).map(|it| it.0);
        match (departure.state, self.cause) {
            (TaskState::Dead | TaskState::Zombie, _) => Exit,
            (TaskState::Stopped | TaskState::Traced, _) => Stopped,
            _ if self.yields || place.syscall == Some(SCHED_YIELD) => Yielded,
            (TaskState::Runnable, _) if !departure.voluntary => Preempted,
            (_, Some(cause @ (PageFault | Stopped))) => cause,
            (_, cause) if departure.io_wait && cause != Some(Poll) => Disk,
            _ if place.futex.is_some_and(|it| it.op.sleeps()) => Condition,
            (_, Some(Poll)) if place.syscall == Some(PAUSE) => Signal,
            (_, cause) => cause.or_else(|| by_call(place.syscall?)).unwrap_or(Other),
        }
    }
}

pub fn is_unlock(frame: &Frame) -> bool {
    frame.kernel && starts(frame.function, UNLOCKS)
}

/// Where an exiting process lets go of a file lock.
pub fn exit_with_file_lock(frames: &[Frame]) -> Option<usize> {
    let exit = frames.iter().position(|it| it.kernel && it.function == Some("do_exit"))?;
    frames[..exit].iter().any(|it| starts(it.function, FILE_LOCKS)).then_some(exit)
}

pub fn name_by_taker(stack: Option<StackId>, tables: &Tables) -> Option<&'static str> {
    let mut is_plumbing = true;
    let mut near = (tables.frames(stack))
        .take_while(|it| std::mem::replace(&mut is_plumbing, starts(it.function, PLUMBING)));
    near.find_map(|frame| TAKERS.iter().find(|it| starts(frame.function, it.1)).map(|it| it.0))
}
