//! Walks the frames of a thread that sleeps. `heap_frames.h` does the same for one that runs.

use std::iter::successors;

use super::super::runtime::{HeapFrame, HeapLayout, HeapStack};
use crate::remote::Remote;

const MAX_THREADS: usize = 4096;
const MAX_FRAMES: usize = 256;
/// A frame with this owner or a later one only marks a call of the interpreter.
const FIRST_SHIM_OWNER: u8 = 3;
const STRING_HASH: u64 = 24;

pub fn frames(layout: &HeapLayout, thread_pointer: u64, remote: &Remote) -> Option<HeapStack> {
    let first = remote.pointer(remote.pointer(layout.main_interpreter, 0)?, layout.threads.into());
    let thread = successors(first, |&it| remote.pointer(it, layout.next_thread.into()))
        .take(MAX_THREADS)
        .find(|&it| remote.u64(it, layout.thread_pointer.into()) == Some(thread_pointer))?;
    let mut at = remote.u64(thread, layout.frame.into())?;
    if let Some(offset) = layout.inner_frame {
        at = remote.u64(at, offset.into())?;
    }
    let mut frames: Vec<HeapFrame> = Vec::new();
    for _ in 0..MAX_FRAMES {
        if at == 0 {
            break;
        }
        if layout.owner != 0 && remote.u8(at, layout.owner.into())? >= FIRST_SHIM_OWNER {
            frames.last_mut().into_iter().for_each(|it| it.is_entry = true);
        } else {
            let code = remote.u64(at, layout.code.into())? & !3;
            let is_entry = match layout.is_entry {
                0 => layout.owner == 0,
                offset => remote.u8(at, offset.into())? != 0,
            };
            let position = remote.u32(at, layout.position.into())? & u32::MAX >> 1;
            frames.push(HeapFrame {
                code,
                position,
                is_entry,
                print: print(code, layout, remote)?,
            });
        }
        at = remote.u64(at, layout.previous.into())?;
    }
    (!frames.is_empty()).then_some(HeapStack { frames, is_whole: at == 0 })
}

/// The allocator gives a new function the very addresses of the one before it, so without a
/// version this takes the hash of its name.
pub fn print(code: u64, layout: &HeapLayout, remote: &Remote) -> Option<u32> {
    let name = remote.u64(code, u64::from(layout.file) + 8)?;
    let mark = match layout.version {
        0 => remote.u32(name, STRING_HASH)?,
        offset => remote.u32(code, offset.into())?,
    };
    let field = |offset: u8| remote.u32(code, offset.into());
    let parts = [field(layout.first_line)?, field(layout.file)?, name as u32, field(layout.lines)?];
    Some(
        parts
            .into_iter()
            .fold(mark, |print, it| (print.rotate_left(13) ^ it).wrapping_mul(0x9e37_79b1)),
    )
}
