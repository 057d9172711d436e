//! The coroutines of one process, and the events about them.

use holdup_stacks::coroutines::{Tier, Wait};
use holdup_stacks::{Order, Orders};
use holdup_trace::{
    CoroutineAct, Definition, EventKind, FutexCall, FutexOp, Place, Scheduler, StackId, Thread,
    ThreadId, Time, Waker,
};
use rustc_hash::FxHashMap;

use crate::tasks::{Task, Tasks};

/// A server starts coroutines without end. Past so many, new ones have no number, and take the place
/// of earlier ones in the trace.
const MAX_NUMBERED: u32 = 30_000;
/// Most runtimes do not say when one ends. Once there are so many, those that are out of use are dropped.
const FIRST_SWEEP: usize = 8192;
/// A coroutine that is still on its thread this long after its hook has not gone to sleep.
const ON_ITS_WAY_NS: u64 = 1_000_000;

/// What a hook knows a coroutine by.
#[derive(Clone, Copy)]
pub struct Handle {
    /// No other living one has it.
    pub address: u64,
    pub number: u64,
}

#[derive(Clone, Copy)]
pub struct Sleep {
    pub wait: Wait,
    pub tier: Tier,
    pub place: Place,
    pub since: Time,
    /// The address of its lock, or 0.
    pub lock: u64,
}

impl Sleep {
    /// Its coroutine may not have left its thread yet.
    pub fn is_fresh(self, now: Time) -> bool {
        now.since(self.since) <= ON_ITS_WAY_NS
    }
}

struct Coroutine {
    id: ThreadId,
    number: Option<u64>,
    sleep: Option<Sleep>,
    is_recent: bool,
    has_slept: bool,
}

/// Where new coroutines and events go.
pub struct Outlet<'a> {
    pub tasks: &'a mut Tasks,
    pub orders: &'a mut Orders,
    pub events: &'a mut Vec<EventKind>,
}

impl Outlet<'_> {
    pub fn tell(&mut self, id: ThreadId, act: CoroutineAct) {
        self.events.push(EventKind::Coroutine(id, act));
    }
}

pub struct Roster {
    /// What all have in common.
    template: Thread,
    /// By their addresses. `None` for a goroutine that has only been seen woken.
    all: FxHashMap<u64, Option<Coroutine>>,
    /// The address of the coroutine that each waker or future wakes.
    tokens: FxHashMap<u64, u64>,
    /// The ids of those without a number that have been dropped.
    spare: Vec<ThreadId>,
    numbered: u32,
    sweep_at: usize,
}

impl Roster {
    pub fn new(process: Task, scheduler: Scheduler, tasks: &Tasks) -> Self {
        let thread = tasks.thread(Task { tid: 0, ..process }, scheduler.noun().into());
        let (all, tokens, spare) = Default::default();
        let template = Thread { command: None, runs_under: scheduler, ..thread };
        Self { template, all, tokens, spare, numbered: 0, sweep_at: FIRST_SWEEP }
    }

    fn is_cooperative(&self) -> bool {
        self.template.runs_under.is_cooperative()
    }

    pub fn has_seen(&self, address: u64) -> bool {
        self.all.contains_key(&address)
    }

    pub fn has_slept(&self, address: u64) -> bool {
        self.all.get(&address).and_then(Option::as_ref).is_some_and(|it| it.has_slept)
    }

    pub fn sleep_of(&self, address: u64) -> Option<Sleep> {
        self.all.get(&address)?.as_ref()?.sleep
    }

    /// The id of a goroutine that is asleep.
    pub fn sleeper(&self, Handle { address, number }: Handle) -> Option<ThreadId> {
        let it = self.all.get(&address)?.as_ref()?;
        (it.sleep.is_some() && it.number.is_none_or(|it| it == number)).then_some(it.id)
    }

    /// It may be asleep.
    pub fn id_of(&mut self, Handle { address, number }: Handle, out: &mut Outlet) -> ThreadId {
        let is_go = !self.is_cooperative();
        let known = self.all.entry(address).or_default();
        if let Some(old) = known.take_if(|it| is_go && it.number.is_some_and(|it| it != number)) {
            out.events.push(EventKind::Dismissal(old.id));
        }
        let new = || {
            // asyncio's own numbers are not at hand.
            let number = if number == 0 { u64::from(self.numbered) + 1 } else { number };
            let number = Some(number).filter(|_| self.numbered < MAX_NUMBERED);
            self.numbered += u32::from(number.is_some());
            let id = self.spare.pop().unwrap_or_else(|| {
                let id = out.tasks.new_id();
                out.orders
                    .push(Order::Define(Definition::Thread(id, named(&self.template, number))));
                id
            });
            Coroutine { id, number, sleep: None, is_recent: true, has_slept: false }
        };
        let it = known.get_or_insert_with(new);
        it.is_recent = true;
        it.id
    }

    /// It is at work on this thread. If it seems asleep, no hook has woken it. So it has only been
    /// ready to sleep, unless that was on a lock, whose waiters can give up unseen.
    pub fn meet(&mut self, handle: Handle, thread: ThreadId, out: &mut Outlet) -> ThreadId {
        let is_cooperative = self.is_cooperative();
        let waker = |id, sleep: Sleep| match sleep.wait {
            Wait::Any if is_cooperative => Waker::Thread(id, Place::default()),
            _ => Waker::Unknown,
        };
        self.wake(handle.address, waker, out);
        let id = self.id_of(handle, out);
        if is_cooperative {
            out.tell(id, CoroutineAct::RunsOn(thread));
        }
        id
    }

