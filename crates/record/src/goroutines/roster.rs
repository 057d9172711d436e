//! The goroutines of one process, and the events about them.

use holdup_stacks::go::{Tier, Wait};
use holdup_stacks::{Order, Orders};
use holdup_trace::{
    Definition, EventKind, FutexCall, FutexOp, GoroutineAct, Place, StackId, Thread, ThreadId,
    Waker,
};
use rustc_hash::FxHashMap;

use crate::tasks::{Task, Tasks};

/// A server starts goroutines without end. Past so many, all that have had one record count as one.
const MAX_NUMBERED: u32 = 30_000;

struct Goroutine {
    id: ThreadId,
    number: Option<u64>,
    sleep: Option<(Wait, Option<FutexCall>)>,
}

/// Where new goroutines and events go.
pub struct Outlet<'a> {
    pub tasks: &'a mut Tasks,
    pub orders: &'a mut Orders,
    pub events: &'a mut Vec<EventKind>,
}

pub struct Roster {
    /// What all have in common.
    template: Thread,
    /// By the address of their records. `None` for one that has only been seen woken.
    all: FxHashMap<u64, Option<Goroutine>>,
    numbered: u32,
}

impl Roster {
    pub fn new(process: Task, tasks: &Tasks) -> Self {
        let thread = tasks.thread(Task { tid: 0, ..process }, "goroutine".into());
        Self {
            template: Thread { command: None, ..thread },
            all: FxHashMap::default(),
            numbered: 0,
        }
    }

    pub fn has_seen(&self, address: u64) -> bool {
        self.all.contains_key(&address)
    }

    fn is_asleep(&self, address: u64) -> bool {
        self.all.get(&address).is_some_and(|it| it.as_ref().is_some_and(|it| it.sleep.is_some()))
    }

    /// The goroutine that has a record now. It is awake.
    pub fn meet(&mut self, (address, number): (u64, u64), out: &mut Outlet) -> ThreadId {
        self.wake(address, |_| Waker::Unknown, out.events);
        let known = self.all.entry(address).or_default();
        if let Some(old) = known.take_if(|it| it.number.is_some_and(|it| it != number)) {
            out.events.push(EventKind::Dismissal(old.id));
        }
        let new = || {
            let (id, number) =
                (out.tasks.new_id(), Some(number).filter(|_| self.numbered < MAX_NUMBERED));
            self.numbered += u32::from(number.is_some());
            out.orders.push(Order::Define(Definition::Thread(id, named(&self.template, number))));
            Goroutine { id, number, sleep: None }
        };
        known.get_or_insert_with(new).id
    }

    /// One that is on its way to sleep can be preempted there.
    pub fn carried(&mut self, goroutine: (u64, u64), thread: ThreadId, out: &mut Outlet) {
        if !self.is_asleep(goroutine.0) {
            let id = self.meet(goroutine, out);
            out.events.push(EventKind::Goroutine(id, GoroutineAct::RunsOn(thread)));
        }
    }

    pub fn sleep(
        &mut self,
        goroutine: (u64, u64),
        wait: Wait,
        place: Place,
        out: &mut Outlet,
    ) -> ThreadId {
        let id = self.meet(goroutine, out);
        if let Some(Some(it)) = self.all.get_mut(&goroutine.0) {
            it.sleep = Some((wait, place.futex));
        }
        id
    }

    /// A goroutine at `stack` has woken the one at `address`. Without one, a timer has.
    pub fn release(
        &mut self,
        address: u64,
        by: Option<(ThreadId, StackId)>,
        events: &mut Vec<EventKind>,
    ) {
        let waker = |(_, call): (_, Option<FutexCall>)| {
            let futex = call.map(|it| FutexCall { op: FutexOp::Wake, ..it });
            let place = |stack| Place { user_stack: Some(stack), futex, ..Place::default() };
            by.map_or(Waker::Interrupt(None), |(id, stack)| Waker::Thread(id, place(stack)))
        };
        self.wake(address, waker, events);
    }

    /// No hook tells of the network's wakeups before that.
    pub fn run(&mut self, address: u64, events: &mut Vec<EventKind>) {
        let waker =
            |(wait, _)| if wait == Wait::Network { Waker::Interrupt(None) } else { Waker::Unknown };
        self.wake(address, waker, events);
    }

    fn wake(
        &mut self,
        address: u64,
        waker: impl FnOnce((Wait, Option<FutexCall>)) -> Waker,
        events: &mut Vec<EventKind>,
    ) {
        if let Some(it) = self.all.entry(address).or_default()
            && let Some(sleep) = it.sleep.take()
        {
            events.push(EventKind::Goroutine(it.id, GoroutineAct::Woken(waker(sleep))));
        }
    }

    /// It is in a system call whose start was not seen.
    pub fn doubt(&mut self, goroutine: (u64, u64), out: &mut Outlet) {
        let usual = std::mem::replace(&mut self.template.has_unseen_waits, true);
        self.meet(goroutine, out);
        self.template.has_unseen_waits = usual;
    }

    /// After `narrow` has left none.
    pub fn start_afresh(&mut self) {
        self.template.has_unseen_waits = false;
        self.all.clear();
    }

    /// Only the tiers up to this one are followed from now on.
    pub fn narrow(&mut self, tier: Option<Tier>, events: &mut Vec<EventKind>) {
        let is_new = !std::mem::replace(&mut self.template.has_unseen_waits, true);
        for known in self.all.values_mut() {
            let is_lost = |it: &mut Goroutine| {
                tier.is_none() || it.sleep.is_some_and(|it| it.0.tier() > tier)
            };
            events.extend(known.take_if(is_lost).map(|it| EventKind::Dismissal(it.id)));
            let renamed = known.iter().filter(|_| is_new);
            events.extend(
                renamed.map(|it| EventKind::Rename(it.id, named(&self.template, it.number))),
            );
        }
    }
}

fn named(template: &Thread, number: Option<u64>) -> Thread {
    let comm = number.map_or(template.comm.clone(), |it| format!("{} {it}", template.comm));
    Thread { comm, ..template.clone() }
}
