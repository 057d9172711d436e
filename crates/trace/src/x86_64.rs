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
