//! HotSpot. Its frames are on the thread's stack, and its code cache says how large each is.

mod blob;
mod layout;
mod loaders;
mod method;
mod stream;
mod threads;

use std::collections::BTreeMap;

use holdup_cpu::{Architecture, FP, OWN, SP};
use holdup_trace::{Language, Scheduler};

use self::blob::{Blob, Compiled, Heaps, Role};
use self::layout::Layout;
use self::loaders::Loaders;
use self::method::Methods;
use self::threads::{Offsets, Threads};
use super::runtime::{
    Awaited, HeapEvidence, Kind, Library, Notes, Opened, Runtime, ThreadLayout, Trouble,
};
use crate::cpu::{self, Cpu, rules};
use crate::remote::Remote;
use crate::unwind::{Generated, Machine, Position};
use crate::unwind_tables::Recovery;
use crate::{RawFrame, Unwound, UserSample};

const VERSIONS: [u32; 3] = [17, 21, 25];
/// This class is loaded when the first virtual thread is made.
const CONTINUATION: &str = "java/lang/VirtualThread$VThreadContinuation";
const MAX_BLOBS: usize = 20_000;
/// A thread may have ended by the time that it is read, or have no Java object yet.
const TRIES_TO_LEARN_THREADS: u32 = 200;

/// An interpreted frame's slots, below its frame pointer.
const CALLERS_STACK_POINTER: u64 = 8;
const METHOD: u64 = 24;
const BYTECODE: u64 = OWN.java_position;

pub const HOTSPOT: Kind = Kind {
    language: "Java",
    mark: "gHotSpotVMStructs",
    exports: &["gHotSpotVM"],
    is_ready_with_code: true,
    open,
};

struct HotSpot {
    layout: Layout,
    heaps: Heaps,
    /// By where their code starts.
    blobs: BTreeMap<u64, Blob>,
    methods: Methods,
    loaders: Option<Loaders>,
    offsets: Option<Offsets>,
    threads: Option<Threads>,
    tries: u32,
}

fn own_cpu() -> &'static dyn Cpu {
    cpu::of(Architecture::OWN)
}

fn open(library: Library, remote: &Remote) -> Opened {
    let table = layout::Table::read(&library, remote)?;
    let version = table.version(remote)?;
    let layout = Layout::new(&table, version).filter(|_| VERSIONS.contains(&version));
    let (heaps, blobs, methods) = Default::default();
    Some(match layout {
        Some(layout) => Ok(Box::new(HotSpot {
            layout,
            heaps,
            blobs,
            methods,
            loaders: Loaders::new(&table),
            offsets: Offsets::new(&table),
            threads: None,
            tries: 0,
        })),
        // Java 8 has that number too.
        None if VERSIONS.contains(&version) => Err("this HotSpot, which may be Java 8's".into()),
        None => Err(format!("HotSpot {version}")),
    })
}

impl Runtime for HotSpot {
    fn name(&self) -> String {
        format!("HotSpot {}", self.layout.version)
    }

    fn forget_frames(&mut self) {
        for blob in self.blobs.values_mut() {
            if let Role::Compiled(compiled) = &mut blob.role {
                compiled.named.clear();
            }
        }
    }

    fn step(
        &mut self,
        at: Position,
        machine: &mut Machine,
        notes: &mut Notes,
    ) -> Option<Generated> {
        at.mapping.is_generated().then_some(())?;
        let is_in_heap = self.heaps.contain(at.pc, &self.layout.heaps, notes.remote);
        if is_in_heap != Some(true) {
            notes.may_learn &= is_in_heap.is_some();
            notes.trouble = Some(Trouble::Unnamed);
            return None;
        }
        let found = self.frame(at, machine, notes);
        if found.is_none() {
            (notes.may_learn, notes.trouble) = (false, Some(Trouble::Unnamed));
        }
        Some(found.unwrap_or_default())
    }

    fn splice(
        &mut self,
        unwound: &mut Unwound,
        (sample, heap): (&UserSample, HeapEvidence),
        notes: &mut Notes,
    ) {
        if let Some(offsets) = self.offsets.as_ref().filter(|_| self.threads.is_none())
            && self.tries < TRIES_TO_LEARN_THREADS
            && unwound.frames.iter().any(RawFrame::is_named)
        {
            let thread = (heap.thread_pointer, sample.registers[SP]);
            (self.threads, self.tries) = (
                Threads::learn(
                    thread,
                    (offsets, &self.layout),
                    self.loaders.as_ref(),
                    notes.remote,
                ),
                self.tries + 1,
            );
        }
    }

    fn has_virtual_threads(&self, remote: &Remote) -> bool {
        self.loaders
            .as_ref()
            .and_then(|it| it.own_class(CONTINUATION, &self.layout, remote))
            .is_some()
    }

    fn scheduler(&self) -> Option<Scheduler> {
        (self.threads.as_ref()?.layout.virtual_threads.continuation != 0).then_some(Scheduler::Loom)
    }

    fn thread_layout(&self) -> Option<ThreadLayout> {
        Some(self.threads.as_ref()?.layout)
    }

    fn thread_name(&self, thread_pointer: u64, remote: &Remote) -> Option<String> {
        self.threads.as_ref()?.name(thread_pointer, remote)
    }

