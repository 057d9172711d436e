//! Builds a trace from sentences, for tests. A stack is written "innermost < its caller".

use holdup_trace::*;

use crate::locks::Locks;
use crate::spans::{Catalog, Span};
use crate::summary::Summary;
use crate::why::Why;
use crate::{Analysis, Model, Observer, Quality, Scope, Timeline};

pub const MS: u64 = 1_000_000;

#[derive(Default)]
pub struct Story {
    pub events: Vec<Event>,
    pub tables: Tables,
    pub scope: Scope,
    now: Time,
    being_woken: bool,
    unseen_run_ns: Option<u64>,
    names: Vec<String>,
}

impl Story {
    /// Threads 1 and up are on CPUs.
    pub fn running(threads: u32) -> Self {
        let mut story = Self::default();
        (1..=threads).for_each(|thread| _ = story.runs(thread));
        story
    }

    pub fn at(&mut self, time: u64) -> &mut Self {
        self.now = Time(time);
        self
    }

    /// The next switch happens while a wakeup is under way.
    pub fn too_late(&mut self) -> &mut Self {
        self.being_woken = true;
        self
    }

    /// The next thread to leave has run this long since an arrival that is missing.
    pub fn unseen_for(&mut self, ns: u64) -> &mut Self {
        self.unseen_run_ns = Some(ns);
        self
    }

    pub fn born(&mut self, thread: u32) -> &mut Self {
        let thread = self.thread(thread);
        self.tell(EventKind::Birth(Birth { thread, parent: None }))
    }

    /// The child is a process of its own, and runs at once.
    pub fn forks(&mut self, parent: u32, child: u32, program: &str) -> &mut Self {
        let birth = Birth { thread: ThreadId(child), parent: Some(ThreadId(parent)) };
        self.executes(child, program).tell(EventKind::Birth(birth)).runs(child)
    }

    pub fn runs(&mut self, thread: u32) -> &mut Self {
        let next = Some(self.thread(thread));
        self.tell(EventKind::Switch(Switch {
            cpu: 0,
            prev: None,
            next,
            departure: None,
            after_throttling: false,
        }))
    }

    pub fn preempted(&mut self, thread: u32) -> &mut Self {
        self.leaves(thread, TaskState::Runnable, false, Place::default())
    }

    pub fn preempted_in(&mut self, thread: u32, stack: &str) -> &mut Self {
        let place = Place { user_stack: Some(self.stack(stack)), ..Place::default() };
        self.leaves(thread, TaskState::Runnable, false, place)
    }

    pub fn yields_in(&mut self, thread: u32, stack: &str) -> &mut Self {
        let (user_stack, syscall) =
            (Some(self.stack(stack)), Some(holdup_cpu::syscalls::SCHED_YIELD));
        let place = Place { user_stack, syscall, ..Place::default() };
        self.leaves(thread, TaskState::Runnable, false, place)
    }

    pub fn stopped(&mut self, thread: u32) -> &mut Self {
        self.leaves(thread, TaskState::Stopped, false, Place::default())
    }

    /// Time passes.
    pub fn pulses(&mut self) -> &mut Self {
        self.tell(EventKind::Pulse)
    }

    /// A sample finds it running there.
    pub fn sampled(&mut self, thread: u32, stack: &str) -> &mut Self {
        let place = Place { user_stack: Some(self.stack(stack)), ..Place::default() };
        self.tell(EventKind::Sample(Sample {
            thread: ThreadId(thread),
            period_ns: MS,
            place,
            spin: None,
        }))
    }

    /// It is a process of its own from now on.
    pub fn executes(&mut self, thread: u32, program: &str) -> &mut Self {
        let named = Thread {
            pid: thread,
            ppid: None,
            tid: thread,
            comm: program.into(),
            recorded: true,
            ..Thread::default()
        };
        self.tables.define(Definition::Thread(ThreadId(thread), named));
        self
    }

    pub fn exits(&mut self, thread: u32) -> &mut Self {
        self.leaves(thread, TaskState::Dead, false, Place::default())
    }

    pub fn sleeps(&mut self, thread: u32, stack: &str) -> &mut Self {
        let place = Place { user_stack: Some(self.stack(stack)), ..Place::default() };
        self.leaves(thread, TaskState::Sleeping, false, place)
    }

    /// A lock whose name starts with "heap" has no symbol.
    pub fn waits(&mut self, thread: u32, lock: &str, stack: &str) -> &mut Self {
        let place = self.futex_call(lock, FutexOp::Wait, stack);
        self.leaves(thread, TaskState::Sleeping, false, place)
    }

    /// Sleeps once more without having returned from the call.
    pub fn waits_again(&mut self, thread: u32, lock: &str, stack: &str) -> &mut Self {
        let place = self.futex_call(lock, FutexOp::Wait, stack);
        self.leaves(thread, TaskState::Sleeping, true, place)
    }

