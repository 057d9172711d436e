//! The numbers of system calls on x86-64, which are those that a trace holds.
//!
//! Registers and instructions are in `stacks/src/x86`, and the BPF programs have their own numbers
//! in `record/bpf/kernel.h`.

pub const SCHED_YIELD: u32 = 24;
pub const CLONE: u32 = 56;
pub const FUTEX: u32 = 202;
pub const CLONE3: u32 = 435;
pub const FUTEX_WAITV: u32 = 449;
pub const FUTEX_WAKE: u32 = 454;
pub const FUTEX_WAIT: u32 = 455;
pub const FUTEX_REQUEUE: u32 = 456;

/// After one of these the child is at its very first frame.
pub const THREAD_STARTING_CALLS: [u32; 2] = [CLONE, CLONE3];
/// The same, as a 32-bit program numbers them.
pub const THREAD_STARTING_CALLS_32: [u32; 2] = [120, CLONE3];

pub const FCNTL: u32 = 72;
pub const FLOCK: u32 = 73;
/// `read` and `readv`.
pub const PIPE_READS: &[u32] = &[0, 19];
/// `nanosleep` and `clock_nanosleep`.
pub const SLEEPS: &[u32] = &[35, 230];
/// `poll`, `select` and `epoll_wait`, with their variants.
pub const POLLS: &[u32] = &[7, 23, 232, 270, 271, 281, 441];
/// `connect`, `accept`, and the calls that send and receive.
pub const SOCKET_CALLS: &[u32] = &[42, 43, 44, 45, 46, 47, 288, 299, 307];
/// The waits of `epoll`, and `io_uring_enter`.
pub const EPOLLS: &[u32] = &[232, 281, 426, 441];
pub const ACCEPTS: &[u32] = &[43, 288];
/// `write`, `sendfile`, `connect`, `sendto` and their like.
pub const SENDS: &[u32] = &[1, 20, 40, 42, 44, 46, 307];
/// `fsync` and its like.
pub const SYNCS: &[u32] = &[26, 74, 75, 162, 277, 306];
/// `vfork`, `wait4` and `waitid`.
pub const CHILD_WAITS: &[u32] = &[58, 61, 247];
/// `pause`, `rt_sigtimedwait` and `rt_sigsuspend`.
pub const SIGNAL_WAITS: &[u32] = &[34, 128, 130];
