//! What a thread or a lock's holders did, in bounded memory.
//!
//! The latest entries are exact. Older ones are merged into blocks that double in size with age,
//! within which each chain is spread evenly. So a wait is resolved about as finely as it is long.

use std::cmp::Reverse;

use holdup_trace::Time;

use super::nodes::NodeId;
use crate::threads::part_of;

const MAX_RECENT: usize = 96;
/// The chains that a merged stretch keeps. The rest of it is unknown.
const MAX_PARTS: usize = 24;
/// What a sample is worth when the lightest parts are dropped.
const SAMPLE_NS: u64 = 1_000_000;

/// Between `start` and `end`, `ns` went to this chain. A sample has no time of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Entry {
    pub start: Time,
    pub end: Time,
    pub node: NodeId,
    pub ns: u64,
    pub samples: u32,
}

impl Entry {
    pub fn solid(start: Time, end: Time, node: NodeId) -> Self {
        Self { start, end, node, ns: end.since(start), samples: 0 }
    }

    fn clip(&self, from: Time, until: Time) -> Option<Self> {
        let (start, end) = (self.start.max(from), self.end.min(until));
        if (start, end) == (self.start, self.end) {
            return Some(*self);
        }
        let (part, whole) = (end.since(start), self.end.since(self.start));
        let ns = if self.ns == whole { part } else { part_of(self.ns, part, whole) };
        let samples = if self.samples == 0 {
            0
        } else {
            part_of(2 * u64::from(self.samples), part, whole).div_ceil(2) as u32
        };
        (ns > 0 || samples > 0).then_some(Self { start, end, ns, samples, node: self.node })
    }
}

/// In order of their ends.
#[derive(Default)]
pub(super) struct Track {
    /// Each with the number of merges behind it.
    blocks: Vec<(u8, Vec<Entry>)>,
    recent: Vec<Entry>,
}

impl Track {
    pub fn push(&mut self, entry: Entry) {
        if entry.ns == 0 && entry.samples == 0 {
            return;
        }
        if self.recent.len() >= MAX_RECENT {
            self.compact();
        }
        self.recent.push(entry);
    }

    /// Adds what lies between the two times to `found`.
    pub fn read(&self, from: Time, until: Time, found: &mut Vec<Entry>) {
        let first = self.recent.iter().rposition(|it| it.end <= from).map_or(0, |at| at + 1);
        let blocks = self
            .blocks
            .iter()
            .filter(|(_, parts)| first == 0 && parts.first().is_some_and(|it| it.end > from));
        let entries = blocks.flat_map(|(_, parts)| parts).chain(&self.recent[first..]);
        found.extend(entries.filter_map(|it| it.clip(from, until)));
    }

    fn compact(&mut self) {
        let half = MAX_RECENT / 2;
        let is_boundary = |&at: &usize| {
            self.recent[at..].iter().take(MAX_PARTS).all(|it| it.start >= self.recent[at - 1].end)
        };
        let cut = (half..self.recent.len()).find(is_boundary).unwrap_or(self.recent.len());
        let mut parts: Vec<_> = self.recent.drain(..cut).collect();
        merge(&mut parts);
        self.blocks.push((0, parts));
        for newest in (2..self.blocks.len()).rev() {
            if self.blocks.get(newest).is_some_and(|it| it.0 == self.blocks[newest - 2].0) {
                let (_, later) = self.blocks.remove(newest - 1);
                let (level, parts) = &mut self.blocks[newest - 2];
                parts.extend(later);
                merge(parts);
                *level += 1;
            }
        }
    }
}

/// Leaves one entry for each chain, over the whole stretch.
pub(super) fn merge(entries: &mut Vec<Entry>) {
    let Some((start, end)) =
        entries.iter().map(|it| (it.start, it.end)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    else {
        return;
    };
    entries.sort_unstable_by_key(|it| it.node);
    entries.dedup_by(|later, kept| {
        if later.node == kept.node {
            (kept.ns, kept.samples) =
                (kept.ns.saturating_add(later.ns), kept.samples.saturating_add(later.samples));
        }
        later.node == kept.node
    });
    if entries.len() > MAX_PARTS {
        entries.sort_unstable_by_key(|it| {
            (Reverse(it.ns.saturating_add(u64::from(it.samples) * SAMPLE_NS)), it.node)
        });
        entries.truncate(MAX_PARTS);
    }
    entries.iter_mut().for_each(|it| (it.start, it.end) = (start, end));
}