    /// A switch or a sample is in it. One that is on its way to sleep can be preempted there.
    pub fn carried(
        &mut self,
        handle: Handle,
        thread: ThreadId,
        now: Time,
        is_sleep: bool,
        out: &mut Outlet,
    ) {
        let goes_on = |it: Sleep| self.is_cooperative() && (is_sleep || !it.is_fresh(now));
        if self.sleep_of(handle.address).is_none_or(goes_on) {
            let id = self.meet(handle, thread, out);
            if !self.is_cooperative() {
                out.tell(id, CoroutineAct::RunsOn(thread));
            }
        }
    }

    /// It has been met.
    pub fn put_to_sleep(&mut self, address: u64, sleep: Sleep) {
        if let Some(Some(it)) = self.all.get_mut(&address) {
            (it.sleep, it.has_slept) = (Some(sleep), true);
        }
    }

    pub fn leave_token(&mut self, token: u64, address: u64) {
        self.tokens.insert(token, address);
    }

    /// The address of the one that an operand stands for.
    pub fn behind(&self, operand: u64) -> Option<u64> {
        if self.is_cooperative() { self.tokens.get(&operand).copied() } else { Some(operand) }
    }

    /// A future is freed soon after its use, and another takes its address.
    pub fn spend_token(&mut self, token: u64) {
        self.tokens.remove(&token);
    }

    /// Someone at `stack` has woken the one at `address`.
    pub fn release(
        &mut self,
        address: u64,
        by: ThreadId,
        stack: Option<StackId>,
        out: &mut Outlet,
    ) {
        let waker = |_, sleep: Sleep| {
            let futex = sleep.place.futex.map(|it| FutexCall { op: FutexOp::Wake, ..it });
            Waker::Thread(by, Place { user_stack: stack, futex, ..Place::default() })
        };
        self.wake(address, waker, out);
    }

    /// Does nothing unless it is asleep.
    pub fn wake(
        &mut self,
        address: u64,
        waker: impl FnOnce(ThreadId, Sleep) -> Waker,
        out: &mut Outlet,
    ) {
        let known = match self.is_cooperative() {
            true => self.all.get_mut(&address),
            false => Some(self.all.entry(address).or_default()),
        };
        if let Some(Some(it)) = known
            && let Some(sleep) = it.sleep.take()
        {
            it.is_recent = true;
            out.tell(it.id, CoroutineAct::Woken(waker(it.id, sleep)));
        }
    }

    /// It has ended, or is out of use.
    pub fn dismiss(&mut self, address: u64, out: &mut Outlet) {
        self.wake(address, |_, _| Waker::Unknown, out);
        match self.all.remove(&address).flatten() {
            Some(Coroutine { id, number: None, .. }) => self.spare.push(id),
            Some(Coroutine { id, .. }) => out.events.push(EventKind::Dismissal(id)),
            None => {}
        }
    }

    /// Drops those that are awake and have not been met since the last time, if there are many.
    pub fn sweep(&mut self, out: &mut Outlet) {
        if !self.is_cooperative() || self.all.len().max(self.tokens.len() / 2) < self.sweep_at {
            return;
        }
        let is_unused =
            |it: &mut Coroutine| it.sleep.is_none() && !std::mem::take(&mut it.is_recent);
        let unused = self
            .all
            .iter_mut()
            .filter_map(|(&address, it)| it.as_mut().is_none_or(is_unused).then_some(address));
        Vec::from_iter(unused).into_iter().for_each(|it| self.dismiss(it, out));
        let all = &self.all;
        self.tokens.retain(|_, address| {
            all.get(address).is_some_and(|it| it.as_ref().is_some_and(|it| it.sleep.is_some()))
        });
        self.sweep_at = FIRST_SWEEP + self.all.len().max(self.tokens.len() / 2) * 5 / 4;
    }

    /// A goroutine is in a system call whose start was not seen.
    pub fn doubt(&mut self, handle: Handle, out: &mut Outlet) {
        let usual = std::mem::replace(&mut self.template.has_unseen_waits, true);
        self.id_of(handle, out);
        self.template.has_unseen_waits = usual;
    }

    /// After `narrow` has left none.
    pub fn start_afresh(&mut self) {
        self.template.has_unseen_waits = false;
        self.all.clear();
        self.tokens.clear();
    }

    /// Only the tiers up to this one are followed from now on.
    pub fn narrow(&mut self, tier: Option<Tier>, events: &mut Vec<EventKind>) {
        let is_new = !std::mem::replace(&mut self.template.has_unseen_waits, true);
        for known in self.all.values_mut() {
            let is_lost = |it: &mut Coroutine| {
                tier.is_none() || it.sleep.is_some_and(|it| Some(it.tier) > tier)
            };
            events.extend(known.take_if(is_lost).map(|it| EventKind::Dismissal(it.id)));
            let renamed = known.iter().filter(|_| is_new);
            events.extend(
                renamed.map(|it| EventKind::Rename(it.id, named(&self.template, it.number))),
            );
        }
        events.extend(self.spare.drain(..).map(EventKind::Dismissal));
    }
}

fn named(template: &Thread, number: Option<u64>) -> Thread {
    let comm = number.map_or(template.comm.clone(), |it| format!("{} {it}", template.comm));
    Thread { comm, ..template.clone() }
}
