//! The threads and the stretch of time that the user asked about.

use holdup_trace::{COMM_BYTES, Tables, Thread, ThreadId, Time};
use rustc_hash::FxHashSet;

use super::overrides::Overrides;

/// A thread must match each list that is not empty.
#[derive(Clone, Default)]
pub struct ThreadFilter {
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    pub comms: Vec<String>,
}

impl ThreadFilter {
    pub fn is_empty(&self) -> bool {
        self.pids.is_empty() && self.tids.is_empty() && self.comms.is_empty()
    }

    /// A name that some thread in `tables` has exactly stands for no other.
    pub fn matcher(&self, tables: &Tables) -> impl Fn(&Thread) -> bool + use<'_> {
        let is_exact =
            |comm: &String| tables.threads().any(|(_, it)| it.recorded && it.comm == *comm);
        let names = Vec::from_iter(self.comms.iter().map(|it| (it, is_exact(it))));
        move |thread| {
            let allows = |list: &[u32], id| list.is_empty() || list.contains(&id);
            // The cut can fall inside a character.
            let kept = thread.comm.trim_end_matches(char::REPLACEMENT_CHARACTER);
            let is_cut_from = |comm: &String| {
                thread.comm.len() >= COMM_BYTES && comm.starts_with(kept)
                    || comm.len() == COMM_BYTES && thread.comm.starts_with(comm)
            };
            let is_named = |&(comm, is_exact): &(&String, bool)| {
                *comm == thread.comm || !is_exact && is_cut_from(comm)
            };
            allows(&self.pids, thread.pid)
                && allows(&self.tids, thread.tid)
                && (names.is_empty() || names.iter().any(is_named))
        }
    }
}

#[derive(Clone)]
pub struct Scope {
    /// `None` for all.
    threads: Option<FxHashSet<ThreadId>>,
    /// Empty for all.
    pub cpus: Vec<u32>,
    pub from: Time,
    pub until: Time,
    pub overrides: Overrides,
    /// The options that have chosen it, as a user would type them.
    pub narrowing: Option<String>,
}

impl Default for Scope {
    fn default() -> Self {
        Self::with(Overrides::default())
    }
}

impl Scope {
    /// All threads, at all times.
    pub fn with(overrides: Overrides) -> Self {
        Self {
            threads: None,
            cpus: Vec::new(),
            from: Time(0),
            until: Time(u64::MAX),
            overrides,
            narrowing: None,
        }
    }

    /// Keeps the recorded threads that match under the names they have in `tables`, and says
    /// whether there is one.
    pub fn select(&mut self, filter: &ThreadFilter, tables: &Tables) -> bool {
        let matches = filter.matcher(tables);
        let matching = tables.threads().filter(|(_, it)| it.recorded && matches(it));
        !self.threads.insert(matching.map(|(id, _)| id).collect()).is_empty()
    }

    pub fn is_everything(&self) -> bool {
        self.threads.is_none() && (self.from, self.until) == (Time(0), Time(u64::MAX))
    }

    pub fn picks_threads(&self) -> bool {
        self.threads.is_some()
    }

    pub fn has_thread(&self, id: ThreadId) -> bool {
        self.threads.as_ref().is_none_or(|threads| threads.contains(&id))
    }

    pub fn has_cpu(&self, cpu: u32, tables: &Tables) -> bool {
        (self.cpus.is_empty() || self.cpus.contains(&cpu))
            && tables.recording().is_none_or(|it| it.has_cpu(cpu))
    }

    pub fn has(&self, thread: ThreadId, cpu: u32, time: Time, tables: &Tables) -> bool {
        self.has_time(time) && self.has_thread(thread) && self.has_cpu(cpu, tables)
    }

    pub fn has_time(&self, time: Time) -> bool {
        (self.from..=self.until).contains(&time)
    }

    /// Time stands still outside the scope, which clips every interval to it.
    pub fn clamp(&self, time: Time) -> Time {
        time.min(self.until).max(self.from)
    }
}
