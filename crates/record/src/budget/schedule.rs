//! Which slots of time are recorded in full: one in each period, by chance.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

/// The plan reaches at least this many slots ahead, in case the reader is kept from its CPU.
const LEAD: u64 = 16;

#[derive(Default)]
pub struct Schedule {
    /// The weight of each slot from `first` on. A lean one has 0, and one beyond the plan 1.
    coming: VecDeque<u32>,
    first: u64,
    /// A slot at the same place in each period could fall into step with a program's own rhythm.
    chance: RandomState,
}

impl Schedule {
    pub fn starting_at(first: u64) -> Self {
        Self { first, ..Self::default() }
    }

    /// Adds periods of `weight` slots. The slot after `now` may begin at any moment, so it is left.
    pub fn extend(&mut self, now: u64, weight: u32, mut make_lean: impl FnMut(u64)) {
        while weight > 1 && self.end() < now + LEAD {
            self.coming.extend((self.end()..now + 2).map(|_| 1));
            let start = self.end();
            let full = start + self.chance.hash_one(start) % u64::from(weight);
            for slot in start..start + u64::from(weight) {
                self.coming.push_back(if slot == full { weight } else { 0 });
                if slot != full {
                    make_lean(slot);
                }
            }
        }
    }

    /// Each slot up to `now` that has not been taken, with its weight.
    pub fn take(&mut self, now: u64) -> impl Iterator<Item = (u64, u32)> {
        let first = self.first;
        self.first = first.max(now + 1);
        (first..=now).map(|slot| (slot, self.coming.pop_front().unwrap_or(1)))
    }

    fn end(&self) -> u64 {
        self.first + self.coming.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_weights_add_up_to_the_time_even_if_the_reader_stalls() {
        let (mut schedule, mut lean, mut slots) =
            (Schedule::starting_at(5), Vec::new(), Vec::new());
        for (now, weight) in [(5, 1), (7, 4), (9, 32), (30, 32), (200, 7), (210, 1), (300, 1)] {
            schedule.extend(now, weight, |slot| lean.push(slot));
            assert!(lean.iter().all(|it| *it > 8 && ![200, 201].contains(it)));
            slots.extend(schedule.take(now));
        }
        assert_eq!(slots.iter().map(|it| it.1).sum::<u32>(), 296);
        assert!(lean.len() > 50);
        assert_eq!(lean, Vec::from_iter(slots.iter().filter(|it| it.1 == 0).map(|it| it.0)));
    }
}
