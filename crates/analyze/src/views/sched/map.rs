//! Who ran on which CPU.

use std::collections::BTreeMap;

use holdup_trace::{Event, EventKind, Tables, ThreadId, UNKNOWN_CPU};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::timeline::{Observer, Scope, Task};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occupant {
    Idle,
    /// The nth thread to appear.
    Thread(u32),
    /// Something that is not recorded, or not in scope.
    Other,
}

#[derive(Debug, Serialize)]
pub struct MapRow<'a> {
    pub time_ns: u64,
    pub cpu: u32,
    /// Who got the CPU.
    #[serde(flatten)]
    pub task: Task<'a>,
    /// It has not been in the map before under this name.
    #[serde(skip)]
    pub is_new: bool,
    /// Every CPU that has been seen so far.
    #[serde(skip)]
    pub occupants: &'a BTreeMap<u32, Occupant>,
}

pub struct CpuMap<F> {
    numbers: FxHashMap<ThreadId, (u32, String)>,
    idle_seen: bool,
    occupants: BTreeMap<u32, Occupant>,
    print: F,
}

impl<F: FnMut(&MapRow)> CpuMap<F> {
    pub fn new(print: F) -> Self {
        Self { numbers: FxHashMap::default(), idle_seen: false, occupants: BTreeMap::new(), print }
    }
}

impl<F: FnMut(&MapRow)> Observer for CpuMap<F> {
    const FOLLOWS_THREADS: bool = false;

    fn saw(&mut self, event: &Event, scope: &Scope, tables: &Tables) {
        let EventKind::Switch(switch) = &event.what else { return };
        let is_shown = |id: &ThreadId| {
            scope.has(*id, switch.cpu, event.time, tables)
                && tables.thread(*id).is_some_and(|it| it.recorded)
        };
        if switch.cpu == UNKNOWN_CPU || !switch.prev.iter().chain(&switch.next).any(is_shown) {
            return;
        }
        let (cpu, task) = (switch.cpu, Task::of(switch.next, tables));
        let known = self.numbers.len() as u32;
        let (occupant, is_new) = match switch.next {
            None => (Occupant::Idle, !std::mem::replace(&mut self.idle_seen, true)),
            Some(id) if is_shown(&id) => {
                let (number, name) = self.numbers.entry(id).or_insert((known, String::new()));
                let is_new = *number == known || name != task.comm;
                task.comm.clone_into(name);
                (Occupant::Thread(*number), is_new)
            }
            Some(_) => (Occupant::Other, true),
        };
        self.occupants.insert(switch.cpu, occupant);
        (self.print)(&MapRow {
            time_ns: event.time.0,
            cpu,
            task,
            is_new,
            occupants: &self.occupants,
        });
    }
}
