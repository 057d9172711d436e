//! Takes each step of a request or call, and keeps those that are under way.

mod calls;
mod coroutines;
mod endings;
mod stints;

use std::collections::VecDeque;

use holdup_trace::{ExchangeId, NameId, Received, Time};
use rustc_hash::FxHashMap;

use self::coroutines::Errands;
use super::desk::{Cue, Desk, Rest, Worker};
use super::explain::{Dealing, Tracks};
use super::line::Line;
use super::lineage::Lineage;
use super::open::{Call, Request, Serial};
use super::shelf::Shelf;
use crate::turns::{Between, CallKey, Stage, Way};
use crate::waits::Slot;

/// What a thread does at the end of a stint.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    Receives,
    ReadsOn {
        request: Serial,
        arrival: Time,
    },
    ReadsAnswer {
        call: Serial,
        arrival: Time,
    },
    Answers(Serial),
    Calls,
    /// Its coroutine goes to sleep.
    Parks,
    Ends,
}

#[derive(Default)]
struct Process {
    unanswered: u64,
    /// The answered calls that no request is known to have made, the oldest first.
    orphans: VecDeque<Call>,
}

#[derive(Default)]
pub struct Tracker {
    pub shelf: Shelf,
    serials: FxHashMap<ExchangeId, Serial>,
    requests: FxHashMap<Serial, Request>,
    calls: FxHashMap<Serial, Call>,
    desks: Vec<Desk>,
    processes: FxHashMap<u32, Process>,
    lines: FxHashMap<(u32, holdup_trace::EndpointId), Line>,
    /// The request that each cooperative coroutine has read last, or was last woken for.
    served: FxHashMap<Slot, Serial>,
    errands: Errands,
    last_serial: Serial,
}

impl Tracker {
    fn desk(&mut self, slot: Slot) -> &mut Desk {
        if self.desks.len() <= slot {
            self.desks.resize_with(slot + 1, Desk::default);
        }
        &mut self.desks[slot]
    }

    /// A thread is new, or first seen.
    pub fn meet(&mut self, slot: Slot, now: Time) {
        *self.desk(slot) = Desk { since: now, free_until: now, ..Desk::default() };
    }

    /// What the thread has waited for until now is not known.
    pub fn doubt(&mut self, slot: Slot, now: Time) {
        self.desk(slot).doubted_until = now;
    }

    pub fn has_just_answered(&self, slot: Slot) -> bool {
        self.desks.get(slot).is_some_and(|it| it.has_answered)
    }

    #[inline]
    pub fn rested(&mut self, slot: Slot, rest: Rest) {
        self.desk(slot).rested(rest);
    }

    fn dealing<'d, 't>(
        &'d mut self,
        request: Serial,
        worker: Worker,
        tracks: &'d Tracks<'t>,
    ) -> Option<Dealing<'d, 't>> {
        let (request, desk) = (self.requests.get_mut(&request)?, self.desks.get(worker.slot)?);
        Some(Dealing {
            usual_ns: self.shelf.usual_ns(request.listener),
            request,
            worker,
            desk,
            tracks,
        })
    }

    fn open(&mut self, id: ExchangeId) -> Lineage {
        self.last_serial += 1;
        // Only a damaged trace opens one twice.
        if let Some(earlier) = self.serials.insert(id, self.last_serial) {
            self.calls.remove(&earlier);
            self.take_request(earlier);
        }
        Lineage::new(self.last_serial)
    }

    fn take_request(&mut self, serial: Serial) -> Option<Request> {
        let request = self.requests.remove(&serial)?;
        if request.answered.is_none() {
            self.processes.entry(request.pid).and_modify(|it| it.unanswered -= 1);
        }
        Some(request)
    }

    /// A request whose first read is not in the trace has only its arrival.
    pub fn carry(
        &mut self,
        id: ExchangeId,
        received: Received,
        worker: Worker,
        now: Time,
    ) -> Serial {
        let (lineage, arrival) =
            (self.open(id), Time(now.0.saturating_sub(received.transfer.waited_ns)));
        let serial = lineage.own();
        let request = Request {
            lineage,
            listener: received.listener,
            name: received.name,
            times: received.times,
            reader: worker.slot,
            pid: worker.pid,
            is_selected: worker.is_selected,
            arrival,
            read: arrival,
            cued: now,
            answered: None,
            until: arrival,
            way: Way { route: self.shelf.told.is_some().then(Default::default), ..Way::default() },
            held: Vec::new(),
            held_ns: 0,
            calls: Vec::new(),
            joined: None,
            is_outer: true,
            coroutine: worker.coroutine,
            suspected: None,
            between: Between::default(),
        };
        self.processes.entry(worker.pid).or_default().unanswered += 1;
        self.requests.insert(serial, request);
        serial
    }

