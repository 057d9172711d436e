//! The critical path, by process and by what each did.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use holdup_trace::{Frame, ThreadId};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::base::Model;
use super::objects::{Object, ObjectKind};
use crate::blame::{ChainCost, State};
use crate::critical::{Cost, Doing, Mark, Saving, Walk, Walker};
use crate::figures::{is_notable, part_of, sum};
use crate::names;
use crate::runtimes::{Cause, Spot};
use crate::thresholds::{MAX_SAVINGS, VAGUE_PATH_SHARE};
use crate::timeline::{Quality, Task};
use crate::waits::{StepId, Waited};

#[derive(Debug, Serialize)]
pub struct Path<'a> {
    #[serde(flatten)]
    pub quality: Quality,
    /// From the command's start to its end, or to the end of the recording.
    pub wall_ns: u64,
    pub finished: bool,
    /// The mean number of CPUs that the command used, and the number that the machine has.
    pub cpus: f64,
    pub machine_cpus: Option<u32>,
    /// Both are longest first, and add up to `wall_ns`.
    pub processes: Vec<PathProcess<'a>>,
    pub parts: Vec<PathPart<'a>>,
    #[serde(skip)]
    pub marks: Vec<Mark>,
}

#[derive(Debug, Serialize)]
pub struct PathProcess<'a> {
    pub ns: u64,
    #[serde(flatten)]
    pub task: Task<'a>,
    pub cpus: f64,
    /// How much sooner the command would end if this took no time.
    pub saving: Option<Saving>,
    /// Its first thread.
    #[serde(skip)]
    pub id: ThreadId,
    /// What all threads spent meanwhile on a CPU or waiting for one.
    #[serde(skip)]
    pub(crate) ready_ns: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct PathPart<'a> {
    pub ns: u64,
    #[serde(flatten)]
    pub task: Task<'a>,
    /// `None` around lost events, and for sleeps that a budget has left out.
    pub state: Option<State>,
    pub cause: Option<Cause>,
    pub stack: Vec<Frame<'a>>,
    pub spot: Option<Spot<'a>>,
    pub trail: Vec<String>,
    pub object: Option<Object>,
    pub cpus: f64,
    /// The most that its removal would save.
    pub saves_ns: u64,
    /// Its process's first thread.
    #[serde(skip)]
    pub process: ThreadId,
    /// It tells what all threads did meanwhile.
    #[serde(skip)]
    pub(crate) cost: Cost,
    /// Where most of it was waited, if it is a wait.
    #[serde(skip)]
    pub(crate) step: Option<StepId>,
}

impl Path<'_> {
    /// It has most of the path, and others have waited for it to make room in a pipe.
    pub(crate) fn is_slow_stage(&self, process: &PathProcess, model: &Model) -> bool {
        let (judge, places) = (model.judge(), model.places());
        let is_behind_it = |cost: &ChainCost| {
            let (links, _) = judge.links(cost.node);
            let pid = |at: usize| links.get(at).map(|it| model.task(it).pid);
            pid(1) == Some(process.task.pid) && pid(0) != pid(1)
        };
        let writers = judge.costs().filter(|it| places.at(it.step).is_on_full_pipe());
        process.ns >= self.wall_ns / 2
            && is_notable(sum(writers.filter(is_behind_it).map(|it| it.ns)), self.wall_ns)
    }

    pub fn has_savings(&self) -> bool {
        self.processes.iter().take(MAX_SAVINGS).all(|it| it.saving.is_some())
    }

    /// Why it must not be shown, if so. Sleeps that a budget has left out may lead elsewhere.
    pub fn objection(&self) -> Option<&'static str> {
        let unknown_ns = sum(self.parts.iter().filter(|it| it.state.is_none()).map(|it| it.ns));
        (self.quality.estimated.is_some() && unknown_ns > self.wall_ns / VAGUE_PATH_SHARE).then_some(
            "The budget left out too many waits to tell which step holds the command up. `holdup path -- COMMAND` keeps all.",
        )
    }
}

fn cpus(cost: Cost) -> f64 {
    (cost.cpu_ns as f64 / cost.ns.max(1) as f64 * 100.0).round() / 100.0
}

fn total<'c>(costs: impl IntoIterator<Item = &'c Cost>) -> Cost {
    let mut all = Cost::default();
    costs.into_iter().for_each(|&it| all.add(it));
    all
}

