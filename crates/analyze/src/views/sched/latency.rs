//! For each task: how long it waited for a CPU once it was ready.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use holdup_trace::{Event, EventKind, Found, Switch, Tables, TaskState, ThreadId, Time};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::figures::Distribution;
use crate::figures::{add, sum};
use crate::timeline::{Observer, Quality, Run, Scope, Task};

#[derive(Clone, Copy, Debug)]
pub enum LatencyKey {
    Runtime,
    Switches,
    Average,
    Max,
    P99,
    Pid,
}

#[derive(Default)]
struct Account {
    /// Since when it has wanted a CPU.
    ready: Option<Time>,
    asleep: bool,
    delays: Distribution,
    worst_start: Option<Time>,
    /// Between its switches, and by the kernel's own accounting.
    ran_ns: u64,
    charged_ns: u64,
}

#[derive(Default)]
pub struct LatencyTracker {
    accounts: FxHashMap<ThreadId, Account>,
    has_charges: bool,
}

#[derive(Debug, Serialize)]
pub struct Latencies<'a> {
    #[serde(flatten)]
    pub quality: Quality,
    pub runtime_ns: u64,
    pub delays: u64,
    pub tasks: Vec<Latency<'a>>,
}

#[derive(Debug, Serialize)]
pub struct Latency<'a> {
    pub comm: &'a str,
    /// `None` for several threads of one name.
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub threads: u64,
    pub runtime_ns: u64,
    /// Those whose delay is known.
    pub switches: u64,
    pub delay_ns: u64,
    pub average_delay_ns: u64,
    pub median_delay_ns: u64,
    pub p99_delay_ns: u64,
    pub max_delay_ns: u64,
    pub max_delay_start_ns: Option<u64>,
    pub max_delay_end_ns: Option<u64>,
}

impl LatencyTracker {
    /// A thread that is first seen arriving counts with no delay, as in perf.
    fn arrive(&mut self, thread: ThreadId, now: Time, in_scope: bool) {
        let account = self
            .accounts
            .entry(thread)
            .or_insert_with(|| Account { ready: Some(now), ..Account::default() });
        account.asleep = false;
        let Some(ready) = account.ready.take().filter(|_| in_scope) else { return };
        if now.since(ready) > account.delays.max {
            account.worst_start = Some(ready);
        }
        account.delays.add(now.since(ready));
    }

    fn leave(&mut self, thread: ThreadId, now: Time, is_ready: bool) {
        let account = self.accounts.entry(thread).or_default();
        (account.ready, account.asleep) = (is_ready.then_some(now), !is_ready);
    }

    /// With `by_name`, threads of one name are one task.
    pub fn finish<'a>(
        self,
        quality: Quality,
        by_name: bool,
        keys: &[LatencyKey],
        tables: &'a Tables,
    ) -> Latencies<'a> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (&id, account) in self.accounts.iter().filter(|(_, it)| it.delays.count > 0) {
            let task = Task::of(Some(id), tables);
            groups.entry((task.comm, (!by_name).then_some(id))).or_default().push((task, account));
        }
        let mut tasks = Vec::new();
        for ((comm, _), members) in groups {
            let mut delays = Distribution::default();
            members.iter().for_each(|(_, account)| delays.merge(&account.delays));
            let only = Some(members[0].0).filter(|_| members.len() == 1);
            let worst = members
                .iter()
                .find(|(_, it)| it.delays.max == delays.max)
                .and_then(|(_, it)| it.worst_start);
            tasks.push(Latency {
                comm,
                pid: only.map(|task| task.pid),
                tid: only.map(|task| task.tid),
                threads: members.len() as u64,
                runtime_ns: sum(members
                    .iter()
                    .map(|(_, it)| if self.has_charges { it.charged_ns } else { it.ran_ns })),
                switches: delays.count,
                delay_ns: delays.total,
                average_delay_ns: delays.total / delays.count,
                median_delay_ns: delays.percentile(50),
                p99_delay_ns: delays.percentile(99),
                max_delay_ns: delays.max,
                max_delay_start_ns: worst.map(|start| start.0),
                max_delay_end_ns: worst.map(|start| start.0 + delays.max),
            });
        }
        let value = |task: &Latency, key: &LatencyKey| match key {
            LatencyKey::Runtime => task.runtime_ns,
            LatencyKey::Switches => task.switches,
            LatencyKey::Average => task.average_delay_ns,
            LatencyKey::Max => task.max_delay_ns,
            LatencyKey::P99 => task.p99_delay_ns,
            LatencyKey::Pid => task.tid.unwrap_or(0).into(),
        };
        tasks.sort_by_cached_key(|task| {
            Reverse(keys.iter().map(|key| value(task, key)).collect::<Vec<_>>())
        });
        let (runtime_ns, delays) =
            (sum(tasks.iter().map(|it| it.runtime_ns)), sum(tasks.iter().map(|it| it.switches)));
        Latencies { quality, runtime_ns, delays, tasks }
    }
}

impl Observer for LatencyTracker {
    const USES_RUNTIME: bool = true;

    fn saw(&mut self, event: &Event, scope: &Scope, tables: &Tables) {
        let now = event.time;
        match event.what {
            EventKind::Switch(Switch { cpu, prev, next, departure, .. }) => {
                if let Some((thread, departure)) = prev.zip(departure) {
                    self.leave(
                        thread,
                        now,
                        departure.state == TaskState::Runnable || departure.being_woken,
                    );
                }
                if let Some(thread) =
                    next.filter(|&id| tables.thread(id).is_some_and(|it| it.recorded))
                {
                    self.arrive(thread, now, scope.has(thread, cpu, now, tables));
                }
            }
            EventKind::Birth(ref birth) => self.leave(birth.thread, now, true),
            EventKind::Found(Found { thread, departure: Some(departure), .. }) => {
                self.leave(thread, now, departure.state == TaskState::Runnable);
            }
            EventKind::Wakeup(ref wakeup)
                if self.accounts.get(&wakeup.thread).is_none_or(|account| account.asleep) =>
            {
                self.leave(wakeup.thread, now, true);
            }
            EventKind::Runtime(thread, ns) if scope.has_time(now) && scope.has_thread(thread) => {
                self.has_charges = true;
                add(&mut self.accounts.entry(thread).or_default().charged_ns, ns);
            }
            _ => {}
        }
    }

    fn ran(&mut self, run: &Run) {
        if let Some(account) =
            self.accounts.get_mut(&run.thread).filter(|_| run.selected && run.sure)
        {
            account.ran_ns += run.end.since(run.start);
        }
    }
}
