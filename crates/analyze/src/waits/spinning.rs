//! Waiting that burns CPU time, estimated from samples: spin loops, and futex calls that fail at
//! once.

use std::collections::BTreeMap;

use holdup_trace::{Place, Sample, Tables, Time};
use rustc_hash::{FxHashMap, FxHashSet};

use super::objects::{Key, ObjectId};
use super::places::{Manner, Places, Point, PointId, Slot, StepId};
use super::sums::Share;
use crate::figures::add;
use crate::runtimes::{self, LockKind, Word};
use crate::thresholds::*;
use crate::timeline::OffCpu;

#[derive(Clone, Copy)]
struct Sighting {
    step: StepId,
    time: Time,
    awake_since: Time,
    ns: u64,
    in_scope: bool,
    is_sure: bool,
    /// The thread's previous sample was not of this lock.
    is_first: bool,
}

#[derive(Default)]
pub struct Spinning {
    /// Each thread's latest sample, if it was spinning.
    latest: FxHashMap<Slot, Sighting>,
    /// Samples that show spinning for sure, and the time of all, whatever the scope.
    seen: FxHashMap<PointId, [u64; 2]>,
}

/// It has no way to sleep close by that a sample could be mistaken for.
fn only_spins(point: &Point) -> bool {
    point.place.futex.is_none()
        && matches!(point.primitive.kind, LockKind::Spinlock | LockKind::Barrier)
}

impl Spinning {
    /// `awake_since` is when the thread last came back from a sleep.
    pub fn sampled(
        &mut self,
        (slot, sample): (Slot, &Sample),
        (time, awake_since): (Time, Time),
        in_scope: bool,
        places: &mut Places,
        tables: &Tables,
    ) {
        let before = self.latest.remove(&slot).inspect(|it| self.count(*it, places));
        let futex = sample.place.futex.filter(|it| it.op.sleeps());
        if sample.spin.is_none() && futex.is_none() {
            return;
        }
        let (place, manner) =
            (Place { futex, ..sample.place }, Manner::Spinning(sample.spin.and_then(|it| it.word)));
        let step = places.step((slot, sample.thread), (place, manner, 0), in_scope, tables);
        let point = places.at(step);
        let Some(object) = point.object.filter(|_| point.primitive.word != Word::Parked) else {
            return;
        };
        let is_by_site = matches!(places.objects.get(object).key, Key::Site(..));
        if only_spins(point) || !is_by_site && time.since(awake_since) >= NEAR_SLEEP_NS {
            let is_first = before.is_none_or(|it| places.at(it.step).object != point.object);
            let (ns, is_sure) = (sample.period_ns, sample.spin.is_none_or(|it| it.paused));
            let sighting = Sighting { step, time, awake_since, ns, in_scope, is_sure, is_first };
            self.latest.insert(slot, sighting);
        }
    }

    /// A sample just before a sleep is of the way there.
    #[inline]
    pub fn slept(&mut self, slot: Slot, now: Time, places: &mut Places) {
        if !self.latest.is_empty()
            && let Some(it) = self.latest.remove(&slot)
            && (only_spins(places.at(it.step))
                || now.since(it.time) >= NEAR_SLEEP_NS && now.since(it.awake_since) >= BRIEF_RUN_NS)
        {
            self.count(it, places);
        }
    }

    /// A thread that is preempted in the loop goes on waiting for the lock.
    pub fn returned(&mut self, slot: Slot, off: &OffCpu, places: &mut Places, tables: &Tables) {
        let innermost = |stack| tables.frames(stack).next().map(|it| (it.module, it.offset));
        if !self.latest.is_empty()
            && let Some(&Sighting { step, .. }) = self.latest.get(&slot)
            && places.at(step).primitive.kind == LockKind::Spinlock
            && let Some(here) = innermost(off.departure().and_then(|it| it.place.user_stack))
            && let Some(spun) = innermost(places.at(step).place.user_stack)
            && here.0 == spun.0
            && here.1.abs_diff(spun.1) <= LOOP_BYTES
            && let Some(ns) = off.off_ns().filter(|_| off.selected)
        {
            places[step].share.merge(Share {
                spinning_ns: ns,
                preempted_ns: ns,
                ..Share::default()
            });
        }
    }

    fn count(&mut self, it: Sighting, places: &mut Places) {
        let [sure, ns] = self.seen.entry(places[it.step].point).or_default();
        *sure += u64::from(it.is_sure);
        add(ns, it.ns);
        if it.in_scope {
            let spells = it.is_first.into();
            places[it.step].share.merge(Share { spells, spinning_ns: it.ns, ..Share::default() });
        }
    }

    /// Drops the spinning that is chance. Returns the objects that are spun on more than slept on.
    pub fn finish(&mut self, places: &mut Places, tables: &Tables) -> FxHashSet<ObjectId> {
        std::mem::take(&mut self.latest).into_values().for_each(|it| self.count(it, places));
        let mut asleep = FxHashMap::default();
        for (id, point) in places.each_point().filter(|_| !self.seen.is_empty()) {
            let (total, most) = asleep.entry(point.object).or_insert((0, (0, id)));
            add(total, point.wait_ns);
            *most = (*most).max((self.seen.get(&id).map_or(point.wait_ns, |it| it[1]), id));
        }
        // Sure samples, spinning and sleeping, for the locks of one kind in one function.
        let (mut sums, mut functions) = (BTreeMap::<_, [u64; 3]>::new(), FxHashMap::default());
        let kinds: FxHashSet<_> = self.seen.keys().map(|&it| places[it].primitive.kind).collect();
        for (&object, &(asleep_ns, (_, main))) in &asleep {
            let (point, kind) = (&places[main], places[main].primitive.kind);
            if object.is_some() && (kinds.contains(&kind) || self.seen.contains_key(&main)) {
                let frame = runtimes::spot(point.place.user_stack, tables).map(|it| it.frame);
                let function = frame
                    .map(|it| it.function.ok_or((it.module, it.offset / NAMELESS_FUNCTION_BYTES)));
                add(&mut sums.entry((kind, function)).or_default()[2], asleep_ns);
                functions.insert(object, (kind, function));
            }
        }
        let function = |id: PointId, places: &Places| functions.get(&places[id].object).copied();
        for (&id, &[sure, ns]) in &self.seen {
            let Some(sums) = function(id, places).and_then(|it| sums.get_mut(&it)) else {
                continue;
            };
            add(&mut sums[0], sure);
            add(&mut sums[1], ns);
        }
        let mut stormy = FxHashSet::default();
        self.seen.retain(|&id, &mut [_, ns]| {
            let [sure, spinning_ns, asleep_ns] =
                function(id, places).map_or([0; 3], |it| sums[&it]);
            let is_real = sure >= MIN_SPINS && spinning_ns >= asleep_ns / MIN_SPIN_SHARE;
            stormy.extend(places[id].object.filter(|_| is_real && spinning_ns > asleep_ns));
            (places[id].waits, places[id].wait_ns) = if is_real { (1, ns) } else { (0, 0) };
            is_real
        });
        for step in places.steps.iter_mut().filter(|it| !self.seen.contains_key(&it.point)) {
            (step.share.spells, step.share.spinning_ns, step.share.preempted_ns) = (0, 0, 0);
        }
        stormy
    }
}
