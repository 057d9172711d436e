//! The definitions read so far, by id. Every lookup can fail, because a file can be damaged.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use crate::{
    Definition, Field, Futex, FutexId, KernelLock, KernelLockId, Language, Location, LocationId,
    Module, ModuleId, Origin, Recording, Resource, ResourceId, Stack, StackId, Symbol, Thread,
    ThreadId,
};

/// Inlined ones included. Analyses recurse over a stack's frames.
const MAX_FRAMES: usize = 4096;

const FEW_FUTEXES: usize = 10_000;

#[derive(Default)]
pub struct Tables {
    recording: Option<Recording>,
    threads: FxHashMap<ThreadId, Rc<Thread>>,
    modules: FxHashMap<ModuleId, Module>,
    locations: FxHashMap<LocationId, Location>,
    stacks: FxHashMap<StackId, Stack>,
    futexes: FxHashMap<FutexId, Futex>,
    kernel_locks: FxHashMap<KernelLockId, KernelLock>,
    fields: FxHashMap<FutexId, Field>,
    origins: FxHashMap<FutexId, Origin>,
    resources: FxHashMap<ResourceId, Resource>,
    futexes_kept: usize,
    /// Some module stands for a hosted language.
    has_hosted: bool,
}

/// One line of a stack as users see it. An inlined function is a frame of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Frame<'a> {
    pub function: Option<&'a str>,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub module: Option<&'a str>,
    pub offset: u64,
    pub kernel: bool,
    pub inlined: bool,
    pub guessed: bool,
    pub language: Language,
    /// It is native, in a stack that has frames of Python, Java or JavaScript.
    #[serde(skip)]
    pub is_beside_hosted: bool,
}

impl Frame<'_> {
    /// The module's file name without its folder.
    pub fn module_name(&self) -> Option<&str> {
        self.module?.rsplit('/').next()
    }

    /// The function, or `module+offset` where it has no name.
    pub fn label(&self) -> String {
        match (self.function, self.module_name()) {
            (Some(function), _) => function.to_owned(),
            (None, Some(module)) => format!("{module}+{:#x}", self.offset),
            (None, None) => format!("{:#x}", self.offset),
        }
    }
}

impl Tables {
    pub fn define(&mut self, definition: Definition) {
        match definition {
            Definition::Recording(recording) => self.recording = Some(recording),
            Definition::Thread(id, thread) => drop(self.threads.insert(id, thread.into())),
            Definition::Module(id, module) => {
                self.has_hosted |= Language::of_module(&module).is_hosted();
                self.modules.insert(id, module);
            }
            Definition::Location(id, location) => drop(self.locations.insert(id, location)),
            Definition::Stack(id, stack) => drop(self.stacks.insert(id, stack)),
            Definition::Futex(id, futex) => drop(self.futexes.insert(id, futex)),
            Definition::KernelLock(id, lock) => drop(self.kernel_locks.insert(id, lock)),
            Definition::Field(id, field) => drop(self.fields.insert(id, field)),
            Definition::Origin(id, origin) => _ = self.origins.insert(id, origin),
            Definition::Resource(id, resource) => drop(self.resources.insert(id, resource)),
        }
    }

    /// All but the recording's own.
    pub(crate) fn definitions(&self) -> impl Iterator<Item = Definition> {
        fn all<Id: Copy, T: Clone>(
            table: &FxHashMap<Id, T>,
            define: fn(Id, T) -> Definition,
        ) -> impl Iterator<Item = Definition> {
            table.iter().map(move |(id, it)| define(*id, it.clone()))
        }
        all(&self.threads, |id, it| Definition::Thread(id, (*it).clone()))
            .chain(all(&self.modules, Definition::Module))
            .chain(all(&self.locations, Definition::Location))
            .chain(all(&self.stacks, Definition::Stack))
            .chain(all(&self.futexes, Definition::Futex))
            .chain(all(&self.kernel_locks, Definition::KernelLock))
            .chain(all(&self.fields, Definition::Field))
            .chain(all(&self.origins, Definition::Origin))
            .chain(all(&self.resources, Definition::Resource))
    }