    pub fn releases(&mut self, holder: u32, waiter: u32, lock: &str, stack: &str) -> &mut Self {
        let waker = Waker::Thread(self.thread(holder), self.futex_call(lock, FutexOp::Wake, stack));
        self.wakes(waiter, waker)
    }

    /// A sample that stands for a millisecond finds it in a futex call.
    pub fn sampled_in(&mut self, thread: u32, lock: &str, stack: &str) -> &mut Self {
        let (thread, place) = (self.thread(thread), self.futex_call(lock, FutexOp::Wait, stack));
        self.tell(EventKind::Sample(Sample { thread, period_ns: MS, place, spin: None }))
    }

    /// It has just got a kernel spinlock, maybe in a call on a user lock.
    pub fn spins_in_kernel(
        &mut self,
        thread: u32,
        wait_ns: u64,
        under: Option<&str>,
        stack: &str,
    ) -> &mut Self {
        let (thread, kernel_stack) = (self.thread(thread), self.stack(&format!("[{stack}]")));
        let place =
            under.map(|lock| self.futex_call(lock, FutexOp::Wait, "main")).unwrap_or_default();
        let (lock, kind) = (KernelLockId(kernel_stack.0), KernelLockKind::Spinlock);
        let place = Place { kernel_stack: Some(kernel_stack), ..place };
        self.tell(EventKind::KernelWait(KernelWait {
            thread,
            lock,
            kind,
            wait_ns,
            place,
            owner: None,
        }))
    }

    /// Wakes a thread that is not in a futex call, as a write to a pipe does.
    pub fn feeds(&mut self, waker: u32, thread: u32, stack: &str) -> &mut Self {
        let place = Place { user_stack: Some(self.stack(stack)), ..Place::default() };
        self.wakes(thread, Waker::Thread(ThreadId(waker), place))
    }

    /// Wakes a thread by writing to its socket.
    pub fn sends(&mut self, waker: u32, thread: u32, stack: &str) -> &mut Self {
        let (kernel_stack, user_stack) =
            (Some(self.stack("[tcp_sendmsg]")), Some(self.stack(stack)));
        self.wakes(
            thread,
            Waker::Thread(ThreadId(waker), Place { kernel_stack, user_stack, ..Place::default() }),
        )
    }

    /// `kernel` is the function that it sleeps in there.
    pub fn blocks(&mut self, thread: u32, kernel: &str, stack: &str) -> &mut Self {
        let (kernel_stack, user_stack) =
            (Some(self.stack(&format!("[{kernel}]"))), Some(self.stack(stack)));
        self.leaves(
            thread,
            TaskState::Sleeping,
            false,
            Place { kernel_stack, user_stack, ..Place::default() },
        )
    }

    /// The mutex that a thread sleeps on names this owner, or one that is gone.
    pub fn owned_by(&mut self, waiter: u32, owner: Option<u32>, timed: bool) -> &mut Self {
        let (tid, owner) =
            (owner.unwrap_or(99), owner.map_or(Owner::Gone, |it| Owner::Recorded(ThreadId(it))));
        self.tell(EventKind::Ownership(Ownership {
            waiter: ThreadId(waiter),
            layout: OwnerLayout::GlibcMutex,
            tid,
            owner,
            timed,
            across_fork: false,
        }))
    }

    pub fn timer_wakes(&mut self, thread: u32) -> &mut Self {
        self.wakes(thread, Waker::Interrupt(None))
    }

    /// It was waiting already when the recording began.
    pub fn found_waiting(&mut self, thread: u32, lock: &str, stack: &str) -> &mut Self {
        let departure =
            Some(Departure::new(TaskState::Sleeping, self.futex_call(lock, FutexOp::Wait, stack)));
        let thread = self.thread(thread);
        self.tell(EventKind::Found(Found { thread, cpu: 0, departure }))
    }

    pub fn loses_events(&mut self, span_ns: u64) -> &mut Self {
        self.tell(EventKind::Loss(Loss { span_ns, events: 1, ..Loss::default() }))
    }

    pub fn weighs(&mut self, weight: u32) -> &mut Self {
        self.tell(EventKind::Sampling(Sampling { weight, long_ns: 10 * MS }))
    }

    pub fn goes_unseen(&mut self, thread: u32) -> &mut Self {
        self.tell(EventKind::GapStart(ThreadId(thread)))
    }

    /// It has slept 10 times, for half of that time.
    pub fn is_seen_after(&mut self, thread: u32, span_ns: u64) -> &mut Self {
        let (thread, blocked_ns) = (ThreadId(thread), span_ns / 2);
        let gap =
            Gap { thread, span_ns, voluntary: 10, involuntary: 0, blocked_ns, runnable_ns: 0 };
        self.tell(EventKind::GapEnd(gap))
    }

