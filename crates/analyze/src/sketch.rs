//! A timeline of bounded size: the longest waits exactly, and everything as shares of time slices.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use holdup_trace::{ThreadId, Time};
use rustc_hash::FxHashMap;

use crate::summary::Summary;
use crate::waits::{Catalog, Span, Wait, WaitKind};
use crate::{Cause, Ending};

const MAX_LANES: usize = 1000;
const MAX_CELLS: usize = 400_000;
const MAX_SLICES: usize = 4000;

/// Of harmful waits and of idle ones, which are longer and would crowd the others out.
const MAX_WAITS: [usize; 2] = [70_000, 30_000];

#[derive(Clone, Copy)]
pub enum Shade {
    Running,
    Runnable,
    Lock,
    Storage,
    Event,
    Unknown,
}

pub const SHADES: usize = 6;

impl Shade {
    /// Of the part of a wait that is blocked.
    pub fn of(kind: &WaitKind) -> Self {
        match kind.cause {
            None | Some(Cause::Preempted | Cause::Yielded) => Self::Runnable,
            Some(Cause::Lock) => Self::Lock,
            Some(Cause::Disk | Cause::PageFault) => Self::Storage,
            _ => Self::Event,
        }
    }
}

/// One thread.
pub struct Lane {
    pub life: Option<(Time, Time)>,
    /// For each slice of time, the share of it in each [`Shade`].
    pub slices: Vec<[f32; SHADES]>,
}

struct ByLength(u64, Wait);

impl PartialEq for ByLength {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ByLength {}

impl PartialOrd for ByLength {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for ByLength {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

pub struct Sketch {
    /// Of the summary's first threads, which are the busiest.
    pub lanes: Vec<Lane>,
    pub slice_ns: u64,
    /// How many waits are only in the slices, and the longest of those: harmful and idle.
    pub merged: [(u64, u64); 2],
    /// Some time is unknown, which only the slices show.
    pub has_gaps: bool,
    start: Time,
    lane_of: FxHashMap<ThreadId, usize>,
    longest: [BinaryHeap<Reverse<ByLength>>; 2],
}

impl Sketch {
    pub fn new(summary: &Summary) -> Self {
        let threads = &summary.threads[..summary.threads.len().min(MAX_LANES)];
        let slices = (MAX_CELLS / threads.len().max(1)).min(MAX_SLICES);
        Self {
            lanes: threads
                .iter()
                .map(|_| Lane { life: None, slices: vec![[0.0; SHADES]; slices] })
                .collect(),
            slice_ns: summary.quality.duration_ns.div_ceil(slices as u64).max(1),
            merged: Default::default(),
            has_gaps: false,
            start: Time(summary.quality.start_ns),
            lane_of: threads.iter().enumerate().map(|(lane, it)| (it.id, lane)).collect(),
            longest: Default::default(),
        }
    }

    pub fn lane_of(&self, thread: ThreadId) -> Option<usize> {
        self.lane_of.get(&thread).copied()
    }

    pub fn take(&mut self, span: &Span, catalog: &Catalog) {
        let wait = match span {
            Span::Run(run) => {
                let shade = if run.sure { Shade::Running } else { Shade::Unknown };
                return self.paint(run.thread, run.start, run.end, shade);
            }
            Span::Wait(wait) => wait,
        };
        let (absence, kind) = (&wait.absence, &catalog.kinds[wait.kind]);
        if absence.ending == Ending::Lost {
            return self.paint(absence.thread, absence.start, absence.end, Shade::Unknown);
        }
        let Some(ns) = absence.off_ns().filter(|_| self.lane_of.contains_key(&absence.thread))
        else {
            return;
        };
        self.paint(absence.thread, absence.start, absence.ready(), Shade::of(kind));
        self.paint(absence.thread, absence.ready(), absence.end, Shade::Runnable);
        let side = usize::from(kind.idle && absence.ready().since(absence.start) > ns / 2);
        let (heap, (merged, longest)) = (&mut self.longest[side], &mut self.merged[side]);
        if heap.len() < MAX_WAITS[side] {
            return heap.push(Reverse(ByLength(ns, *wait)));
        }
        let Some(mut shortest) = heap.peek_mut() else { return };
        (*merged, *longest) = (*merged + 1, ns.min(shortest.0.0).max(*longest));
        if ns > shortest.0.0 {
            *shortest = Reverse(ByLength(ns, *wait));
        }
    }

    fn paint(&mut self, thread: ThreadId, start: Time, end: Time, shade: Shade) {
        let Some(lane) = self.lane_of.get(&thread).map(|&lane| &mut self.lanes[lane]) else {
            return;
        };
        self.has_gaps |= matches!(shade, Shade::Unknown) && end > start;
        lane.life = Some((lane.life.map_or(start, |life| life.0), end));
        let (mut from, until) = (start.since(self.start), end.since(self.start));
        while from < until {
            let index = from / self.slice_ns;
            let Some(slice) = lane.slices.get_mut(index as usize) else { return };
            let to = until.min((index + 1).saturating_mul(self.slice_ns));
            slice[shade as usize] += (to - from) as f32 / self.slice_ns as f32;
            from = to;
        }
    }

    /// Those that were kept, longest first.
    pub fn waits(&self) -> Vec<&Wait> {
        let mut all: Vec<_> = self.longest.iter().flatten().collect();
        all.sort_unstable();
        all.into_iter().map(|it| &it.0.1).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::story::Story;
    use crate::waits::Waits;

    #[test]
    fn past_the_limit_the_longest_waits_stay_and_the_slices_have_all() {
        let (mut story, mut now, all) = (Story::default(), 0, MAX_WAITS[0] as u64 + 500);
        story.runs(1);
        for turn in 0..all {
            let ns = if turn % 1000 == 0 { 900 } else { 10 };
            story.at(now + 10).preempted(1).at(now + 10 + ns).runs(1);
            now += 10 + ns;
        }
        let summary = story.summary();
        let (waits, mut sketch) =
            (story.play(Waits::new(&summary, &story.tables)).0, Sketch::new(&summary));
        waits.ended.iter().for_each(|span| sketch.take(span, &waits.catalog));
        assert_eq!(sketch.merged, [(500, 10), (0, 0)]);
        assert_eq!(
            sketch.waits().iter().take_while(|it| it.absence.off_ns() == Some(900)).count(),
            71
        );
        let share: f32 = sketch.lanes[0].slices.iter().map(|it| it[Shade::Runnable as usize]).sum();
        let runnable_ns = summary.threads[0].times.runnable_ns as f32;
        assert!((share * sketch.slice_ns as f32 / runnable_ns - 1.0).abs() < 0.001);
    }
}
