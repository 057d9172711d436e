//! Numbers the stacks at which a thread could be waiting for work.

use holdup_cpu::syscalls::{ACCEPTS, EPOLLS};
use holdup_trace::{Frame, StackId, Tables, TaskState};
use rustc_hash::FxHashMap;

use crate::runtimes::{self, Cause, LockKind, loops, vocabulary};
use crate::thresholds::RECURSION;
use crate::timeline::Overrides;
use crate::waits::{Manner, ObjectId, Point, PointId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Way {
    Accept,
    /// From a socket, a pipe or a terminal.
    Read,
    Poll,
    Epoll,
    /// For another thread, as on a condition variable.
    Signal,
    /// For time to pass, a child, or anything else.
    Sleep,
}

impl Way {
    /// `None` for a wait that is never for work.
    fn of(point: &Point) -> Option<Self> {
        let Manner::Left { state, .. } = point.manner else { return None };
        let is_in = |calls: &[u32]| point.place.syscall.is_some_and(|it| calls.contains(&it));
        Some(match point.cause {
            cause if cause.is_harmful() || cause == Cause::Exit || point.sends() => return None,
            _ if point.may_be_lock() && !point.primitive.kind.is_ambiguous() => return None,
            _ if state == TaskState::Uninterruptible => return None,
            Cause::Socket if is_in(ACCEPTS) => Self::Accept,
            Cause::Socket | Cause::Pipe | Cause::Terminal => Self::Read,
            Cause::Poll if is_in(EPOLLS) => Self::Epoll,
            Cause::Poll => Self::Poll,
            Cause::Condition if point.primitive.kind != LockKind::Join => Self::Signal,
            _ => Self::Sleep,
        })
    }

    pub fn receives(self) -> bool {
        !matches!(self, Self::Signal | Self::Sleep)
    }
}

/// One frame of a site.
#[derive(Clone, Copy)]
pub struct Call {
    /// Numbers for its function, and for its place in that.
    pub function: u32,
    pub place: u32,
    /// It does more than wait or fetch.
    pub works: bool,
}

pub struct Site {
    /// The latest to be seen.
    pub point: PointId,
    pub cause: Cause,
    pub way: Way,
    /// The program's own frames, outermost first.
    pub path: Vec<Call>,
    /// Its stack is whole, and tells which part of the program it is.
    pub is_exact: bool,
    /// Whether it is idle, if the user or a library says so.
    pub told: Option<bool>,
    /// It is the user who does.
    pub is_overruled: bool,
    pub is_helper: bool,
    pub opens_fifo: bool,
    pub says_lock: bool,
    pub says_pool: bool,
    /// A number for all sites with the same innermost function of the program's.
    pub function: usize,
    /// The first futex that was waited on there, and whether there were others.
    first_object: Option<ObjectId>,
    pub has_several_objects: bool,
}

/// A number of frames.
#[derive(Clone, Copy)]
pub struct Depth {
    /// Those that do more than wait or fetch.
    pub working: usize,
    pub all: usize,
}

impl Site {
    /// How many frames it has in common with another, from the thread's start on.
    pub fn shared(&self, other: &Self) -> usize {
        self.path.iter().zip(&other.path).take_while(|(a, b)| a.place == b.place).count()
    }

    /// How far it is from the function in which it parts from another.
    pub fn depth_beside(&self, other: &Self) -> Depth {
        let shared = self.shared(other);
        let calls = self.path.get(shared).zip(other.path.get(shared));
        // Otherwise they part within one line.
        let is_fork = calls.is_some_and(|(a, b)| a.function == b.function);
        let below = &self.path[shared + usize::from(is_fork)..];
        Depth { working: below.iter().filter(|it| it.works).count(), all: below.len() }
    }
}

#[derive(Default)]
pub struct Sites {
    pub all: Vec<Site>,
    pub overrides: Overrides,
    by_stack: FxHashMap<(Option<StackId>, Cause, Option<Way>), Option<usize>>,
    by_path: FxHashMap<(Vec<u32>, Cause, Way, Option<bool>), usize>,
    /// Of functions, and of places in them.
    numbers: FxHashMap<(String, Option<u64>), (u32, bool)>,
    functions: FxHashMap<(Option<u32>, Way), usize>,
}

impl Sites {
    pub fn of(&mut self, id: PointId, point: &Point, tables: &Tables) -> Option<usize> {
        let key = (point.place.user_stack, point.cause, Way::of(point));
        let known = self.by_stack.get(&key).copied();
        let number = known.unwrap_or_else(|| self.read(id, point, key.2, tables));
        self.by_stack.insert(key, number);
        let site = &mut self.all[number?];
        site.point = id;
        site.has_several_objects |= site.first_object != point.object;
        number
    }

    fn read(
        &mut self,
        id: PointId,
        point: &Point,
        way: Option<Way>,
        tables: &Tables,
    ) -> Option<usize> {
        if way.is_none() && (self.overrides.idle_in.is_empty() || point.cause == Cause::Preempted) {
            return None;
        }
        let (stack, cause) = (point.place.user_stack, point.cause);
        let frames = tables.without_recursion(stack, RECURSION);
        let overruled = self.overrides.is_idle(&frames);
        let way = way.or(overruled.filter(|&it| it).map(|_| Way::Sleep))?;
        // A runtime may sleep on a condition variable, so that it can be interrupted.
        let is_sleep = vocabulary::says_sleep(runtimes::spot_of(&frames).and_then(|it| it.call));
        let way = if way == Way::Signal && is_sleep { Way::Sleep } else { way };
        let told = overruled.or_else(|| loops::is_idle(&frames, cause, tables));
        // Past a JIT's frame, a stack changes with each recompilation.
        let steady = frames.iter().take_while(|it| !runtimes::is_anonymous_code(it)).count();
        let calls = Vec::from_iter(
            frames[..steady]
                .iter()
                .rev()
                .filter(|it| !loops::is_unsteady(it))
                .map(|it| (self.call(it), runtimes::is_runtime(it))),
        );
        let path = Vec::from_iter(
            calls.iter().filter(|(_, is_library)| !is_library).map(|&(call, _)| call),
        );
        // The library's function that was called is enough to tell two sites apart, unless it is all.
        let called =
            calls.iter().rposition(|(_, is_library)| !is_library).map_or(calls.len(), |at| at + 2);
        let key = calls
            .iter()
            .take(called)
            .map(|(it, is_library)| if *is_library { it.function } else { it.place });
        let key = (key.collect(), cause, way, told);
        let function =
            (path.last().or(calls.first().map(|(call, _)| call)).map(|it| it.function), way);
        Some(*self.by_path.entry(key).or_insert_with(|| {
            let (is_whole, next) = (
                stack.and_then(|it| tables.stack(it)).is_some_and(|it| it.whole),
                self.functions.len(),
            );
            let is_exact = is_whole && !frames.iter().any(loops::is_opaque);
            let near = frames.iter().filter(|it| !runtimes::is_runtime(it));
            let mut waiting =
                near.take_while(|it| it.function.is_none() || vocabulary::says_wait(it.function));
            self.all.push(Site {
                point: id,
                cause,
                way,
                is_exact,
                told,
                is_overruled: overruled.is_some(),
                is_helper: loops::is_helper(&frames),
                opens_fifo: point.kernel.opens_fifo,
                says_lock: is_exact && waiting.any(|it| vocabulary::says_lock(it.function)),
                says_pool: loops::is_at_pool(&frames),
                function: *self.functions.entry(function).or_insert(next),
                first_object: point.object,
                has_several_objects: false,
                path,
            });
            self.all.len() - 1
        }))
    }

    /// A compiler can make several calls of one line, and an interpreter has many ways to one.
    fn call(&mut self, frame: &Frame) -> Call {
        let is_jit = frame.module.is_some_and(|it| it.ends_with(".map"));
        let name = frame.function.or(frame.module).unwrap_or_default();
        let place = match frame.line {
            _ if is_jit || loops::is_opaque(frame) => 0,
            line => line.map_or(frame.offset, u64::from),
        };
        let [(function, works), (place, _)] =
            [frame.function.is_none().then_some(place), Some(place)].map(|place| {
                let next = self.numbers.len() as u32;
                let new = || (next, !vocabulary::says_fetch(frame.function));
                *self.numbers.entry((name.into(), place)).or_insert_with(new)
            });
        Call { function, place, works }
    }
}
