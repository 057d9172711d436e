//! The path up to some moment of a thread. Trails share their past, and sum it up as they grow.

use std::rc::Rc;

use holdup_trace::{StackId, ThreadId, Time};
use rustc_hash::FxHashMap;

use crate::figures::add;
use crate::thresholds::MAX_LOOSE_PIECES;
use crate::waits::Waited;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Doing {
    Running,
    /// It has no time, and says where some of the running was.
    Sampled(StackId),
    Runnable,
    Blocked(Waited),
    Unknown,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub ns: u64,
    /// What all threads spent meanwhile on a CPU, and on one or waiting for one.
    pub cpu_ns: u64,
    pub ready_ns: u64,
    /// How often any of them was woken meanwhile.
    pub wakeups: u64,
    pub samples: u64,
}

impl Cost {
    pub fn add(&mut self, other: Self) {
        add(&mut self.ns, other.ns);
        add(&mut self.cpu_ns, other.cpu_ns);
        add(&mut self.ready_ns, other.ready_ns);
        add(&mut self.wakeups, other.wakeups);
        add(&mut self.samples, other.samples);
    }
}

/// The path is on this thread for this time, or for most of it if it is brief.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark {
    pub thread: ThreadId,
    pub start: Time,
    pub end: Time,
}

#[derive(Default)]
pub struct Sum {
    pub costs: FxHashMap<(ThreadId, Doing), Cost>,
    pub marks: Vec<Mark>,
}

impl Sum {
    fn mark(&mut self, next: Mark, grain_ns: u64) {
        let ns = |it: &Mark| it.end.since(it.start);
        match self.marks.last_mut() {
            Some(last) if last.thread == next.thread || ns(last) < grain_ns => {
                let thread = if ns(&next) > ns(last) { next.thread } else { last.thread };
                *last = Mark { thread, start: last.start, end: next.end };
            }
            _ => self.marks.push(next),
        }
    }
}

enum Stretch {
    Piece(Mark, Doing, Cost),
    Sum(Box<Sum>),
}

struct Link {
    stretch: Stretch,
    before: Trail,
    /// The pieces since the latest sum, this one included.
    loose: u32,
}

#[derive(Clone, Default)]
pub struct Trail(Option<Rc<Link>>);

impl Trail {
    /// Marks are no finer than `grain_ns`.
    pub fn push(&mut self, piece: Mark, doing: Doing, cost: Cost, grain_ns: u64) {
        let (loose, before) = (self.0.as_ref().map_or(0, |it| it.loose) + 1, std::mem::take(self));
        self.0 = Some(Rc::new(Link { stretch: Stretch::Piece(piece, doing, cost), before, loose }));
        if loose >= MAX_LOOSE_PIECES {
            let pieces = Vec::from_iter(self.links().take(loose as usize));
            let before = pieces.last().map(|it| it.before.clone()).unwrap_or_default();
            let stretch = Stretch::Sum(sum(pieces, grain_ns).into());
            *self = Self(Some(Rc::new(Link { stretch, before, loose: 0 })));
        }
    }

    pub fn sum(&self, grain_ns: u64) -> Sum {
        sum(self.links().collect(), grain_ns)
    }

    /// The latest first.
    fn links(&self) -> impl Iterator<Item = &Link> {
        std::iter::successors(self.0.as_deref(), |it| it.before.0.as_deref())
    }
}

fn sum(latest_first: Vec<&Link>, grain_ns: u64) -> Sum {
    let mut all = Sum::default();
    for link in latest_first.into_iter().rev() {
        match &link.stretch {
            &Stretch::Piece(mark, doing, cost) => {
                all.costs.entry((mark.thread, doing)).or_default().add(cost);
                all.mark(mark, grain_ns);
            }
            Stretch::Sum(sum) => {
                sum.costs
                    .iter()
                    .for_each(|(&key, &cost)| all.costs.entry(key).or_default().add(cost));
                sum.marks.iter().for_each(|&mark| all.mark(mark, grain_ns));
            }
        }
    }
    all
}

/// A link at a time, since a long trail would overflow the stack.
impl Drop for Trail {
    fn drop(&mut self) {
        let mut next = self.0.take();
        while let Some(mut link) = next.and_then(Rc::into_inner) {
            next = link.before.0.take();
        }
    }
}
