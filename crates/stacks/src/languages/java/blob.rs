//! The code cache: which piece of generated code an address is in, and what is inlined there.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::layout::{HeapList, Layout, Parts};
use super::stream::Stream;
use crate::RawFrame;
use crate::remote::{Remote, Witness};

const MAX_HEAPS: u32 = 8;
const MAX_HOPS: usize = 4096;
const MAX_INLINED: usize = 128;
const MAX_PC_BYTES: u64 = 1 << 20;
const FREE_SEGMENT: u8 = 0xff;

struct Heap {
    range: Range<u64>,
    /// A byte for each segment, which says how far back to look for its block's first.
    map: u64,
    shift: u32,
}

#[derive(Default)]
pub struct Heaps(Vec<Heap>);

pub struct Blob {
    block: u64,
    pub code: Range<u64>,
    pub frame_bytes: u32,
    /// From here on its frame is whole.
    pub built_at: Option<u64>,
    pub role: Role,
}

pub enum Role {
    Interpreter,
    /// Written by hand, with frame pointers.
    Routines,
    /// It passes a virtual call on, and has no frame.
    Jump,
    Stub,
    Compiled(Compiled),
}

pub struct Compiled {
    pub method: u64,
    /// The number of its compilation.
    pub witness: Witness,
    /// A frame that is to be interpreted from now on returns to one of these.
    pub deoptimizers: [u64; 2],
    /// Where such a frame keeps its true return address.
    pub original_pc: u64,
    pcs: Range<u64>,
    scopes: u64,
    metadata: u64,
    /// By the offset of a return address.
    pub named: FxHashMap<Option<u64>, Vec<RawFrame>>,
}

impl Heaps {
    /// `None` if that cannot be told, as when the process has ended.
    pub fn contain(&mut self, pc: u64, list: &HeapList, remote: &Remote) -> Option<bool> {
        if self.at(pc).is_none() {
            self.0 = read_heaps(list, remote)?;
        }
        Some(self.at(pc).is_some())
    }

    fn at(&self, pc: u64) -> Option<&Heap> {
        self.0.iter().find(|it| it.range.contains(&pc))
    }

    pub fn blob(&self, pc: u64, layout: &Layout, remote: &Remote) -> Option<Blob> {
        let heap = self.at(pc)?;
        let mut segment = (pc - heap.range.start).checked_shr(heap.shift)?;
        for _ in 0..MAX_HOPS {
            match remote.u8(heap.map, segment).filter(|&it| it != FREE_SEGMENT)? {
                0 => {
                    let blob =
                        Blob::read(heap.range.start + (segment << heap.shift), layout, remote);
                    return blob
                        .filter(|it| it.code.contains(&pc) && it.is_current(layout, remote));
                }
                back => segment = segment.checked_sub(back.into())?,
            }
        }
        None
    }
}

fn read_heaps(list: &HeapList, remote: &Remote) -> Option<Vec<Heap>> {
    let array = remote.pointer(list.address, 0)?;
    let heap = |index: u32| {
        let heap = remote.pointer(remote.pointer(array, list.data)?, 8 * u64::from(index))?;
        Some(Heap {
            range: remote.pointer(heap, list.low)?..remote.pointer(heap, list.high)?,
            map: remote.pointer(heap, list.map)?,
            shift: remote.u32(heap, list.shift)?,
        })
    };
    (0..remote.u32(array, list.length)?.min(MAX_HEAPS)).map(heap).collect()
}

