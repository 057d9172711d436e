//! Divides turns and requests among their sources, from a sample that has all the slow ones.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::delay::{Delay, Jobs, PoolUse, Subject};
use super::ledger::{Charge, Class, Detail, JobKind, Ledger, Loss, Time};
use super::source::Source;
use super::threads::has_slow_reader;
use super::whereabouts::whereabouts;
use crate::blame::State;
use crate::figures::{is_notable, ranked, sum, weighted_percentile};
use crate::model::{
    Costs, Divider, Gain, Model, Part, Piecework, Role, Root, Sample, Weighted, Where,
};
use crate::names;
use crate::roles::Verdict;
use crate::runtimes::{Cause, bare, loops, ruby, vocabulary};
use crate::thresholds::*;
use crate::turns::{Stage, Turn};

/// What a source takes of one turn.
#[derive(Clone, Copy, Default)]
pub(super) struct Taken {
    /// With the waiting for a CPU that comes of it.
    pub all_ns: u64,
    pub own_ns: u64,
}

/// The waits of a role that have one source.
#[derive(Default)]
struct Waits<'m, 'a> {
    parts: Vec<Part<'a>>,
    places: BTreeSet<Option<Where<'m>>>,
    costs: Costs,
}

pub(super) struct Turns<'t, 'm, 'a> {
    divider: &'t Divider<'m, 'a>,
    jobs: Jobs<'a>,
    /// Their class's place in the ledger.
    class: usize,
    kind: JobKind,
    pub sample: Sample<'m>,
    /// The slowest hundredth of it.
    tail: Sample<'m>,
    /// The median turn, without its waiting for a CPU or a worker.
    usual_ns: u64,
    /// The same with the role that it hands its requests to, or among all requests of its server.
    whole_ns: u64,
}

pub(super) fn usual_ns(sample: &Sample, divider: &Divider) -> u64 {
    sample.percentile(50, |it| it.ns.saturating_sub(divider.crowded_ns(it)))
}

pub(super) fn enter<'a>(ledger: &mut Ledger<'a>, model: &Model<'a>, roles: &[Role<'a>]) {
    let (divider, books) = (Divider::new(model), model.books());
    for role in roles {
        let plan = &model.plan().roles[role.number];
        if plan.is_helper || role.is_measured || role.busy_ns < LEAST_STALLS_NS {
            continue;
        }
        // The stages of a command's pipeline only serve the command.
        let is_stage = plan.is_piped && model.pass.command.is_some();
        let kind = if role.requests && !is_stage { JobKind::Requests } else { JobKind::Turns };
        let jobs = Jobs {
            subject: Subject::Turns,
            name: role.name.clone(),
            role: role.number,
            role_name: role.name.clone(),
            count: role.turns,
            total_ns: role.busy_ns,
            life_ns: role.life_ns,
        };
        let next_ns = plan.hands_to.map_or(0, |it| usual_ns(&Sample::of(&books[it]), &divider));
        let turns =
            Turns::enter(ledger, &divider, jobs, kind, Sample::of(&books[role.number]), |it| {
                it.saturating_add(next_ns)
            });
        // Workers that seldom sleep serve many requests in a turn, whose length then says nothing.
        if !plan.is_swamped {
            ledger.charges.extend(turns.waits());
            ledger.charges.extend(turns.computing());
        }
        ledger.charges.extend(turns.saturation(role));
    }
}

impl<'t, 'm, 'a> Turns<'t, 'm, 'a> {
    /// Adds their class. From their own usual time, `whole_ns` gives that of the usual job around them.
    pub fn enter(
        ledger: &mut Ledger<'a>,
        divider: &'t Divider<'m, 'a>,
        jobs: Jobs<'a>,
        kind: JobKind,
        sample: Sample<'m>,
        whole_ns: impl Fn(u64) -> u64,
    ) -> Self {
        let (tail, usual_ns) = (sample.between(0.99, 1.0), usual_ns(&sample, divider));
        let time = |sample: &Sample| Time {
            all_ns: sample.total(|it| it.ns),
            queued_ns: sample.total(|it| divider.crowded_ns(it)),
        };
        let whole_ns = whole_ns(usual_ns);
        let class = ledger.add_class(Class {
            kind,
            name: jobs.name.clone(),
            time: time(&sample),
            tail: time(&tail),
            life_ns: jobs.life_ns,
            usual_ns: (kind == JobKind::Requests).then_some(whole_ns),
        });
        Self { divider, jobs, class, kind, sample, tail, usual_ns, whole_ns }
    }

    pub fn model(&self) -> &'m Model<'a> {
        self.divider.model
    }

    /// A loss of this much sets a job apart from the usual one.
    fn apart_ns(&self) -> u64 {
        self.whole_ns.saturating_mul(RARE_FACTOR).min(self.model().slow_ns())
    }

