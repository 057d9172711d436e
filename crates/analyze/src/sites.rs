//! Finds the frame of a stack that its programmer would point at.

use std::cmp::Ordering;

use holdup_trace::{Frame, StackId, Tables};
use rustc_hash::FxHashMap;
use serde::Serialize;

/// The languages' runtimes, by the start of a module's name, a function's or a source path.
const RUNTIME_MODULES: &[&str] = &[
    "libc.so",
    "libc-",
    "libpthread",
    "ld-",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "[vdso]",
    "libjvm.so",
    "libholdup-hold",
];
const RUNTIME_FUNCTIONS: &[&str] = &[
    "std::",
    "<std::",
    "core::",
    "<core::",
    "alloc::",
    "<alloc::",
    "__",
    "pthread_",
    "futex_wa",
    "parking_lot",
    "<parking_lot",
    "lock_api::",
    "<lock_api::",
    "java.util.concurrent.",
    "java.lang.Thread.",
    "jdk.internal.",
    "_complete_monitor_",
    "monitorenter",
    "monitorexit",
];
const RUNTIME_FILES: &[&str] = &["/usr/include/c++/", "/rustc/"];
/// With line tables alone, an inlined function has no path in its name.
const RUNTIME_CRATES: [&str; 3] = ["/parking_lot-", "/parking_lot_core-", "/lock_api-"];
/// The kernel's ways to sleep and to take a lock.
const KERNEL_RUNTIME: &[&str] = &[
    "bpf_trampoline",
    "__schedule",
    "schedule",
    "io_schedule",
    "preempt_schedule",
    "__cond_resched",
    "__switch_to",
    "context_switch",
    "finish_task_switch",
    "_raw_",
    "do_raw_",
    "queued_",
    "native_queued_",
    "__pv_queued_",
    "osq_",
    "mutex_",
    "__mutex_",
    "ww_mutex_",
    "__ww_mutex_",
    "rwsem_",
    "down_",
    "__down",
    "rt_mutex_",
    "__rt_mutex_",
    "percpu_down_",
    "__percpu_down_",
    "percpu_rwsem_",
    "lock_acquire",
    "lock_contended",
    "lock_release",
    "trace_contention_",
    "raw_spin_",
];

pub fn is_runtime(frame: &Frame) -> bool {
    let starts = |text: Option<&str>, prefixes: &[&str]| {
        text.is_some_and(|text| prefixes.iter().any(|prefix| text.starts_with(prefix)))
    };
    if frame.kernel {
        return starts(frame.function, KERNEL_RUNTIME);
    }
    starts(frame.module_name(), RUNTIME_MODULES)
        || starts(frame.function.map(without_return_type), RUNTIME_FUNCTIONS)
        || starts(frame.file, RUNTIME_FILES)
        || frame.file.is_some_and(|file| RUNTIME_CRATES.iter().any(|it| file.contains(it)))
}

/// An interpreter's nameless inner functions tell a user nothing.
pub fn is_interpreter(module: &str) -> bool {
    module.starts_with("python") || module.starts_with("libpython")
}

/// It is in the library that `--hold` adds.
pub fn is_preloaded(frame: &Frame) -> bool {
    frame.module_name() == Some("libholdup-hold.so")
}

/// It is Java's interpreter, or a JIT's code without a name, which can be any of the program.
pub fn is_anonymous_code(frame: &Frame) -> bool {
    frame
        .function
        .map_or(frame.module.is_none_or(|it| it.ends_with(".map")), |it| it == "Interpreter")
}

/// Java writes a method as `void java.lang.Thread.run()`.
fn without_return_type(function: &str) -> &str {
    let head = function
        .strip_suffix(')')
        .filter(|it| !it.contains("::"))
        .and_then(|it| it.split_once('(')?.0.split_once(' '));
    head.map_or(function, |(_, name)| name)
}

/// Where a program is, in its own terms.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Spot<'a> {
    /// The innermost frame that is the program's own.
    pub frame: Frame<'a>,
    /// The runtime's function that the program called, such as `fprintf`.
    pub call: Option<&'a str>,
}

impl Ord for Spot<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        // Two calls that users cannot tell apart are one spot.
        let key = |&Self { frame, call }: &Self| {
            (frame.function.ok_or(frame.offset), frame.file, frame.line, frame.module, call)
        };
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for Spot<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Spot<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Spot<'_> {}

