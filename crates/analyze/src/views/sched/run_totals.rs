//! The summary under `sched timehist`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use holdup_trace::{Tables, TaskState, ThreadId};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::SwitchTimes;
use crate::figures::Distribution;
use crate::figures::add;
use crate::timeline::{Quality, Task};

#[derive(Default)]
struct Account {
    switches: u64,
    /// Those whose length is known.
    runs: Distribution,
    min_run_ns: Option<u64>,
    squares: f64,
    waits: Waits,
    migrations: u64,
}

/// Time off the CPU, by the state in which the thread left it.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Waits {
    pub sleep_ns: u64,
    pub iowait_ns: u64,
    pub preempt_ns: u64,
    pub delay_ns: u64,
}

#[derive(Default)]
pub struct RunTotals {
    threads: FxHashMap<ThreadId, Account>,
    idle_ns: BTreeMap<u32, u64>,
}

#[derive(Debug, Serialize)]
pub struct RunSummary<'a> {
    #[serde(flatten)]
    pub quality: Quality,
    pub cpus: Option<u32>,
    pub run_ns: Option<u64>,
    pub tasks: Vec<TaskRuns<'a>>,
    /// By CPU. Only a recording of the whole machine has it.
    pub idle_ns: BTreeMap<u32, u64>,
}

#[derive(Debug, Serialize)]
pub struct TaskRuns<'a> {
    #[serde(flatten)]
    pub task: Task<'a>,
    pub parent: Option<u32>,
    pub runs: u64,
    pub migrations: u64,
    /// `None` if no run's start was seen.
    #[serde(flatten)]
    pub times: Option<RunTimes>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct RunTimes {
    pub run_ns: u64,
    pub min_run_ns: u64,
    pub average_run_ns: u64,
    pub median_run_ns: u64,
    pub p99_run_ns: u64,
    pub max_run_ns: u64,
    /// The standard error of the average, as a share of it.
    pub stddev_percent: f64,
    #[serde(flatten)]
    pub waits: Waits,
}

impl RunTotals {
    pub(super) fn add_run(
        &mut self,
        thread: ThreadId,
        times: SwitchTimes,
        left_in: Option<TaskState>,
    ) {
        let account = self.threads.entry(thread).or_default();
        account.switches += 1;
        let Some(run_ns) = times.run_ns else { return };
        account.runs.add(run_ns);
        account.min_run_ns = Some(account.min_run_ns.map_or(run_ns, |min| min.min(run_ns)));
        account.squares += (run_ns as f64).powi(2);
        add(&mut account.waits.delay_ns, times.delay_ns.unwrap_or(0));
        let total = match left_in {
            Some(TaskState::Runnable) => &mut account.waits.preempt_ns,
            Some(TaskState::Uninterruptible) => &mut account.waits.iowait_ns,
            _ => &mut account.waits.sleep_ns,
        };
        add(total, times.wait_ns.unwrap_or(0));
    }

    pub(super) fn add_idle(&mut self, cpu: u32, times: SwitchTimes) {
        times.run_ns.into_iter().for_each(|ns| add(self.idle_ns.entry(cpu).or_default(), ns));
    }

    pub(super) fn add_migration(&mut self, thread: ThreadId) {
        self.threads.entry(thread).or_default().migrations += 1;
    }

    pub fn finish(self, quality: Quality, tables: &Tables) -> RunSummary<'_> {
        let describe = |(&id, account): (&ThreadId, &Account)| {
            let (runs, count) = (&account.runs, account.runs.count as f64);
            let mean = runs.total as f64 / count;
            let error = ((account.squares / count - mean * mean).max(0.0) / (count - 1.0)).sqrt();
            let times = account.min_run_ns.map(|min_run_ns| RunTimes {
                run_ns: runs.total,
                min_run_ns,
                average_run_ns: runs.total / runs.count,
                median_run_ns: runs.percentile(50),
                p99_run_ns: runs.percentile(99),
                max_run_ns: runs.max,
                stddev_percent: Some(100.0 * error / mean)
                    .filter(|it| it.is_finite())
                    .unwrap_or(0.0),
                waits: account.waits,
            });
            let (task, parent) =
                (Task::of(Some(id), tables), tables.thread(id).and_then(|it| it.ppid));
            let Account { switches: runs, migrations, .. } = *account;
            (runs > 0).then_some(TaskRuns { task, parent, runs, migrations, times })
        };
        let mut tasks: Vec<_> = self.threads.iter().filter_map(describe).collect();
        tasks.sort_by_key(|it| (Reverse(it.times.map(|times| times.run_ns)), it.task.tid));
        let (cpus, run_ns) = (
            tables.recording().map(|it| it.cpus),
            tasks.iter().filter_map(|it| Some(it.times?.run_ns)).reduce(u64::saturating_add),
        );
        RunSummary { quality, cpus, run_ns, tasks, idle_ns: self.idle_ns }
    }
}
