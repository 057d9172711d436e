//! Turns what the hooks in one process say into events, in each runtime's own way.

use holdup_stacks::coroutines::{Deed, Hook, Wait};
use holdup_stacks::{Awaited, Orders};
use holdup_trace::{
    CoroutineAct, EventKind, FutexCall, FutexOp, Place, Scheduler, StackId, ThreadId, Time, Waker,
};
use rustc_hash::FxHashMap;

use super::roster::{Handle, Outlet, Roster, Sleep};
use crate::futexes::{Futexes, User};
use crate::probe::CoroutineMessage;
use crate::stacks::UserStacks;
use crate::tasks::{Task, Tasks};

/// The word of all waits that are known only by their stacks.
const NO_OBJECT: u64 = 0;
/// So many of Java's locks, or of Tokio's threads, are remembered.
const MAX_HOLDERS: usize = 1 << 16;

/// What it takes to describe a coroutine's wait.
pub struct Recorder<'a> {
    pub tasks: &'a mut Tasks,
    pub orders: &'a mut Orders,
    pub futexes: &'a mut Futexes,
    pub stacks: &'a mut UserStacks,
    pub events: &'a mut Vec<EventKind>,
}

impl Recorder<'_> {
    pub fn outlet(&mut self) -> Outlet<'_> {
        Outlet { tasks: self.tasks, orders: self.orders, events: self.events }
    }

    pub fn place(&mut self, task: Task, word: Option<u64>, stack: StackId) -> Option<Place> {
        let memory = &mut *self.tasks.memory(task.pid)?.borrow_mut();
        let user = &mut User { task, memory, stacks: self.stacks, orders: self.orders };
        let futex = word.map(|it| FutexCall {
            futex: self.futexes.word(it, false, 0, user),
            op: FutexOp::Wait,
            shared: false,
            expects_two: false,
        });
        Some(Place { user_stack: Some(stack), futex, ..Place::default() })
    }
}

/// A channel's senders and receivers wait for different things, so each side has a word.
pub fn word_of_goroutine(wait: Wait, goroutine: u64, operand: u64) -> Option<u64> {
    match wait {
        Wait::Semaphore | Wait::Condition | Wait::Send => Some(operand),
        Wait::Receive => Some(operand.wrapping_add(8)),
        Wait::Select => Some(goroutine),
        Wait::Timer | Wait::Network | Wait::Any => None,
    }
}

/// One thread's pass through one hook.
#[derive(Clone, Copy)]
pub struct Passage<'p> {
    pub task: Task,
    pub now: Time,
    pub hook: Hook,
    pub raw: &'p CoroutineMessage,
    pub stack: Option<StackId>,
}

impl Passage<'_> {
    fn current(&self) -> Option<Handle> {
        (self.raw.coroutine != 0)
            .then_some(Handle { address: self.raw.coroutine, number: self.raw.number })
    }
}

pub struct Deeds {
    scheduler: Scheduler,
    pub roster: Roster,
    /// Who was last known to hold each of Java's locks.
    holders: FxHashMap<u64, ThreadId>,
    workers: FxHashMap<ThreadId, Worker>,
}

/// One of Tokio's threads.
#[derive(Default)]
struct Worker {
    /// Its own loop is a task too, which blocks and never awaits.
    own_task: u64,
    /// The task that has just ended on it, whose joiner it wakes next.
    ended: Option<Handle>,
}

impl Deeds {
    pub fn new(process: Task, scheduler: Scheduler, tasks: &Tasks) -> Self {
        Self {
            scheduler,
            roster: Roster::new(process, scheduler, tasks),
            holders: FxHashMap::default(),
            workers: FxHashMap::default(),
        }
    }

    /// The thread's next switch or sample is in this one.
    pub fn carried(
        &mut self,
        handle: Handle,
        thread: ThreadId,
        now: Time,
        is_sleep: bool,
        out: &mut Outlet,
    ) {
        if self.scheduler == Scheduler::Tokio && is_sleep && !self.roster.has_slept(handle.address)
        {
            self.worker(thread).own_task = handle.address;
        }
        // A virtual thread is on its carrier a moment before the hook says that its wait is over.
        if self.scheduler == Scheduler::Loom
            && self.roster.sleep_of(handle.address).is_some_and(|it| !it.is_fresh(now))
        {
            self.resume(handle, thread, out);
        }
        if !self.is_a_threads_own(handle, thread) {
            self.roster.carried(handle, thread, now, is_sleep, out);
        }
    }

    fn worker(&mut self, thread: ThreadId) -> &mut Worker {
        if self.workers.len() >= MAX_HOLDERS {
            self.workers.clear();
        }
        self.workers.entry(thread).or_default()
    }

