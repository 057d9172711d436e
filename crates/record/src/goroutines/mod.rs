//! Follows goroutines, whose waits never reach the kernel, through hooks in Go's runtime.

mod attachment;
mod budget;
mod roster;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::Result;
use holdup_linux::{status, status_field};
use holdup_stacks::go::{self, Deed, Hook, Sleepers, Tier, Wait};
use holdup_stacks::{Mapping, Orders};
use holdup_trace::{
    Departure, EventKind, Found, FutexCall, FutexOp, GoroutineAct, ModuleId, Place, StackId, Time,
    UNKNOWN_CPU,
};
use rustc_hash::FxHashMap;

use self::attachment::{Attachment, Links, Program};
use self::budget::Budget;
use self::roster::{Outlet, Roster};
use crate::futexes::{Futexes, User};
use crate::memory::Memory;
use crate::probe::{GoroutineMessage, Probe};
use crate::stacks::UserStacks;
use crate::tasks::{Task, Tasks};

/// Each takes some thirty descriptors.
const MAX_PROCESSES: usize = 256;
/// A process gets its hooks back after this long: if they cost too much, and if events were lost.
const PAUSE_NS: u64 = 30_000_000_000;
const PAUSE_AFTER_LOSS_NS: u64 = 1_000_000_000;

/// Which of the goroutines' waits to follow.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Following {
    None,
    /// As many kinds as cost the process under 2%.
    #[default]
    Cheap,
    All,
}

struct Process {
    program: Program,
    /// It is gone once the process has exited or called exec.
    memory: Weak<RefCell<Memory>>,
    roster: Roster,
    budget: Budget,
    /// `None` until those that were waiting have been found.
    links: Option<Links>,
    paused_until: Option<Time>,
}

/// Gives one process its hooks.
struct Job {
    pid: u32,
    memory: Weak<RefCell<Memory>>,
    thread: JoinHandle<Result<Attachment>>,
    /// What it has found counts once all messages before this time have been taken.
    done_at: Option<Time>,
}

/// What it takes to describe a goroutine's wait.
pub struct Recorder<'a> {
    pub tasks: &'a mut Tasks,
    pub orders: &'a mut Orders,
    pub futexes: &'a mut Futexes,
    pub stacks: &'a mut UserStacks,
}

#[derive(Default)]
pub struct Goroutines {
    following: Following,
    hooks: FxHashMap<ModuleId, Option<Arc<[Hook]>>>,
    processes: BTreeMap<u32, Process>,
    /// The processes that have no hooks yet, and the one that is being given them.
    queue: VecDeque<u32>,
    job: Option<Job>,
    /// For the caller to take, in order.
    pub events: Vec<EventKind>,
    /// Some process has had its hooks.
    pub are_followed: bool,
    refusals: BTreeSet<String>,
    /// The fewest tiers that a budget has left.
    narrowest: Option<Option<Tier>>,
}

impl Goroutines {
    pub fn new(following: Following) -> Self {
        Self { following, ..Self::default() }
    }

    /// A process has new code.
    pub fn mapped(&mut self, pid: u32, mapping: &Mapping, now: Time, tasks: &Tasks) -> Option<()> {
        let module = mapping.module.clone().filter(|it| it.has_go_names())?;
        self.forget_ended(tasks);
        (self.following != Following::None && !self.processes.contains_key(&pid)).then_some(())?;
        let hooks =
            self.hooks.entry(module.id).or_insert_with(|| go::hooks(&module).map(Into::into));
        let Some(hooks) = hooks.clone() else {
            return self.give_up("holdup does not know this version of Go");
        };
        if self.processes.len() >= MAX_PROCESSES {
            return self.give_up(&format!("there are more than {MAX_PROCESSES} Go processes"));
        }
        let process = Process {
            program: Program { pid, module, bias: mapping.bias, hooks },
            memory: Rc::downgrade(tasks.memory(pid)?),
            roster: Roster::new(tasks.by_tid(pid)?, tasks),
            budget: Budget::new(now),
            links: None,
            paused_until: None,
        };
        self.processes.insert(pid, process);
        self.queue.push_back(pid);
        Some(())
    }

    pub fn is_attaching(&self) -> bool {
        self.job.is_some()
    }

    pub fn forget_module(&mut self, id: ModuleId) {
        self.hooks.remove(&id);
    }

    fn give_up(&mut self, reason: &str) -> Option<()> {
        self.refusals.insert(format!("Some goroutines' waits are missing: {reason}."));
        None
    }

