//! Where each thread's time went.

use std::cmp::Reverse;

use holdup_trace::ThreadId;
use serde::Serialize;

use super::base::Model;
use crate::blame::{End, Harm, State};
use crate::figures::{add, part_of, ranked, sum};
use crate::names::variable_name;
use crate::pass::Times;
use crate::runtimes::{Spot, vocabulary};
use crate::thresholds::{BUSY_NS, IDLE_SHARE, MIN_SAMPLES};
use crate::timeline::Task;
use crate::waits::Slot;

#[derive(Clone, Debug, Serialize)]
pub struct ThreadTotals<'a> {
    #[serde(skip)]
    pub id: ThreadId,
    pub pid: u32,
    pub tid: u32,
    pub comm: &'a str,
    pub command: Option<&'a str>,
    #[serde(flatten)]
    pub times: Times,
    /// Its time off the CPU that is in harmful chains.
    pub held_up_ns: u64,
    /// The part of that in which it had work itself.
    #[serde(skip)]
    pub kept_ns: u64,
    pub idle: bool,
}

/// Idle threads that wait in the same way.
#[derive(Debug, Serialize)]
pub struct Idle<'a> {
    pub threads: u64,
    pub call: Option<&'a str>,
    /// The variable that they wait on.
    pub on: Option<String>,
}

/// Threads that never slept, and that samples found mostly in one function.
#[derive(Clone, Debug, Serialize)]
pub struct Busy<'a> {
    pub threads: u64,
    /// One of them.
    #[serde(flatten)]
    pub task: Task<'a>,
    pub spot: Spot<'a>,
}

impl<'a> Model<'a> {
    /// The threads that were alive in the scope, busiest first, and the idle ones in groups.
    pub(crate) fn threads(&self) -> (Vec<ThreadTotals<'a>>, Vec<Idle<'a>>) {
        let (judge, places, lives) = (self.judge(), self.places(), &self.pass.lives);
        // What each lost itself, lost behind another, and cost others as a holder.
        let mut harm = vec![[0; 3]; lives.len()];
        for (first, (node, ns, _)) in judge.costs() {
            let (links, end) = judge.links(node);
            let (kind, own) = (judge.harm(&links, end), &mut harm[places[first].slot]);
            add(
                &mut own[usize::from(kind == Harm::Behind)],
                if kind == Harm::None { 0 } else { ns },
            );
            if let Some(holder) = links.get(1).filter(|_| judge.is_lock(places[first].point)) {
                add(&mut harm[places[holder.step].slot][2], ns);
            }
        }
        let mut main_sleeps = vec![None; lives.len()];
        for step in &places.steps {
            main_sleeps[step.slot] =
                main_sleeps[step.slot].max(Some((step.amount.off_ns, step.point)));
        }
        let (mut totals, mut idlers) = (Vec::new(), Vec::new());
        for (slot, life) in lives.iter().enumerate().filter(|(_, it)| it.times != Times::default())
        {
            let (id, times, [kept_ns, behind_ns, caused_ns]) =
                (life.thread, life.times, harm[slot]);
            let active = sum([times.running_ns, times.unknown_ns, kept_ns, caused_ns]);
            let idle = active < times.life_ns() / IDLE_SHARE;
            if let Some(point) = main_sleeps[slot].filter(|_| idle).map(|it| &places[it.1]) {
                let call = self.spot((None, point.place.user_stack)).and_then(|spot| spot.call);
                idlers
                    .push(((call, point.word().and_then(|it| variable_name(it, self.tables))), 1));
            }
            let (pid, tid, comm) =
                self.tables.thread(id).map_or((0, 0, ""), |it| (it.pid, it.tid, &it.comm));
            let command = self.tables.thread(id).and_then(|it| it.command.as_deref());
            let held_up_ns = kept_ns.saturating_add(behind_ns);
            totals.push((
                Reverse(active),
                ThreadTotals { id, pid, tid, comm, command, times, held_up_ns, kept_ns, idle },
            ));
        }
        totals.sort_by_key(|(active, it)| (*active, it.id));
        let idle =
            ranked(idlers).into_iter().map(|((call, on), threads)| Idle { threads, call, on });
        (totals.into_iter().map(|it| it.1).collect(), idle.collect())
    }

    /// Where samples found each thread running, and how often.
    pub(crate) fn samples(&self) -> impl Iterator<Item = (Slot, Spot<'a>, u64)> {
        self.judge().costs().filter(|(_, it)| it.2 > 0).filter_map(|(first, (node, _, samples))| {
            let (links, End::Running(stack)) = self.judge().links(node) else { return None };
            let spot = self.spot((None, stack)).filter(|_| links[0].state == State::Running)?;
            Some((self.places()[first].slot, spot, samples))
        })
    }

    /// The function in which samples found most running, and its percentage of them.
    pub(crate) fn hottest(&self) -> Option<(Spot<'a>, u64)> {
        let samples = Vec::from_iter(self.samples().map(|(_, spot, count)| (spot, count)));
        let all = sum(samples.iter().map(|it| it.1));
        let (function, count) =
            *ranked(samples.iter().map(|it| (it.0.frame.function, it.1))).first()?;
        let spot = samples.iter().find(|it| it.0.frame.function == function)?.0;
        (all >= MIN_SAMPLES && function.is_some()).then(|| (spot, count * 100 / all))
    }

    /// The part of some running that samples do not find taking or releasing a lock.
    pub(crate) fn outside_locks(&self, running_ns: u64) -> u64 {
        let (mut all, mut locking) = (0, 0);
        for (_, spot, count) in self.samples() {
            add(&mut all, count);
            add(&mut locking, if vocabulary::says_locking(spot.call) { count } else { 0 });
        }
        running_ns - part_of(running_ns, locking, all)
    }

    /// A loop that spins waits for something too, which no event shows.
    pub(crate) fn busy(&self) -> Vec<Busy<'a>> {
        let is_busy = |times: Times| {
            times.life_ns() >= BUSY_NS.max(self.quality.duration_ns / 2)
                && sum([times.blocked_ns, times.unknown_ns]) < times.life_ns() / IDLE_SHARE
        };
        let samples = self.samples().filter(|it| is_busy(self.pass.lives[it.0].times));
        let (mut busy, mut seen) = (Vec::<Busy>::new(), vec![false; self.pass.lives.len()]);
        let mut by_function = std::collections::BTreeMap::new();
        for ((slot, spot), _) in ranked(samples.map(|(slot, spot, count)| ((slot, spot), count))) {
            if !std::mem::replace(&mut seen[slot], true) {
                let task = Task::of(Some(self.pass.lives[slot].thread), self.tables);
                let index = *by_function
                    .entry((spot.frame.function, spot.frame.module))
                    .or_insert(busy.len());
                busy.extend((index == busy.len()).then_some(Busy { threads: 0, task, spot }));
                busy[index].threads += 1;
            }
        }
        busy.sort_by_key(|it| Reverse(it.threads));
        busy
    }
}