/// A library function without its template arguments, or Java's types.
pub fn bare(call: &str) -> &str {
    let call = if call.ends_with(')') && !call.contains("::") {
        without_return_type(call).split('(').next().unwrap_or(call)
    } else {
        call
    };
    call.split_once('<')
        .filter(|(name, rest)| !name.is_empty() && rest.ends_with('>'))
        .map_or(call, |(name, _)| name)
}

impl Spot<'_> {
    /// The call if it is known, else the function.
    pub fn name(&self) -> String {
        self.call.map_or_else(|| self.frame.label(), |call| bare(call).to_owned())
    }
}

/// Tells the functions that merely wrap a lock from those that have a critical section.
#[derive(Debug, Default)]
pub struct Wrappers {
    /// By function: sections that it only opened or closed, less those that were its own.
    votes: FxHashMap<String, i64>,
}

impl Wrappers {
    /// Learns from a thread that took a lock at one stack and released it at another. The
    /// function in which the two part has the critical section, and what it calls are wrappers.
    pub fn learn(&mut self, taken: StackId, released: StackId, times: u64, tables: &Tables) {
        let [taken, released] =
            [taken, released].map(|id| tables.frames(Some(id)).collect::<Vec<_>>());
        let same_place = |a: &Frame, b: &Frame| match a.line {
            Some(_) => (a.function, a.line) == (b.function, b.line),
            None => a == b,
        };
        let mut pairs = taken.iter().rev().zip(released.iter().rev()).enumerate();
        let Some((depth, (a, b))) = pairs.find(|(_, (a, b))| !same_place(a, b)) else { return };
        if depth == 0 || (a.function, a.module) != (b.function, b.module) {
            return;
        }
        for stack in [&taken, &released] {
            for (below, frame) in stack.iter().rev().skip(depth).enumerate() {
                let vote = if below == 0 { -1 } else { 1 };
                *self.votes.entry(frame.label()).or_default() += vote * times as i64;
            }
        }
    }

    pub fn add(&mut self, function: String) {
        self.votes.insert(function, 1);
    }

    /// Whether it is known to be a wrapper, or known not to be.
    pub fn knows(&self, function: &str) -> bool {
        self.votes.get(function).is_some_and(|&votes| votes != 0)
    }

    /// `None` for an empty stack.
    pub fn spot<'a>(&self, frames: &[Frame<'a>]) -> Option<Spot<'a>> {
        // In a static program, the library is what has no source where the program has.
        let sourced = frames.iter().position(|frame| frame.file.is_some());
        let linked =
            sourced.filter(|&at| frames[..at].iter().all(|it| it.module == frames[at].module));
        let linked = linked.unwrap_or(0);
        let runtime =
            linked + frames[linked..].iter().take_while(|frame| is_runtime(frame)).count();
        let call = frames[..runtime].iter().rev().find_map(|frame| frame.function);
        let is_wrapper =
            |frame: &Frame| self.votes.get(&frame.label()).is_some_and(|&votes| votes > 0);
        let own = frames[runtime..].iter().find(|frame| !is_runtime(frame) && !is_wrapper(frame));
        let named = || frames.iter().find(|frame| frame.function.is_some());
        match own.or(frames.get(runtime)) {
            Some(&frame) => Some(Spot { frame, call }),
            None => named().or(frames.first()).map(|&frame| Spot { frame, call: None }),
        }
    }
}

pub fn spot(stack: Option<StackId>, tables: &Tables) -> Option<Spot<'_>> {
    spot_of(&tables.frames(stack).collect::<Vec<_>>())
}

pub fn spot_of<'a>(frames: &[Frame<'a>]) -> Option<Spot<'a>> {
    Wrappers::default().spot(frames)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_javas_names_have_a_return_type() {
        let functor = "shop::Till<int, std::string>::operator()";
        assert_eq!(
            [functor, "void java.lang.Thread.run()"].map(without_return_type),
            [functor, "java.lang.Thread.run"]
        );
        assert_eq!(
            [functor, "void java.lang.Thread.run()"].map(bare),
            [functor, "java.lang.Thread.run"]
        );
    }
}
