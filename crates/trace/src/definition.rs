//! What a trace describes once and refers to by id afterwards.
//!
//! The order of fields and variants is the file format: see `record.rs` before changing one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    EndpointId, FutexId, KernelLockId, LocationId, ModuleId, Name, NameId, Resource, ResourceId,
    Scheduler, StackId, Switch, ThreadId, Time,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Definition {
    Recording(Recording),
    Thread(ThreadId, Thread),
    Module(ModuleId, Module),
    Location(LocationId, Location),
    Stack(StackId, Stack),
    Futex(FutexId, Futex),
    KernelLock(KernelLockId, KernelLock),
    Field(FutexId, Field),
    Origin(FutexId, Origin),
    Resource(ResourceId, Resource),
    Forgotten(Forgotten),
    Name(NameId, Name),
    /// Written as a socket's address is.
    Endpoint(EndpointId, String),
}

/// Several times what a recorder writes.
const MAX_LOCATIONS: usize = 4096;
const MAX_INLINED: usize = 256;

impl Definition {
    /// About how many bytes it takes in memory. `None` if no recorder would have written it.
    pub(crate) fn weight(&self) -> Option<usize> {
        const ENTRY: usize = 128;
        let text = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        Some(
            ENTRY
                + match self {
                    Self::Stack(_, it) => (it.locations.len() <= MAX_LOCATIONS)
                        .then(|| size_of_val(&*it.locations))?,
                    Self::Location(_, it) if it.symbols.len() > MAX_INLINED => return None,
                    Self::Location(_, it) => it
                        .symbols
                        .iter()
                        .map(|it| ENTRY + text(&it.function) + text(&it.file))
                        .sum(),
                    Self::Thread(_, it) => {
                        it.comm.len() + it.command.as_ref().map_or(0, |it| it.len())
                    }
                    Self::Resource(_, it) => it.text_bytes(),
                    Self::Module(_, it) => it.path.len() + it.build_id.len(),
                    Self::Futex(_, it) => it.variable.as_ref().map_or(0, |it| it.name.len()),
                    Self::KernelLock(_, it) => text(&it.name),
                    Self::Field(_, it) => it.class.len() + it.instance.len(),
                    Self::Forgotten(it) => it.count() * size_of::<u32>(),
                    Self::Name(_, it) => it.text.len(),
                    Self::Endpoint(_, address) => address.len(),
                    Self::Recording(_) | Self::Origin(..) => 0,
                },
        )
    }
}

/// Where, when and what was recorded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recording {
    pub start: Time,
    /// The wall clock at `start`, in nanoseconds since 1970.
    pub unix_start_ns: u64,
    pub host: String,
    pub kernel: String,
    pub cpus: u32,
    /// What the user pointed holdup at. Of a command this is the program alone.
    pub target: String,
    /// Every task is recorded, so the switches out of the idle tasks count too.
    pub whole_machine: bool,
    /// If not empty, only what threads do on these CPUs counts.
    pub only_cpus: Vec<u32>,
    /// Waits for the kernel's own locks are recorded.
    pub kernel_locks: bool,
    /// Threads are seen to leave a CPU but not, as a rule, to come back.
    pub departures_only: bool,
    /// What this recording cannot tell, a sentence each.
    pub limits: Vec<String>,
    /// Every thread of each recorded process is recorded.
    #[serde(skip)]
    pub whole_processes: bool,
    /// It is of a command, whose first thread is the first to be born.
    #[serde(skip)]
    pub is_command: bool,
    /// Those whose coroutines are followed.
    #[serde(skip)]
    pub schedulers: Vec<Scheduler>,
    /// The recorder's own process; 0 if that is not known.
    #[serde(skip)]
    pub recorder_pid: u32,
    #[serde(skip)]
    pub skipped_hooks: Vec<SkippedHook>,
    /// Those of `limits` that are about a runtime.
    #[serde(skip)]
    pub unread: Vec<Unread>,
    /// A JVM had virtual threads before it was recorded.
    #[serde(skip)]
    pub has_virtual_threads: bool,
    #[serde(skip)]
    pub cgroups: Vec<CgroupLimit>,
    /// Requests are measured on their sockets.
    #[serde(skip)]
    pub has_exchanges: bool,
    /// How much of the threads' running was in holdup's own hooks, while those recorded every switch.
    #[serde(skip)]
    pub own_percent: u8,
}

/// A cgroup that has hit a limit during the recording.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CgroupLimit {
    /// From the root of the hierarchy.
    pub path: String,
    /// Each is there only if it was hit.
    pub cpu: Option<CpuQuota>,
    pub memory: Option<MemoryLimit>,
    /// Recorded processes in it or below it.
    pub pids: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpuQuota {
    pub quota_us: u64,
    pub period_us: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryLimit {
    pub bytes: u64,
    /// It is `memory.max`, and not `memory.high`.
    pub is_hard: bool,
}

/// A runtime that is in a recorded process, and whose frames or tasks are missing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Unread {
    pub runtime: String,
    /// What is missing, and why. It has no path in it.
    pub sentence: String,
}

/// How often the kernel has not run a hook, for any task, because it was already running on the CPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SkippedHook {
    /// The tracepoint or function that it is on.
    pub hook: String,
    pub times: u64,
}