impl<'a> Model<'a> {
    /// For a pass that finds the path, if this is a recording of a command. It works out what a few
    /// processes' removal would save: the main ones of a `known` path, or all if they are that few.
    pub fn walker(&self, known: Option<&Path>) -> Option<Walker<'_>> {
        let is_first = |id: &ThreadId| self.tables.thread(*id).is_some_and(|it| it.pid == it.tid);
        let all = Vec::from_iter(self.pass.lives.iter().map(|it| it.thread).filter(is_first));
        let asked = match known {
            Some(path) => path.processes.iter().map(|it| it.id).collect(),
            None if all.len() <= MAX_SAVINGS => all,
            None => Vec::new(),
        };
        Some(Walker::new(self.places(), self.pass.command?, self.quality.duration_ns, asked))
    }

    pub fn path(&self, walker: Walker) -> Option<Path<'a>> {
        let Walk { sum: all, processes: homes, is_whole, savings } = walker.finish()?;
        let home = |thread| homes.get(&thread).copied().unwrap_or(thread);
        let saving = |process| savings.iter().find(|it| it.0 == process).map(|it| it.1);
        let mut by_thread = BTreeMap::<_, BTreeMap<_, _>>::new();
        let mut by_process = BTreeMap::<_, Cost>::new();
        for (&(thread, doing), &cost) in &all.costs {
            by_thread.entry(thread).or_default().insert(doing, cost);
            by_process.entry(home(thread)).or_default().add(cost);
        }
        let steps = (0..).map(StepId).zip(&self.places().steps);
        let steps = FxHashMap::from_iter(steps.map(|(id, it)| ((it.thread, it.waited()), id)));
        let mut parts = Vec::new();
        for (&thread, costs) in &by_thread {
            let most_ns = saving(home(thread)).map_or(u64::MAX, |it| it.most_ns);
            let own = self
                .path_parts((thread, home(thread)), costs, &steps)
                .into_iter()
                .filter(|it| it.ns > 0);
            parts.extend(own.map(|it| PathPart { saves_ns: it.ns.min(most_ns), ..it }));
        }
        parts.sort_by_key(|it| Reverse(it.ns));
        let describe = |(&id, &cost): (_, &Cost)| PathProcess {
            ns: cost.ns,
            task: Task::of(Some(id), self.tables),
            cpus: cpus(cost),
            saving: saving(id),
            id,
            ready_ns: cost.ready_ns,
        };
        let mut processes = Vec::from_iter(by_process.iter().map(describe).filter(|it| it.ns > 0));
        processes.sort_by_key(|it| Reverse(it.ns));
        let whole = total(by_process.values());
        Some(Path {
            quality: self.quality.clone(),
            wall_ns: whole.ns,
            finished: is_whole,
            cpus: cpus(whole),
            machine_cpus: self.tables.recording().map(|it| it.cpus).filter(|&it| it > 0),
            processes,
            parts,
            marks: all.marks,
        })
    }

    /// One thread's. Its running is shared out among the functions that samples found.
    fn path_parts(
        &self,
        (thread, process): (ThreadId, ThreadId),
        costs: &BTreeMap<Doing, Cost>,
        steps: &FxHashMap<(ThreadId, Waited), StepId>,
    ) -> Vec<PathPart<'a>> {
        let part = |state, cost: Cost| {
            let (cause, stack, spot, trail, object, saves_ns, step) = Default::default();
            let (ns, task, cpus) = (cost.ns, Task::of(Some(thread), self.tables), cpus(cost));
            PathPart {
                ns,
                task,
                state,
                cause,
                stack,
                spot,
                trail,
                object,
                cpus,
                saves_ns,
                process,
                cost,
                step,
            }
        };
        let (mut parts, mut sampled, mut waits) =
            (Vec::new(), BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (&doing, &cost) in costs {
            match doing {
                Doing::Running => {}
                Doing::Unknown => parts.push(part(None, cost)),
                Doing::Runnable => {
                    let object = Some(Object::nameless(ObjectKind::Cpu));
                    parts.push(PathPart { object, ..part(Some(State::Runnable), cost) })
                }
                Doing::Sampled(stack) => {
                    let trail = names::trail(&self.tables.site(None, Some(stack)));
                    sampled.entry(trail).or_insert((stack, 0)).1 += cost.samples;
                }
                Doing::Blocked(it) => {
                    let key = (
                        self.judge().cause(it.point),
                        self.waiting_spot(it.point),
                        self.lock_at(it.point),
                    );
                    waits.entry(key).or_default().push((it, cost));
                }
            }
        }
        for ((cause, spot, _), waits) in waits {
            let Some(&(main, _)) = waits.iter().max_by_key(|it| it.1.ns) else { continue };
            let site = self.places()[main.point].site();
            let stack = self.tables.site(site.0, site.1);
            let cost = total(waits.iter().map(|(_, cost)| cost));
            parts.push(PathPart {
                step: steps.get(&(thread, main)).copied(),
                cause: Some(cause),
                trail: spot.map(|it| names::waiting_trail(it, &stack)).unwrap_or_default(),
                stack,
                spot,
                object: self.object_among(waits.iter().map(|it| (it.0, it.1.ns))),
                ..part(Some(State::Blocked), cost)
            });
        }
        let running = costs.get(&Doing::Running).copied().unwrap_or_default();
        let (mut left_ns, mut left_samples) = (running.ns, sum(sampled.values().map(|it| it.1)));
        for (trail, (stack, samples)) in sampled {
            let ns = part_of(left_ns, samples, left_samples);
            (left_ns, left_samples) = (left_ns - ns, left_samples.saturating_sub(samples));
            let (stack, spot) =
                (self.tables.site(None, Some(stack)), self.spot((None, Some(stack))));
            parts.push(PathPart { ns, stack, spot, trail, ..part(Some(State::Running), running) });
        }
        parts.push(PathPart { ns: left_ns, ..part(Some(State::Running), running) });
        parts
    }
}
