//! Turns the kernel side's messages, in order of time, into the trace's events.

use holdup_stacks::Mapping;
use holdup_trace::{
    Birth, Departure, FutexCall, Loss, Place, StackId, Switch, Thread, ThreadId, Time, Waker,
    Wakeup, What,
};

use crate::files::{self, Files};
use crate::futex;
use crate::probe::{Body, Message, Probe, RawPlace, Sched, ThreadMessage};
use crate::scribe::{Order, Orders};
use crate::sideband::{Note, Region};
use crate::stacks::{Context, KernelStacks, Recognizer, StackStats, UserStacks};
use crate::tasks::{Memory, Task, Tasks};

pub struct Collector {
    pub orders: Orders,
    tasks: Tasks,
    files: Files,
    recognizer: Recognizer,
    user_stacks: UserStacks,
    kernel_stacks: KernelStacks,
}

impl Collector {
    pub fn new(probe: &Probe) -> Self {
        let (orders, tasks, files, user_stacks, kernel_stacks) = Default::default();
        let recognizer = Recognizer::new(probe.constants());
        Self { orders, tasks, files, recognizer, user_stacks, kernel_stacks }
    }

    pub fn stats(&self) -> StackStats {
        StackStats { user: self.user_stacks.counts, kernel: self.kernel_stacks.counts }
    }

    /// Recorded processes that are alive.
    pub fn pids(&self) -> Vec<u32> {
        self.tasks.pids()
    }

    pub fn take(&mut self, probe: &Probe, Message { time, body }: Message) -> Option<What> {
        match body {
            Body::Switch(sched) => Some(self.switch(probe, time, sched)),
            Body::Waking(sched) => self.wakeup(probe, time, sched),
            Body::Birth(message) => Some(self.birth(&message)),
            Body::LateBirth(message) => {
                let birth = self.birth(&message);
                self.read_mappings(probe, time, message.identity.pid);
                Some(birth)
            }
            Body::Exec(message) => {
                let (task, announced) = self.tasks.finish_exec(&message)?;
                if !announced {
                    self.read_mappings(probe, time, task.pid);
                }
                Some(rename(task, message.identity.name()))
            }
            Body::Note(note) => self.note(probe, time, *note),
        }
    }

    fn birth(&mut self, message: &ThreadMessage) -> What {
        let parent = self.tasks.get(message.parent).map(|parent| parent.id);
        What::Birth(Birth { thread: self.tasks.add(message, &mut self.orders).id, parent })
    }

    fn note(&mut self, probe: &Probe, time: Time, note: Note) -> Option<What> {
        match note {
            Note::Mapped { pid, region } => self.map(probe, time, pid, region),
            Note::NewProgram { pid } => self.tasks.begin_exec(pid),
            Note::Renamed { tid, comm } => return Some(rename(self.tasks.by_tid(tid)?, comm)),
            Note::Lost(events) => {
                for pid in self.tasks.pids() {
                    self.read_mappings(probe, time, pid);
                }
                return Some(What::Loss(Loss { span_ns: 0, events, switches: 0 }));
            }
        }
        None
    }

    fn read_mappings(&mut self, probe: &Probe, time: Time, pid: u32) {
        for region in files::current_regions(pid) {
            self.map(probe, time, pid, region);
        }
    }

    fn map(&mut self, probe: &Probe, time: Time, pid: u32, region: Region) {
        let Some(memory) = self.tasks.memory(pid) else { return };
        let module = self.files.module(pid, &region, &mut self.orders);
        let memory = &mut *memory.borrow_mut();
        let replaced =
            memory.code.map(Mapping::new(region.range, region.file_offset, module), time);
        if !replaced.is_empty() {
            let cx =
                &mut Context { probe, recognizer: &mut self.recognizer, orders: &mut self.orders };
            self.user_stacks.forget(cx, memory, &replaced);
        }
    }

