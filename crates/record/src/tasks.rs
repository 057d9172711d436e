//! The recorded threads and processes that are alive, and their address spaces.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::Read;
use std::iter::successors;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_linux::parent_of;
use holdup_stacks::{Account, Order, Orders};
use holdup_trace::{Definition, Thread, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::arguments::{Arguments, MAX_ANCESTORS, MAX_COMMAND_BYTES};
use crate::memory::{Memory, SharedMemory};
use crate::probe::{Identity, ThreadMessage};
use crate::recent::Recent;
use crate::sideband::Region;

/// No pid is used again this soon.
const PID_LIFE: Duration = Duration::from_secs(1);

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
    forked: bool,
    execs: u32,
    command: Option<Arc<str>>,
}

#[derive(Default)]
pub struct Tasks {
    /// By the number that the BPF programs gave.
    threads: FxHashMap<u32, Task>,
    by_tid: FxHashMap<u32, Task>,
    processes: FxHashMap<u32, Process>,
    bystanders: Recent<(u32, u32, [u8; 16]), ThreadId>,
    /// By pid: the first threads of other processes, and when they were last looked up.
    outsiders: FxHashMap<u32, (ThreadId, Instant)>,
    last_id: u32,
    pub arguments: Arguments,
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

    pub fn memories(&self) -> impl Iterator<Item = &SharedMemory> {
        self.processes.values().map(|process| &process.memory)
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
        let task = Task { id: self.new_id(), pid, tid, ppid };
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
            let command = match self.get(message.parent).and_then(|it| self.processes.get(&it.pid))
            {
                Some(parent) => parent.command.clone(),
                // A command has the recorder's own until its exec.
                None if forked => None,
                None => present_command_line(tid).and_then(|line| self.command(task, &line)),
            };
            self.processes.insert(
                pid,
                Process {
                    memory,
                    threads: 0,
                    account: message.account(),
                    mid_exec: false,
                    held_back: Vec::new(),
                    forked: message.is_forked != 0,
                    execs: 0,
                    command,
                },
            );
        }
        self.processes.entry(pid).and_modify(|process| process.threads += 1);
        self.threads.insert(message.header.thread, task);
        self.by_tid.insert(tid, task);
        let thread = self.thread(task, message.identity.name());
        orders.push(Order::Define(Definition::Thread(task.id, thread)));
        (task, is_first)
    }

    pub fn thread(&self, task: Task, comm: String) -> Thread {
        let process = self.processes.get(&task.pid);
        Thread {
            pid: task.pid,
            tid: task.tid,
            ppid: task.ppid,
            comm,
            recorded: true,
            forked: process.is_some_and(|it| it.forked),
            execs: process.map_or(0, |it| it.execs),
            command: process.and_then(|it| it.command.clone()),
            ..Thread::default()
        }
    }

    /// `arguments` are those of the exec that the thread is about to finish.
    pub fn set_command(&mut self, number: u32, arguments: &[u8]) {
        let Some(task) = self.get(number) else { return };
        let command = self.command(task, arguments);
        self.processes.entry(task.pid).and_modify(|it| it.command = command);
    }

    /// What is kept of a task's command line.
    fn command(&self, task: Task, line: &[u8]) -> Option<Arc<str>> {
        let above = successors(task.ppid, |&pid| self.by_tid(pid)?.ppid);
        let relatives = Vec::from_iter([task.tid].into_iter().chain(above).take(MAX_ANCESTORS));
        self.arguments.keep(line, &relatives).map(Into::into)
    }

    pub fn begin_exec(&mut self, pid: u32) {
        if let Some(process) = self.processes.get_mut(&pid) {
            (process.memory, process.mid_exec, process.command) =
                (SharedMemory::default(), true, None);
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
        (process.account, process.forked) = (message.account(), false);
        process.execs = process.execs.saturating_add(1);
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
            process.memory.borrow_mut().java.forget(task);
            process.threads = process.threads.saturating_sub(1);
            if process.threads == 0 {
                self.processes.remove(&task.pid);
            }
        }
    }

    pub fn bystander(&mut self, identity: &Identity, orders: &mut Orders) -> ThreadId {
        let key = (identity.pid, identity.tid, identity.comm);
        if let Some(&mut id) = self.bystanders.get(&key) {
            return id;
        }
        let (id, Identity { pid, tid, .. }) = (self.new_id(), *identity);
        let thread = Thread { pid, tid, comm: identity.name(), ..Thread::default() };
        orders.push(Order::Define(Definition::Thread(id, thread)));
        *self.bystanders.get_or_make(key, |_| id)
    }

    /// Forgets the bystanders that have not been met since the last call, but for the `needed`.
    pub fn sweep_bystanders(&mut self, needed: &FxHashSet<ThreadId>) -> Vec<ThreadId> {
        self.outsiders.clear();
        self.bystanders.sweep(|it| needed.contains(it))
    }

    /// The same for one that has woken a recorded thread. Its process gets a name too.
    pub fn outside_waker(&mut self, identity: &Identity, orders: &mut Orders) -> ThreadId {
        if identity.pid != identity.tid && !self.outsiders.contains_key(&identity.pid) {
            self.leader(identity.pid, orders);
        }
        self.bystander(identity, orders)
    }

    /// The first thread of any process. `None` if there is no such process.
    pub fn leader(&mut self, pid: u32, orders: &mut Orders) -> Option<ThreadId> {
        let known = self.outsiders.get(&pid).filter(|it| it.1.elapsed() < PID_LIFE).map(|it| it.0);
        self.by_tid(pid).map(|it| it.id).or(known).or_else(|| {
            let (name, mut comm) = (fs::read(format!("/proc/{pid}/comm")).ok()?, [0; 16]);
            comm.iter_mut().zip(name.strip_suffix(b"\n")?).for_each(|(to, from)| *to = *from);
            let id = self.bystander(&Identity { pid, tid: pid, comm }, orders);
            self.outsiders.insert(pid, (id, Instant::now()));
            Some(id)
        })
    }

    pub fn new_id(&mut self) -> ThreadId {
        self.last_id += 1;
        ThreadId(self.last_id)
    }
}

fn present_command_line(tid: u32) -> Option<Vec<u8>> {
    let (file, mut bytes) = (File::open(format!("/proc/{tid}/cmdline")).ok()?, Vec::new());
    file.take(MAX_COMMAND_BYTES as u64).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
