//! What a kernel without a function tracer can still show: system calls, page faults, interrupts
//! and time off the CPU, each as if it were a call.

use std::rc::Rc;

use holdup_analyze::calls::Move;
use holdup_linux::Fields;
use rustc_hash::FxHashMap;

use crate::events::{Event, Kind, Point, Span};
use crate::tracefs::Tracefs;

const fn begin(event: &'static str, span: Span, fields: &'static [&'static str]) -> Event {
    (event, Kind::Point(Point::Begin(span)), fields)
}

const fn end(event: &'static str, span: Span, fields: &'static [&'static str]) -> Event {
    (event, Kind::Point(Point::End(span)), fields)
}

const TIMER: Span = Span::Vector("timer");
const RESCHEDULE: Span = Span::Vector("reschedule");
const CROSS_CALL: Span = Span::Vector("call from another CPU");

const EVENTS: [Event; 17] = [
    begin("raw_syscalls/sys_enter", Span::SystemCall, &["id"]),
    end("raw_syscalls/sys_exit", Span::SystemCall, &["ret"]),
    begin("irq/irq_handler_entry", Span::Device, &["name"]),
    end("irq/irq_handler_exit", Span::Device, &[]),
    begin("irq/softirq_entry", Span::SoftInterrupt, &["vec"]),
    end("irq/softirq_exit", Span::SoftInterrupt, &[]),
    begin("irq_vectors/local_timer_entry", TIMER, &[]),
    end("irq_vectors/local_timer_exit", TIMER, &[]),
    begin("irq_vectors/reschedule_entry", RESCHEDULE, &[]),
    end("irq_vectors/reschedule_exit", RESCHEDULE, &[]),
    begin("irq_vectors/call_function_entry", CROSS_CALL, &[]),
    end("irq_vectors/call_function_exit", CROSS_CALL, &[]),
    begin("irq_vectors/call_function_single_entry", CROSS_CALL, &[]),
    end("irq_vectors/call_function_single_exit", CROSS_CALL, &[]),
    ("exceptions/page_fault_user", Kind::Point(Point::Fault), &["address"]),
    ("exceptions/page_fault_kernel", Kind::Point(Point::Fault), &["address"]),
    ("sched/sched_switch", Kind::Point(Point::Switch), &["prev_state", "next_pid"]),
];

const SOFT_INTERRUPTS: [&str; 10] =
    ["hi", "timer", "net_tx", "net_rx", "block", "irq_poll", "tasklet", "sched", "hrtimer", "rcu"];

/// The bits of `prev_state` that say why a thread left its CPU. Without any it was preempted.
const SLEEPING: u64 = 0x81;
const UNINTERRUPTIBLE: u64 = 0x02;
const DEAD: u64 = 0x30;
const STOPPED: u64 = 0x4c;

/// More than can nest, so that spans whose ends are missed cannot pile up.
const MAX_DEPTH: usize = 16;

pub fn available(tracefs: &Tracefs) -> impl Iterator<Item = Event> {
    EVENTS.into_iter().filter(|(event, ..)| tracefs.path(&format!("events/{event}")).exists())
}

struct Open {
    span: Span,
    name: Rc<str>,
    since: u64,
}

/// Each CPU has an idle task of its own, and all have id 0.
type Key = (u32, u32);

/// Returns false if the thread is not followed.
type Emit<'a> = &'a mut dyn FnMut(u32, Move) -> bool;

#[derive(Default)]
pub struct Nesting {
    open: FxHashMap<Key, Vec<Open>>,
}

impl Nesting {
    pub fn forget(&mut self, tid: u32) {
        self.open.remove(&(tid, 0));
    }

    pub fn take(
        &mut self,
        point: Point,
        (time, cpu, tid): (u64, u32, u32),
        fields: Fields<Kind>,
        emit: Emit,
    ) {
        let key = |tid| (tid, if tid == 0 { cpu } else { 0 });
        // Some kernels leave out the switch from an idle CPU. Whatever a thread does shows it is back.
        self.end(key(tid), time, Span::OffCpu, None, emit);
        match point {
            Point::Begin(span) => self.begin(key(tid), time, span, name(span, fields), emit),
            Point::End(span) => {
                let result = (span == Span::SystemCall).then(|| fields.number(0) as i64);
                self.end(key(tid), time, span, result, emit);
            }
            Point::Fault => {
                let depth = self.open.get(&key(tid)).map_or(0, Vec::len) as u16;
                emit(tid, Move::Fault { depth, address: fields.number(0) });
            }
            Point::Switch => {
                if fields.number(0) & DEAD != 0 {
                    self.forget(tid);
                } else if tid != 0 {
                    self.begin(key(tid), time, Span::OffCpu, name(Span::OffCpu, fields), emit);
                }
                self.end(key(fields.number(1) as u32), time, Span::OffCpu, None, emit);
            }
        }
    }

    fn begin(&mut self, key: Key, since: u64, span: Span, name: String, emit: Emit) {
        let open = self.open.entry(key).or_default();
        if span == Span::SystemCall || open.len() >= MAX_DEPTH {
            open.clear();
        }
        let name: Rc<str> = name.into();
        if emit(key.0, Move::Enter { function: name.clone(), depth: open.len() as u16 }) {
            open.push(Open { span, name, since });
        } else {
            self.open.remove(&key);
        }
    }

    /// The end of a span that began before the trace has no duration, and is left out.
    fn end(&mut self, key: Key, time: u64, span: Span, result: Option<i64>, emit: Emit) {
        let Some(open) = self.open.get_mut(&key) else { return };
        let Some(depth) = open.iter().rposition(|it| it.span == span) else { return };
        if let Some(Open { name, since, .. }) = open.drain(depth..).next() {
            let ns = time.saturating_sub(since);
            emit(key.0, Move::Return { function: name, depth: depth as u16, ns, result });
        }
    }
}

/// What is no system call is in brackets.
fn name(span: Span, fields: Fields<Kind>) -> String {
    let number = fields.number(0);
    match span {
        Span::SystemCall => syscalls::Sysno::new(number as usize)
            .map_or_else(|| format!("syscall_{}", number as i64), |call| call.name().into()),
        Span::Device => format!("[interrupt: {}]", String::from_utf8_lossy(fields.text(0))),
        Span::Vector(name) => format!("[interrupt: {name}]"),
        Span::SoftInterrupt => {
            format!("[softirq: {}]", SOFT_INTERRUPTS.get(number as usize).unwrap_or(&"other"))
        }
        Span::OffCpu if number & SLEEPING != 0 => "[switched out: asleep]".into(),
        Span::OffCpu if number & UNINTERRUPTIBLE != 0 => "[switched out: uninterruptible]".into(),
        Span::OffCpu if number & STOPPED != 0 => "[switched out: stopped]".into(),
        Span::OffCpu => "[switched out: preempted]".into(),
    }
}
