//! The threads that are asleep on a futex, and when to read who owns it.
//!
//! A program can be killed before the recording ends, so owners are read as soon as a sleep is
//! long. A lock can have changed hands since it was last read, so each new long sleep has all of
//! them read again.

use std::time::{Duration, Instant};

use holdup_trace::{Ownership, TaskState, Time, futex};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::owners::{self, OwnerReader};
use crate::probe::Sched;
use crate::tasks::Tasks;

pub const LONG_SLEEP_NS: u64 = 250_000_000;
pub const LOOK_INTERVAL_NS: u64 = 50_000_000;

/// A round reads for about this long, and the rest waits for the next.
const ROUND_BUDGET: Duration = Duration::from_micros(500);
/// Listing more threads of a process in a container would keep the reader from the rings.
const MOST_THREADS: usize = 1024;
/// The next look is put off by this many times as long as the readings took.
const PATIENCE: u64 = 20;

struct Sleeper {
    since: Time,
    address: u64,
    is_long: bool,
}

/// Threads go by the numbers that the BPF programs gave.
#[derive(Default)]
pub struct Sleepers {
    /// Only those whose futex could have an owner.
    on_locks: FxHashMap<u32, Sleeper>,
    /// Found in a sleep without a timeout, and still in it.
    found_endless: FxHashSet<u32>,
    unread: Vec<u32>,
    next_look: Time,
}

/// The call that a thread sleeps in. One that is preempted or stopped there does not.
fn sleeping_call(sched: &Sched) -> Option<(u32, [u32; 3])> {
    let place = sched.raw.place;
    let syscall = place.syscall.try_into().ok()?;
    (sched.state() == TaskState::Sleeping).then_some((syscall, place.arguments))
}

pub fn is_endless(sched: &Sched) -> bool {
    sleeping_call(sched).is_some_and(|(syscall, arguments)| futex::is_endless(syscall, arguments))
}

impl Sleepers {
    pub fn found(&mut self, thread: u32, time: Time, sched: &Sched) {
        self.leaves(thread, time, sched);
        if is_endless(sched) {
            self.found_endless.insert(thread);
        }
    }

    pub fn leaves(&mut self, thread: u32, since: Time, sched: &Sched) {
        self.forget(thread);
        if sleeping_call(sched)
            .is_some_and(|(call, arguments)| owners::may_have_owner(call, arguments))
        {
            let address = sched.raw.place.address;
            self.on_locks.insert(thread, Sleeper { since, address, is_long: false });
        }
    }

    pub fn forget(&mut self, thread: u32) {
        self.on_locks.remove(&thread);
        self.found_endless.remove(&thread);
    }

    pub fn any_since_attach(&self) -> bool {
        !self.found_endless.is_empty()
    }

    pub fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    /// One round's share of the readings that are due.
    pub fn read_owners(&mut self, now: Time, tasks: &Tasks) -> Vec<Ownership> {
        if self.unread.is_empty() && now >= self.next_look {
            self.look(now);
        }
        let mut found = Vec::new();
        if self.unread.is_empty() {
            return found;
        }
        let (start, mut reader) = (Instant::now(), OwnerReader::new(tasks, MOST_THREADS));
        while start.elapsed() < ROUND_BUDGET
            && let Some(thread) = self.unread.pop()
        {
            let sleeper = self.on_locks.get(&thread).filter(|it| it.is_long);
            if let Some((task, sleeper)) = tasks.get(thread).zip(sleeper) {
                found.extend(reader.read(task, Some(sleeper.address)));
            }
        }
        self.next_look.0 += PATIENCE * start.elapsed().as_nanos() as u64;
        found
    }

    fn look(&mut self, now: Time) {
        self.next_look = Time(now.0 + LOOK_INTERVAL_NS);
        let mut any_new = false;
        for sleeper in self.on_locks.values_mut() {
            if !sleeper.is_long && now.since(sleeper.since) >= LONG_SLEEP_NS {
                (sleeper.is_long, any_new) = (true, true);
            }
        }
        if any_new {
            self.unread.extend(self.on_locks.iter().filter(|it| it.1.is_long).map(|it| it.0));
        }
    }
}
