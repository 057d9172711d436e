//! Waiting that burns CPU time, estimated from samples: spin loops, and futex calls that fail at
//! once.

use holdup_trace::{Sample, StackId, Tables, TaskState, ThreadId, Time};
use rustc_hash::FxHashMap;

use super::LockKind;
use super::instance::{Instances, Object};
use super::primitive::{Primitives, Word, plain};
use crate::Absence;
use crate::threads::add;

/// A sample this close to a sleep is of the way into or out of it, which is no storm.
const NEAR_SLEEP_NS: u64 = 15_000;
/// So is any in a briefer run than this, which the sample itself has stretched.
const BRIEF_RUN_NS: u64 = 100_000;
/// A spin loop's instructions are this close together.
const LOOP_BYTES: u64 = 24;

#[derive(Clone, Copy)]
struct Sighting {
    instance: usize,
    stack: Option<StackId>,
    time: Time,
    awake_since: Time,
    ns: u64,
    is_sure: bool,
    /// The thread's previous sample was not of this lock.
    is_first: bool,
}

#[derive(Default)]
pub(super) struct Spinning {
    /// Each thread's latest sample if it was spinning, and whether that is yet to be counted.
    latest: FxHashMap<ThreadId, (Sighting, bool)>,
}

impl Spinning {
    /// `slept_until` is when the thread last came back from a sleep.
    pub fn sampled(
        &mut self,
        sample: &Sample,
        (time, slept_until): (Time, Time),
        primitives: &mut Primitives,
        instances: &mut Instances,
        tables: &Tables,
    ) {
        let before = self.settle(sample.thread, instances);
        self.latest.remove(&sample.thread);
        let (stack, call) =
            (sample.place.user_stack, sample.place.futex.filter(|it| it.op.sleeps()));
        if sample.spin.is_none() && call.is_none() {
            return;
        }
        let primitive = match primitives.of(call, stack, tables) {
            unknown if unknown.kind == LockKind::Futex && call.is_none() => {
                plain(LockKind::Spinlock)
            }
            known => known,
        };
        let is_spinlock = primitive.kind == LockKind::Spinlock;
        let pid = tables.thread(sample.thread).map_or(0, |it| it.pid);
        let object = match (call.map(|it| it.futex).or(sample.spin.and_then(|it| it.word)), stack) {
            _ if primitive.word == Word::Parked
                || !is_spinlock && time.since(slept_until) < NEAR_SLEEP_NS =>
            {
                return;
            }
            (Some(word), _) => Object::Futex(word),
            (None, Some(stack)) if is_spinlock => Object::Site(pid, stack),
            (None, _) => return,
        };
        let instance = instances.get(object, primitive, tables);
        let (is_sure, is_first) =
            (sample.spin.is_none_or(|it| it.paused), before != Some(instance));
        self.latest.insert(
            sample.thread,
            (
                Sighting {
                    instance,
                    stack,
                    time,
                    awake_since: slept_until,
                    ns: sample.period_ns,
                    is_sure,
                    is_first,
                },
                true,
            ),
        );
    }

    pub fn left(&mut self, absence: &Absence, instances: &mut Instances) {
        let Some((sighting, _)) = self.latest.get(&absence.thread) else { return };
        if absence.state() != TaskState::Runnable {
            let is_spinlock = instances.all[sighting.instance].primitive.kind == LockKind::Spinlock;
            let is_storm = absence.start.since(sighting.time) >= NEAR_SLEEP_NS
                && absence.start.since(sighting.awake_since) >= BRIEF_RUN_NS;
            if is_spinlock || is_storm {
                self.settle(absence.thread, instances);
            }
            self.latest.remove(&absence.thread);
        }
    }

    /// A thread that is preempted in the loop goes on waiting for the lock.
    pub fn returned(&mut self, absence: &Absence, instances: &mut Instances, tables: &Tables) {
        let Some(&(sighting, _)) = self.latest.get(&absence.thread) else { return };
        let (instance, stack) = (
            &mut instances.all[sighting.instance],
            absence.departure().and_then(|it| it.place.user_stack),
        );
        let innermost =
            |stack| tables.frames(stack).next().map(|frame| (frame.module, frame.offset));
        if let Some(((module, offset), (loop_module, loop_offset))) =
            innermost(stack).zip(innermost(sighting.stack))
            && instance.primitive.kind == LockKind::Spinlock
            && module == loop_module
            && offset.abs_diff(loop_offset) <= LOOP_BYTES
            && let Some(ns) = absence.off_ns().filter(|_| absence.selected)
        {
            add(&mut instance.queued_ns, ns);
            count(
                absence.thread,
                Sighting { ns, is_sure: false, is_first: false, ..sighting },
                instances,
            );
        }
    }

    pub fn finish(&mut self, instances: &mut Instances) {
        let uncounted = self.latest.drain().filter(|(_, (_, is_open))| *is_open);
        uncounted.for_each(|(thread, (sighting, _))| count(thread, sighting, instances));
    }

    /// Counts the thread's latest sample, and returns its lock.
    fn settle(&mut self, thread: ThreadId, instances: &mut Instances) -> Option<usize> {
        let (sighting, is_open) = self.latest.get_mut(&thread)?;
        if std::mem::take(is_open) {
            count(thread, *sighting, instances);
        }
        Some(sighting.instance)
    }
}

fn count(thread: ThreadId, sighting: Sighting, instances: &mut Instances) {
    let instance = &mut instances.all[sighting.instance];
    let (waits, share) = (
        instance.waiters.entry((None, sighting.stack)).or_default(),
        instance.threads.entry(thread).or_default(),
    );
    for (spells, ns) in
        [(&mut waits.spells, &mut waits.spinning_ns), (&mut share.spells, &mut share.spinning_ns)]
    {
        *spells += u64::from(sighting.is_first);
        add(ns, sighting.ns);
    }
    instance.uses.spins += u64::from(sighting.is_sure);
}
