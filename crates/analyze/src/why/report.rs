//! Names the chains, merges those that read the same, and decides which are worth listing.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use holdup_trace::{StackId, Tables, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::follower::{Cost, Follower};
use super::nodes::{Doing, End, Item, ItemId, NodeId, Nodes};
use super::results::{Chain, Root, Stall, Step, Why};
use super::sentence::sentence;
use crate::locks::{self, LockKind, Locks, Named, Site, Space, Spot, State};
use crate::threads::{add, sum};
use crate::{Cause, Quality, Task, sites};

const MAX_STALLS: usize = 10;
/// Harmful waiting of this much, and of one part in so many of the duration, hides the rest.
const SIGNIFICANT: (u64, u64) = (10_000_000, 50);

/// Waits for a signal that average this long, and one part in so many of the duration, are for
/// the end of a whole job.
const LONG: (u64, u64) = (100_000_000, 4);

/// A step before it has names.
#[derive(Clone, Copy)]
struct Link {
    doing: Doing,
    thread: ThreadId,
    via: Site,
}

/// All that tells two chains apart for a reader.
type Reading<'a> =
    (Vec<(State, Cause, Option<(&'a str, LockKind)>, Option<Spot<'a>>, Option<Spot<'a>>)>, Root);

#[derive(Default)]
struct Merged {
    ns: u64,
    /// The costliest of the chains, with its time.
    main: Option<(u64, NodeId, ThreadId)>,
    /// Where samples found its root running.
    samples: BTreeMap<StackId, u64>,
    /// Whom its root waited behind, by process.
    behind: BTreeMap<u32, (u64, ThreadId)>,
}

impl Follower {
    /// With `apart`, each lock of a class has an entry of its own.
    pub fn finish(
        mut self,
        apart: bool,
        quality: Quality,
        tables: &Tables,
    ) -> (Locks<'_>, Why<'_>) {
        let hangs = self.close_all();
        let mut costs = Vec::from_iter(self.costs.drain());
        costs.sort_by_key(|(node, _)| *node);
        costs.iter().for_each(|(node, cost)| self.tell_tracker(*node, cost));
        let mut locks = self.tracker.finish_as(apart, quality.clone(), tables);
        locks.kernel_sites.extend(self.kernel_locks.iter().filter_map(|(&step, &instance)| {
            let Item::Step(doing) = self.nodes.item(step) else { return None };
            Some((doing.site, instance))
        }));

        let long_ns = LONG.0.max(quality.duration_ns / LONG.1);
        let mut namer = Namer {
            nodes: &self.nodes,
            kernel_locks: &self.kernel_locks,
            locks: &locks,
            long_waits: self
                .signal_waits
                .iter()
                .filter(|(_, (waits, ns))| ns / waits > long_ns)
                .map(|(site, _)| *site)
                .collect(),
            tables,
            spots: FxHashMap::default(),
        };
        let mut chains = namer.chains(&costs);
        chains.extend(locks.locks.iter().filter(|lock| lock.contention).filter_map(spinning));
        chains.sort_by_key(|chain| Reverse(chain.lost_ns));
        let enough = SIGNIFICANT.0.max(quality.duration_ns / SIGNIFICANT.1);
        let harm = chains
            .iter()
            .filter(|it| it.harmful && (it.steps.len() > 1 || it.root != Root::RunQueue));
        let has_harm = sum(harm.map(|it| it.lost_ns)) >= enough;
        let is_listed = |chain: &Chain| {
            chain.harmful
                || self.picks_threads
                || !has_harm
                    && chain.steps.len() > 1
                    && !matches!(chain.root, Root::Open | Root::Unknown)
        };
        let idle_ns = sum(chains.extract_if(.., |chain| !is_listed(chain)).map(|it| it.lost_ns));

        let longest = self.stalls.iter().flat_map(|ranking| &ranking.0);
        let mut stalls: Vec<_> = longest
            .map(|it| Stall {
                time_ns: it.start.0,
                wait_ns: it.ns(),
                chain: namer.chain(
                    it.main.1,
                    it.thread,
                    &Merged { ns: it.main.0, ..Merged::default() },
                ),
            })
            .collect();
        stalls.retain(|stall| is_listed(&stall.chain));
        stalls.sort_by_key(|stall| Reverse(stall.wait_ns));
        stalls.truncate(MAX_STALLS);
        let (deadlocks, stuck) = hangs.describe(&locks, tables);
        let why = Why {
            quality,
            unseen: locks.unseen.clone(),
            deadlocks,
            chains,
            idle_ns,
            stalls,
            stuck,
        };
        (locks, why)
    }

    /// A chain's second step is what the holder did.
    fn tell_tracker(&mut self, node: NodeId, cost: &Cost) {
        let (links, end) = unpack(&self.nodes, &self.kernel_locks, node, cost.worst.1);
        let [victim, holder, ..] = links[..] else { return };
        let Some(charge) = victim.doing.instance.and_then(|it| self.tracker.charge(it, holder.via))
        else {
            return;
        };
        let (Doing { state, cause, instance: on, site, .. }, end) =
            (holder.doing, Some(end).filter(|_| links.len() == 2));
        let behind = if let Some(End::Behind(thread)) = end { thread } else { None };
        let doing = locks::Doing {
            state,
            stack: site.1,
            cause: (state == State::Blocked).then_some(cause),
            on,
            behind,
        };
        add(charge.activity.entry(doing).or_default(), cost.ns);
        if let Some(End::Running(Some(stack))) = end {
            add(charge.samples.entry(stack).or_default(), cost.samples);
        }
    }
}

fn unpack(
    nodes: &Nodes,
    kernel_locks: &FxHashMap<ItemId, usize>,
    node: NodeId,
    victim: ThreadId,
) -> (Vec<Link>, End) {
    let (mut links, mut thread, mut via) = (Vec::new(), victim, (None, None));
    for (item, node) in nodes.walk(node) {
        match item {
            Item::Step(doing) => links.push(Link {
                doing: Doing {
                    instance: doing.instance.or(kernel_locks.get(&node.item).copied()),
                    ..doing
                },
                thread,
                via,
            }),
            Item::Via(site) => (thread, via) = (node.thread, site),
            Item::End(end) => return (links, end),
        }
    }
    (links, End::Unknown)
}

struct Namer<'n, 'a> {
    nodes: &'n Nodes,
    kernel_locks: &'n FxHashMap<ItemId, usize>,
    locks: &'n Locks<'a>,
    long_waits: FxHashSet<Site>,
    tables: &'a Tables,
    spots: FxHashMap<Site, Option<Spot<'a>>>,
}

impl<'n, 'a> Namer<'n, 'a> {
    fn chains(&mut self, costs: &[(NodeId, Cost)]) -> Vec<Chain<'a>> {
        let mut merged: BTreeMap<Reading<'n>, Merged> = BTreeMap::new();
        for &(node, Cost { ns, samples, worst }) in costs {
            let (links, end) = unpack(self.nodes, self.kernel_locks, node, worst.1);
            let mut read = |link: &Link| {
                let Doing { state, cause, site, .. } = link.doing;
                let lock =
                    self.named(link).filter(|it| it.contention).map(|it| (&*it.class, it.kind));
                (
                    state,
                    if state == State::Runnable && links.len() == 1 {
                        Cause::Preempted
                    } else {
                        cause
                    },
                    lock,
                    self.spot(site).filter(|_| state == State::Blocked),
                    self.spot(link.via),
                )
            };
            let steps = links.iter().map(&mut read).collect();
            let sums = merged.entry((steps, self.root(&links, end))).or_default();
            add(&mut sums.ns, ns);
            sums.main = sums.main.max(Some((ns, node, worst.1)));
            match end {
                End::Running(Some(stack)) => add(sums.samples.entry(stack).or_default(), samples),
                End::Behind(Some(thread)) | End::Outsider(thread) => add(
                    &mut sums
                        .behind
                        .entry(Task::of(Some(thread), self.tables).pid)
                        .or_insert((0, thread))
                        .0,
                    ns,
                ),
                _ => {}
            }
        }
        let with_time = merged.values().filter(|it| it.ns > 0);
        with_time
            .filter_map(|it| it.main.map(|(_, node, victim)| self.chain(node, victim, it)))
            .collect()
    }

    fn chain(&mut self, node: NodeId, victim: ThreadId, merged: &Merged) -> Chain<'a> {
        let (links, end) = unpack(self.nodes, self.kernel_locks, node, victim);
        let mut steps: Vec<_> = links.iter().map(|link| self.step(link)).collect();
        if let Some(last) = steps.last_mut() {
            let own = if let End::Behind(Some(thread)) | End::Outsider(thread) = end {
                Some(thread).filter(|_| merged.main.is_none())
            } else {
                None
            };
            let behind =
                merged.behind.values().find(|(ns, _)| *ns > merged.ns / 2).map(|it| it.1).or(own);
            last.behind = behind.map(|thread| Task::of(Some(thread), self.tables));
            if let Some(stack) = self.hottest(&merged.samples) {
                (last.stack, last.spot) =
                    (self.tables.site(None, Some(stack)), self.spot((None, Some(stack))));
            }
        }
        let root = self.root(&links, end);
        let is_harm = |step: &Step| {
            step.lock.is_some()
                || matches!(step.cause, Some(Cause::Lock | Cause::Disk | Cause::PageFault))
        };
        // Waiting for a thread or a child to end includes all that it does, which is listed anyway.
        let harmful = steps.first().is_some_and(|victim| {
            let is_join = victim.kind == Some(LockKind::Join)
                || victim.cause == Some(Cause::Child)
                || victim.cause != Some(Cause::Lock)
                    && self.long_waits.contains(&links[0].doing.site);
            victim.state == State::Runnable
                || !is_join && (steps.iter().any(is_harm) || root == Root::Quota)
        });
        Chain { lost_ns: merged.ns, harmful, root, sentence: sentence(&steps, root), steps }
    }

    /// The commonest stack of the commonest function.
    fn hottest(&mut self, samples: &BTreeMap<StackId, u64>) -> Option<StackId> {
        let mut by_function: BTreeMap<_, (u64, (u64, StackId))> = BTreeMap::new();
        for (&stack, &count) in samples {
            let function = self.spot((None, Some(stack))).map(|it| it.frame.function);
            let (total, most) = by_function.entry(function).or_insert((0, (0, stack)));
            add(total, count);
            *most = (count, stack).max(*most);
        }
        by_function.into_values().max().map(|(_, (_, stack))| stack)
    }

    fn step(&mut self, link: &Link) -> Step<'a> {
        let Doing { state, cause, site, niceness, .. } = link.doing;
        let (named, site) = (self.named(link), if site == (None, None) { link.via } else { site });
        let lock = named.filter(|it| it.contention).map(|it| it.class.to_string());
        Step {
            task: Task::of(Some(link.thread), self.tables),
            state,
            cause: (state == State::Blocked).then_some(if lock.is_some() {
                Cause::Lock
            } else {
                cause
            }),
            lock,
            stack: self.tables.site(site.0, site.1),
            spot: self.spot(site),
            release: self.spot(link.via),
            behind: None,
            kind: named.map(|it| it.kind),
            woken_from: Some(cause)
                .filter(|&it| state == State::Runnable && it != Cause::Preempted),
            niceness,
        }
    }

    fn named(&self, link: &Link) -> Option<&'n Named> {
        self.locks.names.get(&link.doing.instance?)
    }

    /// In the program, or in the kernel for a thread that has no other side.
    fn spot(&mut self, site: Site) -> Option<Spot<'a>> {
        *self.spots.entry(site).or_insert_with(|| {
            let own = self.tables.site(None, site.1);
            let named: Vec<_> = own
                .iter()
                .filter(|it| {
                    it.function.is_some() || !it.module_name().is_some_and(sites::is_interpreter)
                })
                .copied()
                .collect();
            self.locks
                .wrappers
                .spot(&named)
                .or_else(|| sites::spot(site.0, self.tables).map(|it| Spot { call: None, ..it }))
        })
    }

    fn root(&self, links: &[Link], end: End) -> Root {
        let last = links.last().filter(|it| it.doing.state == State::Blocked);
        let is_lock = last.and_then(|it| self.named(it)).is_some_and(|it| it.contention);
        match (end, last.map(|it| it.doing.cause)) {
            (End::Deadlock, _) => Root::Deadlock,
            (End::Running(_), _) => Root::Cpu,
            (End::Behind(_), _) => Root::RunQueue,
            (End::Handover, _) => Root::Handover,
            (End::Throttled, _) => Root::Quota,
            (End::Unknown | End::Timer, _) if is_lock => Root::Unknown,
            (_, Some(Cause::Disk)) => Root::Disk,
            (_, Some(Cause::PageFault)) => Root::Memory,
            (_, Some(Cause::Sleep)) | (End::Timer, _) => Root::Sleep,
            (End::Device, Some(Cause::Socket | Cause::Poll)) => Root::Network,
            (End::Outsider(_), _) => Root::Outside,
            (End::Open | End::Surplus, _) => Root::Open,
            (End::Device | End::Unknown, _) => Root::Unknown,
        }
    }
}