    /// A sentence each.
    pub fn limits(&self) -> impl Iterator<Item = String> {
        let dropped = self.narrowest.map(|left| match left {
            None => "locks, channels, timers and the network",
            Some(Tier::Locks) => "channels, timers and the network",
            Some(_) => "the network",
        });
        let say = |what| {
            format!(
                "Goroutines' waits for {what} were too many to follow for under 2%, so most are missing. `--goroutines all` follows them at any cost."
            )
        };
        dropped.map(say).into_iter().chain(self.refusals.iter().cloned())
    }

    pub fn sampled(&mut self, pid: u32, ns: u64) {
        self.processes.get_mut(&pid).into_iter().for_each(|it| it.budget.ran(ns));
    }

    /// The thread's next switch or sample is its goroutine's too.
    pub fn carried(&mut self, task: Task, raw: &GoroutineMessage, to: Recorder) {
        if let Some(it) = self.processes.get_mut(&task.pid).filter(|it| it.links.is_some()) {
            let out = &mut Outlet { tasks: to.tasks, orders: to.orders, events: &mut self.events };
            it.roster.carried((raw.goroutine, raw.number), task.id, out);
        }
    }

    /// What a hook stands for, unless it is being taken out.
    pub fn deed(&self, pid: u32, raw: &GoroutineMessage) -> Option<Deed> {
        let process = self.processes.get(&pid)?;
        let hook = process.program.hooks.get(raw.hook as usize)?;
        (Some(hook.tier) <= process.budget.tier).then_some(hook.deed)
    }

    /// `stack` is that of the current goroutine, if there is one.
    pub fn take(
        &mut self,
        (task, now): (Task, Time),
        (deed, raw): (Deed, &GoroutineMessage),
        stack: Option<StackId>,
        mut to: Recorder,
    ) -> Option<()> {
        let (process, current) = (self.processes.get_mut(&task.pid)?, (raw.goroutine, raw.number));
        let events = &mut self.events;
        if self.following == Following::Cheap && process.budget.spend(now) {
            let tier = process.budget.tier;
            process.narrow(tier, events);
            process.paused_until = tier.is_none().then(|| Time(now.0 + PAUSE_NS));
            self.narrowest = Some(self.narrowest.map_or(tier, |it| it.min(tier)));
            return self
                .deed(task.pid, raw)
                .and_then(|_| self.take((task, now), (deed, raw), stack, to));
        }
        match (deed, stack) {
            (Deed::Sleeps(wait), Some(stack)) => {
                let place = to.place(task, (wait, raw.goroutine, raw.operand), stack)?;
                let out = &mut Outlet { tasks: to.tasks, orders: to.orders, events };
                let id = process.roster.sleep(current, wait, place, out);
                events.push(EventKind::Goroutine(id, GoroutineAct::Sleeps(place)));
            }
            (Deed::Sleeps(_), None) => return self.give_up("a goroutine could not be read"),
            (Deed::Wakes, _) => {
                let out = &mut Outlet { tasks: to.tasks, orders: to.orders, events };
                let by = stack.map(|stack| (process.roster.meet(current, out), stack));
                process.roster.release(raw.operand, by, events);
            }
            (Deed::Runs, _) => process.roster.run(raw.operand, events),
        }
        Some(())
    }

    /// A wakeup may be missing, so those that wait have to be found anew.
    pub fn note_loss(&mut self, now: Time) {
        let mut followed =
            self.processes.values_mut().filter(|it| it.budget.tier.is_some()).peekable();
        let has_any = followed.peek().is_some();
        for process in followed {
            process.narrow(None, &mut self.events);
            process.paused_until = Some(Time(now.0 + PAUSE_AFTER_LOSS_NS));
        }
        if has_any {
            self.give_up("they are not followed for a second after events are lost");
        }
    }

    /// For each round, once all messages before `now` have been taken.
    pub fn tend(&mut self, probe: &Probe, now: Time, to: Recorder) {
        self.forget_ended(to.tasks);
        for (&pid, process) in &mut self.processes {
            if process.paused_until.take_if(|it| now > *it).is_some() {
                process.roster.start_afresh();
                process.budget = Budget::new(now);
                self.queue.push_back(pid);
            }
        }
        let is_due = |it: &mut Job| {
            it.thread.is_finished() && *it.done_at.get_or_insert_with(|| probe.now()) <= now
        };
        if let Some(Job { pid, memory, thread, .. }) = self.job.take_if(is_due)
            && self
                .processes
                .get(&pid)
                .is_some_and(|it| it.memory.ptr_eq(&memory) && it.budget.tier.is_some())
            && !self.queue.contains(&pid)
        {
            match thread.join() {
                Ok(Ok(attachment)) => _ = self.install(pid, attachment, to),
                Ok(Err(error)) => self.refused(pid, &error),
                Err(_) => {}
            }
        }
        while self.job.is_none()
            && let Some(pid) = self.queue.pop_front()
        {
            let Some(process) = self.processes.get(&pid) else { continue };
            let (program, memory) = (process.program.clone(), process.memory.clone());
            let takes_many = probe.constants().links_many_uprobes;
            let job = probe.goroutine_program().try_clone_to_owned().and_then(|bpf| {
                std::thread::Builder::new()
                    .spawn(move || attachment::attach(&program, &bpf, takes_many))
            });
            match job {
                Ok(thread) => self.job = Some(Job { pid, memory, thread, done_at: None }),
                Err(error) => self.refused(pid, &error.into()),
            }
        }
    }

