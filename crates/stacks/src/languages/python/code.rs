//! A code object: one function's name, file and lines.

use holdup_trace::Symbol;

use super::super::runtime::HeapFrame;
use super::layout::Layout;
use super::{lines, walk};
use crate::remote::Remote;

const MAX_CHARACTERS: u64 = 1024;
const MAX_LINE_BYTES: u64 = 1 << 20;

/// Offsets in every object, in a type, in bytes and in a string.
const TYPE: u64 = 8;
const SIZE: u64 = 16;
const TYPE_NAME: u64 = 24;
const BYTES: u64 = 32;
const STRING_STATE: u64 = 32;

pub struct Code {
    function: String,
    file: String,
    first_line: u32,
    lines: Vec<u8>,
}

impl Code {
    /// `None` if it is no longer the one that the frame ran.
    pub fn read(frame: &HeapFrame, layout: &Layout, remote: &Remote) -> Option<Self> {
        let field = |offset: u8| remote.pointer(frame.code, offset.into());
        let lines = field(layout.heap.lines)?;
        let code = Self {
            function: string(remote.pointer(frame.code, layout.name)?, layout, remote)?,
            file: string(field(layout.heap.file)?, layout, remote)?,
            first_line: remote.u32(frame.code, layout.heap.first_line.into())?,
            lines: remote.bytes(lines, BYTES, remote.u64(lines, SIZE)?.min(MAX_LINE_BYTES))?,
        };
        let is_same = is_alive(frame.code, "code", remote)?
            && is_alive(lines, "bytes", remote)?
            && walk::print(frame.code, &layout.heap, remote)? == frame.print;
        is_same.then_some(code)
    }

    pub fn bytes(&self) -> usize {
        self.function.len() + self.file.len() + self.lines.len()
    }

    /// `None` for the frame that the interpreter itself puts under an `__init__`.
    pub fn symbol(&self, frame: &HeapFrame, layout: &Layout) -> Option<Symbol> {
        let start = if layout.instructions == 0 {
            0
        } else {
            (frame.code as u32).wrapping_add(layout.instructions)
        };
        // It has 31 bits, and is negative before the first instruction.
        let position = u32::try_from((frame.position.wrapping_sub(start) << 1) as i32 >> 1);
        let line = position.map_or(Some(self.first_line), |it| {
            lines::line(layout.minor, &self.lines, self.first_line, it)
        });
        (self.file != "__init__").then(|| Symbol {
            function: Some(self.function.clone()),
            file: Some(self.file.clone()),
            line,
        })
    }
}

/// A freed object keeps its type, but its count of references is 0 or a pointer.
fn is_alive(object: u64, type_name: &str, remote: &Remote) -> Option<bool> {
    let references = remote.u64(object, 0)?;
    let is_count = references != 0 && !matches!(references >> 32, 0x1..0x8000);
    Some(is_count && remote.c_string(remote.pointer(object, TYPE)?, TYPE_NAME)? == type_name)
}

fn string(object: u64, layout: &Layout, remote: &Remote) -> Option<String> {
    let state = remote.u8(object, STRING_STATE)?;
    let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 0x20 != 0, state & 0x40 != 0);
    if !is_compact || !matches!(width, 1 | 2 | 4) || !is_alive(object, "str", remote)? {
        return None;
    }
    let header = if is_ascii { layout.string_headers.0 } else { layout.string_headers.1 };
    let bytes = remote.bytes(
        object,
        header,
        remote.u64(object, SIZE)?.min(MAX_CHARACTERS) * u64::from(width),
    )?;
    let numbers = bytes
        .chunks(width.into())
        .map(|it| it.iter().rev().fold(0, |all, &it| all << 8 | u32::from(it)));
    Some(numbers.map(|it| char::from_u32(it).unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
}
