//! The one pass over the events, which every report is a view of.
//!
//! It hands each event to the stages: `sleeps` for switches and wakeups, `others` for samples and
//! the kernel's locks, `outside` for file locks and peers, `looks` for the waits that do not end,
//! `turns` for the loops, `requests` for the sockets, `gaps` for what a budget has left out,
//! `sections` for Ruby's locks, and `coroutines` and `wakers` for what is particular to coroutines.

mod coroutines;
mod gaps;
mod lives;
mod looks;
mod others;
mod outside;
mod requests;
mod run_queue;
mod sections;
mod sleeps;
mod state;
mod teller;
mod turns;
mod wakers;

use holdup_trace::{Event, EventKind, Gap, Place, Tables, ThreadId, Time};

pub use self::lives::{Life, Times};
pub use self::state::Analysis;
pub use self::teller::{Listening, Told};
use crate::timeline::{Ending, Observer, OffCpu, Run, Scope, Wake};
use crate::turns::Close;

impl Observer for Analysis {
    const FOLLOWS_COROUTINES: bool = true;

    #[inline]
    fn reached(&mut self, time: Time, scope: &Scope, tables: &Tables) {
        (self.clock.now, self.clock.in_scope) = (time, scope.has_time(time));
        if self.clock.first.is_none() {
            (self.clock.first, self.picks_threads) = (Some(time), scope.picks_threads());
            self.turns.evidence.sites.overrides = scope.overrides.clone();
            let start = tables.recording().map_or(time, |it| it.start.min(time));
            (self.clock.from, self.clock.until) = (scope.from.max(start), scope.until);
        }
    }

    #[inline]
    fn saw(&mut self, event: &Event, scope: &Scope, tables: &Tables) {
        if !matches!(event.what, EventKind::Switch(_) | EventKind::Wakeup(_)) {
            self.other(event, scope, tables);
        }
    }

    fn appeared(&mut self, thread: ThreadId, now: Time, tables: &Tables) {
        self.slot(thread, now, tables);
    }

    fn ran(&mut self, run: &Run) {
        let Some(slot) = self.lives.slot_of(run.thread) else { return };
        let ns = run.end.since(run.start);
        self.lives[slot].is_selected = run.selected;
        if self.lives[slot].is_coroutine() {
            return;
        }
        let times = &mut self.lives[slot].times;
        if run.selected {
            *(if run.sure { &mut times.running_ns } else { &mut times.unknown_ns }) += ns;
        }
        self.futile.ran(slot, ns);
        if !run.sure {
            self.close(slot);
            self.lose_turn(slot, run.end);
        }
        self.teller.ran(run);
    }

    fn gap_began(&mut self, thread: ThreadId, now: Time) {
        self.lives.living_slot(thread).into_iter().for_each(|slot| self.begin_gap(slot, now));
    }

    fn gap_ended(&mut self, run: &Run, sums: Option<&Gap>) {
        self.lives
            .living_slot(run.thread)
            .into_iter()
            .for_each(|slot| self.end_gap(slot, run, sums));
    }

    fn left(&mut self, off: &OffCpu, tables: &Tables) {
        self.leave(off, tables);
    }

    fn takes_over(&mut self, coroutine: ThreadId, place: Place, tables: &Tables) -> bool {
        self.weigh_waits(coroutine, place, tables)
    }

    fn woken(&mut self, wake: &Wake, sleeper: Option<&OffCpu>, tables: &Tables) {
        self.wake(wake, sleeper, tables);
    }

    fn returned(&mut self, off: &OffCpu, tables: &Tables) {
        let Some(slot) = self.lives.slot_of(off.thread) else { return };
        self.arrive(slot, off, tables);
        if matches!(off.ending, Ending::Never | Ending::Open) {
            let is_exit = off.ending == Ending::Never && !self.lives[slot].is_killed;
            self.turns.evidence.members[slot].has_exited = off.ending == Ending::Never;
            self.end_turn(
                slot,
                if is_exit { Close::Exit } else { Close::Cut },
                (off.end, self.clock.now),
            );
            self.retire_worker(slot);
            self.retire(slot, off.end);
        }
    }

    fn blinded(&mut self, until: Time) {
        self.chains.blinded(until);
        self.lives.iter_mut().for_each(|life| life.handoffs = [None; 2]);
    }

    fn ending(&mut self, now: Time, tables: &Tables) {
        self.weigh(0);
        self.last_look(now, tables);
        self.close_resumable(|_| true);
        self.learn(tables);
        let running = self.lives.living_slots().filter(|&it| self.lives[it].wait.is_none());
        for slot in Vec::from_iter(running) {
            self.end_turn(slot, Close::Cut, (now, self.clock.now));
            self.chains.ran(slot, now);
            self.retire_worker(slot);
        }
        self.clock.has_ended = true;
    }

    fn ended(&mut self, tables: &Tables) {
        self.finish_requests(tables);
    }
}
