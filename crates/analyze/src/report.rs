//! Where switches come from: a histogram with call graphs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use holdup_trace::{Frame, Tables};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::locks::LockTracker;
use crate::sites;
pub use crate::tally::Origin;
use crate::tally::{Shape, Tally};
use crate::{Cause, Causes, Quality, Task};

/// A call graph goes no deeper. The JSON's stacks do.
const MAX_DEPTH: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Key {
    Comm,
    Pid,
    Tid,
    Dso,
    Sym,
    Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Weight {
    Count,
    Time,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Amount {
    pub switches: u64,
    /// `None` if the recording does not say how long any of them lasted.
    pub off_ns: Option<u64>,
}

impl Amount {
    pub(crate) fn add(&mut self, other: Self) {
        self.switches += other.switches;
        self.off_ns = self
            .off_ns
            .zip(other.off_ns)
            .map(|(a, b)| a.saturating_add(b))
            .or(self.off_ns)
            .or(other.off_ns);
    }

    pub fn by(self, weight: Weight) -> u64 {
        match weight {
            Weight::Count => self.switches,
            Weight::Time => self.off_ns.unwrap_or(0),
        }
    }

    fn rank(self, weight: Weight) -> Reverse<(u64, Option<u64>)> {
        Reverse((self.by(weight), self.off_ns))
    }
}

pub type Reporter = (Tally, LockTracker);

#[derive(Debug, Serialize)]
pub struct Report<'a> {
    #[serde(flatten)]
    pub quality: Quality,
    pub sort: Vec<Key>,
    pub weight: Weight,
    pub off_ns: Option<u64>,
    pub entries: Vec<Entry<'a>>,
}

/// What an entry's switches have in common. Only the keys that were asked for are filled in.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Keys<'a> {
    pub comm: Option<&'a str>,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub dso: Option<&'a str>,
    pub sym: Option<String>,
    pub cause: Option<Cause>,
}

#[derive(Debug, Serialize)]
pub struct Entry<'a> {
    #[serde(flatten)]
    pub keys: Keys<'a>,
    #[serde(flatten)]
    pub amount: Amount,
    pub preempted_by: Vec<Preemptor<'a>>,
    pub stacks: Vec<Path<'a>>,
}

#[derive(Debug, Serialize)]
pub struct Preemptor<'a> {
    pub comm: &'a str,
    #[serde(flatten)]
    pub amount: Amount,
}

#[derive(Debug, Serialize)]
pub struct Path<'a> {
    pub stack: Vec<Frame<'a>>,
    #[serde(flatten)]
    pub amount: Amount,
}

/// A function in a call graph, with the costliest branch first.
#[derive(Debug, Default)]
pub struct Node {
    pub label: String,
    pub weight: u64,
    pub branches: Vec<Node>,
}

impl<'a> Report<'a> {
    pub fn new(
        (tally, tracker): Reporter,
        quality: Quality,
        sort: Vec<Key>,
        weight: Weight,
        tables: &'a Tables,
    ) -> Self {
        let mut causes = Causes::new(&tracker.finish(quality.clone(), tables));
        let (mut groups, mut symbols, mut total) =
            (BTreeMap::new(), FxHashMap::default(), Amount::default());
        for (shape, &(amount, _)) in &tally.shapes {
            let (task, cause) =
                (Task::of(Some(shape.thread), tables), shape.cause(&mut causes, tables));
            let stacks = (shape.place.kernel_stack, shape.place.user_stack);
            let symbol = *symbols.entry(stacks).or_insert_with(|| symbol(shape, tables));
            let mut keys = Keys::default();
            for key in &sort {
                match key {
                    Key::Comm => keys.comm = Some(task.comm),
                    Key::Pid => keys.pid = Some(task.pid),
                    Key::Tid => keys.tid = Some(task.tid),
                    Key::Dso => keys.dso = symbol.and_then(|frame| frame.module),
                    Key::Sym => keys.sym = symbol.map(|frame| frame.label()),
                    Key::Cause => keys.cause = Some(cause),
                }
            }
            let (own, preemptors, paths): &mut (Amount, BTreeMap<_, Amount>, BTreeMap<_, Amount>) =
                groups.entry(keys).or_default();
            for sum in [&mut total, own, paths.entry(stacks).or_default()] {
                sum.add(amount);
            }
            if let (Cause::Preempted, Some(_)) = (cause, shape.preemptor) {
                preemptors.entry(Task::of(shape.preemptor, tables).comm).or_default().add(amount);
            }
        }
        // A process that hangs has no switches, and some recordings have no times.
        let other = if weight == Weight::Count { Weight::Time } else { Weight::Count };
        let weight = if total.by(weight) == 0 && total.by(other) > 0 { other } else { weight };
        let mut entries = Vec::new();
        for (keys, (amount, preemptors, paths)) in groups {
            let mut preempted_by: Vec<_> =
                preemptors.into_iter().map(|(comm, amount)| Preemptor { comm, amount }).collect();
            let stack = |(kernel, user)| tables.site(kernel, user);
            let mut stacks: Vec<_> =
                paths.into_iter().map(|(ids, amount)| Path { stack: stack(ids), amount }).collect();
            preempted_by.sort_by_key(|it| it.amount.rank(weight));
            stacks.sort_by_key(|it| it.amount.rank(weight));
            entries.push(Entry { keys, amount, preempted_by, stacks });
        }
        entries.sort_by_key(|entry| entry.amount.rank(weight));
        Self { quality, sort, weight, off_ns: total.off_ns, entries }
    }

