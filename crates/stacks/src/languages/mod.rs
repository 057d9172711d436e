//! Frames in a program's own language, read from the memory of its runtime.
//!
//! Each runtime is a module with a [`Kind`] and a [`Runtime`].

mod cache;
mod java;
mod python;
mod runtime;
mod v8;

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::rc::Rc;

use holdup_trace::ModuleId;
use rustc_hash::FxHashMap;

pub use self::runtime::{Awaited, HeapEvidence, HeapFrame, HeapLayout, HeapStack, ThreadLayout};
use self::runtime::{Exports, Kind, Library, Names, Notes, Runtime};
use crate::remote::{Remote, Witness};
use crate::{AddressSpace, Evidence, Mapping, Orders, Source, Unwinder, Unwound, UserSample};

const KINDS: [&Kind; 3] = [&python::PYTHON, &java::HOTSPOT, &v8::V8];

/// A runtime that moves its objects is not asked about an older sample. It would give wrong names,
/// and the asking would keep the reader behind.
const LATE_NS: u64 = 50_000_000;

/// The runtime of one address space. Of several, the first that is found counts.
#[derive(Default)]
pub struct Host {
    is_settled: bool,
    runtime: Option<(Box<dyn Runtime>, Remote)>,
    _counted: Option<Rc<()>>,
}

impl Host {
    /// Such as `CPython 3.12`.
    pub fn name(&self) -> Option<String> {
        self.runtime.as_ref().map(|it| it.0.name())
    }

    /// What the kernel side needs to walk frames that are not on the stack.
    pub fn heap_layout(&self) -> Option<HeapLayout> {
        self.runtime.as_ref()?.0.heap_layout()
    }

    /// What the kernel side needs to tell which lock a thread sleeps for.
    pub fn thread_layout(&self) -> Option<ThreadLayout> {
        self.runtime.as_ref()?.0.thread_layout()
    }

    pub fn thread_name(&self, thread_pointer: u64) -> Option<String> {
        self.runtime.as_ref().and_then(|it| it.0.thread_name(thread_pointer, &it.1))
    }

    /// For a thread that is asleep.
    pub fn awaited(&self, thread_pointer: u64) -> Option<Awaited> {
        self.runtime.as_ref().and_then(|it| it.0.awaited(thread_pointer, &it.1))
    }

    pub fn lock_class(&self, awaited: Awaited) -> Option<String> {
        self.runtime.as_ref().and_then(|it| it.0.lock_class(awaited, &it.1))
    }

    pub fn still_has(&self, witness: Witness) -> bool {
        // Nothing can take the place of the code of a process that is gone.
        self.runtime
            .as_ref()
            .and_then(|it| it.1.witness(witness.address, 0))
            .is_none_or(|it| it == witness)
    }
}

/// A sample, with its runtime's memory as that is now.
impl Evidence for (&UserSample, &Host) {
    fn base(&self) -> u64 {
        self.0.base()
    }

    fn read(&self, source: Source) -> Option<u64> {
        match source {
            Source::Memory(address) => self.1.runtime.as_ref()?.1.u32(address, 0).map(Into::into),
            _ => self.0.read(source),
        }
    }
}

/// What all processes share.
#[derive(Default)]
pub struct Languages {
    exports: FxHashMap<ModuleId, Option<(&'static Kind, Rc<Exports>)>>,
    names: Names,
    /// Each host with a runtime has a copy.
    hosts: Rc<()>,
    /// Set when a runtime's process had gone before it could be read.
    pub was_late: bool,
    /// A sentence for each runtime that could not be read.
    pub refusals: BTreeSet<String>,
}

impl Languages {
    /// Looks for a runtime in a process. True when one is found.
    pub fn find(
        &mut self,
        host: &mut Host,
        space: &AddressSpace,
        open: impl FnOnce() -> io::Result<Remote>,
    ) -> bool {
        if host.is_settled {
            return false;
        }
        let Some((kind, library)) = space.mappings().find_map(|it| self.library(it)) else {
            return false;
        };
        if kind.is_ready_with_code && !space.mappings().any(Mapping::is_generated) {
            return false;
        }
        let remote = open();
        // Another thread may be left of the process.
        host.is_settled =
            remote.as_ref().err().is_none_or(|it| it.kind() == ErrorKind::PermissionDenied);
        let refusal = match remote.map(|it| ((kind.open)(library, &it), it)) {
            Ok((Some(Ok(runtime)), remote)) => {
                (host.runtime, host._counted) = (Some((runtime, remote)), Some(self.hosts.clone()));
                return true;
            }
            Ok((Some(Err(version)), _)) => format!("holdup does not know {version}"),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                "holdup needs CAP_SYS_PTRACE to read another user's process".into()
            }
            Ok((None, _)) | Err(_) => {
                self.was_late = true;
                return false;
            }
        };
        self.refusals.insert(format!("{} frames have no names: {refusal}.", kind.language));
        false
    }

    /// Whether a process with a runtime is alive.
    pub fn has_hosts(&self) -> bool {
        Rc::strong_count(&self.hosts) > 1
    }

    pub fn forget(&mut self, modules: &[ModuleId]) {
        modules.iter().for_each(|id| _ = self.exports.remove(id));
    }

    fn library(&mut self, mapping: &Mapping) -> Option<(&'static Kind, Library)> {
        let module = mapping.module.as_ref()?;
        let (kind, exports) = self
            .exports
            .entry(module.id)
            .or_insert_with(|| {
                let exports = module.exports(&KINDS.map(|it| it.exports).concat());
                let kind = KINDS.into_iter().find(|it| exports.contains_key(it.mark))?;
                Some((kind, exports.into()))
            })
            .clone()?;
        Some((kind, Library { module: module.clone(), bias: mapping.bias, exports }))
    }

    /// A stack with its language's frames, and the words in the runtime that its recipe relies on.
    pub fn unwind(
        &mut self,
        (unwinder, orders): (&mut Unwinder, &mut Orders),
        (host, space): (&mut Host, &AddressSpace),
        (sample, heap): (&UserSample, HeapEvidence),
    ) -> (Unwound, Vec<Witness>) {
        let Some((runtime, remote)) = &mut host.runtime else {
            return (unwinder.unwind(sample, space), Vec::new());
        };
        let HeapEvidence { taken, now, .. } = heap;
        let is_stale = LazyCell::new(|| now.since(taken) > LATE_NS && !(heap.is_unmoved)());
        let mut notes = Notes {
            remote,
            names: &mut self.names,
            orders,
            witnesses: Vec::new(),
            may_learn: true,
            is_stale: &|| *is_stale,
            taken,
            now,
        };
        let mut unwound = unwinder.unwind_with(sample, space, &mut |position, machine| {
            runtime.step(position, machine, &mut notes)
        });
        runtime.splice(&mut unwound, (sample, heap), &mut notes);
        unwound.recipe = unwound.recipe.filter(|_| notes.may_learn);
        (unwound, notes.witnesses)
    }
}
