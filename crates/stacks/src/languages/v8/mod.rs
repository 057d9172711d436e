//! V8, as Node has it. Its frames have frame pointers, and each names its function.

mod heap;

use holdup_trace::{Language, Time};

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
    /// What has been read since `read_from`. That is nearer in time to an earlier sample than a new
    /// reading, and the reader needs the speed to catch up before the collector comes.
    readings: Cache<Slots, Option<Reading>>,
    read_from: Time,
}

/// What a frame says of its function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Slots {
    function: u64,
    context: u64,
    bytecode: Option<u64>,
    /// Where it is, in compiled code.
    code: Option<u64>,
}

#[derive(Clone, Copy)]
struct Reading {
    /// `None` for a built-in function.
    frame: Option<RawFrame>,
    of_function: [Witness; 4],
    of_code: Option<Witness>,
}

fn open(library: Library, _: &Remote) -> Opened {
    let version = library.constant(VERSION, 0).unwrap_or(0);
    Some(match Heap::new(&library).filter(|_| VERSIONS.contains(&version)) {
        Some(heap) => {
            let (functions, readings, read_from) = Default::default();
            Ok(Box::new(Engine { library, version, heap, functions, readings, read_from }))
        }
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
        let slot = base.wrapping_sub(BYTECODE);
        let slots = Slots {
            function: machine.peek(base - FUNCTION)?,
            context,
            bytecode: machine.peek(slot),
            code: at.mapping.is_generated().then_some(at.pc),
        };
        if notes.taken > self.read_from {
            (self.readings, self.read_from) = (Cache::default(), notes.now);
        }
        let reading = match self.readings.get(&slots) {
            Some(reading) => reading,
            None if (notes.is_stale)() => None,
            None => {
                let reading = self.read(slots, notes);
                self.readings.keep(slots, reading, 0)
            }
        }?;
        // A closure's address changes from call to call. Its code's does not.
        if reading.frame.is_some() {
            notes.witnesses.extend(reading.of_function);
            match reading.of_code {
                Some(witness) => notes.witnesses.push(witness),
                None => _ = machine.word(slot)?,
            }
        }
        Some(reading.frame)
    }

    fn read(&mut self, slots: Slots, notes: &mut Notes) -> Option<Reading> {
        let remote = notes.remote;
        let shared = self.heap.shared(slots.function, (slots.context, slots.bytecode), remote)?;
        let known = self.functions.get(&shared).filter(|it| remote.has(&it.0));
        let (of_function, frame) = known.or_else(|| {
            let witnesses = self.heap.witnesses(shared, remote)?;
            let frame =
                self.heap.symbol(shared, remote)?.map(|it| notes.frame(Language::Javascript, it));
            Some(self.functions.keep(shared, (witnesses, frame), 0))
        })?;
        let of_code = match slots.code {
            Some(pc) => Some(remote.witness(pc, 0)?),
            None => None,
        };
        Some(Reading { frame, of_function, of_code })
    }
}
