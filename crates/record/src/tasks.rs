//! The recorded threads and processes that are alive, and their address spaces.

use std::cell::RefCell;
use std::rc::Rc;

use holdup_stacks::{Account, Order, Orders};
use holdup_trace::{Definition, Thread, ThreadId};
use rustc_hash::FxHashMap;

use crate::memory::{Memory, SharedMemory};
use crate::probe::{Identity, ThreadMessage};
use crate::sideband::Region;

#[derive(Clone, Copy)]
pub struct Task {
    pub id: ThreadId,
    pub pid: u32,
    pub tid: u32,
    pub ppid: Option<u32>,
}

struct Process {
    memory: SharedMemory,
    threads: usize,
    /// As of its birth or its last exec.
    account: Account,
    /// The sideband has told of an exec that the BPF hook has not confirmed yet.
    mid_exec: bool,
    held_back: Vec<Region>,
}

#[derive(Default)]
pub struct Tasks {
    /// By the number that the BPF programs gave.
    threads: FxHashMap<u32, Task>,
    by_tid: FxHashMap<u32, Task>,
    processes: FxHashMap<u32, Process>,
    bystanders: FxHashMap<(u32, u32, [u8; 16]), ThreadId>,
    last_id: u32,
}

impl Tasks {
    pub fn get(&self, number: u32) -> Option<Task> {
        self.threads.get(&number).copied()
    }

    pub fn by_tid(&self, tid: u32) -> Option<Task> {
        self.by_tid.get(&tid).copied()
    }

    pub fn memory(&self, pid: u32) -> Option<&SharedMemory> {
        self.processes.get(&pid).map(|process| &process.memory)
    }

    /// `None` in the midst of an exec: it may have changed its user since the last one.
    pub fn account(&self, pid: u32) -> Option<Account> {
        self.processes.get(&pid).filter(|it| !it.mid_exec).map(|process| process.account)
    }

    /// What it has mapped while its account was unknown.
    pub fn held_back(&mut self, pid: u32) -> Option<&mut Vec<Region>> {
        self.processes.get_mut(&pid).map(|process| &mut process.held_back)
    }

    pub fn all(&self) -> impl Iterator<Item = Task> {
        self.threads.values().copied()
    }

    pub fn pids(&self) -> Vec<u32> {
        self.processes.keys().copied().collect()
    }

    /// One thread of each process.
    pub fn representatives(&self) -> Vec<Task> {
        let by_pid: FxHashMap<_, _> = self.threads.values().map(|task| (task.pid, *task)).collect();
        by_pid.into_values().collect()
    }

    /// Also says whether the thread is the first of its process. With `forked`, a leader is one
    /// even if its pid is known, since the end of an earlier process can have been lost.
    pub fn add(
        &mut self,
        message: &ThreadMessage,
        forked: bool,
        orders: &mut Orders,
    ) -> (Task, bool) {
        let Identity { pid, tid, .. } = message.identity;
        let ppid = self.get(message.parent).map(|parent| parent.pid);
        let ppid = ppid.or_else(|| (pid == tid).then(|| parent_of(pid))?);
        let task = Task { id: self.define(&message.identity, ppid, true, orders), pid, tid, ppid };
        let is_first = forked && pid == tid || !self.processes.contains_key(&pid);
        if is_first {
            let parent = self.get(message.parent).and_then(|parent| self.memory(parent.pid));
            let memory = match parent {
                Some(memory) if message.shares_memory != 0 => memory.clone(),
                Some(memory) => {
                    let (code, shared) =
                        (memory.borrow().code.clone(), memory.borrow().shared.clone());
                    Rc::new(RefCell::new(Memory { code, shared, ..Memory::default() }))
                }
                None => SharedMemory::default(),
            };
            self.processes.insert(
                pid,
                Process {
                    memory,
                    threads: 0,
                    account: message.account(),
                    mid_exec: false,
                    held_back: Vec::new(),
                },
            );
        }
        self.processes.entry(pid).and_modify(|process| process.threads += 1);
        self.threads.insert(message.header.thread, task);
        self.by_tid.insert(tid, task);
        (task, is_first)
    }

    pub fn begin_exec(&mut self, pid: u32) {
        if let Some(process) = self.processes.get_mut(&pid) {
            (process.memory, process.mid_exec) = (SharedMemory::default(), true);
        }
    }

    /// Gives the thread its leader's tid, as exec does. Also says whether the sideband told of
    /// this exec; if not, the new mappings are unknown.
    pub fn finish_exec(&mut self, message: &ThreadMessage) -> Option<(Task, bool)> {
        let task = self.threads.get_mut(&message.header.thread)?;
        self.by_tid.remove(&task.tid);
        task.tid = message.identity.tid;
        self.by_tid.insert(task.tid, *task);
        let process = self.processes.get_mut(&task.pid)?;
        process.account = message.account();
        let announced = std::mem::take(&mut process.mid_exec);
        if !announced {
            process.memory = SharedMemory::default();
        }
        Some((*task, announced))
    }

    pub fn remove(&mut self, number: u32) {
        let Some(task) = self.threads.remove(&number) else { return };
        if self.by_tid(task.tid).is_some_and(|current| current.id == task.id) {
            self.by_tid.remove(&task.tid);
        }
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.threads = process.threads.saturating_sub(1);
            if process.threads == 0 {
                self.processes.remove(&task.pid);
            }
        }
    }

    pub fn bystander(&mut self, identity: &Identity, orders: &mut Orders) -> ThreadId {
        let key = (identity.pid, identity.tid, identity.comm);
        if let Some(&id) = self.bystanders.get(&key) {
            return id;
        }
        let id = self.define(identity, None, false, orders);
        self.bystanders.insert(key, id);
        id
    }

    fn define(
        &mut self,
        identity: &Identity,
        ppid: Option<u32>,
        recorded: bool,
        orders: &mut Orders,
    ) -> ThreadId {
        self.last_id += 1;
        let id = ThreadId(self.last_id);
        let thread =
            Thread { pid: identity.pid, tid: identity.tid, ppid, comm: identity.name(), recorded };
        orders.push(Order::Define(Definition::Thread(id, thread)));
        id
    }
}

/// For a process whose birth was not seen.
fn parent_of(pid: u32) -> Option<u32> {
    holdup_linux::status_field(&holdup_linux::status(pid)?, "PPid")?.parse().ok()
}
