//! The thread that names frames and writes the trace.
//!
//! Reading debug information can take seconds and a disk can stall. Neither must keep the
//! collector from the rings, so it hands over orders and encoded events through a queue.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use holdup_stacks::{Module, RawFrame, Symbolizer};
use holdup_trace::{
    self as trace, Definition, EventBatch, Futex, FutexId, Location, LocationId, ModuleId, Stack,
    StackId, Symbol, Writer,
};
use rustc_hash::FxHashMap;

use crate::stacks::KernelFrame;

/// Chunks that can wait to be written: 64 MiB of events. Past that the rings fill, and count it.
const QUEUE_LENGTH: usize = 256;

/// perf's name for the kernel, which tools that read its output look for.
const KERNEL: &str = "[kernel.kallsyms]";

/// Something to define in the trace.
pub enum Order {
    Define(Definition),
    Module(Arc<Module>),
    UserStack {
        id: StackId,
        frames: Vec<RawFrame>,
        whole: bool,
        modules: Vec<Arc<Module>>,
    },
    KernelStack {
        id: StackId,
        frames: Vec<Arc<KernelFrame>>,
        whole: bool,
    },
    /// `data` is the module whose static data holds the futex, and where.
    Futex {
        id: FutexId,
        pid: u32,
        address: u64,
        data: Option<(Arc<Module>, u64)>,
    },
}

/// Orders not yet handed over, and the ids that they define.
#[derive(Default)]
pub struct Orders {
    pending: Vec<Order>,
    modules: u32,
    stacks: u32,
    futexes: u32,
}

impl Orders {
    pub fn push(&mut self, order: Order) {
        self.pending.push(order);
    }

    pub fn new_module_id(&mut self) -> ModuleId {
        ModuleId(next(&mut self.modules))
    }

    pub fn new_stack_id(&mut self) -> StackId {
        StackId(next(&mut self.stacks))
    }

    pub fn new_futex_id(&mut self) -> FutexId {
        FutexId(next(&mut self.futexes))
    }
}

fn next(counter: &mut u32) -> u32 {
    std::mem::replace(counter, counter.wrapping_add(1))
}

pub struct Scribe {
    queue: SyncSender<(Vec<Order>, EventBatch)>,
    thread: JoinHandle<io::Result<File>>,
}

impl Scribe {
    pub fn start(file: File, debug_dirs: Vec<PathBuf>) -> io::Result<Self> {
        let writer = Writer::new(file)?;
        let (queue, inbox) = sync_channel::<(Vec<Order>, EventBatch)>(QUEUE_LENGTH);
        let thread = std::thread::Builder::new().name("holdup-scribe".into()).spawn(move || {
            let mut desk = Desk::new(writer, Symbolizer::new(debug_dirs));
            for (orders, events) in inbox {
                orders.into_iter().try_for_each(|order| desk.fulfil(order))?;
                desk.writer.events(events)?;
            }
            Ok(desk.writer.into_inner())
        })?;
        Ok(Self { queue, thread })
    }

    /// False if writing has failed. [`Self::finish`] says why.
    pub fn submit(&self, orders: &mut Orders, events: EventBatch) -> bool {
        self.queue.send((std::mem::take(&mut orders.pending), events)).is_ok()
    }

    pub fn finish(self) -> io::Result<File> {
        drop(self.queue);
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("the writing thread crashed")))
    }
}

struct Desk {
    writer: Writer<File>,
    symbolizer: Symbolizer,
    modules: FxHashMap<ModuleId, Arc<Module>>,
    kernel_modules: FxHashMap<Option<String>, ModuleId>,
    user_locations: FxHashMap<RawFrame, LocationId>,
    kernel_locations: FxHashMap<Arc<KernelFrame>, LocationId>,
    locations: u32,
}

impl Desk {
    fn new(writer: Writer<File>, symbolizer: Symbolizer) -> Self {
        let (modules, kernel_modules, user_locations, kernel_locations) = Default::default();
        Self {
            writer,
            symbolizer,
            modules,
            kernel_modules,
            user_locations,
            kernel_locations,
            locations: 0,
        }
    }

    fn fulfil(&mut self, order: Order) -> io::Result<()> {
        let definition = match order {
            Order::Define(definition) => definition,
            Order::Module(module) => {
                let (path, build_id) =
                    (module.path.to_string_lossy().into(), module.build_id.clone());
                self.modules.insert(module.id, module.clone());
                Definition::Module(module.id, trace::Module { path, build_id, kernel: false })
            }
            Order::UserStack { id, frames, whole, modules } => {
                let frames = self.symbolizer.restore_tail_calls(&frames, &modules).into_iter();
                let locations =
                    frames.map(|it| self.user_location(it)).collect::<io::Result<_>>()?;
                Definition::Stack(id, Stack { locations, whole })
            }
            Order::KernelStack { id, frames, whole } => {
                let locations = frames.into_iter().map(|it| self.kernel_location(it));
                Definition::Stack(
                    id,
                    Stack { locations: locations.collect::<io::Result<_>>()?, whole },
                )
            }
            Order::Futex { id, pid, address, data } => {
                let variable = data.and_then(|(module, at)| self.symbolizer.variable(&module, at));
                Definition::Futex(id, Futex { pid, address, variable })
            }
        };
        self.writer.define(&definition)
    }

    fn user_location(&mut self, frame: RawFrame) -> io::Result<LocationId> {
        if let Some(&id) = self.user_locations.get(&frame) {
            return Ok(id);
        }
        let module = frame.module.and_then(|id| self.modules.get(&id));
        let symbols =
            module.map(|module| self.symbolizer.symbols(module, frame)).unwrap_or_default();
        let RawFrame { module, offset, guessed, .. } = frame;
        let id = self.location(Location { module, offset, guessed, symbols })?;
        self.user_locations.insert(frame, id);
        Ok(id)
    }

    fn kernel_location(&mut self, frame: Arc<KernelFrame>) -> io::Result<LocationId> {
        if let Some(&id) = self.kernel_locations.get(&frame) {
            return Ok(id);
        }
        let module = Some(self.kernel_module(&frame.module)?);
        let symbols = vec![Symbol { function: frame.function.clone(), ..Symbol::default() }];
        let id =
            self.location(Location { module, offset: frame.offset, guessed: false, symbols })?;
        self.kernel_locations.insert(frame, id);
        Ok(id)
    }

    fn kernel_module(&mut self, name: &Option<String>) -> io::Result<ModuleId> {
        if let Some(&id) = self.kernel_modules.get(name) {
            return Ok(id);
        }
        // Counted down from the top, out of the way of the collector's ids.
        let id = ModuleId(u32::MAX - self.kernel_modules.len() as u32);
        let path = name.as_ref().map_or(KERNEL.to_owned(), |name| format!("[{name}]"));
        self.writer.define(&Definition::Module(
            id,
            trace::Module { path, build_id: Vec::new(), kernel: true },
        ))?;
        self.kernel_modules.insert(name.clone(), id);
        Ok(id)
    }

    fn location(&mut self, location: Location) -> io::Result<LocationId> {
        let id = LocationId(next(&mut self.locations));
        self.writer.define(&Definition::Location(id, location)).map(|()| id)
    }
}