    pub fn total(&self) -> Amount {
        Amount { switches: self.quality.switches, off_ns: self.off_ns }
    }
}

/// The library call that the thread was in, or else its own function. perf would give the
/// scheduler's function, which is the same for every switch.
fn symbol<'a>(shape: &Shape, tables: &'a Tables) -> Option<Frame<'a>> {
    let spot = shape.spot(tables)?;
    let call = spot.call.and_then(|call| {
        tables.frames(shape.place.user_stack).find(|it| it.function == Some(call))
    });
    call.or(Some(spot.frame))
}

impl Entry<'_> {
    /// From where the threads slept out to their entry points, or the other way. Of the kernel's
    /// frames a user thread keeps the one that slept, and of the runtime's those with names.
    pub fn call_graph(&self, weight: Weight, callers_first: bool) -> Node {
        let mut paths: Vec<(Vec<String>, u64)> = Vec::new();
        for path in &self.stacks {
            let (kernel, user) =
                path.stack.split_at(path.stack.iter().take_while(|it| it.kernel).count());
            let kernel = kernel
                .iter()
                .skip_while(|frame| sites::is_runtime(frame))
                .take(if user.is_empty() { MAX_DEPTH } else { 1 });
            let user = user.iter().filter(|frame| {
                frame.function.is_some() || !sites::is_runtime(frame) || user.len() == 1
            });
            let labels =
                kernel.map(|frame| format!("{} [k]", frame.label())).chain(user.map(Frame::label));
            let mut labels: Vec<_> = labels.take(MAX_DEPTH).collect();
            if callers_first {
                labels.reverse();
            }
            paths.push((labels, path.amount.by(weight)));
        }
        paths.sort();
        Node { weight: self.amount.by(weight), branches: branches(&paths, 0), ..Node::default() }
    }
}

/// `paths` are sorted, and alike above `depth`.
fn branches(paths: &[(Vec<String>, u64)], depth: usize) -> Vec<Node> {
    let node = |group: &[(Vec<String>, u64)]| {
        let (label, weight) =
            (group[0].0.get(depth)?.clone(), crate::threads::sum(group.iter().map(|it| it.1)));
        Some(Node { label, weight, branches: branches(group, depth + 1) })
    };
    let mut nodes: Vec<_> =
        paths.chunk_by(|a, b| a.0.get(depth) == b.0.get(depth)).filter_map(node).collect();
    nodes.sort_by_key(|node| Reverse(node.weight));
    nodes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::story::Story;

    #[test]
    fn many_short_waits_lead_by_count_and_one_long_wait_by_time() {
        let mut story = Story::default();
        story.runs(1).runs(2).waits(1, "ready", "pthread_cond_wait < work");
        for turn in 0..3 {
            story
                .at(10 * turn)
                .waits(2, "ledger", "pthread_mutex_lock < post")
                .at(10 * turn + 1)
                .timer_wakes(2)
                .runs(2);
        }
        story.at(100).ends();
        let ranking = |weight| {
            let (reporter, quality) = story.play(Reporter::default());
            let report = Report::new(reporter, quality, vec![Key::Cause], weight, &story.tables);
            report
                .entries
                .iter()
                .map(|it| (it.keys.cause.unwrap(), it.amount.by(weight)))
                .collect::<Vec<_>>()
        };
        assert_eq!(ranking(Weight::Count), [(Cause::Lock, 3), (Cause::Condition, 1)]);
        assert_eq!(ranking(Weight::Time), [(Cause::Condition, 100), (Cause::Lock, 3)]);
    }
}
