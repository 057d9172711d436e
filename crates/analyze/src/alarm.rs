//! Notices harmful waits that are too long, as they happen.

use holdup_trace::{Tables, TaskState, ThreadId, Time};
use rustc_hash::FxHashMap;

use crate::locks::LockTracker;
use crate::{Absence, Cause, Causes, Ending, Observer, Wake};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LongWait {
    pub thread: ThreadId,
    pub ns: u64,
    /// `Preempted` stands for any wait for a CPU.
    pub cause: Cause,
}

pub struct Alarm {
    limit_ns: u64,
    tracker: LockTracker,
    causes: Causes,
    /// The absences that are not over, and have not been reported.
    open: FxHashMap<ThreadId, Absence>,
    longest: Option<LongWait>,
}

impl Alarm {
    pub fn new(limit_ns: u64) -> Self {
        let (tracker, causes, open) = Default::default();
        Self { limit_ns, tracker, causes, open, longest: None }
    }

    /// The longest wait over the limit since the last call. One that is not over must have lasted
    /// `patience_ns` more, since its end would show who was to blame.
    pub fn check(&mut self, now: Time, patience_ns: u64, tables: &Tables) -> Option<LongWait> {
        let limit_ns = self.limit_ns.saturating_add(patience_ns);
        let old: Vec<_> = self
            .open
            .values()
            .filter(|it| now.since(it.wake.map_or(it.start, |it| it.time)) > limit_ns)
            .copied()
            .collect();
        for absence in old {
            self.open.remove(&absence.thread);
            self.judge(&Absence { end: now, ..absence }, tables);
        }
        self.longest.take()
    }

    fn judge(&mut self, absence: &Absence, tables: &Tables) {
        let (thread, end) = (absence.thread, absence.end);
        let sleep = self.tracker.sleep_of(thread);
        if end.since(sleep.map_or(absence.start, |it| it.since)) <= self.limit_ns {
            return;
        }
        let cause = absence
            .departure()
            .filter(|it| it.state != TaskState::Runnable)
            .map(|it| self.causes.of(thread, it, tables));
        let (cause, since) = match (sleep, cause) {
            (Some(sleep), _) if self.tracker.is_contention(sleep.instance) => {
                (Cause::Lock, sleep.since)
            }
            (None, Some(cause @ (Cause::Lock | Cause::Disk | Cause::PageFault))) => {
                (cause, absence.start)
            }
            _ => (Cause::Preempted, absence.ready()),
        };
        let ns = end.since(since);
        if ns > self.longest.map_or(self.limit_ns, |it| it.ns) {
            self.longest = Some(LongWait { thread, ns, cause });
        }
    }
}

impl Observer for Alarm {
    fn left(&mut self, absence: &Absence, tables: &Tables) {
        self.tracker.left(absence, tables);
        self.open.insert(absence.thread, *absence);
    }

    fn woken(&mut self, wake: &Wake, sleeper: Option<&Absence>, tables: &Tables) {
        self.tracker.woken(wake, sleeper, tables);
        self.open.extend(sleeper.map(|it| (it.thread, *it)));
    }

    fn returned(&mut self, absence: &Absence, tables: &Tables) {
        self.open.remove(&absence.thread);
        if absence.selected && matches!(absence.ending, Ending::Arrived { .. }) {
            self.judge(absence, tables);
        }
        self.tracker.returned(absence, tables);
    }

    fn blinded(&mut self, until: Time) {
        self.tracker.blinded(until);
        self.open.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::story::{MS, Story};

    fn rings(story: &Story) -> Option<(u32, u64, Cause)> {
        let mut timeline = crate::Timeline::new(crate::Scope::default(), Alarm::new(100 * MS));
        story.events.iter().for_each(|event| timeline.feed(event, &story.tables));
        let now = story.events.last().unwrap().time;
        timeline
            .observer
            .check(now, 500 * MS, &story.tables)
            .map(|it| (it.thread.0, it.ns / MS, it.cause))
    }

    #[test]
    fn waiting_for_work_is_no_stall_but_waiting_for_a_lock_or_a_cpu_is() {
        let mut story = Story::default();
        story
            .runs(1)
            .runs(2)
            .runs(3)
            .waits(3, "work", "pthread_cond_wait < pool")
            .sleeps(2, "usleep < nap");
        story.at(900 * MS).timer_wakes(2).at(990 * MS).runs(2).waits(
            1,
            "ledger",
            "pthread_mutex_lock < post",
        );
        assert_eq!(rings(&story), None);
        story.at(1190 * MS).releases(2, 1, "ledger", "pthread_mutex_unlock < rebuild").runs(1);
        assert_eq!(rings(&story), Some((1, 200, Cause::Lock)));
        story.preempted(2).at(1490 * MS).runs(2);
        assert_eq!(rings(&story), Some((2, 300, Cause::Preempted)));
    }

    #[test]
    fn a_wait_that_never_ends_rings_in_the_end() {
        let mut story = Story::default();
        story.runs(1).waits(1, "ledger", "pthread_mutex_lock < post").at(400 * MS).runs(2);
        assert_eq!(rings(&story), None);
        story.at(700 * MS).runs(3);
        assert_eq!(rings(&story), Some((1, 700, Cause::Lock)));
    }
}