    pub(crate) fn forget(&mut self, thread: ThreadId) {
        self.threads.remove(&thread);
        // Its process may have gone with it. That is looked into only as the futexes double.
        if self.futexes.len() >= 2 * self.futexes_kept.max(FEW_FUTEXES) {
            let pids: FxHashSet<_> =
                self.threads.values().filter(|it| it.recorded).map(|it| it.pid).collect();
            self.futexes.retain(|_, futex| pids.contains(&futex.pid));
            self.fields.retain(|id, _| self.futexes.contains_key(id));
            self.futexes_kept = self.futexes.len();
        }
    }

    pub fn rename(&mut self, id: ThreadId, thread: &Thread) {
        self.threads.insert(id, thread.clone().into());
    }

    pub fn recording(&self) -> Option<&Recording> {
        self.recording.as_ref()
    }

    /// The thread under the name that it had at the latest event.
    pub fn thread(&self, id: ThreadId) -> Option<&Rc<Thread>> {
        self.threads.get(&id)
    }

    pub fn threads(&self) -> impl Iterator<Item = (ThreadId, &Thread)> {
        self.threads.iter().map(|(id, thread)| (*id, &**thread))
    }

    pub fn module(&self, id: ModuleId) -> Option<&Module> {
        self.modules.get(&id)
    }

    pub fn stack(&self, id: StackId) -> Option<&Stack> {
        self.stacks.get(&id)
    }

    pub fn futex(&self, id: FutexId) -> Option<&Futex> {
        self.futexes.get(&id)
    }

    pub fn field(&self, id: FutexId) -> Option<&Field> {
        self.fields.get(&id)
    }

    pub fn origin(&self, id: FutexId) -> Option<&Origin> {
        self.origins.get(&id)
    }

    pub fn resource(&self, id: ResourceId) -> Option<&Resource> {
        self.resources.get(&id)
    }

    pub fn modules(&self) -> impl Iterator<Item = &Module> {
        self.modules.values()
    }

    /// Every named function that is on any stack.
    pub fn functions(&self) -> impl Iterator<Item = &str> {
        self.locations.values().flat_map(|it| &it.symbols).filter_map(|it| it.function.as_deref())
    }

    /// A kernel stack's frames and then a user stack's.
    pub fn site(&self, kernel: Option<StackId>, user: Option<StackId>) -> Vec<Frame<'_>> {
        self.frames(kernel).chain(self.frames(user)).collect()
    }

    pub fn kernel_lock(&self, id: KernelLockId) -> Option<&KernelLock> {
        self.kernel_locks.get(&id)
    }

    /// A stack's frames, innermost first. It stops at a location that damage has taken, rather
    /// than join two frames that never called each other.
    pub fn frames(&self, id: Option<StackId>) -> impl Iterator<Item = Frame<'_>> {
        let stack = id.and_then(|id| self.stack(id));
        let locations = stack.into_iter().flat_map(|stack| &stack.locations);
        let locations = locations.map_while(|id| self.locations.get(id));
        let mut modules = locations.clone().filter_map(|it| self.module(it.module?));
        let is_hosting = self.has_hosted && modules.any(|it| Language::of_module(it).is_hosted());
        locations.flat_map(move |location| self.expand(location, is_hosting)).take(MAX_FRAMES)
    }

    fn expand<'a>(
        &'a self,
        location: &'a Location,
        is_hosting: bool,
    ) -> impl Iterator<Item = Frame<'a>> {
        static NAMELESS: [Symbol; 1] = [Symbol { function: None, file: None, line: None }];
        let symbols = if location.symbols.is_empty() { &NAMELESS[..] } else { &location.symbols };
        let module = location.module.and_then(|id| self.module(id));
        symbols.iter().enumerate().map(move |(depth, symbol)| Frame {
            function: symbol.function.as_deref(),
            file: symbol.file.as_deref(),
            line: symbol.line,
            module: module.map(|module| module.path.as_str()),
            offset: location.offset,
            kernel: module.is_some_and(|module| module.kernel),
            inlined: depth + 1 < symbols.len(),
            guessed: location.guessed,
            language: module.map_or(Language::Native, |it| Language::of(it, symbol)),
            is_beside_hosted: is_hosting
                && module.is_none_or(|it| !Language::of_module(it).is_hosted()),
        })
    }
}