/// Spinning is running, so it is in no absence.
fn spinning<'a>(lock: &locks::Lock<'a>) -> Option<Chain<'a>> {
    let spins_in_kernel = lock.space == Space::Kernel
        && matches!(lock.kind, LockKind::Spinlock | LockKind::ReadLock | LockKind::WriteLock);
    let preempted_ns = if lock.kind == LockKind::Spinlock { lock.queued_ns } else { 0 };
    let lost_ns =
        if spins_in_kernel { lock.wait_ns } else { lock.estimated_ns.saturating_sub(preempted_ns) };
    let (waiter, thread) =
        lock.waiting_spots.first().zip(lock.threads.first()).filter(|_| lost_ns > 0)?;
    let task = Task {
        pid: thread.pid.unwrap_or(0),
        tid: thread.tid.unwrap_or(0),
        comm: thread.comm.unwrap_or_default(),
    };
    let (stack, spot, kind) =
        (waiter.site.clone(), waiter.program.or(waiter.spot), Some(lock.kind));
    let steps = vec![Step {
        task,
        state: State::Running,
        cause: None,
        lock: Some(lock.class.clone()),
        stack,
        spot,
        release: None,
        behind: None,
        kind,
        woken_from: None,
        niceness: 0,
    }];
    Some(Chain {
        lost_ns,
        harmful: true,
        root: Root::Spinning,
        sentence: sentence(&steps, Root::Spinning),
        steps,
    })
}
