//! V8, as Node has it. Its frames have frame pointers, and each names its function.

mod heap;

use holdup_trace::Language;

use self::heap::Heap;
use super::cache::Cache;
use super::runtime::{Kind, Library, Notes, Opened, Runtime};
use crate::RawFrame;
use crate::remote::{Remote, Witness};
use crate::unwind::{Generated, Machine, Position};
use crate::x86::{RBP, RSP, guess};

const VERSION: &str = "_ZN2v88internal7Version6major_E";
/// Those of Node 20 to 24.
const VERSIONS: std::ops::RangeInclusive<u32> = 11..=13;

/// A frame's slots, below its frame pointer. The first is a small integer if it has no function.
const CONTEXT: u64 = 8;
const FUNCTION: u64 = 16;
const BYTECODE: u64 = 32;

pub const V8: Kind = Kind {
    language: "JavaScript",
    mark: "v8dbg_off_fp_function",
    exports: &["v8dbg_", VERSION],
    is_ready_with_code: false,
    open,
};

struct Engine {
    library: Library,
    version: u32,
    heap: Heap,
    /// By the address of what a function's closures share. `None` for a built-in one.
    functions: Cache<u64, ([Witness; 4], Option<RawFrame>)>,
}

fn open(library: Library, _: &Remote) -> Opened {
    let version = library.constant(VERSION, 0).unwrap_or(0);
    Some(match Heap::new(&library).filter(|_| VERSIONS.contains(&version)) {
        Some(heap) => Ok(Box::new(Engine { library, version, heap, functions: Cache::default() })),
        None => Err(format!("this build of V8 {version}")),
    })
}

impl Runtime for Engine {
    fn name(&self) -> String {
        format!("V8 {}", self.version)
    }

    fn step(
        &mut self,
        at: Position,
        machine: &mut Machine,
        notes: &mut Notes,
    ) -> Option<Generated> {
        // Its interpreter and its other built-in code are in its file, without unwind tables.
        let (module, is_generated) = (&self.library.module, at.mapping.is_generated());
        let offset = at.pc.wrapping_sub(at.mapping.bias).wrapping_sub(u64::from(!at.is_top));
        let is_built_in = || {
            at.mapping.module_id() == Some(module.id)
                && module.tables().is_some_and(|it| it.function(offset).is_none())
        };
        if !is_generated && !is_built_in() {
            return None;
        }
        let (base, top) = (machine.register(RBP).ok()?, machine.register(RSP).ok()?);
        let size = base.checked_sub(top)?;
        let context = machine.peek(base.wrapping_sub(CONTEXT))?;
        let frame = match size >= FUNCTION && heap::is_object(context) {
            true if (notes.is_stale)() => None,
            true => self.function((base, context), at, machine, notes),
            false => Some(None),
        };
        // Built-in code can run in its caller's frame, and the collector moves functions.
        notes.may_learn &= !at.is_top && frame.is_some();
        let frames = Vec::from_iter(frame.flatten());
        Some(Generated {
            is_native_too: !is_generated || frames.is_empty(),
            frames,
            rule: Some(guess::frame_pointer()),
        })
    }
}

impl Engine {
    /// `None` if the function has moved since.
    fn function(
        &mut self,
        (base, context): (u64, u64),
        at: Position,
        machine: &mut Machine,
        notes: &mut Notes,
    ) -> Option<Option<RawFrame>> {
        let (remote, slot) = (notes.remote, base.wrapping_sub(BYTECODE));
        let shared = self.heap.shared(
            machine.peek(base - FUNCTION)?,
            (context, machine.peek(slot)),
            remote,
        )?;
        let known = self.functions.get(&shared).filter(|it| remote.has(&it.0));
        let (witnesses, frame) = known.or_else(|| {
            let witnesses = self.heap.witnesses(shared, remote)?;
            let frame =
                self.heap.symbol(shared, remote)?.map(|it| notes.frame(Language::Javascript, it));
            Some(self.functions.keep(shared, (witnesses, frame), 0))
        })?;
        // A closure's address changes from call to call. Its code's does not.
        if frame.is_some() {
            notes.witnesses.extend(witnesses);
            match at.mapping.is_generated() {
                true => notes.witnesses.push(remote.witness(at.pc, 0)?),
                false => _ = machine.word(slot)?,
            }
        }
        Some(frame)
    }
}
