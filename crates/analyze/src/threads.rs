//! Where each thread's time went.

use std::cmp::Reverse;

use holdup_trace::{Place, Tables, TaskState, ThreadId};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::locks::{Locks, variable_name};
use crate::sites;
use crate::tally::Stall;
use crate::{Absence, Ending, Exit, Observer, Run};

/// An idle thread spends less than one part in this many on anything but waiting for an event.
const IDLE_RATIO: u64 = 50;

#[derive(Clone, Debug, Serialize)]
pub struct ThreadTotals<'a> {
    #[serde(skip)]
    pub id: ThreadId,
    pub pid: u32,
    pub tid: u32,
    pub comm: &'a str,
    #[serde(flatten)]
    pub times: Times,
    pub idle: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Times {
    pub voluntary: u64,
    pub involuntary: u64,
    pub running_ns: u64,
    pub runnable_ns: u64,
    pub blocked_ns: u64,
    /// Time around lost events, which is in none of the three states.
    pub unknown_ns: u64,
}

impl Times {
    pub fn life_ns(&self) -> u64 {
        self.running_ns + self.runnable_ns + self.blocked_ns + self.unknown_ns
    }
}

/// Idle threads that wait in the same way.
#[derive(Debug, Serialize)]
pub struct Idle<'a> {
    pub threads: u64,
    pub call: Option<&'a str>,
    /// The variable that they wait on.
    pub on: Option<String>,
}

#[derive(Default)]
pub(crate) struct Account {
    pub times: Times,
    longest_sleep: (u64, Place),
}

#[derive(Default)]
pub struct Threads {
    pub(crate) accounts: FxHashMap<ThreadId, Account>,
    /// Runnable time that ended when this task left the CPU.
    pub(crate) queued_behind: FxHashMap<ThreadId, u64>,
    /// Runnable time that a cgroup's quota caused.
    pub(crate) throttled: FxHashMap<ThreadId, u64>,
}

impl Observer for Threads {
    fn ran(&mut self, run: &Run) {
        if run.selected {
            let times = &mut self.accounts.entry(run.thread).or_default().times;
            *(if run.sure { &mut times.running_ns } else { &mut times.unknown_ns }) +=
                run.end.since(run.start);
        }
    }

    fn returned(&mut self, absence: &Absence, _: &Tables) {
        if !absence.selected || absence.thread == ThreadId::IDLE {
            return;
        }
        let account = self.accounts.entry(absence.thread).or_default();
        let times = &mut account.times;
        match absence.exit.filter(Exit::is_counted).map(|exit| exit.departure) {
            Some(departure) if departure.voluntary => times.voluntary += departure.weight(),
            Some(departure) if departure.state != TaskState::Unknown => {
                times.involuntary += departure.weight()
            }
            _ => {}
        }
        if absence.ending == Ending::Lost {
            return times.unknown_ns += absence.end.since(absence.start);
        }
        let (blocked, runnable) =
            (absence.ready().since(absence.start), absence.end.since(absence.ready()));
        times.blocked_ns += blocked;
        times.runnable_ns += runnable;
        if absence.throttled {
            add(self.throttled.entry(absence.thread).or_default(), runnable);
        } else if let Ending::Arrived { predecessor: Some(ahead), .. } = absence.ending {
            add(self.queued_behind.entry(ahead).or_default(), runnable);
        }
        let Some(departure) = absence.departure() else { return };
        if blocked > account.longest_sleep.0 {
            account.longest_sleep = (blocked, departure.place);
        }
    }
}

/// A thread's own times cannot overflow, but those of many threads in a crafted file can.
pub(crate) fn add(total: &mut u64, ns: u64) {
    *total = total.saturating_add(ns);
}

/// `total` in the proportion of `part` to `whole`.
pub(crate) fn part_of(total: u64, part: u64, whole: u64) -> u64 {
    (u128::from(total) * u128::from(part.min(whole)) / u128::from(whole.max(1))) as u64
}

pub(crate) fn sum(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, u64::saturating_add)
}

impl Threads {
    /// The threads that were alive in the scope, busiest first, and the idle ones in groups.
    pub(crate) fn totals<'a>(
        &self,
        locks: &Locks,
        stalls: &[Stall],
        tables: &'a Tables,
    ) -> (Vec<ThreadTotals<'a>>, Vec<Idle<'a>>) {
        let mut groups: FxHashMap<_, u64> = FxHashMap::default();
        let (mut totals, mut stalled) = (Vec::new(), FxHashMap::default());
        stalls
            .iter()
            .for_each(|stall| add(stalled.entry(stall.thread).or_default(), stall.blocked_ns));
        for (&id, account) in self.accounts.iter().filter(|(_, it)| it.times != Times::default()) {
            let times = account.times;
            let involved = locks.involvement(id);
            let active = sum([
                times.running_ns,
                times.runnable_ns,
                times.unknown_ns,
                stalled.get(&id).copied().unwrap_or(0),
                involved,
            ]);
            let idle = active < times.life_ns() / IDLE_RATIO;
            if idle {
                let place = account.longest_sleep.1;
                let call = sites::spot(place.user_stack, tables).and_then(|spot| spot.call);
                let on = place.futex.and_then(|it| variable_name(it.futex, tables));
                *groups.entry((call, on)).or_default() += 1;
            }
            let (pid, tid, comm) =
                tables.thread(id).map_or((0, 0, ""), |it| (it.pid, it.tid, &it.comm));
            totals.push((Reverse(active), id, ThreadTotals { id, pid, tid, comm, times, idle }));
        }
        totals.sort_by_key(|(active, id, _)| (*active, *id));
        let mut idle: Vec<_> =
            groups.into_iter().map(|((call, on), threads)| Idle { threads, call, on }).collect();
        idle.sort_by_key(|group| (Reverse(group.threads), group.call, group.on.clone()));
        (totals.into_iter().map(|(_, _, totals)| totals).collect(), idle)
    }
}