    fn awaited(&self, thread_pointer: u64, remote: &Remote) -> Option<Awaited> {
        self.threads.as_ref()?.awaited(thread_pointer, remote)
    }

    fn lock_class(&self, awaited: Awaited, remote: &Remote) -> Option<String> {
        self.threads.as_ref()?.lock_class(awaited, &self.layout, remote)
    }
}

impl HotSpot {
    /// `None` if the frame is not what its code says.
    fn frame(
        &mut self,
        at: Position,
        machine: &mut Machine,
        notes: &mut Notes,
    ) -> Option<Generated> {
        let (layout, remote) = (&self.layout, notes.remote);
        let known = self.blobs.range(..=at.pc).next_back().map(|it| it.1);
        let start =
            match known.filter(|it| it.code.contains(&at.pc) && it.is_current(layout, remote)) {
                Some(blob) => blob.code.start,
                None => {
                    let blob = self.heaps.blob(at.pc, layout, remote)?;
                    let code = blob.code.clone();
                    let is_full = self.blobs.len() > MAX_BLOBS;
                    self.blobs.retain(|start, _| !is_full && !code.contains(start));
                    self.blobs.insert(code.start, blob);
                    code.start
                }
            };
        let blob = self.blobs.get_mut(&start)?;
        let is_built = !at.is_top || blob.built_at.is_some_and(|it| at.pc >= it);
        let next_code = remote.array(at.pc, 0).filter(|_| !at.is_top && OWN.link.is_some());
        let pushed = next_code.map_or(0, |it| own_cpu().pushed_for_call(it));
        let whole_frame = rules::of_size(blob.frame_bytes.saturating_add(pushed));
        let (frames, rule) = match &mut blob.role {
            Role::Interpreter => return self.interpreted(at, machine, notes),
            Role::Routines => (Vec::new(), Some(rules::frame_pointer())),
            Role::Jump => (Vec::new(), at.is_top.then(|| rules::bare(OWN, 0))),
            Role::Stub => (Vec::new(), (is_built && blob.frame_bytes > 0).then_some(whole_frame)),
            Role::Compiled(compiled) => {
                notes.witnesses.push(compiled.witness);
                let frames = compiled_frames(
                    compiled,
                    (start, at),
                    machine,
                    (&mut self.methods, layout),
                    notes,
                )?;
                let rule = match at.is_top {
                    false => Some(whole_frame),
                    true if is_built => {
                        own_cpu().in_epilogue(remote.array(at.pc, 0)?).or(Some(whole_frame))
                    }
                    true => remote
                        .bytes(start, 0, at.pc - start)
                        .and_then(|it| own_cpu().after_prologue(&it)),
                };
                (frames, rule)
            }
        };
        Some(Generated { frames, rule, is_native_too: false })
    }

    fn interpreted(
        &mut self,
        at: Position,
        machine: &mut Machine,
        notes: &mut Notes,
    ) -> Option<Generated> {
        let (base, top) = (machine.register(FP).ok()?, machine.register(SP).ok()?);
        base.checked_sub(top).filter(|&it| it > BYTECODE)?;
        let (method, bytecode) = (machine.word(base - METHOD)?, machine.word(base - BYTECODE)?);
        let method = self.methods.get(method, &self.layout, notes.remote)?;
        // While it runs, the true position is in a register.
        let index = method.index_of(bytecode)?.filter(|_| !at.is_top);
        notes.witnesses.extend(method.witnesses);
        let mut rule = rules::frame_pointer();
        rule.registers.push((SP, Recovery::At(-16 - CALLERS_STACK_POINTER as i64)));
        let frames = vec![notes.frame(Language::Java, method.symbol(index))];
        Some(Generated { frames, rule: Some(rule), is_native_too: false })
    }
}

/// Only calls that can stop for a collection have a record of what is inlined there. Elsewhere all
/// that is sure is the method that was compiled.
fn compiled_frames(
    compiled: &mut Compiled,
    (start, at): (u64, Position),
    machine: &mut Machine,
    (methods, layout): (&mut Methods, &Layout),
    notes: &mut Notes,
) -> Option<Vec<RawFrame>> {
    let mut pc = at.pc;
    if compiled.deoptimizers.contains(&pc) && !at.is_top {
        let top = machine.register(SP).ok()?;
        pc = machine.word(top.wrapping_add(compiled.original_pc))?;
    }
    let offset = Some(pc.wrapping_sub(start)).filter(|_| !at.is_top);
    if let Some(frames) = compiled.named.get(&offset) {
        return Some(frames.clone());
    }
    let scopes = match offset.and_then(|it| compiled.scopes(it, layout, notes.remote)) {
        Some(scopes) => scopes,
        None if at.is_top || own_cpu().ends_in_call(notes.remote.array(pc.wrapping_sub(5), 0)?) => {
            vec![(compiled.method, None)]
        }
        None => return None,
    };
    let name = |(method, index)| {
        let symbol = methods.get(method, layout, notes.remote)?.symbol(index);
        Some(notes.frame(Language::Java, symbol))
    };
    let frames: Vec<_> = scopes.into_iter().map(name).collect::<Option<_>>()?;
    compiled.named.insert(offset, frames.clone());
    Some(frames)
}
