//! Who is to blame for one wait.

use holdup_trace::{StackId, ThreadId, Waker};

use super::Follower;
use super::nodes::{End, Item};
use crate::Absence;
use crate::locks::Sleep;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blame {
    /// Holds that ended at this site caused this much of it. `thread` was the last to end one there.
    Held { thread: Option<ThreadId>, site: StackId, ns: u64 },
    /// The lock was free, and a woken waiter was on its way to a CPU.
    Handover,
}

impl Follower {
    pub(crate) fn sleep_of(&self, thread: ThreadId) -> Option<Sleep> {
        self.tracker.sleep_of(thread)
    }

    /// Of an absence that has just ended.
    pub(crate) fn blame(&self, absence: &Absence) -> Option<Blame> {
        let life = self.lives.get(&absence.thread)?;
        if absence.end.since(absence.ready()) > absence.ready().since(absence.start) {
            return Some(Blame::Handover);
        }
        let (ns, main) = life.main?;
        let mut items = self.nodes.walk(main).skip(1).map(|it| it.0);
        match (items.next()?, items.nth(1)) {
            (Item::Via((_, Some(site))), _) => {
                let lock = life.slept.and_then(|it| it.lock()).map(|it| it.lock);
                let thread = match (lock, absence.wake?.waker) {
                    (Some(lock), _) => self.locks.get(&lock)?.releasers.get(&site).copied(),
                    (None, Waker::Thread(waker, _)) => Some(waker),
                    _ => None,
                };
                Some(Blame::Held { thread, site, ns })
            }
            (_, Some(Item::End(End::Handover))) => Some(Blame::Handover),
            _ => None,
        }
    }
}
