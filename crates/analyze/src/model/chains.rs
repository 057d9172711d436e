//! Names the chains, and merges those that read the same.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use holdup_trace::{StackId, ThreadId};
use rustc_hash::FxHashMap;

use super::base::Model;
use super::chain::{Chain, Root, Stall, Step};
use super::objects::{Object, ObjectKind};
use super::parts::{Costs, Portion};
use super::sentence::clauses;
use crate::blame::{self, ChainCost, End, Harm, Link, NodeId, Standing, State};
use crate::figures::units::counted;
use crate::figures::{add, ranked};
use crate::names::LockId;
use crate::runtimes::{self, Cause, LockKind};
use crate::thresholds::SMALL_SHARE;
use crate::timeline::Task;
use crate::waits::{Manner, SiteId, StepId};

/// Chains that read the same.
#[derive(Default)]
struct Merged {
    ns: u64,
    victims: BTreeSet<ThreadId>,
    members: Vec<Member>,
    /// Where samples found its last threads running.
    samples: Vec<((ThreadId, StackId), u64)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Member {
    ns: u64,
    node: NodeId,
    /// Its last thread, and whom that waited behind.
    last: ThreadId,
    behind: Option<ThreadId>,
}

impl Merged {
    /// The key of those behind whom more than half of the time was spent.
    fn mostly_behind<K: Ord>(&self, key: impl Fn(Option<ThreadId>) -> Option<K>) -> Option<K> {
        let all = ranked(self.members.iter().map(|it| (key(it.behind), it.ns)));
        all.into_iter().next().filter(|(_, ns)| *ns > self.ns / 2)?.0
    }

    fn add(
        &mut self,
        [victim, last]: [ThreadId; 2],
        end: End,
        (node, ns, samples): (NodeId, u64, u64),
    ) {
        add(&mut self.ns, ns);
        self.victims.extend((ns > 0).then_some(victim));
        self.members.push(Member { ns, node, last, behind: behind(end) });
        if let End::Running(Some(stack)) = end {
            self.samples.push(((last, stack), samples));
        }
    }
}

impl<'a> Model<'a> {
    /// Costliest first. No moment of a thread's waiting is in two.
    pub(crate) fn chains(&self) -> Vec<Chain<'a>> {
        let (judge, places) = (self.judge(), self.places());
        let (mut numbers, mut readings) = (FxHashMap::default(), BTreeMap::new());
        let mut merged: BTreeMap<_, Merged> = BTreeMap::new();
        for ChainCost { step: first, node, ns, samples } in judge.costs() {
            let (links, end) = judge.links(node);
            let Some(last) = links.last().filter(|_| links[0].state != State::Running) else {
                continue;
            };
            let number = |link: &Link| {
                *numbers.entry((*link, links.len() == 1)).or_insert_with(|| {
                    let next = readings.len();
                    *readings.entry(self.reading(link, links.len() == 1)).or_insert(next)
                })
            };
            let is_harmful = judge.harm(&links, end) != Harm::None;
            let key =
                (links.iter().map(number).collect::<Vec<_>>(), self.root(last, end), is_harmful);
            merged.entry(key).or_default().add(
                [first, last.step].map(|it| places[it].thread),
                end,
                (node, ns, samples),
            );
        }
        let with_error = |it: &Merged| {
            let error_ns = self.pass.chains.spreads.error_ns(it.members.iter().map(|it| it.node));
            Some(Chain { error_ns, ..self.merged(it)? })
        };
        let mut chains =
            Vec::from_iter(merged.values().filter(|it| it.ns > 0).filter_map(with_error));
        chains.extend(self.spinning());
        chains.sort_by_key(|chain| Reverse(chain.lost_ns));
        chains
    }

