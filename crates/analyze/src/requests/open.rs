//! The requests and calls that are under way.

use std::ops::Range;
use std::rc::Rc;

use holdup_trace::{EndpointId, NameId, StackId, Time};

use super::Lineage;
use crate::blame::Piece;
use crate::figures::add;
use crate::turns::CallKey;
use crate::turns::Tally;
use crate::turns::{Between, Context, Stage, Stop, Way, add_piece};
use crate::waits::Slot;

/// Unlike an exchange's id, it is never used again.
pub type Serial = u64;

pub struct Request {
    pub lineage: Lineage,
    pub listener: EndpointId,
    pub name: Option<NameId>,
    pub times: u32,
    pub reader: Slot,
    pub pid: u32,
    pub is_selected: bool,
    pub arrival: Time,
    pub read: Time,
    /// When something was last read for it: itself, or an answer to its call.
    pub cued: Time,
    pub answered: Option<Time>,
    /// Its way has everything up to here, but for what is held.
    pub until: Time,
    pub way: Way,
    /// Its thread's time off the CPU while a call was under way, which goes to that call.
    pub held: Vec<Piece>,
    pub held_ns: u64,
    /// Its own that have no answer yet.
    pub calls: Vec<Serial>,
    /// The recorded call that it is the other end of.
    pub joined: Option<Serial>,
    pub is_outer: bool,
    /// The cooperative coroutine that has read it, or else the one that answers it.
    pub coroutine: Option<Slot>,
    /// The latest call that may be its own, of those that wait for a coroutine's answer to tell.
    pub suspected: Option<Serial>,
    pub between: Between,
}

impl Request {
    fn context(&self, stage: Stage) -> Context {
        let is_unread = self.until < self.read;
        let between =
            if stage == Stage::Idle && !is_unread { self.between } else { Between::default() };
        Context { stage, is_unread, listener: self.listener, within: None, between }
    }

    pub fn add(&mut self, stage: Stage, ns: u64, pieces: impl IntoIterator<Item = Piece>) {
        self.way.add(self.context(stage), ns, pieces);
    }

    /// Says when something that is added has happened, if anyone listens.
    #[inline]
    pub fn mark(&mut self, stage: Stage, worker: Slot, time: Range<Time>, piece: Option<Piece>) {
        if self.way.route.is_some() {
            self.mark_stop(self.stop(stage, worker, time, piece));
        }
    }

    fn stop(&self, stage: Stage, worker: Slot, time: Range<Time>, piece: Option<Piece>) -> Stop {
        let (context, Range { start, end }) = (self.context(stage), time);
        let is_own = !context.is_unread && !matches!(stage, Stage::Behind(_) | Stage::Busy);
        let slot = self.coroutine.filter(|_| is_own).unwrap_or(worker);
        Stop { context, slot, start, end, piece, begins_call: false, beyond: None }
    }

    fn mark_stop(&mut self, stop: Stop) {
        if let Some(route) = &mut self.way.route {
            Rc::make_mut(route).add(stop);
        }
    }

    /// It has no time of its own, and follows the running that it is of.
    pub fn add_sample(&mut self, sample: Piece) {
        self.mark(Stage::Working, self.reader, self.until..self.until, Some(sample));
        let own = self
            .way
            .legs
            .iter_mut()
            .find(|it| it.context.stage == Stage::Working && it.context.within.is_none());
        own.into_iter().for_each(|it| add_piece(&mut it.pieces, sample));
    }

    /// Gives a call the time until its answer has come, or it is given up. If its other end is
    /// recorded, what happened there takes its place.
    pub fn await_answer(&mut self, call: &mut Call, arrival: Time) {
        call.lineage.settle(&self.lineage);
        if self.way.route.is_some() {
            // An answer in several parts comes here for each.
            let earlier = Time(self.until.0.saturating_sub(self.held_ns));
            let start = if call.is_counted { earlier } else { call.start };
            let stop = self.stop(Stage::Calling(call.key), call.slot, start..arrival, None);
            let beyond = call.served.as_ref().and_then(|it| it.route.clone());
            self.mark_stop(Stop { begins_call: !call.is_counted, beyond, ..stop });
        }
        let mut ns = std::mem::take(&mut self.held_ns).saturating_add(arrival.since(self.until));
        let mut pieces = std::mem::take(&mut self.held);
        if let Some(served) = &mut call.served {
            let due_ns = served.ns().saturating_sub(call.given_ns).min(ns);
            ns = ns.saturating_sub(self.way.add_tier(served, Some(call.key), due_ns));
            add(&mut call.given_ns, due_ns);
            let nested = served.calls.iter().filter(|_| !call.is_counted);
            nested.for_each(|&it| self.way.count(Tally { is_nested: true, ..it }));
            pieces.clear();
        }
        self.add(Stage::Calling(call.key), ns, pieces);
        self.until = self.until.max(arrival);
        self.between = Between { after: Some(call.key), before: None };
        self.calls.retain(|&it| it != call.lineage.own());
        self.way.count(Tally {
            key: call.key,
            is_nested: false,
            count: u64::from(!std::mem::replace(&mut call.is_counted, true)),
            first: call.start,
            last: arrival,
            stack: call.stack,
        });
    }
}

pub struct Call {
    pub lineage: Lineage,
    pub key: CallKey,
    /// The thread that has made it, and the one that has read its answer.
    pub slot: Slot,
    pub reader: Slot,
    pub pid: u32,
    pub start: Time,
    pub stack: Option<StackId>,
    pub owner: Option<Serial>,
    /// The coroutine that has made it, if only that one's answer will tell for which request.
    pub errand_of: Option<Slot>,
    /// Its process had a request open as it began.
    pub is_for_a_request: bool,
    pub has_waited_for_connection: bool,
    /// When the latest part of its answer came.
    pub answered: Option<Time>,
    pub is_closed: bool,
    /// It is in its owner's tally.
    pub is_counted: bool,
    /// The way of the request at its other end, and how much of that its owner has been given.
    pub served: Option<Way>,
    pub given_ns: u64,
}
