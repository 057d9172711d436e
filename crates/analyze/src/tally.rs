//! Counts the switches that are alike, for the report and the summary.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use holdup_trace::{Departure, Place, Tables, TaskState, ThreadId};
use rustc_hash::FxHashMap;

use crate::report::Amount;
use crate::sites::{self, Spot};
use crate::threads::add;
use crate::{Absence, Cause, Causes, Observer};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub thread: ThreadId,
    pub place: Place,
    state: TaskState,
    voluntary: bool,
    io_wait: bool,
    pub preemptor: Option<ThreadId>,
}

impl Shape {
    pub fn cause(&self, causes: &mut Causes, tables: &Tables) -> Cause {
        let Self { voluntary, io_wait, .. } = *self;
        causes.of(
            self.thread,
            &Departure { voluntary, io_wait, ..Departure::new(self.state, self.place) },
            tables,
        )
    }

    /// From the user stack; from the kernel's for a thread that has none.
    pub fn spot<'a>(&self, tables: &'a Tables) -> Option<Spot<'a>> {
        sites::spot(self.place.user_stack, tables).or_else(|| {
            sites::spot(self.place.kernel_stack, tables).map(|it| Spot { call: None, ..it })
        })
    }
}

/// Counts switches that are alike.
#[derive(Default)]
pub struct Tally {
    /// With the part of the time that was blocked.
    pub(crate) shapes: FxHashMap<Shape, (Amount, u64)>,
}

impl Observer for Tally {
    fn returned(&mut self, absence: &Absence, _: &Tables) {
        let Some(exit) = absence.exit.filter(|_| absence.selected) else { return };
        let Departure { place, state, voluntary, io_wait, .. } = exit.departure;
        let switches = if exit.is_counted() { exit.departure.weight() } else { 0 };
        if exit.in_scope || absence.off_ns() > Some(0) {
            let preemptor =
                exit.successor.filter(|_| !voluntary && absence.thread != ThreadId::IDLE);
            let shape =
                Shape { thread: absence.thread, place, state, voluntary, io_wait, preemptor };
            let (amount, blocked_ns) = self.shapes.entry(shape).or_default();
            amount.add(Amount { switches, off_ns: absence.off_ns() });
            add(blocked_ns, absence.off_ns().map_or(0, |_| absence.ready().since(absence.start)));
        }
    }
}

#[derive(Debug)]
pub struct Origin<'a> {
    pub cause: Cause,
    pub spot: Option<Spot<'a>>,
    pub switches: u64,
}

impl Tally {
    /// Commonest first. Preemption strikes anywhere, so it has no spot.
    pub(crate) fn origins<'a>(&self, causes: &mut Causes, tables: &'a Tables) -> Vec<Origin<'a>> {
        let mut counts: BTreeMap<_, u64> = BTreeMap::new();
        for (shape, (amount, _)) in
            self.shapes.iter().filter(|(shape, _)| shape.thread != ThreadId::IDLE)
        {
            let cause = shape.cause(causes, tables);
            *counts
                .entry((cause, (cause != Cause::Preempted).then(|| shape.spot(tables)).flatten()))
                .or_default() += amount.switches;
        }
        let mut origins: Vec<_> = counts
            .into_iter()
            .map(|((cause, spot), switches)| Origin { cause, spot, switches })
            .collect();
        origins.sort_by_key(|origin| Reverse(origin.switches));
        origins
    }
}

/// A wait that is not for work, and that the lock report does not cover.
pub(crate) struct Stall<'a> {
    pub thread: ThreadId,
    pub cause: Cause,
    pub spot: Option<Spot<'a>>,
    pub blocked_ns: u64,
}

impl Tally {
    pub(crate) fn stalls<'a>(&self, causes: &mut Causes, tables: &'a Tables) -> Vec<Stall<'a>> {
        let stall = |(shape, &(amount, blocked_ns)): (&Shape, &(Amount, u64))| {
            let cause = shape.cause(causes, tables);
            let is_futex =
                shape.place.futex.is_some() || causes.is_futex_wait(shape.place.kernel_stack);
            let is_stall = matches!(cause, Cause::Disk | Cause::PageFault)
                || cause == Cause::Lock && !is_futex;
            // A wait that began before the recording passed no tracepoint.
            let is_listed = causes.is_kernel_lock_wait(shape.place.kernel_stack)
                && amount.switches > 0
                && tables.recording().is_some_and(|it| it.kernel_locks);
            (is_stall && !is_listed && blocked_ns > 0).then(|| Stall {
                thread: shape.thread,
                cause,
                spot: shape.spot(tables),
                blocked_ns,
            })
        };
        self.shapes.iter().filter_map(stall).collect()
    }
}
