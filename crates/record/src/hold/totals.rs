//! Reads each process's table once the process has ended, and notes those that had none.

use std::collections::BTreeSet;
use std::rc::Rc;

use holdup_stacks::Orders;
use holdup_trace::{FutexId, HoldTotals, MeasuredLock};

use crate::futexes::{Futexes, User};
use crate::hold_table::{self, CountedLock, Totals};
use crate::memory::SharedMemory;
use crate::stacks::UserStacks;
use crate::tasks::Task;

const MAX_NAMED: usize = 5;

#[derive(Default)]
pub struct TotalsReader {
    /// With the name of the program, where one has just been started.
    watched: Vec<(Task, SharedMemory, Option<String>)>,
    without_table: BTreeSet<String>,
    overflowed: bool,
}

impl TotalsReader {
    pub fn watch(&mut self, task: Task, memory: &SharedMemory, program: Option<String>) {
        if !self.watched.iter().any(|(_, known, _)| Rc::ptr_eq(known, memory)) {
            self.watched.push((task, memory.clone(), program));
        }
    }

    /// Of the address spaces that nobody uses any more, or of `all`.
    pub fn gather(
        &mut self,
        all: bool,
        futexes: &mut Futexes,
        stacks: &mut UserStacks,
        orders: &mut Orders,
    ) -> Vec<HoldTotals> {
        let mut totals = Vec::new();
        for (task, memory, program) in
            self.watched.extract_if(.., |(_, memory, _)| all || Rc::strong_count(memory) == 1)
        {
            let memory = &mut *memory.borrow_mut();
            let Some(table) = &memory.holds else {
                self.without_table
                    .extend(program.filter(|_| self.without_table.len() <= MAX_NAMED));
                continue;
            };
            self.overflowed |= table.has_overflowed();
            let (locks, user) = (table.locks(), &mut User { task, memory, stacks, orders });
            locks.for_each(|lock| totals.extend(describe(&lock, futexes, user)));
        }
        totals
    }

    pub fn limits(&self) -> Vec<String> {
        let mut names: Vec<_> = self.without_table.iter().map(String::as_str).collect();
        if names.len() > MAX_NAMED {
            names[MAX_NAMED] = "others";
        }
        let unloaded = format!(
            "--hold could not count the locks of {}: its library does not load into a static, 32-bit or setuid program, or without LD_PRELOAD.",
            names.join(", ")
        );
        let full = format!(
            "--hold counted only the first {} locks of a process.",
            hold_table::MAX_ENTRIES - 1
        );
        [(!names.is_empty()).then_some(unloaded), self.overflowed.then_some(full)]
            .into_iter()
            .flatten()
            .collect()
    }
}

fn describe(lock: &CountedLock, futexes: &mut Futexes, user: &mut User) -> Vec<HoldTotals> {
    type Side = (fn(FutexId) -> MeasuredLock, Totals);
    let entry = &lock.entry;
    let sides: &[Side] = match entry.kind {
        hold_table::MUTEX => &[(MeasuredLock::Mutex, entry.exclusive)],
        hold_table::RWLOCK => {
            &[(MeasuredLock::WriteLock, entry.exclusive), (MeasuredLock::ReadLock, entry.shared)]
        }
        hold_table::SPINLOCK => &[(MeasuredLock::Spinlock, entry.exclusive)],
        _ => &[],
    };
    let describe = |&(side, totals): &Side| {
        let id = futexes.counted_lock(lock, user.memory.shared.contain(entry.address), user);
        let holder = |&[site, weight]: &[u64; 2]| {
            Some((user.stacks.of_returns(user.orders, user.memory, &[site])?, weight))
        };
        HoldTotals {
            lock: side(id),
            lives: entry.lives,
            acquisitions: totals.acquisitions,
            contended: Some(totals.contended.saturating_sub(totals.given_up)),
            hold_ns: totals.hold_ns,
            max_hold_ns: totals.max_hold_ns,
            holders: entry.holders.iter().filter_map(holder).collect(),
        }
    };
    sides.iter().filter(|(_, totals)| totals.acquisitions > 0).map(describe).collect()
}