impl Recording {
    /// A time on the wall clock, if the recording has that.
    pub fn unix_ns(&self, time: Time) -> Option<u64> {
        (self.unix_start_ns > 0).then(|| self.unix_start_ns.saturating_add(time.since(self.start)))
    }

    pub fn has_cpu(&self, cpu: u32) -> bool {
        self.only_cpus.is_empty() || self.only_cpus.contains(&cpu)
    }

    /// Whether a switch is one of those that were asked for, and not just their context.
    pub fn counts(&self, switch: &Switch) -> bool {
        self.has_cpu(switch.cpu)
            && (switch.departure.is_some() || self.whole_machine && switch.prev.is_none())
    }
}

/// The kernel keeps this many bytes of a thread's name.
pub const COMM_BYTES: usize = 15;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    /// As seen from the recorder's pid namespace; 0 for a task outside it.
    pub pid: u32,
    pub tid: u32,
    /// The process that made it, if that is known.
    pub ppid: Option<u32>,
    pub comm: String,
    /// False for a bystander, which appears only because it woke a recorded thread or took
    /// turns with one on a CPU.
    pub recorded: bool,
    /// Its process has not called exec since its fork.
    #[serde(skip)]
    pub forked: bool,
    /// Its process's program and arguments, with spaces between them.
    #[serde(skip)]
    pub command: Option<Arc<str>>,
    /// It is a coroutine, and some kinds of its waits are not followed.
    #[serde(skip)]
    pub has_unseen_waits: bool,
    /// It says nothing unless this is a coroutine.
    #[serde(skip)]
    pub runs_under: Scheduler,
    /// How many execs of its process the recording has seen. Older traces do not say.
    #[serde(skip)]
    pub execs: u32,
}

impl Thread {
    /// It has a process, and no tid.
    pub fn is_coroutine(&self) -> bool {
        self.tid == 0 && self.pid != 0 && self.recorded
    }

    /// `None` for a real thread.
    pub fn scheduler(&self) -> Option<Scheduler> {
        self.is_coroutine().then_some(self.runs_under)
    }

    /// "worker (412)", or "goroutine 7".
    pub fn label(&self) -> String {
        if self.is_coroutine() {
            self.comm.clone()
        } else {
            format!("{} ({})", self.comm, self.tid)
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Module {
    pub path: String,
    pub build_id: Vec<u8>,
    pub kernel: bool,
    /// Go's toolchain built it, which shows even when it is stripped.
    #[serde(skip)]
    pub go: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Location {
    /// `None` for code that no file backs, such as a JIT's.
    pub module: Option<ModuleId>,
    /// The address as the module's ELF file numbers it. For a caller it is the return address
    /// minus one, which lies inside the call. In the kernel it is the offset into the function.
    pub offset: u64,
    /// The frame was found without an unwind table.
    pub guessed: bool,
    /// Inlined functions first, then the function that they were inlined into.
    pub symbols: Vec<Symbol>,
}

/// The function of the frame that a signal handler returns to, where no symbol names it.
pub const SIGNAL_RETURN: &str = "[signal handler]";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Symbol {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    /// Innermost first.
    pub locations: Vec<LocationId>,
    /// It reaches the thread's entry point.
    pub whole: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Futex {
    pub pid: u32,
    pub address: u64,
    /// The variable that contains the word, if it is a module's static data and has a name.
    pub variable: Option<Variable>,
    /// Where it is in a module's static data, if that has no name yet.
    #[serde(skip)]
    pub unnamed: Option<(ModuleId, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Variable {
    pub module: ModuleId,
    pub name: String,
    /// Where the variable starts, as the module's ELF file numbers it.
    pub start: u64,
    pub size: u64,
    /// Where the futex word is within the variable.
    pub offset: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelLock {
    pub address: u64,
    pub name: Option<String>,
}

/// The part of a variable that a futex belongs to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// `page_cache.shards[].guard`
    pub class: String,
    /// `page_cache.shards[3].guard`
    pub instance: String,
}

/// Where a lock began its life, as `--hold` saw it. Its futex has the lock's own address, and
/// stands for all of its words.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// `None` for a lock that no call initialised.
    pub init_site: Option<StackId>,
    pub first_use: Option<StackId>,
}

/// No later event or definition names these. Only a recording that is read as it is made says so.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Forgotten {
    pub threads: Vec<ThreadId>,
    pub modules: Vec<ModuleId>,
    pub locations_below: LocationId,
    pub stacks: Vec<StackId>,
    pub futexes: Vec<FutexId>,
    pub kernel_locks: Vec<KernelLockId>,
    pub resources: Vec<ResourceId>,
}

impl Forgotten {
    /// Takes in an earlier one.
    pub(crate) fn extend(&mut self, earlier: Self) {
        self.threads.extend(earlier.threads);
        self.modules.extend(earlier.modules);
        self.stacks.extend(earlier.stacks);
        self.futexes.extend(earlier.futexes);
        self.kernel_locks.extend(earlier.kernel_locks);
        self.resources.extend(earlier.resources);
    }

    fn count(&self) -> usize {
        let Self { threads, modules, stacks, futexes, kernel_locks, resources, .. } = self;
        let locks = futexes.len() + kernel_locks.len();
        threads.len() + modules.len() + stacks.len() + locks + resources.len()
    }
}
