//! What is particular to x86-64: register numbers, and reading its instructions.

pub(crate) mod calls;
pub(crate) mod guess;
pub mod spin;

use iced_x86::{Decoder, DecoderOptions, Instruction};

use crate::Module;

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

/// `clone` and `clone3`, after which the child is at its very first frame.
pub(crate) const THREAD_STARTING_CALLS: [u32; 2] = [56, 435];

/// The instructions from `address` on, until one does not decode.
pub(crate) fn instructions(module: &Module, address: u64) -> impl Iterator<Item = Instruction> {
    let code = module.code(address).unwrap_or_default();
    let decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    decoder.into_iter().take_while(|instruction| !instruction.is_invalid())
}
