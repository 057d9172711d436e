//! Joins futex sleeps into the waits that the program felt, and tells each lock's queue of them.

use holdup_trace::{
    Event, FutexCall, FutexOp, Place, StackId, Tables, TaskState, ThreadId, Time, Waker, What,
};
use rustc_hash::FxHashMap;

use super::LockKind;
use super::blame::History;
use super::instance::{Holds, Instance, Object};
use crate::threads::add;
use crate::{Absence, Ending, Observer, Scope, Wake};

/// A waiter that loses the race is asleep again within this much running, spinning included.
const RETRY_NS: u64 = 100_000;

struct Wait {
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
    /// Others slept when it got the lock, so its very next release cannot go unseen.
    must_wake: bool,
}

#[derive(Default)]
struct Follower {
    wait: Option<Wait>,
    history: History,
}

#[derive(Default)]
pub struct LockTracker {
    pub(super) instances: Vec<Instance>,
    /// How often a thread took a lock at the first stack and released it at the second.
    pub(super) sections: FxHashMap<(StackId, StackId), u64>,
    pub(super) holds: FxHashMap<Object, Holds>,
    by_object: FxHashMap<Object, Vec<usize>>,
    kinds: FxHashMap<(Option<StackId>, FutexOp, bool), LockKind>,
    threads: FxHashMap<ThreadId, Follower>,
    blind_until: Time,
}

impl Observer for LockTracker {
    fn saw(&mut self, event: &Event, scope: &Scope, _: &Tables) {
        match &event.what {
            What::KernelWait(wait) if scope.has_thread(wait.thread) => {
                let start = Time(event.time.0.saturating_sub(wait.wait_ns));
                if start <= scope.until && event.time >= scope.from {
                    let index = self.instance_of(Object::Kernel(wait.lock), wait.kind.into());
                    let site = (wait.place.kernel_stack, wait.place.user_stack);
                    self.instances[index].add_wait(
                        wait.thread,
                        site,
                        scope.clamp(event.time).since(scope.clamp(start)),
                    );
                }
            }
            What::KernelHold(hold)
                if scope.has_thread(hold.thread) && scope.has_time(event.time) =>
            {
                let holds = self.holds.entry(Object::Kernel(hold.lock)).or_default();
                *holds =
                    holds.merge(Holds { count: 1, total_ns: hold.hold_ns, max_ns: hold.hold_ns });
            }
            _ => {}
        }
    }

    fn left(&mut self, absence: &Absence, tables: &Tables) {
        let Some(departure) = absence.departure() else { return };
        let (stack, asleep) = (departure.place.user_stack, departure.state == TaskState::Sleeping);
        let call = departure.place.futex.filter(|call| call.op.sleeps());
        let instance = call.map(|call| self.instance(call, stack, tables));
        let follower = self.threads.entry(absence.thread).or_default();
        follower.history.leave(absence);
        let goes_on = |wait: &mut Wait| {
            (Some(wait.instance), wait.stack) == (instance, stack)
                && (departure.same_call || !asleep)
                && absence.start.since(wait.end) <= RETRY_NS
        };
        if let Some(wait) = follower.wait.take_if(|wait| !goes_on(wait)) {
            close(&mut self.instances, absence.thread, wait);
        }
        if let (Some(instance), None, true) = (instance, &follower.wait, asleep) {
            let (selected, start) = (absence.selected, absence.start);
            let (runnable_ns, queued_ns, queued, absent, must_wake) = Default::default();
            follower.wait = Some(Wait {
                instance,
                stack,
                selected,
                start,
                end: start,
                runnable_ns,
                queued_ns,
                queued,
                absent,
                must_wake,
            });
        }
        let Some(wait) = &mut follower.wait else { return };
        wait.absent = true;
        if asleep {
            let instance = &mut self.instances[wait.instance];
            instance.uses.sleeps += 1;
            instance.uses.sleeps_expecting_two +=
                u64::from(call.is_some_and(|call| call.expects_two));
            instance.threads.entry(absence.thread).or_default().sleeps += 1;
            let stays = absence.wake.is_none();
            wait.queued = stays && wait.selected && absence.start >= self.blind_until;
            if wait.queued {
                instance.queue.join(absence.start);
            } else if stays {
                instance.queue.resume(absence.start);
            }
        }
    }

