//! What an analysis hears from the timeline.

use holdup_trace::{Event, Tables, Time};

use crate::{Absence, Run, Scope, Wake};

#[allow(unused_variables, reason = "the defaults do nothing")]
pub trait Observer {
    /// False if it needs only `saw`, which spares the work of following each thread.
    const FOLLOWS_THREADS: bool = true;
    /// Whether it uses `Runtime` events, which are nearly half of a perf.data.
    const USES_RUNTIME: bool = false;

    /// Every event, in scope or not, before what follows from it.
    fn saw(&mut self, event: &Event, scope: &Scope, tables: &Tables) {}
    fn ran(&mut self, run: &Run) {}
    fn left(&mut self, absence: &Absence, tables: &Tables) {}
    /// `sleeper` is `None` if the thread was not blocked, or not yet.
    fn woken(&mut self, wake: &Wake, sleeper: Option<&Absence>, tables: &Tables) {}
    /// Comes once after each `left`, however the absence ends. That can be some time ago.
    fn returned(&mut self, absence: &Absence, tables: &Tables) {}
    /// Events are missing between now and `until`.
    fn blinded(&mut self, until: Time) {}
}

impl Observer for () {
    const FOLLOWS_THREADS: bool = false;
}

impl<A: Observer, B: Observer> Observer for (A, B) {
    fn saw(&mut self, event: &Event, scope: &Scope, tables: &Tables) {
        self.0.saw(event, scope, tables);
        self.1.saw(event, scope, tables);
    }

    fn ran(&mut self, run: &Run) {
        self.0.ran(run);
        self.1.ran(run);
    }

    fn left(&mut self, absence: &Absence, tables: &Tables) {
        self.0.left(absence, tables);
        self.1.left(absence, tables);
    }

    fn woken(&mut self, wake: &Wake, sleeper: Option<&Absence>, tables: &Tables) {
        self.0.woken(wake, sleeper, tables);
        self.1.woken(wake, sleeper, tables);
    }

    fn returned(&mut self, absence: &Absence, tables: &Tables) {
        self.0.returned(absence, tables);
        self.1.returned(absence, tables);
    }

    fn blinded(&mut self, until: Time) {
        self.0.blinded(until);
        self.1.blinded(until);
    }
}
