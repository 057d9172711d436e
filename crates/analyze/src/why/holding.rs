//! When a lock is held and when it is being handed over, as `locks::blame` has it.

use holdup_trace::{StackId, ThreadId, Time};
use rustc_hash::FxHashMap;

use super::follower::{Follower, MAX_ORDERED};
use super::nodes::{Doing, End, Item, NodeId};
use super::track::{self, Entry, Track};
use crate::Cause;
use crate::locks::{Release, State};
use crate::threads::sum;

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

impl Follower {
    pub(super) fn release(
        &mut self,
        release: Release,
        holder: ThreadId,
        woken: ThreadId,
        now: Time,
    ) {
        self.end_handover(release.lock, now);
        let Some(holding) = self.locks.get_mut(&release.lock) else { return };
        (holding.handover, holding.last_release) = (Some((now, woken)), Some(now));
        holding.releasers.extend(release.site.map(|site| (site, holder)));
        if let Some(since) = holding.held_since.take().filter(|_| release.site.is_some()) {
            self.add_hold(release, holder, (since, now));
        }
    }

    pub(super) fn add_hold(&mut self, release: Release, holder: ThreadId, span: (Time, Time)) {
        let mut parts = std::mem::take(&mut self.spare);
        let own = self
            .lives
            .get(&holder)
            .and_then(|life| life.slept?.lock())
            .filter(|it| it.lock == release.lock);
        let passes_on = |part: &Entry, doing: Doing| {
            let is_same = doing.instance.is_some() && doing.instance == own.map(|it| it.instance);
            (is_same || part.end <= release.since).then_some(doing.instance.is_some())
        };
        self.read_thread(holder, (None, release.site), span, passes_on, &mut parts);
        if parts.len() > MAX_ORDERED && sum(parts.iter().map(|it| it.ns)) > 0 {
            track::merge(&mut parts);
        }
        let holding = self.locks.entry(release.lock).or_default();
        parts.drain(..).for_each(|part| holding.track.push(part));
        self.spare = parts;
    }

    pub(super) fn taken(&mut self, lock: usize, now: Time) {
        self.end_handover(lock, now);
        self.locks.get_mut(&lock).into_iter().for_each(|it| it.taken(now));
    }

    pub(super) fn end_handover(&mut self, lock: usize, now: Time) {
        if let Some((since, woken)) =
            self.locks.get_mut(&lock).and_then(|it| it.handover.take().filter(|_| it.sleepers > 0))
        {
            let node = self.handover(woken);
            self.locks.entry(lock).or_default().track.push(Entry::solid(since, now, node));
        }
    }

    pub(super) fn handover(&mut self, woken: ThreadId) -> NodeId {
        let (via, queued) = (
            self.nodes.id_of(Item::Via((None, None))),
            Doing { state: State::Runnable, cause: Cause::Preempted, ..Doing::RUNNING },
        );
        let leaf = self.nodes.leaf(queued, End::Handover);
        self.nodes.link(via, leaf, woken)
    }

    pub(super) fn read_lock(&self, lock: usize, from: Time, until: Time, parts: &mut Vec<Entry>) {
        self.locks
            .get(&lock)
            .into_iter()
            .for_each(|it| it.track.read(from.max(self.known_since), until, parts));
    }
}