impl Blob {
    fn read(block: u64, layout: &Layout, remote: &Remote) -> Option<Self> {
        let blob = block.wrapping_add(layout.block_size);
        let after = |base: u64, field| Some(base.wrapping_add(remote.u32(blob, field)?.into()));
        let place = |field| match layout.parts {
            Parts::Inside { .. } => remote.u64(blob, field),
            Parts::Apart { .. } => after(blob, field),
        };
        let (Parts::Inside { code, code_end, .. } | Parts::Apart { code, code_end, .. }) =
            layout.parts;
        let compiled = || {
            let (pcs, scopes, metadata) = match layout.parts {
                Parts::Inside { scopes, pcs_end, metadata, .. } => (
                    after(blob, layout.pcs)?..after(blob, pcs_end)?,
                    place(scopes)?,
                    after(blob, metadata)?,
                ),
                Parts::Apart { scopes, fixed, changing, metadata, .. } => {
                    let (fixed, changing) = (remote.u64(blob, fixed)?, remote.u64(blob, changing)?);
                    (
                        after(fixed, layout.pcs)?..after(fixed, scopes)?,
                        after(fixed, scopes)?,
                        after(changing, metadata)?,
                    )
                }
            };
            Some(Compiled {
                witness: remote.witness(blob, layout.compile_id)?,
                method: remote.pointer(blob, layout.method)?,
                deoptimizers: [place(layout.deoptimizers[0])?, place(layout.deoptimizers[1])?],
                original_pc: remote.u32(blob, layout.original_pc)?.into(),
                pcs,
                scopes,
                metadata,
                named: FxHashMap::default(),
            })
        };
        let role = match &*remote.c_string(blob, layout.blob_name)? {
            "nmethod" | "native nmethod" => Role::Compiled(compiled()?),
            "Interpreter" => Role::Interpreter,
            "vtable chunks" => Role::Jump,
            name if name.starts_with("StubRoutines") => Role::Routines,
            _ => Role::Stub,
        };
        let code = place(code)?..place(code_end)?;
        let built_at = u64::try_from(remote.u16(blob, layout.built_at)? as i16).ok();
        Some(Self {
            block,
            frame_bytes: remote.u32(blob, layout.frame_words)?.checked_mul(8).unwrap_or(0),
            built_at: built_at.and_then(|it| code.start.checked_add(it)),
            code,
            role,
        })
    }

    /// Compiled code is freed, and its room used again.
    pub fn is_current(&self, layout: &Layout, remote: &Remote) -> bool {
        let Role::Compiled(compiled) = &self.role else { return true };
        remote.u8(self.block, layout.block_used) == Some(1) && remote.has(&[compiled.witness])
    }
}

impl Compiled {
    /// The methods that a call is in, innermost first, each with its place in the bytecode.
    pub fn scopes(
        &self,
        offset: u64,
        layout: &Layout,
        remote: &Remote,
    ) -> Option<Vec<(u64, Option<u32>)>> {
        let size = self.pcs.end.checked_sub(self.pcs.start)?.min(MAX_PC_BYTES);
        let pcs = remote.bytes(self.pcs.start, 0, size)?;
        let number = |entry: &[u8], at: u64| {
            Some(u32::from_le_bytes(*entry.get(at as usize..)?.first_chunk()?))
        };
        let entry = pcs
            .chunks(layout.pc_size as usize)
            .find(|it| number(it, 0).map(u64::from) == Some(offset))?;
        let (mut next, mut scopes) = (number(entry, layout.pc_scope)?, Vec::new());
        while next != 0 && scopes.len() < MAX_INLINED {
            let mut stream =
                Stream::new(remote, self.scopes.wrapping_add(next.into()), layout.version);
            next = stream.unsigned()?;
            let method =
                remote.pointer(self.metadata, 8 * u64::from(stream.unsigned()?.checked_sub(1)?))?;
            // 0 stands for its entry, where a synchronized method takes its lock.
            scopes.push((method, Some(stream.unsigned()?.saturating_sub(1))));
        }
        (scopes.last()?.0 == self.method).then_some(scopes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_memory_of_a_process_that_has_ended_says_nothing_of_its_heaps() {
        let ended = Remote::new(std::fs::File::open("/dev/null").unwrap());
        let mut heaps = Heaps(vec![Heap { range: 100..200, map: 0, shift: 0 }]);
        assert_eq!(heaps.contain(300, &HeapList::default(), &ended), None);
        assert_eq!(heaps.contain(150, &HeapList::default(), &ended), Some(true));
    }
}
