//! The registers and the stack, as the ABI has them.

/// Registers, as DWARF numbers them.
pub const RAX: usize = 0;
pub const RBX: usize = 3;
pub const RBP: usize = 6;
pub const RSP: usize = 7;
pub const RIP: usize = 16;
pub const REGISTERS: usize = 17;

/// The registers that a call preserves.
pub(crate) const CALLEE_SAVED: [usize; 6] = [RBX, RBP, 12, 13, 14, 15];

/// 32-bit code also keeps `esi` and `edi`.
pub(crate) const CALLEE_SAVED_32: [usize; 4] = [RBX, RBP, 4, 5];

/// Our number for a register in an unwind table. 32-bit tables have another order.
pub(crate) fn register(number: gimli::Register, is_32_bit: bool) -> usize {
    const FROM_32_BIT: [usize; 9] = [RAX, 2, 1, RBX, RSP, RBP, 4, 5, RIP];
    match usize::from(number.0) {
        number if is_32_bit => FROM_32_BIT.get(number).copied().unwrap_or(REGISTERS),
        number => number,
    }
}

/// Bytes below the stack pointer that a function may use.
pub const RED_ZONE: u64 = 128;

pub(crate) const WORD: u64 = 8;

/// perf's number for each register, in DWARF's order.
pub const PERF_REGISTERS: [u32; REGISTERS] =
    [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8];
pub const PERF_CS: u32 = 10;
/// The code segment of a 32-bit program.
pub const USER32_CS: u64 = 0x23;

/// By perf's numbers: those that a loop around a futex call has no reason to change.
pub const PERF_LONG_LIVED: [u32; 8] = [1, 6, 16, 17, 20, 21, 22, 23];

/// `rdi`, `rsi`, `rdx` and `r10`, which keep a system call's first arguments while it runs.
pub const SYSCALL_ARGUMENTS: [usize; 4] = [5, 4, 1, 10];
