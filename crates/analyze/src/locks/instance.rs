//! What has been seen of each lock.

use holdup_trace::{FutexId, KernelLockId, StackId, Tables, ThreadId};
use rustc_hash::FxHashMap;

use super::blame::{Charge, Queue};
use super::figures::{Holds, Share, Waits};
use super::primitive::{Primitive, Word};

/// A release is told to every part of its lock, so their number is bounded.
const MAX_PARTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Object {
    Futex(FutexId),
    /// A lock that is known only by a process and a stack that waits for it.
    Site(u32, StackId),
    Kernel(KernelLockId),
    /// The kernel's lock of a bucket in its futex table, as far as calls on this futex took it.
    Bucket(KernelLockId, FutexId),
}

/// A kernel stack, which only a kernel lock's site has, and a user stack.
pub(crate) type Site = (Option<StackId>, Option<StackId>);

/// One object, as one kind of lock.
pub(super) struct Instance {
    pub object: Object,
    pub primitive: Primitive,
    /// The lock that it is a part of. A read/write lock has two sides, and several words.
    pub lock: usize,
    /// Where that lock starts.
    pub address: Option<u64>,
    pub queue: Queue,
    pub waiters: FxHashMap<Site, Waits>,
    pub holders: FxHashMap<Site, Charge>,
    pub threads: FxHashMap<ThreadId, Share>,
    pub owners: FxHashMap<ThreadId, Share>,
    /// The part of the waits that came after a wakeup, and the part of that behind another task.
    pub runnable_ns: u64,
    pub queued_ns: u64,
    pub uses: Uses,
    pub holds: Option<Holds>,
}

/// What tells a lock from a signal.
#[derive(Clone, Copy, Default)]
pub(super) struct Uses {
    pub sleeps: u64,
    pub sleeps_expecting_two: u64,
    pub releases: u64,
    pub releases_by_waiters: u64,
    /// Samples that show spinning for sure.
    pub spins: u64,
}

impl Instance {
    /// As far as this one instance and the events so far can tell.
    pub fn seems_a_lock(&self) -> bool {
        let kind = self.primitive.kind;
        !kind.is_event() && (!kind.is_ambiguous() || self.uses.releases_by_waiters > 0)
    }

    pub fn add_wait(&mut self, thread: ThreadId, site: Site, ns: u64) {
        self.waiters.entry(site).or_default().measured.add(ns);
        self.threads.entry(thread).or_default().add_wait(ns);
    }

    pub fn is_in_kernel(&self) -> bool {
        matches!(self.object, Object::Kernel(_) | Object::Bucket(..))
    }

    pub fn futex(&self) -> Option<FutexId> {
        if let Object::Futex(futex) = self.object { Some(futex) } else { None }
    }

    pub fn waits(&self) -> u64 {
        self.waiters.values().map(Waits::count).sum()
    }
}

#[derive(Default)]
pub(super) struct Instances {
    pub all: Vec<Instance>,
    /// Each lock's instances.
    pub parts: Vec<Vec<usize>>,
    by_object: FxHashMap<Object, usize>,
    /// By process and address, for the locks that have several words.
    by_start: FxHashMap<(u32, u64), usize>,
}

impl Instances {
    pub fn lock_of(&self, object: Object) -> Option<usize> {
        self.by_object.get(&object).copied()
    }

    pub fn get(&mut self, object: Object, primitive: Primitive, tables: &Tables) -> usize {
        let parts = self.lock_of(object).into_iter().flat_map(|lock| &self.parts[lock]);
        let is_it = |&&index: &&usize| {
            self.all[index].object == object && self.all[index].primitive.kind == primitive.kind
        };
        if let Some(&index) = { parts }.find(is_it) {
            return index;
        }
        let (address, shared_start) = locate(object, primitive, tables);
        let sibling = shared_start
            .and_then(|start| self.by_start.get(&start).copied())
            .filter(|&lock| self.parts[lock].len() < MAX_PARTS);
        let lock = self.lock_of(object).or(sibling).unwrap_or_else(|| {
            self.parts.push(Vec::new());
            self.parts.len() - 1
        });
        self.by_start.extend(shared_start.map(|start| (start, lock)));
        self.by_object.insert(object, lock);
        self.parts[lock].push(self.all.len());
        let (queue, waiters, holders, threads, owners, runnable_ns, queued_ns, uses, holds) =
            Default::default();
        self.all.push(Instance {
            object,
            primitive,
            lock,
            address,
            queue,
            waiters,
            holders,
            threads,
            owners,
            runnable_ns,
            queued_ns,
            uses,
            holds,
        });
        self.all.len() - 1
    }

    pub fn each_part(&mut self, lock: usize, mut visit: impl FnMut(&mut Instance)) {
        self.parts[lock].iter().for_each(|&index| visit(&mut self.all[index]));
    }
}

/// Where the lock starts, and with its process if other words can lead there too.
fn locate(
    object: Object,
    primitive: Primitive,
    tables: &Tables,
) -> (Option<u64>, Option<(u32, u64)>) {
    let id = match object {
        Object::Futex(id) => id,
        Object::Kernel(id) | Object::Bucket(id, _) => {
            return (tables.kernel_lock(id).map(|it| it.address), None);
        }
        Object::Site(..) => return (None, None),
    };
    let Some(futex) = tables.futex(id) else { return (None, None) };
    let start = match primitive.word {
        Word::InVariable | Word::Handover => {
            futex.address.wrapping_sub(futex.variable.as_ref().map_or(0, |it| it.offset))
        }
        _ if tables.origin(id).is_some() => return (Some(futex.address), None),
        Word::After(offset) => futex.address.wrapping_sub(offset),
        Word::GlibcRwlock => (futex.address & !7).wrapping_sub(8),
        Word::Parked => futex.address,
    };
    let has_siblings = primitive.kind.goes_with(super::LockKind::ReadLock)
        || matches!(primitive.word, Word::InVariable | Word::Handover);
    (Some(start), has_siblings.then_some((futex.pid, start)))
}