    fn is_a_threads_own(&self, handle: Handle, thread: ThreadId) -> bool {
        self.workers.get(&thread).is_some_and(|it| it.own_task == handle.address)
            && !self.roster.has_slept(handle.address)
    }

    /// It stays until the thread does something else.
    fn end(&mut self, it: Passage, out: &mut Outlet) {
        let ended =
            self.roster.behind(it.raw.operand).map(|address| Handle { address, number: address });
        self.roster.spend_token(it.raw.operand);
        ended.into_iter().for_each(|ended| _ = self.roster.meet(ended, it.task.id, out));
        *self.worker(it.task.id) = Worker { own_task: it.raw.coroutine, ended };
    }

    pub fn take(&mut self, it: Passage, to: &mut Recorder) -> Option<()> {
        let ended = self.workers.get_mut(&it.task.id).and_then(|it| it.ended.take());
        let outcome = self.act(it, ended, to);
        ended.into_iter().for_each(|it| self.roster.dismiss(it.address, &mut to.outlet()));
        outcome
    }

    fn act(&mut self, it: Passage, ended: Option<Handle>, to: &mut Recorder) -> Option<()> {
        match it.hook.deed {
            Deed::Sleeps(wait) => self.sleep(wait, it, to)?,
            Deed::Wakes => self.wake(it, ended, &mut to.outlet()),
            Deed::Resumes => self.resume(it.current()?, it.task.id, &mut to.outlet()),
            // No hook tells of the network's wakeups before that.
            Deed::Runs => {
                let waker = |_, it: Sleep| {
                    if it.wait == Wait::Network { Waker::Interrupt(None) } else { Waker::Unknown }
                };
                self.roster.wake(it.raw.operand, waker, &mut to.outlet());
            }
            Deed::AwaitsEnd => self.await_end(it, &mut to.outlet())?,
            Deed::Ends => self.end(it, &mut to.outlet()),
        }
        Some(())
    }

    fn sleep(&mut self, wait: Wait, it: Passage, to: &mut Recorder) -> Option<()> {
        let (current, Passage { task, now, raw, .. }) = (it.current()?, it);
        let (is_asleep, stack) = (self.roster.sleep_of(current.address), it.stack?);
        let lock = self.lock(wait, it, to);
        if matches!(self.scheduler, Scheduler::Tokio | Scheduler::Asyncio) {
            self.roster.leave_token(raw.operand, current.address);
        }
        // One of Tokio's tasks leaves a waker with each thing that it waits for. A lock counts most.
        let is_addition =
            self.scheduler == Scheduler::Tokio && wait == Wait::Any && is_asleep.is_some();
        if is_addition && is_asleep.is_some_and(|it| it.wait != Wait::Any) {
            return None;
        }
        let word = match self.scheduler {
            Scheduler::Go => word_of_goroutine(wait, raw.coroutine, raw.operand),
            _ => Some(lock.unwrap_or(NO_OBJECT)),
        };
        let (place, out) = (to.place(task, word, stack)?, &mut to.outlet());
        let id = if is_addition {
            self.roster.id_of(current, out)
        } else {
            self.roster.meet(current, task.id, out)
        };
        if self.scheduler == Scheduler::Asyncio {
            self.await_end(it, out);
        }
        let sleep = Sleep { wait, tier: it.hook.tier, place, since: now, lock: lock.unwrap_or(0) };
        self.roster.put_to_sleep(current.address, sleep);
        out.tell(id, CoroutineAct::Sleeps(place));
        if let Some(lock) = lock.filter(|_| self.scheduler == Scheduler::Loom) {
            let owner = self.java_owner(it, out)?;
            if self.holders.len() >= MAX_HOLDERS {
                self.holders.clear();
            }
            self.holders.insert(lock, owner);
            out.tell(id, CoroutineAct::WaitsForOwner(owner));
        }
        Some(())
    }

    /// The address of the lock or queue that it waits for, in a runtime other than Go.
    fn lock(&self, wait: Wait, Passage { task, raw, .. }: Passage, to: &Recorder) -> Option<u64> {
        (raw.object != 0).then_some(())?;
        let memory = &mut *to.tasks.memory(task.pid)?.borrow_mut();
        let is_lock = match self.scheduler {
            Scheduler::Go | Scheduler::Tokio => wait == Wait::Semaphore,
            Scheduler::Asyncio => memory.host.awaits_itself(raw.nature),
            Scheduler::Loom => {
                let awaited = Awaited { address: raw.object, class: raw.nature, is_monitor: false };
                raw.nature == 0 || memory.java.lock(task, awaited, &memory.host).is_some()
            }
        };
        is_lock.then_some(raw.object)
    }

