//! When a lock is held and when it is being handed over, as `locks::blame` has it.

use holdup_trace::{StackId, ThreadId, Time};
use rustc_hash::FxHashMap;

use super::track::Track;

#[derive(Default)]
pub(super) struct Holding {
    /// Each entry starts with the `Via` of a holder.
    pub track: Track,
    pub sleepers: u32,
    /// Whoever releases it next has had it since then.
    pub held_since: Option<Time>,
    pub last_release: Option<Time>,
    /// The start of the handover that is under way, and who was woken.
    pub handover: Option<(Time, ThreadId)>,
    /// Who was the last to release it at each site.
    pub releasers: FxHashMap<StackId, ThreadId>,
}

impl Holding {
    /// A waiter is on a CPU, so the lock is taken.
    pub fn taken(&mut self, now: Time) {
        if self.sleepers > 0 {
            self.held_since.get_or_insert(now);
        }
    }

    /// With no sleeper left, the hold will end unseen.
    pub fn leave(&mut self) {
        self.sleepers = self.sleepers.saturating_sub(1);
        if self.sleepers == 0 {
            self.held_since = None;
        }
    }
}