    fn woken(&mut self, wake: &Wake, sleeper: Option<&Absence>, _: &Tables) {
        let wait = sleeper.and_then(|absence| {
            let follower = self.threads.get_mut(&absence.thread)?;
            follower.history.leave(absence);
            follower.wait.as_mut().filter(|wait| wait.absent)
        });
        let left = wait.map(|wait| (wait.instance, std::mem::take(&mut wait.queued)));
        if let Waker::Thread(holder, place @ Place { futex: Some(call), .. }) = wake.waker
            && !call.op.sleeps()
        {
            let object = left
                .map_or(Object::Futex(call.futex), |(instance, _)| self.instances[instance].object);
            // A word that was not known to be shared has had releases that its queue never saw.
            let is_split = call.op != FutexOp::WakeTwo && object != Object::Futex(call.futex);
            let place = if is_split { Place::default() } else { place };
            self.release(object, holder, place, wake.time);
        }
        if let Some((instance, true)) = left {
            self.instances[instance].queue.leave(wake.time);
        }
    }

    fn returned(&mut self, absence: &Absence, _: &Tables) {
        let follower = self.threads.entry(absence.thread).or_default();
        follower.history.note(absence);
        let timed_out = absence.wake.is_some_and(|wake| matches!(wake.waker, Waker::Interrupt(_)));
        if let Some(wait) = &mut follower.wait {
            let queue = &mut self.instances[wait.instance].queue;
            if std::mem::take(&mut wait.queued) {
                // It has been charged to holders for longer than it is known to have slept.
                if absence.ending == Ending::Lost || absence.end < queue.latest {
                    wait.end = wait.end.max(queue.last_release);
                    queue.reset();
                } else {
                    queue.leave(absence.end);
                }
            }
            queue.resume(absence.end);
            (wait.absent, wait.must_wake) = (false, queue.has_sleepers());
            if absence.ending == Ending::Lost {
                wait.end = wait.end.max(absence.wake.map_or(absence.start, |wake| wake.time));
            } else {
                let runnable_ns = absence.end.since(absence.ready());
                wait.end = wait.end.max(absence.end);
                wait.runnable_ns += if timed_out { 0 } else { runnable_ns };
                if let Ending::Arrived { predecessor: Some(_), .. } = absence.ending {
                    wait.queued_ns += runnable_ns;
                }
            }
        }
        if let Some(wait) = follower
            .wait
            .take_if(|_| timed_out || !matches!(absence.ending, Ending::Arrived { .. }))
        {
            close(&mut self.instances, absence.thread, wait);
        }
        if absence.ending == Ending::Never {
            self.threads.remove(&absence.thread);
        }
    }

    fn blinded(&mut self, until: Time) {
        self.blind_until = self.blind_until.max(until);
        for wait in self.threads.values_mut().filter_map(|follower| follower.wait.as_mut()) {
            let queue = &mut self.instances[wait.instance].queue;
            if std::mem::take(&mut wait.queued) {
                wait.end = wait.end.max(queue.last_release);
            }
            wait.must_wake = false;
            queue.reset();
        }
    }
}

impl LockTracker {
    fn instance(&mut self, call: FutexCall, stack: Option<StackId>, tables: &Tables) -> usize {
        let classify = || LockKind::of(Some(call), tables.frames(stack));
        let kind = *self.kinds.entry((stack, call.op, call.expects_two)).or_insert_with(classify);
        self.instance_of(Object::Futex(call.futex), kind)
    }

    fn instance_of(&mut self, object: Object, kind: LockKind) -> usize {
        let known = self.by_object.entry(object).or_default();
        known.iter().copied().find(|&index| self.instances[index].kind == kind).unwrap_or_else(
            || {
                known.push(self.instances.len());
                self.instances.push(Instance::new(object, kind));
                self.instances.len() - 1
            },
        )
    }

    fn release(&mut self, object: Object, holder: ThreadId, place: Place, now: Time) {
        let follower = self.threads.entry(holder).or_default();
        if let Some(wait) = follower
            .wait
            .take_if(|wait| !wait.absent && self.instances[wait.instance].object == object)
        {
            if let (Some(taken), Some(released), true) =
                (wait.stack, place.user_stack, wait.must_wake)
                && !self.instances[wait.instance].kind.is_event()
            {
                *self.sections.entry((taken, released)).or_default() += 1;
            }
            close(&mut self.instances, holder, wait);
        }
        for &index in self.by_object.get(&object).into_iter().flatten() {
            let instance = &mut self.instances[index];
            let share = instance.threads.entry(holder).or_default();
            instance.uses.releases += 1;
            instance.uses.releases_by_waiters += u64::from(share.sleeps > 0);
            let stack = place.user_stack.filter(|_| instance.queue.is_held());
            let charge =
                stack.map(|stack| (instance.holders.entry(stack).or_default(), &follower.history));
            add(&mut share.caused_ns, instance.queue.release(now, charge));
        }
    }

    /// Closes the waits of the threads that were running when the recording ended.
    pub(super) fn close_all(&mut self) {
        for (thread, follower) in self.threads.drain() {
            follower.wait.into_iter().for_each(|wait| close(&mut self.instances, thread, wait));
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