    fn switch(&mut self, probe: &Probe, time: Time, mut sched: Sched) -> What {
        let raw = sched.raw;
        let (leaving, arriving) = (self.tasks.get(raw.header.thread), self.tasks.get(raw.other));
        let departure = leaving.map(|task| {
            let kernel_stack = self.kernel_stack(probe, &sched, false).map(|(id, _)| id);
            Departure {
                state: sched.state(),
                voluntary: raw.voluntary != 0,
                io_wait: raw.io_wait != 0,
                same_call: raw.same_call != 0,
                being_woken: raw.being_woken != 0,
                unseen_run_ns: (raw.unseen_run_ns != 0).then_some(raw.unseen_run_ns),
                place: self.place(probe, time, task, &mut sched, kernel_stack),
            }
        });
        if sched.state().is_final() {
            self.tasks.remove(raw.header.thread);
        }
        let bystander = self.bystander(&sched);
        let id =
            |task: Option<Task>, number| if number == 0 { bystander } else { task.map(|it| it.id) };
        let (prev, next) = (id(leaving, raw.header.thread), id(arriving, raw.other));
        What::Switch(Switch { cpu: sched.cpu, prev, next, departure })
    }

    fn wakeup(&mut self, probe: &Probe, time: Time, mut sched: Sched) -> Option<What> {
        let thread = self.tasks.get(sched.raw.header.thread)?.id;
        let current = self.tasks.get(sched.raw.other);
        let is_idle = sched.raw.other == 0 && sched.bystander().is_none();
        let waker = match (self.kernel_stack(probe, &sched, true), current) {
            (Some((stack, true)), _) => Waker::Interrupt(Some(stack)),
            (stack, _) if is_idle => Waker::Interrupt(stack.map(|(id, _)| id)),
            (None, _) => Waker::Unknown,
            (Some((stack, false)), Some(task)) => {
                Waker::Thread(task.id, self.place(probe, time, task, &mut sched, Some(stack)))
            }
            (Some(_), None) => self
                .bystander(&sched)
                .map_or(Waker::Unknown, |id| Waker::Thread(id, Place::default())),
        };
        Some(What::Wakeup(Wakeup { cpu: sched.cpu, thread, waker }))
    }

    fn bystander(&mut self, sched: &Sched) -> Option<ThreadId> {
        sched.bystander().map(|identity| self.tasks.bystander(identity, &mut self.orders))
    }

    fn kernel_stack(
        &mut self,
        probe: &Probe,
        sched: &Sched,
        is_waker: bool,
    ) -> Option<(StackId, bool)> {
        let cx = &mut Context { probe, recognizer: &mut self.recognizer, orders: &mut self.orders };
        let sample = sched.samples.as_ref().and_then(|samples| samples.kernel.as_ref());
        self.kernel_stacks.resolve(cx, sched.raw.place.kernel_leaf, sample, is_waker)
    }

    fn place(
        &mut self,
        probe: &Probe,
        time: Time,
        task: Task,
        sched: &mut Sched,
        kernel_stack: Option<StackId>,
    ) -> Place {
        let raw = sched.raw.place;
        let syscall = u32::try_from(raw.syscall).ok();
        let mut place = Place { kernel_stack, syscall, ..Place::default() };
        let Some(memory) = self.tasks.memory(task.pid).filter(|_| sched.raw.has_user_side != 0)
        else {
            return place;
        };
        let memory = &mut *memory.borrow_mut();
        let capture =
            sched.samples.as_mut().and_then(|samples| samples.user.as_mut()).map(|capture| {
                capture.sample.syscall = syscall;
                &*capture
            });
        let cx = &mut Context { probe, recognizer: &mut self.recognizer, orders: &mut self.orders };
        place.user_stack = Some(self.user_stacks.resolve(cx, memory, time, raw.user_leaf, capture));
        place.futex = futex_call(&raw, task.pid, memory, &mut self.orders);
        place
    }
}

fn rename(task: Task, comm: String) -> What {
    What::Rename(task.id, Thread { pid: task.pid, tid: task.tid, comm, recorded: true })
}

fn futex_call(
    raw: &RawPlace,
    pid: u32,
    memory: &mut Memory,
    orders: &mut Orders,
) -> Option<FutexCall> {
    let futex::Call { op, shared, expects_two } =
        futex::decode(raw.syscall.try_into().ok()?, raw.arguments)?;
    let futex = *memory.futexes.entry(raw.address).or_insert_with(|| {
        let id = orders.new_futex_id();
        orders.push(Order::Futex {
            id,
            pid,
            address: raw.address,
            data: memory.code.data_at(raw.address),
        });
        id
    });
    Some(FutexCall { futex, op, shared, expects_two })
}