    fn refused(&mut self, pid: u32, error: &anyhow::Error) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.narrow(None, &mut self.events);
        }
        match error.downcast_ref::<std::io::Error>().and_then(|it| it.raw_os_error()) {
            Some(libc::ESRCH) => None,
            Some(libc::EACCES | libc::EPERM) => {
                self.give_up("hooks in a program need CAP_SYS_ADMIN")
            }
            _ => self.give_up(&format!("the kernel refused a hook in the program ({error})")),
        };
    }

    /// A goroutine that has passed a hook meanwhile is no longer where it was found.
    fn install(&mut self, pid: u32, mut attachment: Attachment, mut to: Recorder) -> Option<()> {
        let (process, task) = (self.processes.get_mut(&pid)?, to.tasks.by_tid(pid)?);
        let (tier, memory) = (process.budget.tier, process.memory.upgrade()?);
        attachment.links.keep(tier);
        (process.links, self.are_followed) = (Some(attachment.links), true);
        let Sleepers { found, in_kernel, is_cut } =
            attachment.sleepers.unwrap_or(Sleepers { is_cut: true, ..Sleepers::default() });
        for goroutine in in_kernel {
            if !process.roster.has_seen(goroutine.0) {
                let out =
                    &mut Outlet { tasks: to.tasks, orders: to.orders, events: &mut self.events };
                process.roster.doubt(goroutine, out);
            }
        }
        for it in found.into_iter().filter(|it| it.wait.tier() <= tier) {
            if !process.roster.has_seen(it.goroutine) {
                let stack = to.stacks.of_sample(to.orders, &memory.borrow(), &it.sample);
                let place = to.place(task, (it.wait, it.goroutine, it.operand), stack)?;
                let out =
                    &mut Outlet { tasks: to.tasks, orders: to.orders, events: &mut self.events };
                let thread = process.roster.sleep((it.goroutine, it.number), it.wait, place, out);
                let departure = Some(Departure::of_goroutine(place));
                self.events.push(EventKind::Found(Found { thread, cpu: UNKNOWN_CPU, departure }));
            }
        }
        // One that cannot be read may just have ended.
        is_cut.then(|| status_field(&status(pid)?, "VmSize").map(drop))??;
        process.narrow(tier, &mut self.events);
        self.give_up("not all of those that were waiting from the start could be read")
    }

    fn forget_ended(&mut self, tasks: &Tasks) {
        self.processes.retain(|&pid, it| {
            let lives = tasks.memory(pid).is_some_and(|now| Rc::as_ptr(now) == it.memory.as_ptr());
            if !lives {
                it.roster.narrow(None, &mut self.events);
            }
            lives
        });
    }
}

impl Process {
    /// Follows only the tiers up to this one.
    fn narrow(&mut self, tier: Option<Tier>, events: &mut Vec<EventKind>) {
        self.budget.tier = tier;
        self.links.take_if(|_| tier.is_none());
        self.links.iter_mut().for_each(|it| it.keep(tier));
        self.roster.narrow(tier, events);
    }
}

impl Recorder<'_> {
    /// A channel's senders and receivers wait for different things, so each side has a word.
    fn place(
        &mut self,
        task: Task,
        (wait, goroutine, operand): (Wait, u64, u64),
        stack: StackId,
    ) -> Option<Place> {
        let address = match wait {
            Wait::Semaphore | Wait::Condition | Wait::Send => Some(operand),
            Wait::Receive => Some(operand.wrapping_add(8)),
            Wait::Select => Some(goroutine),
            Wait::Timer | Wait::Network => None,
        };
        let memory = &mut *self.tasks.memory(task.pid)?.borrow_mut();
        let user = &mut User { task, memory, stacks: self.stacks, orders: self.orders };
        let futex = address.map(|it| FutexCall {
            futex: self.futexes.word(it, false, 0, user),
            op: FutexOp::Wait,
            shared: false,
            expects_two: false,
        });
        Some(Place { user_stack: Some(stack), futex, ..Place::default() })
    }
}
