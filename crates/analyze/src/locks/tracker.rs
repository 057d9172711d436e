//! Joins futex sleeps into the waits that the program felt, and tells each lock's queue of them.

use holdup_trace::{
    Event, FutexCall, FutexOp, HoldTotals, KernelWait, MeasuredLock, Place, StackId, Tables,
    TaskState, ThreadId, Time, Waker, What,
};
use rustc_hash::FxHashMap;

use super::LockKind;
use super::blame::Charge;
use super::figures::Holds;
use super::instance::{Instance, Instances, Object, Site};
use super::kernel::KernelLocks;
use super::primitive::{Primitives, Word, plain};
use super::spinning::Spinning;
use crate::threads::add;
use crate::{Absence, Ending, Observer, Scope, Wake, sites};

/// A waiter that loses the race is asleep again within this much running, spinning included.
const RETRY_NS: u64 = 100_000;

/// A thread that releases a lock this soon after getting one is taken to release that one.
const PROMPT_NS: u64 = 500_000;

#[derive(Default)]
struct Wait {
    /// The holder that is most to blame for it.
    releaser: Option<StackId>,
    instance: usize,
    stack: Option<StackId>,
    selected: bool,
    start: Time,
    /// The latest return to a CPU.
    end: Time,
    runnable_ns: u64,
    queued_ns: u64,
    /// It is one of the queue's sleepers.
    queued: bool,
    /// The current absence is a part of it.
    absent: bool,
    /// It only sees a handover through, so no hold causes it.
    passive: bool,
    /// Others slept when it got the lock, so its very next release cannot go unseen.
    must_wake: bool,
}

#[derive(Default)]
struct Follower {
    wait: Option<Wait>,
    slept_until: Time,
}

#[derive(Default)]
pub struct LockTracker {
    pub(super) instances: Instances,
    /// How often a thread took a lock at the first stack and released it at the second.
    pub(super) sections: FxHashMap<(StackId, StackId), u64>,
    primitives: Primitives,
    /// The instance that each kind of call sleeps on, and whether it is passive.
    sleeps_on: FxHashMap<(FutexCall, Option<StackId>), (usize, bool)>,
    /// Whether two stacks are in the same function of the program, if they have names.
    same_function: FxHashMap<(StackId, StackId), Option<bool>>,
    threads: FxHashMap<ThreadId, Follower>,
    kernel: KernelLocks,
    spinning: Spinning,
    blind_until: Time,
    /// What the latest wakeup released.
    pub(crate) release: Option<Release>,
}

#[derive(Clone, Copy)]
pub(crate) struct Release {
    pub lock: usize,
    /// `None` if the holder is not known.
    pub site: Option<StackId>,
    /// Before this, the releaser was itself waiting for the lock.
    pub since: Time,
}

/// The wait that a thread's present sleep is a part of.
#[derive(Clone, Copy)]
pub(crate) struct Sleep {
    pub instance: usize,
    pub lock: usize,
    pub kind: LockKind,
    pub polls: bool,
    pub passive: bool,
    pub since: Time,
}

impl Observer for LockTracker {
    fn saw(&mut self, event: &Event, scope: &Scope, tables: &Tables) {
        let is_asked_for = |thread| scope.has_thread(thread) && scope.has_time(event.time);
        match &event.what {
            What::KernelWait(wait) => {
                self.kernel.waited(wait, event.time, scope, &mut self.instances, tables)
            }
            What::KernelSpins(spins) => {
                spins.waits().for_each(|wait| {
                    self.kernel.waited(&wait, event.time, scope, &mut self.instances, tables)
                });
            }
            What::KernelHold(hold) if is_asked_for(hold.thread) => {
                let holds = Holds {
                    count: 1,
                    total_ns: hold.hold_ns,
                    max_ns: hold.hold_ns,
                    ..Holds::default()
                };
                self.add_holds(Object::Kernel(hold.lock), LockKind::Unknown, &holds, tables);
            }
            // They are sums over all threads and the whole recording.
            What::HoldTotals(totals) if scope.is_everything() => self.add_totals(totals, tables),
            What::Sample(sample) if is_asked_for(sample.thread) => {
                let slept_until =
                    self.threads.get(&sample.thread).map_or(Time(0), |it| it.slept_until);
                self.spinning.sampled(
                    sample,
                    (event.time, slept_until),
                    &mut self.primitives,
                    &mut self.instances,
                    tables,
                );
            }
            _ => {}
        }
    }

