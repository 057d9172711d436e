//! How results name a task.

use std::rc::Rc;

use holdup_trace::{Tables, Thread, ThreadId, UNKNOWN_CPU};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Task<'a> {
    pub pid: u32,
    pub tid: u32,
    pub comm: &'a str,
}

impl<'a> From<&'a Thread> for Task<'a> {
    fn from(thread: &'a Thread) -> Self {
        Self { pid: thread.pid, tid: thread.tid, comm: &thread.comm }
    }
}

impl<'a> Task<'a> {
    pub const IDLE: Self = Self { pid: 0, tid: 0, comm: "swapper" };

    /// `None` is the idle task. Damage can take a thread's definition and leave its events.
    pub(crate) fn of(id: Option<ThreadId>, tables: &'a Tables) -> Self {
        match id {
            None | Some(ThreadId::IDLE) => Self::IDLE,
            Some(id) => tables
                .thread(id)
                .map_or(Self { comm: "[unknown]", ..Self::IDLE }, |it| (&**it).into()),
        }
    }
}

/// The thread under its present name, to keep while it may be renamed.
pub(crate) fn named(id: ThreadId, tables: &Tables) -> Rc<Thread> {
    tables.thread(id).cloned().unwrap_or_else(|| {
        let Task { pid, tid, comm } = Task::of(Some(id), tables);
        Rc::new(Thread { pid, tid, ppid: None, comm: comm.into(), recorded: true })
    })
}

pub(crate) fn known_cpu(cpu: u32) -> Option<u32> {
    (cpu != UNKNOWN_CPU).then_some(cpu)
}