    /// A monitor has only a number, which can be any thread's.
    fn java_owner(
        &mut self,
        Passage { task, raw, .. }: Passage,
        out: &mut Outlet,
    ) -> Option<ThreadId> {
        if raw.operand != 0 {
            let memory = &mut *out.tasks.memory(task.pid)?.borrow_mut();
            return Some(out.tasks.by_tid(memory.java.with_record(raw.operand, &memory.host)?)?.id);
        }
        let is_virtual = raw.other != 0 && (raw.nature != 0 || self.roster.has_seen(raw.other));
        is_virtual.then(|| self.roster.id_of(Handle { address: raw.other, number: raw.other }, out))
    }

    fn await_end(&mut self, it: Passage, out: &mut Outlet) -> Option<()> {
        let (current, other) = (it.current()?, Some(it.raw.other).filter(|&other| other != 0)?);
        let [own, other] =
            [current, Handle { address: other, number: 0 }].map(|it| self.roster.id_of(it, out));
        (own != other).then(|| out.tell(own, CoroutineAct::AwaitsEndOf(other)))
    }

    fn wake(&mut self, it: Passage, ended: Option<Handle>, out: &mut Outlet) {
        let Some(address) = self.roster.behind(it.raw.operand) else {
            if self.scheduler == Scheduler::Tokio {
                out.tell(it.task.id, CoroutineAct::EndsUnseenSleep);
            }
            return;
        };
        if self.scheduler == Scheduler::Asyncio {
            self.roster.spend_token(it.raw.operand);
        }
        let is_own = it.current().is_none_or(|current| self.is_a_threads_own(current, it.task.id));
        match if is_own { ended } else { it.current() } {
            // One of Go's timers has no goroutine.
            None if self.scheduler == Scheduler::Go => {
                self.roster.wake(address, |_, _| Waker::Interrupt(None), out)
            }
            None => self.roster.release(address, it.task.id, it.stack, out),
            Some(_)
                if self.scheduler != Scheduler::Go && self.roster.sleep_of(address).is_none() => {}
            Some(current) => {
                let by = self.roster.meet(current, it.task.id, out);
                self.roster.release(address, by, it.stack, out);
            }
        }
    }

    /// A virtual thread that comes out of a wait for a lock takes that, or sleeps again and names its
    /// owner. So the one who was known to hold it has released it.
    fn resume(&mut self, current: Handle, thread: ThreadId, out: &mut Outlet) {
        let (is_known, sleep) =
            (self.roster.has_seen(current.address), self.roster.sleep_of(current.address));
        if !is_known && self.scheduler != Scheduler::Tokio {
            out.tell(thread, CoroutineAct::EndsUnseenSleep);
        }
        let id = self.roster.id_of(current, out);
        let lock =
            sleep.map(|it| it.lock).filter(|&it| it != 0 && self.scheduler == Scheduler::Loom);
        match lock
            .and_then(|it| Some(std::mem::replace(self.holders.get_mut(&it)?, id)))
            .filter(|&it| it != id)
        {
            Some(holder) => self.roster.release(current.address, holder, None, out),
            None => self.roster.wake(current.address, |_, _| Waker::Unknown, out),
        }
        out.tell(id, CoroutineAct::ResumesOn(thread));
    }
}

#[cfg(test)]
mod tests {
    use holdup_stacks::coroutines::Tier;

    use super::*;

    #[test]
    fn a_virtual_thread_that_is_preempted_as_it_resumes_has_waited_for_its_holder() {
        let (mut tasks, mut orders, mut events) = Default::default();
        let out = &mut Outlet { tasks: &mut tasks, orders: &mut orders, events: &mut events };
        let [carrier, holder] = [out.tasks.new_id(), out.tasks.new_id()];
        let process = Task { id: carrier, pid: 1, tid: 1, ppid: None };
        let mut deeds = Deeds::new(process, Scheduler::Loom, out.tasks);
        let (waiter, lock) = (Handle { address: 24, number: 24 }, 0x1000);
        let id = deeds.roster.meet(waiter, carrier, out);
        let place = Place::default();
        let sleep = Sleep { wait: Wait::Any, tier: Tier::Locks, place, since: Time(0), lock };
        deeds.roster.put_to_sleep(waiter.address, sleep);
        deeds.holders.insert(lock, holder);
        out.events.clear();

        deeds.carried(waiter, carrier, Time(50_000), false, out);
        assert!(out.events.is_empty(), "it is still on its way to sleep");
        deeds.carried(waiter, carrier, Time(60_000_000), false, out);
        let woken = CoroutineAct::Woken(Waker::Thread(holder, place));
        assert_eq!(out.events[0], EventKind::Coroutine(id, woken));
    }
}