    fn left(&mut self, absence: &Absence, tables: &Tables) {
        let Some(departure) = absence.departure() else { return };
        self.spinning.left(absence, &mut self.instances);
        let (stack, asleep) = (departure.place.user_stack, departure.state == TaskState::Sleeping);
        let call = departure.place.futex.filter(|call| call.op.sleeps());
        let (instance, passive) = call.map(|call| self.instance(call, stack, tables)).unzip();
        let follower = self.threads.entry(absence.thread).or_default();

        let goes_on = |wait: &mut Wait| {
            let Some((old, new)) =
                instance.map(|new| (&self.instances.all[wait.instance], &self.instances.all[new]))
            else {
                return false;
            };
            // One that polls goes through a whole call each time, on one word or another.
            let is_same_call =
                new.primitive.polls || wait.stack == stack && (departure.same_call || !asleep);
            (old.lock, old.primitive.kind) == (new.lock, new.primitive.kind)
                && is_same_call
                && absence.start.since(wait.end) <= RETRY_NS
        };
        if let Some(wait) = follower.wait.take_if(|wait| !goes_on(wait)) {
            close(&mut self.instances.all, absence.thread, wait);
        }
        let is_retry = follower.wait.is_some();
        if let (Some((instance, passive)), false, true) = (instance.zip(passive), is_retry, asleep)
        {
            let (selected, start) = (absence.selected, absence.start);
            follower.wait = Some(Wait {
                instance,
                stack,
                selected,
                start,
                end: start,
                passive,
                ..Wait::default()
            });
        }
        let Some(wait) = &mut follower.wait else { return };
        if wait.passive && passive == Some(false) {
            wait.stack = stack;
        }
        (wait.absent, wait.passive) = (true, passive == Some(true));
        if asleep {
            let instance = &mut self.instances.all[wait.instance];
            instance.uses.sleeps += 1;
            instance.uses.sleeps_expecting_two +=
                u64::from(call.is_some_and(|call| call.expects_two));
            instance.threads.entry(absence.thread).or_default().sleeps += 1;
            let (stays, lock) = (absence.wake.is_none() && !wait.passive, instance.lock);
            wait.queued = stays && wait.selected && absence.start >= self.blind_until;
            if wait.queued {
                instance.queue.join(absence.start, is_retry);
            }
            if stays {
                self.instances.each_part(lock, |part| part.queue.resume(absence.start));
            }
        }
    }

    fn woken(&mut self, wake: &Wake, sleeper: Option<&Absence>, tables: &Tables) {
        self.release = None;
        let wait = sleeper.and_then(|it| {
            self.threads.get_mut(&it.thread)?.wait.as_mut().filter(|wait| wait.absent)
        });
        let left = wait.map(|wait| (wait.instance, std::mem::take(&mut wait.queued), wait.passive));
        match wake.waker {
            Waker::Thread(holder, place @ Place { futex: Some(call), .. }) if !call.op.sleeps() => {
                let (own, woken) = (
                    self.instances.lock_of(Object::Futex(call.futex)),
                    left.map(|it| &self.instances.all[it.0]),
                );
                // A word that was not known to be shared has had releases that its queue never saw.
                let is_split = woken.is_some_and(|it| it.futex().is_some() && own != Some(it.lock))
                    && call.op != FutexOp::WakeTwo;
                let is_release = left
                    .map_or(own.is_some_and(|it| !self.is_polled(it)), |(.., passive)| !passive);
                if let Some(lock) = woken.map(|it| it.lock).or(own).filter(|_| is_release) {
                    let blamed = self.release(
                        lock,
                        holder,
                        if is_split { Place::default() } else { place },
                        wake.time,
                        tables,
                    );
                    if let Some(wait) =
                        sleeper.and_then(|it| self.threads.get_mut(&it.thread)?.wait.as_mut())
                    {
                        wait.releaser = blamed;
                    }
                }
            }
            Waker::Thread(holder, place) => {
                sleeper
                    .into_iter()
                    .for_each(|it| self.kernel.woken(it.thread, wake.time, holder, place, tables));
            }
            _ => {}
        }
        if let Some((instance, true, _)) = left {
            let Instance { queue, primitive, .. } = &mut self.instances.all[instance];
            match wake.waker {
                Waker::Interrupt(_) if primitive.polls => queue.pause(wake.time),
                _ => queue.leave(wake.time),
            }
        }
    }