    pub fn ends(&mut self) -> &mut Self {
        self.tell(EventKind::End(End::default()))
    }

    pub fn play<O: Observer>(&self, observer: O) -> (O, Quality) {
        let mut timeline = Timeline::new(self.scope.clone(), observer);
        self.events.iter().for_each(|event| timeline.feed(event, &self.tables));
        timeline.finish(&self.tables)
    }

    pub fn model(&self) -> Model<'_> {
        let first = self.play(Analysis::default());
        let (pass, quality) = first.0.again().map_or(first, |it| self.play(it));
        Model::new(pass, quality, &self.tables)
    }

    pub fn summary(&self) -> Summary<'_> {
        Summary::new(self.model())
    }

    pub fn locks(&self) -> Locks<'_> {
        Locks::new(&self.model(), false)
    }

    pub fn why(&self) -> Why<'_> {
        Why::new(&self.model())
    }

    /// What the exports are made of.
    pub fn spans<'a>(&self, summary: &'a Summary<'a>) -> (Vec<Span>, Catalog<'a>) {
        let (mut spans, mut catalog) = (Vec::new(), Catalog::new(summary));
        catalog.take(&mut self.play(catalog.second_pass()).0, &mut spans);
        (spans, catalog)
    }

    pub fn tell(&mut self, what: EventKind) -> &mut Self {
        self.events.push(Event { time: self.now, what });
        self
    }

    fn wakes(&mut self, thread: u32, waker: Waker) -> &mut Self {
        self.tell(EventKind::Wakeup(Wakeup { cpu: 0, thread: ThreadId(thread), waker }))
    }

    fn leaves(
        &mut self,
        thread: u32,
        state: TaskState,
        same_call: bool,
        place: Place,
    ) -> &mut Self {
        let (being_woken, unseen_run_ns) =
            (std::mem::take(&mut self.being_woken), self.unseen_run_ns.take());
        let departure = Some(Departure {
            endless: place.futex.is_some()
                && !self.tables.frames(place.user_stack).any(|it| it.label().contains("timed")),
            same_call,
            being_woken,
            unseen_run_ns,
            ..Departure::new(state, place)
        });
        let prev = Some(self.thread(thread));
        self.tell(EventKind::Switch(Switch {
            cpu: 0,
            prev,
            next: None,
            departure,
            after_throttling: false,
        }))
    }

    fn thread(&mut self, tid: u32) -> ThreadId {
        let thread = Thread {
            pid: 1,
            ppid: None,
            tid,
            comm: format!("t{tid}"),
            recorded: true,
            ..Thread::default()
        };
        if self.tables.thread(ThreadId(tid)).is_none() {
            self.tables.define(Definition::Thread(ThreadId(tid), thread));
        }
        ThreadId(tid)
    }

    fn number(&mut self, name: &str) -> u32 {
        let known = self.names.iter().position(|known| known == name);
        known.unwrap_or_else(|| {
            self.names.push(name.into());
            self.names.len() - 1
        }) as u32
    }

    /// A frame is a function's name, with ":line" if that matters. A kernel stack is in brackets.
    fn stack(&mut self, text: &str) -> StackId {
        let module = text.starts_with('[').then_some(ModuleId(1));
        let kernel =
            Module { path: "[kernel]".into(), build_id: Vec::new(), kernel: true, go: false };
        self.tables.define(Definition::Module(ModuleId(1), kernel));
        let location = |frame: &str| {
            let id = LocationId(self.number(frame));
            let (function, line) = frame
                .rsplit_once(':')
                .filter(|(_, line)| line.parse::<u32>().is_ok())
                .unwrap_or((frame, "1"));
            let symbols = vec![Symbol {
                function: Some(function.into()),
                file: None,
                line: line.parse().ok(),
            }];
            let location = Location { module, offset: id.0.into(), guessed: false, symbols };
            self.tables.define(Definition::Location(id, location));
            id
        };
        let locations = text.trim_matches(['[', ']']).split(" < ").map(location).collect();
        let id = StackId(self.number(text));
        self.tables.define(Definition::Stack(id, Stack { locations, whole: true }));
        id
    }

    fn futex_call(&mut self, name: &str, op: FutexOp, stack: &str) -> Place {
        let futex = FutexId(self.number(name));
        let start = u64::from(futex.0) * 64;
        let variable =
            Variable { module: ModuleId(0), name: name.into(), start, size: 40, offset: 0 };
        let variable = (!name.starts_with("heap")).then_some(variable);
        self.tables.define(Definition::Futex(
            futex,
            Futex { pid: 1, address: start, variable, unnamed: None },
        ));
        let call =
            FutexCall { futex, op, shared: false, expects_two: stack.contains("mutex_lock") };
        Place { user_stack: Some(self.stack(stack)), futex: Some(call), ..Place::default() }
    }
}