    pub fn receive(
        &mut self,
        id: ExchangeId,
        received: Received,
        worker: Worker,
        now: Time,
        tracks: &Tracks,
    ) {
        self.settle(worker, Next::Receives, now, tracks);
        let serial = self.carry(id, received, worker, now);
        self.served.extend(worker.coroutine.map(|it| (it, serial)));
        self.shelf.last_read.insert(received.listener, now);
        if let Some(mut dealing) = self.dealing(serial, worker, tracks) {
            dealing.request.read = now;
            dealing.resume(now);
        }
        let desk = self.desk(worker.slot);
        desk.cue = Some(Cue::Request(serial));
        desk.add_ready(serial);
    }

    pub fn read_on(
        &mut self,
        id: ExchangeId,
        arrival: Time,
        worker: Worker,
        now: Time,
        tracks: &Tracks,
    ) {
        let Some(&request) = self.serials.get(&id) else { return };
        self.settle(worker, Next::ReadsOn { request, arrival }, now, tracks);
        if let Some(mut dealing) = self.dealing(request, worker, tracks) {
            dealing.pass(Stage::Receiving, arrival);
            dealing.resume(now);
            dealing.request.cued = now;
            let listener = dealing.request.listener;
            self.shelf.last_read.insert(listener, now);
            let desk = self.desk(worker.slot);
            desk.cue = Some(Cue::Request(request));
            desk.add_ready(request);
        }
    }

    pub fn name(&mut self, id: ExchangeId, name: NameId) {
        let Some(&serial) = self.serials.get(&id) else { return };
        self.requests.entry(serial).and_modify(|it| it.name = Some(name));
        self.calls.entry(serial).and_modify(|it| it.key.name = Some(name));
    }

    /// Returns the call, if that is what has been answered.
    pub fn answer(
        &mut self,
        id: ExchangeId,
        arrival: Time,
        worker: Worker,
        now: Time,
        tracks: &Tracks,
    ) -> Option<CallKey> {
        let serial = *self.serials.get(&id)?;
        if self.requests.contains_key(&serial) {
            self.answer_request(serial, worker, now, tracks);
            return None;
        }
        let arrival = arrival.max(self.calls.get(&serial)?.start);
        self.settle(worker, Next::ReadsAnswer { call: serial, arrival }, now, tracks);
        let call = self.calls.get_mut(&serial)?;
        (call.answered, call.reader) = (Some(arrival), worker.slot);
        let (key, owner) = (call.key, call.owner);
        let desk = self.desk(worker.slot);
        desk.cue = Some(Cue::Answer { call: serial, arrival });
        owner.into_iter().for_each(|it| desk.add_ready(it));
        Some(key)
    }

    fn answer_request(
        &mut self,
        serial: Serial,
        worker: Worker,
        now: Time,
        tracks: &Tracks,
    ) -> Option<()> {
        self.claim_errands(serial, worker, tracks);
        if let Some(call) = self.take_orphan(serial, worker.slot, now) {
            self.adopt(serial, call, worker, tracks);
        }
        let (_, start) = self.settle(worker, Next::Answers(serial), now, tracks);
        let mut dealing = self.dealing(serial, worker, tracks)?;
        // A goroutine that only writes has waited for the one that works.
        if !worker.is_goroutine {
            dealing.work(start, now);
        }
        dealing.resume(now);
        dealing.release_held();
        self.note_stint(worker.slot, Some(serial), start, now);
        let request = self.requests.get_mut(&serial)?;
        if request.answered.replace(now).is_none() {
            self.processes.entry(request.pid).and_modify(|it| it.unanswered -= 1);
        }
        if let Some(call) = request.joined.and_then(|it| self.calls.get_mut(&it)) {
            call.served = Some(request.way.clone());
        }
        if request.reader != worker.slot {
            self.shelf.servers.insert(worker.slot);
        }
        Some(())
    }
}
