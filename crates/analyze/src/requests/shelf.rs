//! The sums of the requests and calls that have ended, in bounded memory.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use holdup_trace::{Backlog, EndpointId, NameId, Sampling, StackId, ThreadId, Time};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Lineage;
use super::open::Request;
use crate::blame::NodeId;
use crate::figures::{Distribution, add, sum};
use crate::thresholds::{MAX_SLOWEST, MAX_WEIGHT};
use crate::timeline::Weight;
use crate::turns::CallKey;
use crate::turns::Stage;
use crate::turns::{Book, Counts, Turn};
use crate::waits::Slot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KindKey {
    pub listener: EndpointId,
    pub name: Option<NameId>,
    /// Their clients are not themselves serving a recorded request.
    pub is_outer: bool,
}

#[derive(Default)]
pub struct KindBook {
    /// Those that are cut are unanswered.
    pub book: Book,
    /// How many each thread has read.
    pub readers: FxHashMap<Slot, u64>,
    pub calls: BTreeMap<CallKey, u64>,
    pub call_stacks: BTreeMap<(CallKey, StackId), u64>,
}

/// A request or a call, for one who listens.
pub enum Ended {
    Request { lineage: Lineage, key: KindKey, times: u64, turn: Turn },
    Call { lineage: Lineage, key: CallKey, slot: Slot, start: Time, end: Time },
}

#[derive(Default)]
pub struct Shelf {
    pub kinds: IndexMap<KindKey, KindBook, FxBuildHasher>,
    pub calls: BTreeMap<CallKey, Distribution>,
    /// By peer: the most calls that one process has had under way.
    pub most_at_once: BTreeMap<EndpointId, u32>,
    /// By peer: how often each thread, recorded or not, was seen to answer.
    pub answerers: BTreeMap<(EndpointId, ThreadId), u64>,
    /// The threads that have read or answered requests.
    pub servers: BTreeSet<Slot>,
    /// The latest of each listener, and when that was.
    pub backlogs: BTreeMap<EndpointId, (Time, Backlog)>,
    /// When each listener's latest request was read.
    pub last_read: FxHashMap<EndpointId, Time>,
    pub streams: u64,
    /// What each chain has of the requests that coroutines have served.
    pub on_the_way: FxHashMap<NodeId, u64>,
    /// How many of each kind's slowest are kept, if not the usual number.
    pub most: Option<usize>,
    /// `None` unless someone listens.
    pub told: Option<Vec<Ended>>,
    usual_ns: FxHashMap<EndpointId, u64>,
}

impl Request {
    pub fn key(&self) -> KindKey {
        KindKey { listener: self.listener, name: self.name, is_outer: self.is_outer }
    }
}

impl Shelf {
    /// Those that have had a part in a measured request.
    pub fn measured_threads(&self) -> BTreeSet<Slot> {
        let readers = self.kinds.values().flat_map(|it| it.readers.keys());
        readers.chain(&self.servers).copied().collect()
    }

    /// About the median of the time for which a request there keeps a thread.
    pub fn usual_ns(&self, listener: EndpointId) -> Option<u64> {
        self.usual_ns.get(&listener).copied()
    }

    pub fn learn_from(&mut self, request: &Request) {
        let ns = request.way.ns_where(|it| {
            it.within.is_some() || matches!(it.stage, Stage::Working | Stage::Calling(_))
        });
        let usual = self.usual_ns.entry(request.listener).or_insert(ns);
        *usual =
            if ns > *usual { usual.saturating_add(*usual / 8 + 1) } else { *usual - *usual / 8 };
    }

    pub fn add(&mut self, request: Request, end: Time, is_cut: bool, sampling: Sampling) {
        let (key, ns) = (request.key(), end.since(request.arrival));
        let (way, times) = (request.way.shrunk_to(ns), u64::from(request.times.min(MAX_WEIGHT)));
        // A thread is followed once it has been at a request for long. Of the rest, those that end in
        // a full slot stand for all.
        let unknown_ns = way.ns_where(|it| it.stage == Stage::Unknown);
        let served_ns = if unknown_ns > ns / 2 { 0 } else { end.since(request.read) };
        let counts = Counts { times, weight: Weight::of(served_ns, sampling).scale(times) };
        let kind = self.kinds.entry(key).or_default();
        add(kind.readers.entry(request.reader).or_default(), times);
        for tally in way.calls.iter().filter(|it| !it.is_nested) {
            add(kind.calls.entry(tally.key).or_default(), tally.count);
        }
        for (key, stack) in way.calls.iter().filter_map(|it| Some((it.key, it.stack?))) {
            add(kind.call_stacks.entry((key, stack)).or_default(), 1);
        }
        let pieces = Vec::from_iter(way.legs.iter().flat_map(|it| &it.pieces).copied());
        for piece in pieces.iter().filter(|_| request.coroutine.is_some()) {
            add(self.on_the_way.entry(piece.node).or_default(), piece.ns);
        }
        let passive = way.legs.iter().filter(|it| !it.context.is_active());
        let passive_ns = sum(passive.map(|it| it.rest_ns()));
        let (slot, start) = (request.reader, request.arrival);
        let turn =
            Turn { passive_ns, way: Some(Rc::new(way)), ..Turn::new(slot, start, ns, is_cut) };
        if let Some(told) = &mut self.told {
            told.push(Ended::Request { lineage: request.lineage, key, times, turn: turn.clone() });
        }
        kind.book.add(turn, counts, &pieces, self.most.unwrap_or(MAX_SLOWEST));
    }
}
