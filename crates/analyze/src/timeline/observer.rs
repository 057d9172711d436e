//! What an analysis hears from the timeline.

use holdup_trace::{Event, Gap, Place, Tables, ThreadId, Time};

use super::scope::Scope;
use super::spans::{OffCpu, Run, Wake};

#[allow(unused_variables, reason = "the defaults do nothing")]
pub trait Observer {
    /// False if it needs only `saw`, which spares the work of following each thread.
    const FOLLOWS_THREADS: bool = true;
    /// Whether it takes coroutines for threads too. They have no switches, and no wait for a CPU.
    const FOLLOWS_COROUTINES: bool = false;
    /// Whether it uses `Runtime` events, which are nearly half of a perf.data.
    const USES_RUNTIME: bool = false;

    /// The next event's time. It comes before any return to a CPU that the event gives away.
    fn reached(&mut self, time: Time, scope: &Scope, tables: &Tables) {}
    /// Every event, in scope or not, before what follows from it.
    fn saw(&mut self, event: &Event, scope: &Scope, tables: &Tables) {}
    /// A thread is first seen, and on a CPU.
    fn appeared(&mut self, thread: ThreadId, now: Time, tables: &Tables) {}
    fn ran(&mut self, run: &Run) {}
    /// A budget leaves the thread's switches out from now on, until `gap_ended`.
    fn gap_began(&mut self, thread: ThreadId, now: Time) {}
    /// The sums are missing if the gap's end is.
    fn gap_ended(&mut self, run: &Run, sums: Option<&Gap>) {
        self.ran(run);
    }
    fn left(&mut self, off: &OffCpu, tables: &Tables) {}
    /// A coroutine that seems asleep gets ready to sleep elsewhere. Says whether that counts instead.
    fn takes_over(&mut self, coroutine: ThreadId, place: Place, tables: &Tables) -> bool {
        true
    }
    /// `sleeper` is `None` if the thread was not blocked, or not yet.
    fn woken(&mut self, wake: &Wake, sleeper: Option<&OffCpu>, tables: &Tables) {}
    /// Comes once after each `left`, however it ends. That can be some time ago.
    fn returned(&mut self, off: &OffCpu, tables: &Tables) {}
    /// Events are missing between now and `until`.
    fn blinded(&mut self, until: Time) {}
    /// There are no more events. What is still open comes next, clipped to `now`.
    fn ending(&mut self, now: Time, tables: &Tables) {}
    /// Comes after all of that.
    fn ended(&mut self, tables: &Tables) {}
}

impl Observer for () {
    const FOLLOWS_THREADS: bool = false;
}
