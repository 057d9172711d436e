//! What is particular to x86-64: register numbers, and reading its instructions.

pub(crate) mod calls;
pub(crate) mod generated;
pub(crate) mod guess;
pub(crate) mod registers;
pub mod spin;

use iced_x86::{Decoder, DecoderOptions, Instruction};

pub use self::registers::*;
use crate::Module;

/// The instructions from `address` on, until one does not decode.
pub(crate) fn instructions(module: &Module, address: u64) -> impl Iterator<Item = Instruction> {
    let code = module.code(address).unwrap_or_default();
    let decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    decoder.into_iter().take_while(|instruction| !instruction.is_invalid())
}
