//! Decides which request a call is for.

use holdup_trace::{Called, Closing, ExchangeId, NameId, Time};

use super::{Next, Tracker};
use crate::requests::desk::{Cue, Desk, Worker};
use crate::requests::explain::Tracks;
use crate::requests::open::{Call, Request, Serial};
use crate::requests::shelf::Ended;
use crate::thresholds::{MAX_ORPHANS, MAX_SEARCHED, STALL_NS};
use crate::turns::CallKey;
use crate::waits::Slot;

impl Tracker {
    /// Returns the call's peer, and the thread that has read it there.
    pub fn join(&mut self, request: ExchangeId, call: ExchangeId) -> Option<(CallKey, Slot)> {
        let request = self.requests.get_mut(self.serials.get(&request)?)?;
        let call = self.calls.get(self.serials.get(&call)?)?;
        (request.joined, request.is_outer) = (Some(call.lineage.own()), !call.is_for_a_request);
        if call.is_for_a_request {
            request.lineage.settle(&call.lineage);
        }
        Some((call.key, request.reader))
    }

    pub fn call(
        &mut self,
        id: ExchangeId,
        called: Called,
        worker: Worker,
        now: Time,
        tracks: &Tracks,
    ) {
        let (cued, start) = self.settle(worker, Next::Calls, now, tracks);
        let served = worker.coroutine.and_then(|it| self.served_by(it));
        let line = self.lines.entry((worker.pid, called.peer)).or_default();
        let (has_waited_for_connection, under_way) = (line.begin(now), line.now);
        let most = self.shelf.most_at_once.entry(called.peer).or_default();
        *most = line.most.max(*most);
        // A connection that is freed goes to a request that has waited, and not to one just read.
        let has_queue = has_waited_for_connection && self.has_others_waiting(worker, under_way);
        let just_read = || (!has_queue).then(|| self.caller(worker.slot, called.name)).flatten();
        let likely = served.or_else(just_read).or(cued);
        // Where requests are read outside their coroutines, only the answer tells which is whose.
        let is_unclaimed =
            |it: Serial| self.requests.get(&it).is_some_and(|it| it.coroutine.is_none());
        let errand_of = worker.coroutine.filter(|_| likely.is_none_or(is_unclaimed));
        let owner = likely.filter(|_| errand_of.is_none());
        let call = Call {
            lineage: self.open(id),
            key: CallKey { peer: called.peer, name: called.name },
            slot: worker.slot,
            reader: worker.slot,
            pid: worker.pid,
            start: now,
            stack: called.stack,
            owner,
            errand_of,
            is_for_a_request: self.processes.get(&worker.pid).is_some_and(|it| it.unanswered > 0),
            has_waited_for_connection,
            answered: None,
            is_closed: false,
            is_counted: false,
            served: None,
            given_ns: 0,
        };
        if let Some(mut dealing) = owner.and_then(|it| self.dealing(it, worker, tracks)) {
            dealing.lead_up_to(&call, start);
            dealing.work(start, now);
            dealing.request.calls.push(call.lineage.own());
        }
        let likely = likely.and_then(|it| self.requests.get_mut(&it));
        call.lineage.guess(likely.as_ref().map(|it| &it.lineage));
        if let Some(request) = likely {
            request.suspected = errand_of.map(|_| call.lineage.own());
        }
        self.note_stint(worker.slot, owner, start, now);
        self.desk(worker.slot).cue = owner.map(Cue::Request);
        self.calls.insert(call.lineage.own(), call);
    }

    /// The process has more requests than these calls and this thread's desk account for.
    fn has_others_waiting(&mut self, worker: Worker, calls: u32) -> bool {
        let known = u64::from(calls) + self.desk(worker.slot).ready.len() as u64;
        self.processes.get(&worker.pid).is_some_and(|it| it.unanswered > known)
    }

    /// A loop may read several requests before it acts on any, and then takes them in order. A proxy's
    /// call has its request's name.
    fn caller(&mut self, slot: Slot, name: Option<NameId>) -> Option<Serial> {
        let ready = &mut self.desks.get_mut(slot)?.ready;
        let waiting =
            |serial: &Serial| self.requests.get(serial).filter(|it| it.answered.is_none());
        while ready.front().is_some_and(|it| waiting(it).is_none()) {
            ready.pop_front();
        }
        let is_alike = |it: &Serial| waiting(it).is_some_and(|it| it.name == name);
        ready.remove(ready.iter().take(MAX_SEARCHED).position(is_alike).unwrap_or(0))
    }