    fn returned(&mut self, absence: &Absence, tables: &Tables) {
        self.spinning.returned(absence, &mut self.instances, tables);
        let follower = self.threads.entry(absence.thread).or_default();
        if absence.state() != TaskState::Runnable {
            follower.slept_until = absence.end;
        }
        let mut is_over = !matches!(absence.ending, Ending::Arrived { .. });
        if let Some(wait) = &mut follower.wait {
            let timed_out =
                absence.wake.is_some_and(|wake| matches!(wake.waker, Waker::Interrupt(_)));
            let Instance { queue, primitive, lock, .. } = &mut self.instances.all[wait.instance];
            let gave_up = timed_out && !primitive.polls;
            if std::mem::take(&mut wait.queued) {
                // It has been charged to holders for longer than it is known to have slept.
                if absence.ending == Ending::Lost || absence.end < queue.latest {
                    wait.end = wait.end.max(queue.last_release);
                    queue.reset();
                } else {
                    queue.leave(absence.end);
                }
            }
            (wait.absent, wait.must_wake, is_over) =
                (false, queue.has_sleepers(), is_over || gave_up);
            let lock = *lock;
            self.instances.each_part(lock, |part| part.queue.resume(absence.end));
            if absence.ending == Ending::Lost {
                wait.end = wait.end.max(absence.wake.map_or(absence.start, |wake| wake.time));
            } else {
                let runnable_ns = absence.end.since(absence.ready());
                wait.end = wait.end.max(absence.end);
                wait.runnable_ns += if gave_up {
                    0
                } else if wait.passive {
                    absence.end.since(absence.start)
                } else {
                    runnable_ns
                };
                if let (Ending::Arrived { predecessor: Some(_), .. }, false) =
                    (absence.ending, absence.throttled)
                {
                    wait.queued_ns += runnable_ns;
                }
            }
        }
        if let Some(wait) = follower.wait.take_if(|_| is_over) {
            close(&mut self.instances.all, absence.thread, wait);
        }
        if absence.ending == Ending::Never {
            self.threads.remove(&absence.thread);
            self.kernel.forget(absence.thread);
        }
    }

    fn blinded(&mut self, until: Time) {
        self.blind_until = self.blind_until.max(until);
        self.kernel.blinded();
        for wait in self.threads.values_mut().filter_map(|follower| follower.wait.as_mut()) {
            let queue = &mut self.instances.all[wait.instance].queue;
            if std::mem::take(&mut wait.queued) {
                wait.end = wait.end.max(queue.last_release);
            }
            wait.must_wake = false;
            queue.reset();
        }
    }
}

impl LockTracker {
    pub(crate) fn sleep_of(&self, thread: ThreadId) -> Option<Sleep> {
        let wait = self.threads.get(&thread)?.wait.as_ref().filter(|wait| wait.absent)?;
        let Instance { lock, primitive, .. } = self.instances.all[wait.instance];
        Some(Sleep {
            instance: wait.instance,
            lock,
            kind: primitive.kind,
            polls: primitive.polls,
            passive: wait.passive,
            since: wait.start,
        })
    }

    pub(crate) fn is_contention(&self, instance: usize) -> bool {
        self.instances.all[instance].seems_a_lock()
    }

    pub(crate) fn kernel_instance(&mut self, wait: &KernelWait, tables: &Tables) -> usize {
        self.instances.get(Object::Kernel(wait.lock), plain(wait.kind.into()), tables)
    }

    /// The holds that ended at this site, if any have been charged.
    pub(crate) fn charge(&mut self, instance: usize, site: Site) -> Option<&mut Charge> {
        self.instances.all[instance].holders.get_mut(&site)
    }

    /// The lock's memory says that this thread has had it throughout a wait that is still open.
    pub(crate) fn add_owner(&mut self, instance: usize, owner: ThreadId, ns: u64) {
        let instance = &mut self.instances.all[instance];
        instance.owners.entry(owner).or_default().add_wait(ns);
        add(&mut instance.threads.entry(owner).or_default().caused_ns, ns);
    }

    fn instance(
        &mut self,
        call: FutexCall,
        stack: Option<StackId>,
        tables: &Tables,
    ) -> (usize, bool) {
        *self.sleeps_on.entry((call, stack)).or_insert_with(|| {
            let primitive = self.primitives.of(Some(call), stack, tables);
            let object = match (primitive.word, stack) {
                (Word::Parked, Some(stack)) => {
                    Object::Site(tables.futex(call.futex).map_or(0, |it| it.pid), stack)
                }
                _ => Object::Futex(call.futex),
            };
            (self.instances.get(object, primitive, tables), primitive.word == Word::Handover)
        })
    }

    fn is_polled(&self, lock: usize) -> bool {
        self.instances.parts[lock]
            .first()
            .is_some_and(|&part| self.instances.all[part].primitive.polls)
    }

    fn add_totals(&mut self, totals: &HoldTotals, tables: &Tables) {
        let (object, kind) = match totals.lock {
            MeasuredLock::Mutex(id) => (Object::Futex(id), LockKind::Mutex),
            MeasuredLock::ReadLock(id) => (Object::Futex(id), LockKind::ReadLock),
            MeasuredLock::WriteLock(id) => (Object::Futex(id), LockKind::WriteLock),
            MeasuredLock::Spinlock(id) => (Object::Futex(id), LockKind::Spinlock),
            MeasuredLock::Kernel(id, kind) => (Object::Kernel(id), kind.into()),
        };
        let HoldTotals {
            lives,
            acquisitions: count,
            contended,
            hold_ns: total_ns,
            max_hold_ns: max_ns,
            ..
        } = *totals;
        self.add_holds(
            object,
            kind,
            &Holds { count, contended, total_ns, max_ns, lives, holders: totals.holders.clone() },
            tables,
        );
    }