    /// Some chains, merged by their last steps. The costliest is first, of those that tell a root.
    pub(crate) fn roots(&self, costs: &Costs) -> Vec<Chain<'a>> {
        let mut merged: BTreeMap<_, Merged> = BTreeMap::new();
        for (&node, &Portion { ns, samples }) in costs {
            let (links, end) = self.judge().links(node);
            let Some((first, last)) = links.first().zip(links.last()) else { continue };
            let point =
                Some(self.places()[last.step].point).filter(|_| last.state == State::Blocked);
            let key =
                (self.root(last, end), point.and_then(|it| self.waiting_spot(it)), links.len() > 1);
            let threads = [first, last].map(|it| self.places()[it.step].thread);
            merged.entry(key).or_default().add(threads, end, (node, ns as u64, samples));
        }
        let mut chains =
            Vec::from_iter(merged.values().filter(|it| it.ns > 0).filter_map(|it| self.merged(it)));
        // Waiting while others are served first has no root of its own.
        let tells =
            |it: &Chain| it.steps.len() > 1 || !matches!(it.root, Root::Open | Root::Unknown);
        chains.sort_by_key(|it| {
            Reverse(if tells(it) { it.lost_ns } else { (it.lost_ns as f64 * SMALL_SHARE) as u64 })
        });
        chains
    }

    /// All that tells two steps apart for a reader.
    fn reading(&self, link: &Link, is_alone: bool) -> impl Ord + use<'_, 'a> {
        let (id, point) = (self.places()[link.step].point, self.places().at(link.step));
        let blocked = Some(id).filter(|_| link.state == State::Blocked);
        let cause = Some(self.judge().cause(id)).filter(|_| blocked.is_some() || !is_alone);
        let lock =
            blocked.and_then(|it| Some((self.lock_at(it)?, self.object(it)?.1.primitive.kind)));
        let spot =
            blocked.filter(|_| point.cause != Cause::Stopped).and_then(|it| self.waiting_spot(it));
        (
            self.program(self.task(link)),
            link.state,
            cause,
            lock,
            spot,
            self.spot(self.places().site(link.via)),
        )
    }

    /// Shows one that did happen: the costliest of those whose last thread ran where most did, or
    /// waited behind whom most did.
    fn merged(&self, merged: &Merged) -> Option<Chain<'a>> {
        // A collector has few stacks, so it would outweigh the many of the function that it stops.
        let function = |stack| {
            let meaning = runtimes::meaning(&self.tables.site(None, Some(stack)));
            (self.spot((None, Some(stack))).map(|it| it.frame.function), meaning)
        };
        let hottest =
            ranked(merged.samples.iter().map(|&((_, stack), count)| (function(stack), count)));
        let sampled =
            merged.samples.iter().filter(|((_, stack), _)| function(*stack) == hottest[0].0);
        let sample = ranked(sampled.copied()).first().map(|it| it.0);
        let task = |thread: Option<ThreadId>| thread.map(|it| Task::of(Some(it), self.tables));
        let pid = |thread| task(thread).map(|it| it.pid);
        let ahead = merged.mostly_behind(pid);
        // A server can have a process for each connection.
        let outsider = |thread: Option<ThreadId>| {
            self.tables.thread(thread?).filter(|it| !it.recorded)?;
            task(thread).map(|it| self.program(it))
        };
        let program = merged.mostly_behind(outsider).filter(|_| ahead.is_none());
        let fits = |it: &&Member| {
            sample.is_none_or(|(thread, _)| thread == it.last)
                && (ahead.is_none() || pid(it.behind) == ahead)
                && (program.is_none() || outsider(it.behind) == program)
        };
        // Many threads may each have a little of the usual chain, and one thread much of a rare one.
        let length = |node| self.judge().links(node).0.len();
        let fitting = || merged.members.iter().filter(fits);
        let lengths = ranked(fitting().map(|it| (length(it.node), it.ns)));
        let usual = fitting().filter(|&&Member { node, .. }| {
            lengths.first().is_none_or(|&(it, _)| it == length(node))
        });
        let node = usual.max()?.node;
        Some(self.chain(node, merged.ns, merged.victims.len() as u64, |steps| {
            self.group_objects(steps, node, merged);
            let Some(last) = steps.last_mut() else { return };
            last.is_behind_many = program.is_some() && last.state == State::Blocked;
            last.behind = last.behind.filter(|_| ahead.is_some() || last.is_behind_many);
            if let Some((_, stack)) = sample {
                (last.stack, last.spot) =
                    (self.tables.site(None, Some(stack)), self.spot((None, Some(stack))));
            }
        }))
    }

    /// The steps are those of `shown`. The other chains may have waited there on other objects.
    fn group_objects(&self, steps: &mut [Step], shown: NodeId, merged: &Merged) {
        let (judge, places) = (self.judge(), self.places());
        let own = judge.links(shown).0;
        if own.iter().all(|it| places[it.step].resource.is_none()) {
            return;
        }
        let all = Vec::from_iter(merged.members.iter().map(|it| (judge.links(it.node).0, it.ns)));
        for (at, (step, link)) in steps.iter_mut().zip(&own).enumerate() {
            let spot = |it: &Link| (it.state, self.waiting_spot(places[it.step].point));
            let alike = all.iter().filter_map(|(links, ns)| {
                Some((links.get(at).filter(|it| spot(it) == spot(link))?, *ns))
            });
            if step.state == State::Blocked && places[link.step].resource.is_some() {
                step.object =
                    self.object_among(alike.map(|(it, ns)| (places[it.step].waited(), ns)));
            }
        }
    }

    pub(crate) fn stall(&self, stall: &blame::Stall) -> Stall<'a> {
        let chain = self.chain(stall.main.1, stall.main.0, 1, |_| {});
        Stall { time_ns: stall.start.0, wait_ns: stall.ns(), chain }
    }

    fn chain(
        &self,
        node: NodeId,
        lost_ns: u64,
        threads: u64,
        finish: impl FnOnce(&mut [Step<'a>]),
    ) -> Chain<'a> {
        let (links, end) = self.judge().links(node);
        let root = links.last().map_or(Root::Unknown, |last| self.root(last, end));
        let mut steps: Vec<_> = links.iter().map(|link| self.step(link)).collect();
        if let Some(last) = steps.last_mut() {
            last.behind = behind(end).map(|thread| Task::of(Some(thread), self.tables));
            if root == Root::Outside && last.behind.is_some_and(|it| it.tid != it.pid) {
                last.behind = last.behind.map(|it| Task { comm: self.program(it), ..it });
            }
            last.is_doubted = (last.state, root) == (State::Running, Root::Unknown);
            if root == Root::Handover {
                (last.stack, last.spot, last.woken_from) = Default::default();
            }
        }
        for (step, pair) in steps.iter_mut().zip(links.windows(2)) {
            let [sleeper, waker] = [&pair[0], &pair[1]]
                .map(|it| self.tables.thread(self.places()[it.step].thread).map(|it| &**it));
            step.object = step.object.take().map(|it| it.ended_by(sleeper, waker));
        }
        finish(&mut steps);
        self.told(steps, root, lost_ns, threads, self.judge().harm(&links, end) != Harm::None)
    }

    fn told(
        &self,
        steps: Vec<Step<'a>>,
        root: Root,
        lost_ns: u64,
        threads: u64,
        harmful: bool,
    ) -> Chain<'a> {
        let victims = steps.first().map(|it| match threads {
            0 | 1 => it.task.comm.into(),
            _ => {
                format!("each of {} of {}", counted(threads, it.task.noun()), self.program(it.task))
            }
        });
        let clauses = clauses(&steps, root, victims.unwrap_or_default());
        let sentence = clauses.join(", ");
        Chain { lost_ns, error_ns: None, harmful, threads, root, sentence, clauses, steps }
    }

    fn step(&self, link: &Link) -> Step<'a> {
        let (step, point) = (&self.places()[link.step], self.places().at(link.step));
        let (via, cause) = (self.places().site(link.via), self.judge().cause(step.point));
        let (is_blocked, is_runnable) =
            (link.state == State::Blocked, link.state == State::Runnable);
        let site = Some((point.site().0.filter(|_| is_blocked), point.place.user_stack));
        let site = site.filter(|it| *it != (None, None)).unwrap_or(via);
        Step {
            task: self.task(link),
            state: link.state,
            cause: is_blocked.then_some(cause),
            lock: self.lock_at(step.point).filter(|_| is_blocked).map(Into::into),
            lock_id: self.lock_id_at(step.point).filter(|_| is_blocked),
            object: match link.state {
                State::Blocked => self.object_at(step.waited()),
                State::Runnable => Some(Object::nameless(ObjectKind::Cpu)),
                _ => None,
            },
            backs_off: point.backs_off(),
            is_doubted: false,
            stack: self.tables.site(site.0, site.1),
            spot: if is_blocked && site != via {
                self.waiting_spot(step.point)
            } else {
                self.spot(site)
            },
            release: self.spot(via),
            behind: None,
            is_behind_many: false,
            kind: self.object(step.point).filter(|_| is_blocked).map(|it| it.1.primitive.kind),
            woken_from: Some(cause)
                .filter(|it| is_runnable && !matches!(it, Cause::Preempted | Cause::Yielded)),
            has_yielded: is_runnable && cause == Cause::Yielded,
            niceness: step.niceness,
            is_idle: self.judge().standing(link.step) == Standing::Idle,
        }
    }

    fn root(&self, last: &Link, end: End) -> Root {
        let cause = (last.state == State::Blocked)
            .then(|| self.judge().cause(self.places()[last.step].point));
        match (end, cause) {
            (End::Deadlock, _) => Root::Deadlock,
            (End::Running(_), _) => Root::Cpu,
            (End::Behind(_), _) => Root::RunQueue,
            (End::Handover, _) => Root::Handover,
            (End::Throttled, _) => Root::Quota,
            (End::Tcp(reason), _) => reason.into(),
            (End::Unknown | End::Timer, Some(Cause::Lock)) => Root::Unknown,
            (_, Some(Cause::Stopped)) => Root::Stopped,
            (_, Some(Cause::Disk)) => Root::Disk,
            (_, Some(Cause::PageFault)) => Root::Memory,
            (_, Some(Cause::Sleep)) | (End::Timer, _) => Root::Sleep,
            (End::Device, Some(Cause::Socket | Cause::Poll)) => Root::Network,
            (End::Outsider(_), _) => Root::Outside,
            (End::Open | End::Surplus, _) => Root::Open,
            (End::Device | End::Unknown, _) => Root::Unknown,
        }
    }

    /// Spinning is running, so it is in no other chain.
    fn spinning(&self) -> Vec<Chain<'a>> {
        let mut by_lock = BTreeMap::<_, (u64, BTreeSet<_>, Option<(u64, StepId)>)>::new();
        for (id, step) in (0..).map(StepId).zip(&self.places().steps) {
            let ns = match self.places()[step.point].manner {
                Manner::KernelLock(_, kind) if kind.spins_in_kernel() => step.share.wait_ns,
                _ => step.share.spinning_ns.saturating_sub(step.share.preempted_ns),
            };
            if let Some((class, member)) = self.object(step.point).filter(|_| ns > 0)
                && (member.is_lock || member.primitive.kind == LockKind::Barrier)
            {
                let (total, threads, most) =
                    by_lock.entry((class.id, member.primitive.kind)).or_default();
                add(total, ns);
                threads.insert(step.thread);
                *most = Some((ns, id)).max(*most);
            }
        }
        let chain = |((id, kind), (ns, threads, most)): (
            (LockId, _),
            (_, BTreeSet<_>, Option<(_, StepId)>),
        )| {
            let link = Link { step: most?.1, state: State::Blocked, via: SiteId::NONE };
            let step = Step {
                state: State::Running,
                cause: None,
                lock: Some(self.naming.class(id).name.to_string()),
                lock_id: Some(id),
                kind: Some(kind),
                ..self.step(&link)
            };
            Some(self.told(vec![step], Root::Spinning, ns, threads.len() as u64, true))
        };
        by_lock.into_iter().filter_map(chain).collect()
    }
}

fn behind(end: End) -> Option<ThreadId> {
    if let End::Behind(Some(thread)) | End::Outsider(thread) = end { Some(thread) } else { None }
}
