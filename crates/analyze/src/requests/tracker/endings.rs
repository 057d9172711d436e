//! Decides whether a request that has ended counts, and with what time.

use holdup_trace::{Closing, ExchangeId, Tables, Time};
use rustc_hash::FxHashMap;

use super::{Next, Tracker};
use crate::requests::desk::{Cue, Desk, Worker};
use crate::requests::explain::Tracks;
use crate::requests::open::Request;
use crate::thresholds::{LONG_SLEEP_NS, STUCK_FACTOR};
use crate::turns::Stage;

impl Tracker {
    pub fn close(
        &mut self,
        id: ExchangeId,
        closing: Closing,
        now: Time,
        tracks: &Tracks,
        tables: &Tables,
    ) {
        let Some(serial) = self.serials.remove(&id) else { return };
        let Some(request) = self.take_request(serial) else {
            return self.close_call(serial, closing, now, tracks);
        };
        match (closing, request.answered) {
            (Closing::Answered, Some(end)) => self.file(request, end, false, tracks),
            (Closing::Dropped, _) => {
                self.file_unanswered(request, now, LONG_SLEEP_NS, tracks, tables)
            }
            (Closing::Stream, _) => self.shelf.streams += u64::from(request.is_selected),
            _ => {}
        }
    }

    fn file(&mut self, request: Request, end: Time, is_cut: bool, tracks: &Tracks) {
        if !is_cut {
            self.shelf.learn_from(&request);
        }
        if request.is_selected && end >= tracks.from && request.arrival <= tracks.until {
            self.shelf.add(request, end, is_cut, tracks.sampling);
        }
    }

    /// A message in an unknown protocol may want no answer, so it counts only if a thread or a call
    /// is stuck on it.
    fn file_unanswered(
        &mut self,
        mut request: Request,
        now: Time,
        least_ns: u64,
        tracks: &Tracks,
        tables: &Tables,
    ) {
        if let Some(call) = request
            .calls
            .first()
            .or(request.suspected.as_ref())
            .and_then(|it| self.calls.get_mut(it))
        {
            request.await_answer(call, now);
        }
        request.add(Stage::Unknown, request.held_ns, []);
        let is_at_it = |it: &Desk| {
            matches!(it.cue, Some(Cue::Request(it)) if it == request.lineage.own())
                && it.rest.is_none()
        };
        let is_worked_on = self.desks.get(request.reader).is_some_and(is_at_it);
        let stage = if is_worked_on { Stage::Unknown } else { Stage::Idle };
        request.mark(stage, request.reader, request.until..now, None);
        request.add(stage, now.since(request.until), []);
        let ns = now.since(request.arrival);
        let is_named =
            request.name.and_then(|it| tables.name(it)).is_some_and(|it| !it.text.is_empty());
        if ns >= least_ns
            && (is_named || request.way.ns_where(|it| it.stage == Stage::Idle) < ns / 2)
        {
            self.file(request, now, true, tracks);
        }
    }

    /// The thread has exited, or the recording ends.
    pub fn retire(&mut self, worker: Worker, now: Time, tracks: &Tracks) {
        self.abandon(worker.slot, now, tracks);
        if self.desks.get(worker.slot).is_some_and(|it| it.cue.is_some()) {
            self.settle(worker, Next::Ends, now, tracks);
        }
        *self.desk(worker.slot) = Desk::default();
    }

    /// Some requests are under way at any moment. They count as unanswered only once they are late.
    pub fn finish(&mut self, now: Time, tracks: &Tracks, tables: &Tables) {
        let mut open = Vec::from_iter(std::mem::take(&mut self.requests).into_values());
        open.sort_by_key(|it| (it.answered.is_none(), it.lineage.own()));
        let mut medians = FxHashMap::default();
        for request in open {
            if let Some(end) = request.answered {
                self.file(request, end, false, tracks);
                continue;
            }
            let median_ns = *medians.entry(request.key()).or_insert_with_key(|key| {
                self.shelf.kinds.get(key).map_or(0, |it| it.book.durations.percentile(50))
            });
            let least_ns = LONG_SLEEP_NS.max(median_ns.saturating_mul(STUCK_FACTOR));
            self.file_unanswered(request, now, least_ns, tracks, tables);
        }
    }
}