    /// The call that a request which is being answered seems to have made. Either its thread has just
    /// read that call's answer, or the call fills most of the request's time: another thread can make
    /// it, as in Go's HTTP client.
    pub(super) fn take_orphan(&mut self, request: Serial, slot: Slot, now: Time) -> Option<Call> {
        let (request, desk) = (self.requests.get(&request)?, self.desks.get(slot)?);
        let orphans = &mut self.processes.get_mut(&request.pid)?.orphans;
        let is_waiting = request.answered.is_none() && request.calls.is_empty();
        let has_just_read = desk.rest.is_none() && !matches!(desk.cue, Some(Cue::Answer { .. }));
        let ns = now.since(request.read);
        let fits = |call: &Call| {
            let end = call.answered.unwrap_or_default();
            let is_just_read = has_just_read && call.reader == slot && now.since(end) <= STALL_NS;
            let fills = end.since(call.start) >= ns / 2 && now.since(end) <= ns / 4;
            call.start >= request.cued && (is_just_read || fills)
        };
        orphans.remove(orphans.iter().position(|it| is_waiting && fits(it))?)
    }

    pub(super) fn adopt(
        &mut self,
        request: Serial,
        mut call: Call,
        worker: Worker,
        tracks: &Tracks,
    ) {
        let Desk { since, cue, .. } = *self.desk(worker.slot);
        let is_at_it = matches!(cue, Some(Cue::Request(it)) if it == request);
        let Some(mut dealing) = self.dealing(request, worker, tracks) else { return };
        let arrival = call.answered.unwrap_or(call.start);
        if is_at_it {
            dealing.work(since, call.start);
            dealing.work_beside_call(since, arrival);
        }
        dealing.await_answer(&mut call, arrival);
    }

    /// Gives a call's answer to its request, and returns that. A request that is answered straight
    /// after it, and has had nothing else since the call began, is the one that made it.
    pub(super) fn book_answer(
        &mut self,
        serial: Serial,
        arrival: Time,
        adopter: Option<Serial>,
        worker: Worker,
        tracks: &Tracks,
    ) -> Option<Serial> {
        let mut call = self.calls.remove(&serial)?;
        let may_adopt = |it: &Serial| {
            let is_waiting = |it: &Request| it.cued <= call.start && it.answered.is_none();
            !call.is_counted
                && call.errand_of.is_none()
                && self.requests.get(it).is_some_and(is_waiting)
        };
        if let Some(adopter) = adopter.filter(may_adopt) {
            let former = call.owner.replace(adopter).and_then(|it| self.requests.get_mut(&it));
            former.into_iter().for_each(|it| it.calls.retain(|&it| it != serial));
        }
        let dealing = call.owner.and_then(|it| self.dealing(it, worker, tracks));
        let owner = dealing.map(|mut it| {
            it.await_answer(&mut call, arrival);
            it.request.lineage.own()
        });
        match call.is_closed {
            false => _ = self.calls.insert(serial, call),
            true if owner.is_none() => self.orphan(call),
            true => {}
        }
        owner
    }

    fn orphan(&mut self, call: Call) {
        if let Some(coroutine) = call.errand_of.filter(|_| call.is_for_a_request) {
            self.errands.add(coroutine, call);
        } else if call.is_for_a_request && !call.is_counted {
            let orphans = &mut self.processes.entry(call.pid).or_default().orphans;
            orphans.drain(..(orphans.len() + 1).saturating_sub(MAX_ORPHANS));
            orphans.push_back(call);
        }
    }

    pub(super) fn close_call(
        &mut self,
        serial: Serial,
        closing: Closing,
        now: Time,
        tracks: &Tracks,
    ) {
        let Some(call) = self.calls.get_mut(&serial) else { return };
        self.lines.entry((call.pid, call.key.peer)).and_modify(|it| it.end(now));
        let end = match closing {
            Closing::Answered => call.answered,
            Closing::Dropped => Some(now),
            _ => None,
        };
        if let Some(end) = end.filter(|&it| it >= tracks.from && call.start <= tracks.until) {
            let Call { ref lineage, key, slot, start, .. } = *call;
            self.shelf.calls.entry(key).or_default().add(end.since(start));
            if let Some(told) = self.shelf.told.as_mut().filter(|_| call.is_for_a_request) {
                told.push(Ended::Call { lineage: lineage.clone(), key, slot, start, end });
            }
        }
        call.is_closed = true;
        // One whose answer is still on a desk is booked from there. A goroutine that only reads may
        // not come back to its desk for long.
        let cue = self.desks.get(call.reader).and_then(|it| it.cue);
        let is_on_desk = matches!(cue, Some(Cue::Answer { call, .. }) if call == serial);
        let is_elsewhere =
            call.owner.is_none() && call.reader != call.slot || call.errand_of.is_some();
        if is_on_desk && !is_elsewhere {
            return;
        }
        let Some(mut call) = self.calls.remove(&serial) else { return };
        match call.owner.and_then(|it| self.requests.get_mut(&it)) {
            Some(request) if closing == Closing::Dropped => request.await_answer(&mut call, now),
            Some(request) => request.calls.retain(|&it| it != serial),
            None => self.orphan(call),
        }
    }
}
