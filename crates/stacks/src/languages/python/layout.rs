//! Where each version keeps what. The offsets are those of its own headers on x86-64.

use super::super::runtime::{HeapLayout, Library};

/// It starts `_PyRuntime` from 3.13 on: `xdebugpy`, the version, and whether it has no GIL.
const DEBUG_OFFSETS: [(u64, u32); 3] =
    [(0, u32::from_le_bytes(*b"xdeb")), (4, u32::from_le_bytes(*b"ugpy")), (16, 0)];
/// In there, the offsets of the first interpreter and of an interpreter's first thread.
const INTERPRETERS_OFFSET: u64 = 40;
const THREADS_OFFSET: u64 = 72;

#[derive(Clone, Copy)]
pub struct Layout {
    pub minor: u32,
    pub heap: HeapLayout,
    /// In a code object: its name with its class's, if it has that, and its instructions.
    pub name: u64,
    pub instructions: u32,
    /// The headers of a string of ASCII, and of any other.
    pub string_headers: (u64, u64),
}

/// Or else what it is.
pub fn of(library: &Library) -> Result<Layout, String> {
    let has = |symbol| library.exports.contains_key(symbol);
    let minor = match library.constant("Py_Version", 0) {
        Some(version) if version >> 24 == 3 => version >> 16 & 0xff,
        Some(version) => return Err(format!("CPython {}", version >> 24)),
        None if has("Py_NewRef") => 10,
        None if has("PyFrame_GetBack") => 9,
        None => return Err("CPython before 3.9".into()),
    };
    let mut layout = table(minor).ok_or(format!("CPython 3.{minor}"))?;
    let other_build =
        || format!("this build of CPython 3.{minor}, which has no GIL or traces references");
    let debug = |offset| library.constant("_PyRuntime", offset);
    if has("PyModule_Create2TraceRefs")
        || minor >= 13 && DEBUG_OFFSETS.iter().any(|it| debug(it.0) != Some(it.1))
    {
        return Err(other_build());
    }
    // These two move within a version. The main interpreter comes after the first.
    if minor >= 13 {
        layout.heap.main_interpreter =
            u64::from(debug(INTERPRETERS_OFFSET).ok_or_else(other_build)?) + 8;
        layout.heap.threads =
            debug(THREADS_OFFSET).and_then(|it| it.try_into().ok()).ok_or_else(other_build)?;
    }
    let runtime = library.address("_PyRuntime").ok_or_else(other_build)?;
    layout.heap.main_interpreter = runtime.wrapping_add(layout.heap.main_interpreter);
    Ok(layout)
}

#[rustfmt::skip]
fn table(minor: u32) -> Option<Layout> {
    let v9 = HeapLayout {
        main_interpreter: 40, threads: 8, next_thread: 8, thread_pointer: 176, frame: 24,
        frame_bytes: 112, previous: 24, code: 32, position: 104, first_line: 40, file: 104, lines: 120,
        ..HeapLayout::default()
    };
    let v11 = HeapLayout {
        main_interpreter: 48, threads: 16, thread_pointer: 152, frame: 56, inner_frame: Some(8),
        frame_bytes: 72, previous: 48, position: 56, is_entry: 68, first_line: 72, file: 112, lines: 136,
        ..v9
    };
    let v12 = HeapLayout {
        threads: 72, thread_pointer: 136, inner_frame: Some(0), previous: 8, code: 0, is_entry: 0,
        owner: 70, first_line: 68, version: 92, ..v11
    };
    let v13 = HeapLayout { thread_pointer: 152, frame: 72, inner_frame: None, ..v12 };
    let (heap, name, instructions, string_headers) = match minor {
        9 => (v9, 112, 0, (48, 72)),
        10 => (HeapLayout { position: 96, ..v9 }, 112, 0, (48, 72)),
        11 => (v11, 128, 184, (48, 72)),
        12 => (v12, 128, 192, (40, 56)),
        13 => (v13, 128, 200, (40, 56)),
        14 => (HeapLayout { frame_bytes: 80, owner: 74, ..v13 }, 128, 208, (40, 56)),
        _ => return None,
    };
    Some(Layout { minor, heap, name, instructions, string_headers })
}
