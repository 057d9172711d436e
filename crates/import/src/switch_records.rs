//! The switches of a file that has no samples of them, only the records of `--switch-events`.
//!
//! A record says whether its thread could have gone on. It has no stack and no other state. In a
//! file of the whole machine, it also names the thread that comes next.

use holdup_trace::{Departure, Place, Switch, Tables, TaskState, ThreadId, UNKNOWN_CPU};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::tasks::{GONE, Tasks};

/// A process id and a thread id.
pub type Ids = (u32, u32);

pub struct Leaving {
    pub cpu: u32,
    pub prev: Ids,
    pub next: Option<Ids>,
    pub is_preempted: bool,
}

#[derive(Default)]
pub struct SwitchRecords {
    /// A thread's last switch can come after it has lost its ids.
    on_cpu: FxHashMap<u32, ThreadId>,
    exiting: FxHashSet<ThreadId>,
}

impl SwitchRecords {
    pub fn left(&mut self, it: Leaving, tasks: &mut Tasks, tables: &mut Tables) -> Switch {
        let running = self.on_cpu.remove(&it.cpu).filter(|_| it.prev.1 == GONE);
        let prev = running.or_else(|| tasks.sampled(it.prev.0, it.prev.1, tables));
        let state = match prev {
            _ if it.is_preempted => TaskState::Runnable,
            Some(thread) if self.exiting.remove(&thread) => TaskState::Dead,
            _ => TaskState::Unknown,
        };
        if let Some(thread) = prev.and_then(|it| tables.thread(it)).filter(|_| state.is_final()) {
            tasks.remove(thread.tid);
        }
        let next = it.next.and_then(|(pid, tid)| tasks.sampled(pid, tid, tables));
        self.on_cpu.extend(next.map(|next| (it.cpu, next)));
        let departure = prev.map(|_| Departure::new(state, Place::default()));
        Switch { cpu: it.cpu, prev, next, departure, after_throttling: false }
    }

    /// Unless the whole machine is recorded, nothing more is heard of the thread, so this stands for
    /// its last switch.
    pub fn exited(
        &mut self,
        (ids, cpu): (Ids, Option<u32>),
        tasks: &mut Tasks,
        tables: &mut Tables,
    ) -> Option<Switch> {
        self.exiting.extend(tasks.sampled(ids.0, ids.1, tables));
        let cpu = cpu.unwrap_or(UNKNOWN_CPU);
        let last = Leaving { cpu, prev: ids, next: None, is_preempted: false };
        (!tasks.whole_machine).then(|| self.left(last, tasks, tables))
    }
}