    /// A turn's own work is a loss from this much on: where the usual turn is slow, or where that
    /// work sets a turn apart from the usual one.
    pub fn least_own_work_ns(&self) -> u64 {
        let slow_ns = self.model().slow_ns();
        match self.kind {
            _ if self.usual_ns >= slow_ns => 0,
            JobKind::Requests => self.apart_ns().max(STALL_NS / 2),
            _ => u64::MAX,
        }
    }

    pub fn waits(&self) -> Vec<Charge<'a>> {
        let divider = self.divider;
        let cut = divider.mix(self.sample.iter().filter(|it| it.turn.is_cut));
        let mut places = Vec::from_iter(divider.mix(self.sample.iter()).waits);
        places.sort_by_key(|(_, waited)| Reverse(waited.ns as u64));
        let mut sources = BTreeMap::<_, Waits>::new();
        for (place, waited) in places.into_iter().take(MAX_DELAYS) {
            let Some(part) = divider.waiting(place, &waited.costs, waited.ns as u64) else {
                continue;
            };
            let is_unfinished = cut.waits.get(&place).is_some_and(|it| it.ns > waited.ns / 2.0);
            let source = self.source(place, &part, is_unfinished, &waited.costs);
            if self.counts(source, &part) {
                let waits = sources.entry(source).or_default();
                waits.parts.push(part);
                waits.places.insert(place);
                waits.costs.extend(waited.costs);
            }
        }
        let mut charges = Vec::new();
        for (source, Waits { parts, places, costs }) in sources {
            let taken = |turn: &Turn| self.taken(turn, &places);
            let locks = places.iter().filter_map(|it| it.as_ref()?.lock).collect();
            let step = divider.main_step(&costs);
            let role = step.and_then(|it| {
                self.model().plan().role_of.get(self.model().places()[it].slot).copied()
            });
            let size = step
                .and_then(|it| self.model().pool_size(it))
                .filter(|_| matches!(source, Source::Pool { .. }));
            let pool = size.map(|size| PoolUse { size, call: None });
            let delay = Delay {
                parts,
                locks,
                role,
                pool,
                roots: self.model().roots(&costs),
                ..self.delay(taken)
            };
            let least_ns = if source.is_own_work() { self.least_own_work_ns() } else { 0 };
            let counted = |turn: &Turn| match taken(turn) {
                it if source.is_queueing() => it.all_ns,
                it if it.own_ns >= least_ns => it.own_ns,
                _ => 0,
            };
            charges.push(self.charge(source, counted, Detail::Turns(delay.into())));
            if let Source::Lock(lock) = source {
                charges.push(self.charge(
                    Source::LockAndCpu(lock),
                    |it| taken(it).all_ns,
                    Detail::None,
                ));
            }
        }
        charges
    }

    /// Background work sleeps, and waits for the program's other threads, as a part of its job.
    fn counts(&self, source: Source, part: &Part) -> bool {
        let leads_outside = part.chain.as_ref().is_none_or(|it| it.steps.len() == 1);
        let overrides = &self.model().pass.turns.evidence.sites.overrides;
        match source {
            _ if overrides.is_idle(&part.stack) == Some(true) => false,
            _ if self.kind == JobKind::Requests => true,
            Source::Queue(_) | Source::Cpu | Source::Quota => false,
            Source::Wait { .. } => match part.cause {
                Some(Cause::Socket) => leads_outside,
                Some(Cause::Pipe) => self.model().pass.command.is_none(),
                _ => false,
            },
            _ => true,
        }
    }

    fn taken(&self, turn: &Turn, places: &BTreeSet<Option<Where>>) -> Taken {
        let mut taken = Taken::default();
        for piece in &turn.pieces {
            let (is_in, is_own) = match self.divider.piecework(piece.node) {
                Piecework::Blocked { place, is_queueing } => {
                    (places.contains(&Some(place)), !is_queueing)
                }
                Piecework::Runnable { after } => {
                    (places.contains(&after) || places.contains(&None), false)
                }
                Piecework::Sampled(_) => continue,
            };
            taken.all_ns = taken.all_ns.saturating_add(if is_in { piece.ns } else { 0 });
            taken.own_ns = taken.own_ns.saturating_add(if is_in && is_own { piece.ns } else { 0 });
        }
        Taken { all_ns: taken.all_ns.min(turn.ns), own_ns: taken.own_ns.min(turn.ns) }
    }

    fn source(
        &self,
        place: Option<Where>,
        part: &Part<'a>,
        is_unfinished: bool,
        costs: &Costs,
    ) -> Source<'a> {
        let root = part.chain.as_ref().map_or(Root::Unknown, |it| it.root);
        let Some(Where { cause, lock, .. }) = place else {
            return if root == Root::Quota { Source::Quota } else { Source::Cpu };
        };
        let (judge, step) = (self.model().judge(), self.divider.main_step(costs));
        let steps = part.chain.as_ref().map_or(&[][..], |it| &it.steps);
        // The refusal before a sleep that was already under way is not in the recording.
        let tried_there = || {
            let stack = judge.places.at(step?).place.user_stack;
            let is_alike =
                |point: &crate::waits::Point| point.backs_off() && point.place.user_stack == stack;
            let mut alike = judge.places.each_point().filter(|(_, point)| is_alike(point));
            alike.find_map(|(id, _)| self.model().lock_id_at(id))
        };
        let verdict = step.and_then(|it| judge.verdict(it));
        if loops::is_pause(&part.stack) {
            return Source::Pause;
        } else if verdict == Some(Verdict::Pool)
            || part.cause == Some(Cause::Condition) && ruby::is_at_pool(&part.stack)
            || step.is_some_and(|it| self.model().is_pool(it))
        {
            return Source::Pool { spot: part.spot, lock };
        } else if let Some(lock) = lock.or_else(|| is_unfinished.then(tried_there)?) {
            return Source::Lock(lock);
        }
        let is_signal = |cause| matches!(cause, Some(Cause::Condition | Cause::Poll));
        match (root, steps) {
            _ if cause.is_harmful() => Source::Machine(cause),
            (Root::DelayedAck | Root::Retransmission, _) => Source::Tcp(root),
            // It may wake itself now and then, to look.
            (Root::Sleep | Root::Open, [_]) if is_unfinished && is_signal(Some(cause)) => {
                Source::Wait { root: Root::Open, spot: None }
            }
            (Root::Sleep, [_, worker]) if worker.is_idle && is_signal(worker.cause) => {
                Source::Timeout(worker.spot)
            }
            _ if verdict == Some(Verdict::Queue) => Source::Queue(part.spot),
            _ if self.kind != JobKind::Requests
                && step.is_some_and(|it| has_slow_reader(it, self.model())) =>
            {
                Source::FullPipe(part.spot)
            }
            (_, [.., last]) if last.state == State::Blocked => {
                Source::Wait { root, spot: last.spot }
            }
            _ => Source::Wait { root, spot: part.spot },
        }
    }

    /// Of the requests that run for long. A busy machine stretches those, which counts too.
    pub fn computing(&self) -> Option<Charge<'a>> {
        let (divider, tables) = (self.divider, self.model().tables);
        let least_ns = self.least_own_work_ns().max(STALL_NS);
        let seems_long = |turn: &Turn| turn.running_ns() / u64::from(turn.served) >= least_ns;
        // A hypervisor can stop a CPU, and its timer with it. One overdue sample then ends the stop.
        let is_long = |turn: &Turn| {
            let samples =
                sum(turn.pieces.iter().filter(|it| it.ns == 0).map(|it| it.samples.into()));
            seems_long(turn) && samples >= turn.running_ns().div_ceil(UNSAMPLED_RUN_NS)
        };
        let mix = divider.mix(self.sample.iter().filter(|it| is_long(it.turn)));
        (mix.turns > 0.0 && self.kind == JobKind::Requests).then_some(())?;
        let others = Sample::from_iter(self.sample.iter().filter(|it| !seems_long(it.turn)));
        // Where all of a kind run for long, the few that are just below the line are not the usual.
        let usual_ns = others.percentile(50, Turn::running_ns).min(self.whole_ns);
        let taken = |turn: &Turn| {
            let usual_ns = usual_ns.saturating_mul(turn.served.into());
            let own_ns = if is_long(turn) { turn.running_ns().saturating_sub(usual_ns) } else { 0 };
            let is_preempted = |it: &&crate::blame::Piece| {
                matches!(divider.piecework(it.node), Piecework::Runnable { after: None })
            };
            let preempted_ns = sum(turn.pieces.iter().filter(is_preempted).map(|it| it.ns));
            let stretch_ns = preempted_ns.min(own_ns.saturating_mul(MAX_STRETCH));
            Taken { all_ns: own_ns.saturating_add(stretch_ns).min(turn.ns), own_ns }
        };
        let parts = divider.running(&mix, mix.running_ns as u64);
        (!self.serves_many(&parts)).then_some(())?;
        let stacks = mix.samples.iter().map(|(&it, &count)| (tables.site(None, Some(it)), count));
        let trail = names::common_trail(stacks.collect());
        let samples = divider.mix(others.iter()).samples;
        let frames = samples.keys().flat_map(|&it| tables.frames(Some(it)));
        let functions = frames.filter_map(|it| Some(bare(it.function?).to_owned()));
        let usual = (sum(samples.values().copied()) >= MIN_SAMPLES).then(|| functions.collect());
        let delay = Delay { parts, trail, usual, ..self.delay(taken) };
        // Through a call, it is another role that computes.
        let pieces =
            self.sample.iter().filter(|it| is_long(it.turn)).flat_map(|it| &it.turn.pieces);
        let roles = ranked(pieces.filter(|it| it.ns == 0).filter_map(|piece| {
            let (links, _) = self.model().judge().links(piece.node);
            let slot = self.model().places()[links.first()?.step].slot;
            Some((*self.model().plan().role_of.get(slot)?, piece.samples.into()))
        }));
        let role = roles.first().map_or(self.jobs.role, |&(role, _)| role);
        let (source, delay) = (Source::Computing(role), Delay { role: Some(role), ..delay });
        Some(self.charge(source, |it| taken(it).own_ns, Detail::Turns(delay.into())))
    }

    /// Its long turns are many requests in a row, as all the reading and writing in them shows.
    fn serves_many(&self, running: &[Part]) -> bool {
        let io = running.iter().filter(|it| vocabulary::says_io(it.spot.and_then(|it| it.call)));
        self.jobs.subject == Subject::Turns
            && self.jobs.total_ns >= self.jobs.life_ns / 2
            && sum(io.map(|it| it.ns)) as f64
                >= sum(running.iter().map(|it| it.ns)) as f64 * LARGE_SHARE
    }

    /// What queues is not seen, so it is taken to be half as much as the work itself.
    fn saturation(&self, role: &Role) -> Option<Charge<'a>> {
        let plan = &self.model().plan().roles[role.number];
        let is_long = role.busy_ns >= LEAST_STEP_NS.max(self.model().quality.duration_ns / 2);
        // A busy machine keeps even a pool with room to spare from sleeping.
        let own_ns =
            role.busy_ns.saturating_sub(self.sample.total(|it| self.divider.queued_ns(it)));
        let is_saturated = match plan.is_swamped {
            true => role.is_full() || own_ns >= role.life_ns / 2,
            false => role.is_full() && !plan.is_spawned,
        };
        (is_long && is_saturated && self.kind == JobKind::Requests).then(|| {
            let delay =
                Delay { jobs: self.jobs.clone(), lost_ns: role.busy_ns / 2, ..Delay::default() };
            let loss = Loss { all_ns: delay.lost_ns, ..Loss::default() };
            let (source, detail) = (Source::Saturation(role.number), Detail::Turns(delay.into()));
            Charge { class: self.class, source, loss, detail }
        })
    }

    pub fn charge(
        &self,
        source: Source<'a>,
        ns: impl Fn(&Turn) -> u64,
        detail: Detail<'a>,
    ) -> Charge<'a> {
        let from = |least_ns| {
            self.sample.total(|it| Some(ns(it)).filter(|&it| it >= least_ns).unwrap_or(0))
        };
        let loss = Loss {
            all_ns: self.sample.total(&ns),
            tail_ns: self.tail.total(&ns),
            stalled_ns: from(STALL_NS),
            outstanding_ns: from(self.apart_ns().max(STALL_NS)),
        };
        Charge { class: self.class, source, loss, detail }
    }

    pub fn delay(&self, taken: impl Fn(&Turn) -> Taken) -> Delay<'a> {
        let (sample, lost) = (&self.sample, |turn: &Turn| taken(turn).all_ns);
        let max_ns = sample.percentile(100, lost);
        let is_hit = |it: &Weighted| lost(it.turn) >= (max_ns / TRIFLE_SHARE).max(1);
        let hit = Sample::from_iter(sample.iter().filter(is_hit));
        // What a turn would do once it is no longer stuck is not in the recording.
        let whole = Sample::from_iter(sample.iter().filter(|it| !it.turn.is_cut));
        let is_known = whole.turns() >= (sample.iter().count() / 2).max(1) as f64;
        let is_seen = |job: &Weighted| {
            let unknown = job.turn.legs().filter(|it| it.context.stage == Stage::Unknown);
            !is_notable(sum(unknown.map(|it| it.ns)), job.turn.ns)
        };
        let is_known = is_known && sample.iter().any(|it| is_seen(&it));
        let mut rest = Vec::from_iter(
            sample.iter().filter(is_seen).map(|it| (it.weight, it.turn.ns - lost(it.turn))),
        );
        let [median_ns, p99_ns, longest_ns] =
            [50, 99, 100].map(|it| is_known.then(|| weighted_percentile(&mut rest, it)));
        let (call, behind) = whereabouts(sample, self.model(), lost);
        Delay {
            jobs: self.jobs.clone(),
            call,
            behind,
            lost_ns: sample.total(lost),
            is_estimated: sample.iter().any(|it| it.weight > 1.0 && lost(it.turn) > 0),
            turns: hit.turns().round() as u64,
            median_ns: hit.percentile(50, lost),
            max_ns,
            gain: Gain { median_ns, p99_ns, max_ns: longest_ns, wall_ns: None },
            ..Delay::default()
        }
    }
}