    fn add_holds(&mut self, object: Object, kind: LockKind, holds: &Holds, tables: &Tables) {
        let index = self.instances.get(object, plain(kind), tables);
        self.instances.all[index].holds.get_or_insert_default().merge(holds);
    }

    /// Returns the stack that it blames most.
    fn release(
        &mut self,
        lock: usize,
        holder: ThreadId,
        place: Place,
        now: Time,
        tables: &Tables,
    ) -> Option<StackId> {
        let relayed = self.relayed(lock, holder, place, now, tables);
        let follower = self.threads.entry(holder).or_default();
        let is_own = |wait: &mut Wait| {
            !wait.absent && (relayed.is_some() || self.instances.all[wait.instance].lock == lock)
        };
        if let Some(wait) = follower.wait.take_if(is_own) {
            if let (Some(taken), Some(released), true) =
                (wait.stack, place.user_stack, wait.must_wake)
                && !self.instances.all[wait.instance].primitive.kind.is_event()
            {
                *self.sections.entry((taken, released)).or_default() += 1;
            }
            close(&mut self.instances.all, holder, wait);
        }
        let (since, predecessor) = relayed.unwrap_or_default();
        self.release = Some(Release { lock, site: place.user_stack, since });
        let mut blamed = place.user_stack;
        self.instances.each_part(lock, |instance| {
            let share = instance.threads.entry(holder).or_default();
            instance.uses.releases += 1;
            instance.uses.releases_by_waiters += u64::from(share.sleeps > 0);
            share.releases += 1;
            let (is_held, inherited_ns) =
                (instance.queue.is_held(now, RETRY_NS), instance.queue.cost_at(since));
            if is_held && predecessor.is_some() {
                add(
                    &mut instance.holders.entry((None, predecessor)).or_default().caused_ns,
                    inherited_ns,
                );
            }
            let stack = place.user_stack.filter(|_| is_held);
            let charge =
                stack.map(|stack| instance.holders.entry((None, Some(stack))).or_default());
            let caused_ns = instance.queue.release(since, now, charge);
            add(&mut share.caused_ns, caused_ns);
            blamed = if inherited_ns > caused_ns { predecessor } else { blamed };
        });
        blamed
    }

    /// Where locks are known only by site, the releaser may have waited for this same lock at
    /// another. Then it has had the lock only since that wait ended, and its own releaser before.
    fn relayed(
        &mut self,
        lock: usize,
        holder: ThreadId,
        place: Place,
        now: Time,
        tables: &Tables,
    ) -> Option<(Time, Option<StackId>)> {
        let other = self.instances.all[*self.instances.parts[lock].first()?].primitive;
        if other.word != Word::Parked || other.kind.is_event() {
            return None;
        }
        let wait = self.threads.get(&holder)?.wait.as_ref().filter(|it| !it.absent)?;
        let own = &self.instances.all[wait.instance];
        let is_alike =
            own.primitive.word == Word::Parked && own.primitive.kind.goes_with(other.kind);
        let (taken, released) =
            wait.stack.zip(place.user_stack).filter(|_| is_alike && own.lock != lock)?;
        let function = |stack| {
            sites::spot(Some(stack), tables)
                .filter(|it| !sites::is_anonymous_code(&it.frame))?
                .frame
                .function
        };
        let is_same = *self
            .same_function
            .entry((taken, released))
            .or_insert_with(|| Some(function(taken)? == function(released)?));
        let is_sure = is_same == Some(true) || now.since(wait.end) <= PROMPT_NS;
        (is_same != Some(false)).then_some((wait.end, wait.releaser.filter(|_| is_sure)))
    }

    /// Closes the waits of the threads that were running when the recording ended.
    pub(super) fn close_all(&mut self) {
        self.spinning.finish(&mut self.instances);
        for (thread, follower) in self.threads.drain() {
            follower.wait.into_iter().for_each(|wait| close(&mut self.instances.all, thread, wait));
        }
    }
}

fn close(instances: &mut [Instance], thread: ThreadId, wait: Wait) {
    let ns = wait.end.since(wait.start);
    if !wait.selected || ns == 0 {
        return;
    }
    let instance = &mut instances[wait.instance];
    instance.add_wait(thread, (None, wait.stack), ns);
    add(&mut instance.runnable_ns, wait.runnable_ns);
    add(&mut instance.queued_ns, wait.queued_ns);
}
