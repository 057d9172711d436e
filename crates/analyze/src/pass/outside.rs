//! The events about what is outside a process: file locks, TCP, and the other ends of long sleeps.

use std::rc::Rc;

use holdup_trace::{
    FileLocking, LockAct, OtherEnds, Place, Tables, TcpDelay, ThreadId, Time, Waker,
};

use super::state::Analysis;
use crate::blame::End;
use crate::timeline::Wake;
use crate::waits::{Key, ObjectId, SiteId, Slot, WakePoint};

impl Analysis {
    /// A lock that is tried for wakes nobody, so its release is told apart.
    pub(super) fn file_locking(&mut self, locking: &FileLocking, now: Time, tables: &Tables) {
        let Some(slot) = self.living_slot(locking.thread) else { return };
        let lock = self.places.objects.find(Key::File(locking.lock));
        let tried =
            self.lives[slot].wait.filter(|it| it.polls && self.places[it.point].object == lock);
        match locking.act {
            LockAct::Freed(place) => {
                let Some(lock) = lock else { return };
                self.close(slot);
                self.chains.ran(slot, now);
                let from = self.releasing_point(place, tables);
                let waits =
                    self.living_slots().filter_map(|it| self.lives[it].wait.map(|wait| (it, wait)));
                let waiters = Vec::from_iter(
                    waits.filter(|it| self.places[it.1.point].object == Some(lock)).map(|it| it.0),
                );
                waiters.iter().for_each(|&it| self.lives[it].others = None);
                self.release(lock, Some((slot, from)), waiters.first().copied(), now, tables);
                return;
            }
            LockAct::Refused(holder) => {
                let ends =
                    |it| OtherEnds { waiter: locking.thread, processes: vec![it], is_sure: false };
                self.lives[slot].refused_by = holder.map(|it| Rc::new(ends(it)));
            }
            LockAct::Taken => {
                self.lives[slot].refused_by = None;
                if let Some(lock) = lock.filter(|_| tried.is_some()) {
                    self.lives[slot]
                        .wait
                        .iter_mut()
                        .for_each(|it| (it.end, it.ended) = (now, self.clock));
                    self.chains.taken(lock, now, &self.places);
                }
            }
        }
        if let Some(wait) = tried {
            self.places[wait.point].is_retried = true;
        }
        if tried.is_none() || locking.act == LockAct::Taken {
            self.close(slot);
        }
    }

    /// The file lock that a sleeper blocks on, if this wakeup comes from its release.
    pub(super) fn freed_file_lock(
        &mut self,
        sleeper: Slot,
        wake: &Wake,
        from: &mut WakePoint,
        tables: &Tables,
    ) -> Option<ObjectId> {
        let point = self.places.at(self.lives[sleeper].step);
        let lock = point.object.filter(|_| point.primitive.kind.is_on_file())?;
        let releaser = match wake.waker {
            Waker::Thread(thread, place) if from.kernel.frees_file_lock => Some((thread, place)),
            _ => None,
        };
        let holder = releaser.map(|it| it.0).or(self.outsider(sleeper));
        if let Some(outsider) = holder.filter(|it| !self.slots.contains_key(it)) {
            self.chains.held_outside(lock, outsider, wake.time);
        }
        *from = self.releasing_point(releaser?.1, tables);
        Some(lock)
    }

    /// A process that exits has no user stack left when it lets go of its files.
    fn releasing_point(&mut self, place: Place, tables: &Tables) -> WakePoint {
        let from = self.places.wake_point((place.kernel_stack, place.user_stack), tables);
        let is_exit = from.user_site == SiteId::NONE;
        WakePoint { user_site: if is_exit { from.whole_site } else { from.user_site }, ..from }
    }

    pub(super) fn delayed_by_tcp(&mut self, delay: &TcpDelay, clamp: impl Fn(Time) -> Time) {
        let Some(slot) = self.living_slot(delay.thread) else { return };
        if let Some(wait) = self.lives[slot].wait.filter(|it| it.is_asleep) {
            let until = clamp(Time(wait.began.0.saturating_add(delay.ns)).min(self.clock));
            self.chains.slept(slot, &wait, until, End::Tcp(delay.reason));
        }
    }

    pub(super) fn note_other_ends(&mut self, ends: &OtherEnds) {
        let Some(life) = self.living_slot(ends.waiter).map(|slot| &mut self.lives[slot]) else {
            return;
        };
        if let Some(wait) = life.wait.as_mut().filter(|it| it.is_asleep) {
            wait.endless = ends.is_sure;
            life.others = Some((self.clock, Rc::new(ends.clone())));
        }
    }

    /// Who is at the other end of a thread's sleep, if none of those is recorded.
    pub(super) fn outsider(&self, slot: Slot) -> Option<ThreadId> {
        let processes = &self.lives[slot].others.as_ref()?.1.processes;
        processes
            .last()
            .copied()
            .filter(|_| processes.iter().all(|it| !self.slots.contains_key(it)))
    }
}
