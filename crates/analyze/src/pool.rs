//! Bounds how many locks are told apart. All further ones stand in one pool, which has no holder.

use holdup_trace::{FutexId, HoldTotals, KernelLockId, MeasuredLock, Place, Tables, Waker, What};
use rustc_hash::FxHashSet;

use crate::units::count;

/// Each takes some kilobytes to follow.
const MAX_LOCKS: usize = 50_000;
/// Locks that have names still get in when the rest no longer do.
const MAX_WITH_NAMED: usize = 60_000;

#[derive(Default)]
pub(crate) struct Pool {
    futexes: FxHashSet<FutexId>,
    kernel_locks: FxHashSet<KernelLockId>,
    is_used: bool,
}

impl Pool {
    /// The event with its locks pooled. `None` if it stays as it is.
    pub fn apply(&mut self, what: &What, tables: &Tables) -> Option<What> {
        let mut is_out =
            |place: &Place| place.futex.is_some_and(|it| !self.admits(it.futex, tables));
        let pooled =
            |place: &mut Place| place.futex.iter_mut().for_each(|it| it.futex = FutexId::POOL);
        let mut what = match what {
            What::Switch(it) if !it.departure.is_some_and(|it| is_out(&it.place)) => return None,
            What::Wakeup(it) if !matches!(&it.waker, Waker::Thread(_, place) if is_out(place)) => {
                return None;
            }
            _ => what.clone(),
        };
        let place = match &mut what {
            What::Switch(switch) => &mut switch.departure.as_mut()?.place,
            What::Found(found) => &mut found.departure.as_mut()?.place,
            What::Wakeup(wakeup) => {
                // It cannot be told which of the pool's waiters this release is for.
                if let Waker::Thread(_, place) = &mut wakeup.waker {
                    place.futex = None;
                }
                return Some(what);
            }
            What::Sample(sample) => {
                sample
                    .spin
                    .iter_mut()
                    .flat_map(|it| &mut it.word)
                    .for_each(|it| self.futex(it, tables));
                &mut sample.place
            }
            What::KernelWait(wait) => {
                self.kernel_lock(&mut wait.lock);
                &mut wait.place
            }
            What::KernelSpins(spins) => {
                self.kernel_lock(&mut spins.wait.lock);
                &mut spins.wait.place
            }
            What::HoldTotals(totals) => {
                self.measured(totals, tables);
                return Some(what);
            }
            _ => return None,
        };
        if place.futex.is_some_and(|it| !self.admits(it.futex, tables)) {
            pooled(place);
        }
        Some(what)
    }

    fn admits(&mut self, id: FutexId, tables: &Tables) -> bool {
        let has_name = || tables.futex(id).is_some_and(|it| it.variable.is_some());
        let is_in = match self.futexes.len() {
            _ if id == FutexId::POOL => false,
            _ if self.futexes.contains(&id) => true,
            known => {
                (known < MAX_LOCKS || known < MAX_WITH_NAMED && has_name())
                    && self.futexes.insert(id)
            }
        };
        self.is_used |= !is_in;
        is_in
    }

    fn futex(&mut self, id: &mut FutexId, tables: &Tables) {
        if !self.admits(*id, tables) {
            *id = FutexId::POOL;
        }
    }

    fn kernel_lock(&mut self, id: &mut KernelLockId) {
        if self.kernel_locks.len() < MAX_LOCKS {
            self.kernel_locks.insert(*id);
        } else if !self.kernel_locks.contains(id) {
            (*id, self.is_used) = (KernelLockId(u32::MAX), true);
        }
    }

    fn measured(&mut self, totals: &mut HoldTotals, tables: &Tables) {
        use MeasuredLock::*;
        match &mut totals.lock {
            Mutex(id) | ReadLock(id) | WriteLock(id) | Spinlock(id) => self.futex(id, tables),
            Kernel(id, _) => self.kernel_lock(id),
        }
    }

    pub fn limit(&self) -> Option<String> {
        self.is_used.then(|| {
            let most = count(MAX_LOCKS as u64);
            format!("Only the first {most} locks are told apart. Waits for the rest count as for one, with no holder; --time narrows that.")
        })
    }
}
