//! Reads who owns the locks that threads are asleep on, without stopping anyone.
//!
//! Nothing here knows what kind of lock a futex is. So each layout that fits is reported, and the
//! reader of the trace picks by the sleeper's stack.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use holdup_trace::{FutexOp, Owner, OwnerLayout, Ownership, ThreadId, futex};
use rustc_hash::FxHashMap;

use crate::target::status_field;
use crate::tasks::{Task, Tasks};

const TID_MASK: u32 = 0x3fff_ffff;
const HAS_WAITERS: u32 = 1 << 31;
const MAX_TID: u32 = 1 << 22;
/// glibc's kinds of mutex and their flags, below the priority ceiling.
const MUTEX_KINDS: u32 = 0x3ff;
const WRITE_LOCKED: u32 = 3;
/// What musl keeps in a mutex that does not know its owner.
const MUSL_BUSY: u32 = 16;

pub fn read(tasks: &Tasks) -> Vec<Ownership> {
    let (mut found, mut known_as) = (Vec::new(), FxHashMap::default());
    for task in tasks.all() {
        let Some(sleep) = Sleep::of(task.tid) else { continue };
        for (layout, tid) in
            sleep.candidates(task.tid).into_iter().filter(|(_, tid)| (1..MAX_TID).contains(tid))
        {
            let siblings = known_as.entry(task.pid).or_insert_with(|| threads_of(task.pid));
            let owner =
                find(tid, task, sleep.shared && layout != OwnerLayout::Join, siblings, tasks);
            if owner != Owner::Gone || layout != OwnerLayout::Join {
                found.push(Ownership { waiter: task.id, layout, tid, owner, timed: sleep.timed });
            }
        }
    }
    found
}

/// The waits that are in a cycle, or for an owner that is gone.
pub fn hopeless(all: &[Ownership]) -> Vec<Ownership> {
    let waits: FxHashMap<ThreadId, _> =
        all.iter().filter(|it| !it.timed).map(|it| (it.waiter, *it)).collect();
    let next = |wait: &Ownership| {
        if let Owner::Recorded(owner) = wait.owner { waits.get(&owner).copied() } else { None }
    };
    let is_in_cycle = |wait: &Ownership| {
        std::iter::successors(next(wait), next).take(waits.len()).any(|it| it == *wait)
    };
    waits.values().filter(|wait| wait.owner == Owner::Gone || is_in_cycle(wait)).copied().collect()
}

struct Sleep {
    address: u64,
    op: FutexOp,
    expected: u32,
    shared: bool,
    timed: bool,
}

impl Sleep {
    fn of(tid: u32) -> Option<Self> {
        let line = fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?;
        let mut words = line.split(' ');
        let number = words.next()?.parse().ok()?;
        let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        let [address, command, expected, timeout] =
            [argument()?, argument()?, argument()?, argument()?];
        let call = futex::decode(number, [command as u32, expected as u32, 0])
            .filter(|_| number == libc::SYS_futex as u32)?;
        call.op.sleeps().then_some(Self {
            address,
            op: call.op,
            expected: expected as u32,
            shared: call.shared,
            timed: timeout != 0,
        })
    }

    fn candidates(&self, tid: u32) -> Vec<(OwnerLayout, u32)> {
        let Ok(memory) = File::open(format!("/proc/{tid}/mem")) else { return Vec::new() };
        let at = |start: u64, offset: i64| {
            let mut bytes = [0; 4];
            memory
                .read_exact_at(&mut bytes, start.checked_add_signed(offset)?)
                .ok()
                .map(|()| u32::from_le_bytes(bytes))
        };
        let Some(word) =
            at(self.address, 0).filter(|&it| it == self.expected || self.op == FutexOp::LockPi)
        else {
            return Vec::new();
        };
        let mutex = || {
            let [owner, users, kind] = [8, 12, 16].map(|offset| at(self.address, offset));
            (word == 2 && (1..MAX_TID).contains(&users?) && kind? & !MUTEX_KINDS == 0)
                .then_some(owner?)
        };
        let rwlock = || {
            let start = (self.address & !7).checked_sub(8)?;
            (self.op == FutexOp::WaitBitset
                && word == 3
                && at(start, 0)? & WRITE_LOCKED == WRITE_LOCKED)
                .then_some(at(start, 24)?)
        };
        let in_word =
            (word & HAS_WAITERS != 0 && word & TID_MASK != MUSL_BUSY).then_some(word & TID_MASK);
        let joined = (self.op == FutexOp::WaitBitset && self.shared && word > 3).then_some(word);
        let all = [
            (OwnerLayout::GlibcMutex, mutex()),
            (OwnerLayout::GlibcRwlock, rwlock()),
            (OwnerLayout::MutexWord, in_word),
            (OwnerLayout::Join, joined),
        ];
        all.into_iter().filter_map(|(layout, tid)| Some((layout, tid?))).collect()
    }
}

/// A process's living threads: by the tid that it knows them by, the tid that holdup does.
fn threads_of(pid: u32) -> FxHashMap<u32, u32> {
    let folders = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    folders
        .filter_map(|it| it.file_name().to_str()?.parse().ok())
        .filter_map(|tid| Some((inner_tid(tid)?, tid)))
        .collect()
}

/// In the thread's own pid namespace. `None` if it is dead.
fn inner_tid(tid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status_field(&status, "State").filter(|it| !it.starts_with(['Z', 'X']))?;
    status_field(&status, "NSpid")?.rsplit('\t').next()?.parse().ok()
}

fn find(
    tid: u32,
    waiter: Task,
    may_be_elsewhere: bool,
    siblings: &FxHashMap<u32, u32>,
    tasks: &Tasks,
) -> Owner {
    let shares_namespace = siblings.get(&waiter.tid) == Some(&waiter.tid);
    let outer = match siblings.get(&tid) {
        Some(&outer) => outer,
        // A child of fork has its parent's tid in a mutex that it took before the fork.
        None if !may_be_elsewhere => return Owner::Gone,
        None if !shares_namespace => return Owner::NotRecorded,
        None if inner_tid(tid).is_none() => return Owner::Gone,
        None => tid,
    };
    tasks.by_tid(outer).map_or(Owner::NotRecorded, |task| Owner::Recorded(task.id))
}
