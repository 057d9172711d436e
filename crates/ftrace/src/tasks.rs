//! Which threads are followed, and their names. The kernel filters too, but 6.1 lets others by.

use std::fs;
use std::rc::Rc;

use holdup_linux::{Fields, Target, status, status_field};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::events::{Event, Kind};

pub const EVENTS: [Event; 4] = [
    ("task/task_newtask", Kind::Birth, &["pid", "comm"]),
    ("task/task_rename", Kind::Rename, &["newcomm", "pid?"]),
    ("sched/sched_process_exec", Kind::Exec, &["old_pid"]),
    ("sched/sched_process_exit", Kind::Death, &[]),
];

/// A thread runs on in the kernel after its exit is announced. Later its id may be another's.
const KEPT_AFTER_EXIT_NS: u64 = 5_000_000_000;

struct Thread {
    name: Rc<str>,
    died: Option<u64>,
}

pub struct Tasks {
    threads: FxHashMap<u32, Thread>,
    is_machine: bool,
    inherit: bool,
}

impl Tasks {
    pub fn new(target: &Target, inherit: bool) -> Self {
        Self { threads: FxHashMap::default(), is_machine: *target == Target::Machine, inherit }
    }

    /// Takes threads in, and returns those that are new.
    pub fn adopt(&mut self, mut tids: Vec<u32>) -> Vec<u32> {
        tids.retain(|tid| !self.threads.contains_key(tid));
        for &tid in &tids {
            let name = fs::read(format!("/proc/{tid}/comm")).unwrap_or_default();
            self.add(tid, name.strip_suffix(b"\n").unwrap_or(b"?"));
        }
        tids
    }

    fn add(&mut self, tid: u32, name: &[u8]) {
        self.threads.insert(tid, Thread { name: String::from_utf8_lossy(name).into(), died: None });
    }

    pub fn count(&self) -> usize {
        self.threads.len()
    }

    /// `None` for a thread that is not followed.
    pub fn name(&mut self, tid: u32) -> Option<Rc<str>> {
        if self.is_machine && !self.threads.contains_key(&tid) {
            match tid {
                0 => self.add(0, b"<idle>"),
                _ if tid == std::process::id() => {}
                _ => drop(self.adopt(vec![tid])),
            }
        }
        self.threads.get(&tid).map(|thread| thread.name.clone())
    }

    /// `tid` was running when the event came.
    pub fn take(&mut self, time: u64, tid: u32, fields: Fields<Kind>) {
        let is_followed = self.is_machine || self.threads.contains_key(&tid);
        match fields.layout.kind {
            Kind::Birth if is_followed && (self.inherit || self.is_machine) => {
                self.add(fields.number(0) as u32, fields.text(1));
            }
            Kind::Rename => {
                let named = Some(fields.number(1) as u32).filter(|&it| it != 0).unwrap_or(tid);
                if let Some(thread) = self.threads.get_mut(&named) {
                    thread.name = String::from_utf8_lossy(fields.text(0)).into();
                } else if self.is_machine {
                    self.add(named, fields.text(0));
                }
            }
            // A thread that calls exec takes over its leader's id.
            Kind::Exec if fields.number(0) != u64::from(tid) => {
                let thread = self.threads.remove(&(fields.number(0) as u32));
                self.threads.extend(thread.map(|thread| (tid, thread)));
            }
            Kind::Death => {
                self.threads.entry(tid).and_modify(|thread| thread.died = Some(time));
            }
            _ => {}
        }
    }

    pub fn forget_exited(&mut self, now: u64) {
        self.threads.retain(|_, it| it.died.is_none_or(|died| now < died + KEPT_AFTER_EXIT_NS));
    }

    /// It asks /proc as well, in case a death was lost.
    pub fn any_alive(&self) -> bool {
        let is_alive = |tid| field(tid, "State").is_some_and(|it| !it.starts_with(['Z', 'X']));
        self.is_machine || self.threads.iter().any(|(&tid, it)| it.died.is_none() && is_alive(tid))
    }
}

fn field(tid: u32, name: &str) -> Option<String> {
    status_field(&status(tid)?, name).map(str::to_owned)
}

fn numbers_in(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn threads_of(pids: &[u32]) -> Vec<u32> {
    pids.iter().flat_map(|pid| numbers_in(&format!("/proc/{pid}/task"))).collect()
}

/// These processes and their descendants, without holdup and its own.
pub fn family(pids: &[u32]) -> Vec<u32> {
    let mut children = FxHashMap::<u32, Vec<u32>>::default();
    for pid in numbers_in("/proc").filter(|&pid| pid != std::process::id()) {
        if let Some(parent) = field(pid, "PPid").and_then(|it| it.parse().ok()) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let (mut family, mut waiting) = (FxHashSet::default(), pids.to_vec());
    while let Some(pid) = waiting.pop() {
        family.insert(pid);
        waiting.extend(children.remove(&pid).unwrap_or_default());
    }
    family.into_iter().collect()
}
