//! The longest single waits.

use holdup_trace::{ThreadId, Time};

use super::nodes::NodeId;

const KEPT: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Longest {
    pub thread: ThreadId,
    pub start: Time,
    pub end: Time,
    /// The chain with the largest part of it, and that part.
    pub main: (u64, NodeId),
}

impl Longest {
    pub fn ns(&self) -> u64 {
        self.end.since(self.start)
    }
}

/// Longest first.
#[derive(Default)]
pub(super) struct Ranking(pub Vec<Longest>);

impl Ranking {
    /// A wait that goes on is told again with the same start.
    pub fn note(&mut self, mut wait: Longest) {
        if self.0.get(KEPT - 1).is_some_and(|least| least.ns() >= wait.ns()) || wait.ns() == 0 {
            return;
        }
        if let Some(at) =
            self.0.iter().position(|it| (it.thread, it.start) == (wait.thread, wait.start))
        {
            let earlier = self.0.remove(at);
            wait.main = wait.main.max(earlier.main);
        }
        self.0.insert(self.0.partition_point(|it| it.ns() >= wait.ns()), wait);
        self.0.truncate(KEPT);
    }
}
