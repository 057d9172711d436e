//! Names the locks of glibc's standard streams, which have no symbols in a stock library.

use object::{Object, ObjectSegment};

use super::table::SymbolTable;
use crate::image::Image;

const STREAMS: [(&str, &str); 3] =
    [("_IO_2_1_stdin_", "stdin"), ("_IO_2_1_stdout_", "stdout"), ("_IO_2_1_stderr_", "stderr")];
/// Of the pointer to its lock in a 64-bit `FILE`, whose layout is part of glibc's ABI.
const LOCK_OFFSET: u64 = 0x88;

pub fn with_lock_at(address: u64, table: &SymbolTable, image: &Image) -> Option<&'static str> {
    let lock_of = |symbol| {
        let (slot, elf) = (table.variable_named(symbol)?.checked_add(LOCK_OFFSET)?, image.elf()?);
        // Linkers leave the pointer in place, or in its relocation, or in both.
        let bytes = elf.segments().find_map(|it| it.data_range(slot, 8).ok()?)?;
        let in_place = u64::from_le_bytes(bytes.try_into().ok()?);
        let relocated = || elf.dynamic_relocations()?.find(|(at, _)| *at == slot);
        if in_place != 0 { Some(in_place) } else { relocated().map(|(_, it)| it.addend() as u64) }
    };
    STREAMS.iter().find(|(symbol, _)| lock_of(symbol) == Some(address)).map(|(_, name)| *name)
}
