//! Gives each thread in the file an id of its own, whatever becomes of its tid.

use holdup_trace::{Definition, Tables, Thread, ThreadId};
use rustc_hash::FxHashMap;

/// What the kernel gives as the id of a task that has been reaped.
pub const GONE: u32 = u32::MAX;

#[derive(Default)]
pub struct Tasks {
    by_tid: FxHashMap<u32, ThreadId>,
    last_id: u32,
    /// Every task is recorded, not just those that the file has records of.
    pub whole_machine: bool,
}

impl Tasks {
    /// The thread that a tracepoint names; `None` for the idle task.
    pub fn named(
        &mut self,
        tid: u32,
        comm: impl FnOnce() -> String,
        tables: &mut Tables,
    ) -> Option<ThreadId> {
        let known = self.by_tid.get(&tid).copied();
        let recorded = self.whole_machine;
        (tid != 0).then(|| {
            known.unwrap_or_else(|| {
                self.add(
                    Thread {
                        pid: tid,
                        tid,
                        ppid: None,
                        comm: comm(),
                        recorded,
                        ..Thread::default()
                    },
                    tables,
                )
            })
        })
    }

    /// The thread in whose context a sample was taken.
    pub fn sampled(&mut self, pid: u32, tid: u32, tables: &mut Tables) -> Option<ThreadId> {
        let id = self.named(
            tid,
            || if tid == GONE { "[exited]".into() } else { format!(":{tid}") },
            tables,
        )?;
        self.confirm(id, pid, tables);
        Some(id)
    }

    /// Notes that a thread is recorded, and of which process.
    pub fn confirm(&mut self, id: ThreadId, pid: u32, tables: &mut Tables) {
        let known = tables.thread(id).map(|it| (it, if pid == GONE { it.pid } else { pid }));
        if let Some((thread, pid)) = known.filter(|(it, pid)| it.pid != *pid || !it.recorded) {
            tables.define(Definition::Thread(
                id,
                Thread { pid, recorded: true, ..Thread::clone(thread) },
            ));
        }
    }

    pub fn fork(&mut self, [pid, tid, ppid, ptid]: [u32; 4], tables: &mut Tables) {
        let parent = self.by_tid.get(&ptid).and_then(|&id| tables.thread(id));
        let comm = parent.map_or_else(|| format!(":{tid}"), |parent| parent.comm.clone());
        if tid != 0 {
            self.add(
                Thread { pid, tid, ppid: Some(ppid), comm, recorded: true, ..Thread::default() },
                tables,
            );
        }
    }

    pub fn rename(&mut self, pid: u32, tid: u32, comm: String, tables: &mut Tables) {
        if let Some((id, thread)) =
            self.sampled(pid, tid, tables).and_then(|id| Some((id, tables.thread(id)?)))
        {
            tables.define(Definition::Thread(id, Thread { comm, ..Thread::clone(thread) }));
        }
    }

    pub fn remove(&mut self, tid: u32) {
        self.by_tid.remove(&tid);
    }

    fn add(&mut self, thread: Thread, tables: &mut Tables) -> ThreadId {
        self.last_id += 1;
        let id = ThreadId(self.last_id);
        self.by_tid.insert(thread.tid, id);
        let visible = |number| if number == GONE { 0 } else { number };
        tables.define(Definition::Thread(
            id,
            Thread { pid: visible(thread.pid), tid: visible(thread.tid), ..thread },
        ));
        id
    }
}
