//! Divides the time of some turns by what their threads did.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use holdup_trace::StackId;
use rustc_hash::FxHashMap;

use super::base::Model;
use super::objects::{Object, ObjectKind};
use super::role::Part;
use crate::blame::{End, NodeId, State};
use crate::figures::{part_of, ranked, sum};
use crate::names;
use crate::runtimes::{Cause, Spot};
use crate::thresholds::{MIN_SAMPLES, SAMPLED_RUN_NS};
use crate::turns::Turn;
use crate::waits::StepId;

/// Waits that read the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Where<'m> {
    pub cause: Cause,
    pub lock: Option<&'m str>,
    /// `None` for a lock, which is one wherever it is taken.
    pub spot: Option<Spot<'m>>,
}

/// What a piece of a turn is.
#[derive(Clone, Copy)]
pub(super) enum Doing<'m> {
    Sampled(Option<StackId>),
    /// With the wait that it has just been woken from.
    Runnable(Option<Where<'m>>),
    /// With whether the root of that is a wait for a CPU.
    Blocked(Where<'m>, bool),
}

/// Chains with their time and samples.
pub(super) type Costs = BTreeMap<NodeId, (f64, u64)>;

/// The sum of some turns. `None` stands for waiting for a CPU.
#[derive(Default)]
pub(super) struct Mix<'m> {
    pub turns: f64,
    pub running_ns: f64,
    pub samples: BTreeMap<StackId, u64>,
    pub waits: BTreeMap<Option<Where<'m>>, (f64, Costs)>,
}

impl Mix<'_> {
    /// Leaves what its mean turn has beyond another's.
    pub fn beyond(mut self, other: &Self) -> Self {
        let scale = self.turns / other.turns.max(1.0);
        self.running_ns = (self.running_ns - other.running_ns * scale).max(0.0);
        for (key, (ns, _)) in &mut self.waits {
            *ns = (*ns - other.waits.get(key).map_or(0.0, |it| it.0) * scale).max(0.0);
        }
        self
    }
}

pub(super) struct Divider<'m, 'a> {
    pub model: &'m Model<'a>,
    known: RefCell<FxHashMap<NodeId, Doing<'m>>>,
}

impl<'m, 'a> Divider<'m, 'a> {
    pub fn new(model: &'m Model<'a>) -> Self {
        Self { model, known: RefCell::default() }
    }

    pub fn doing(&self, node: NodeId) -> Doing<'m> {
        *self.known.borrow_mut().entry(node).or_insert_with(|| {
            let (model, (links, end)) = (self.model, self.model.judge().links(node));
            let Some(first) = links.first().filter(|it| it.state != State::Running) else {
                return Doing::Sampled(if let End::Running(stack) = end { stack } else { None });
            };
            let point = model.places()[first.step].point;
            let (cause, lock) = (model.judge().cause(point), model.lock_at(point));
            let is_anywhere = lock.is_some() || matches!(cause, Cause::Stopped | Cause::PageFault);
            let place =
                Where { cause, lock, spot: model.waiting_spot(point).filter(|_| !is_anywhere) };
            match first.state {
                State::Blocked => {
                    Doing::Blocked(place, matches!(end, End::Behind(_) | End::Handover))
                }
                _ => Doing::Runnable((cause != Cause::Preempted).then_some(place)),
            }
        })
    }

    /// Each turn with the number that it stands for.
    pub fn mix<'t>(&self, turns: impl IntoIterator<Item = (f64, &'t Turn)>) -> Mix<'m> {
        let mut mix = Mix::default();
        for (weight, turn) in turns {
            mix.turns += weight;
            mix.running_ns += weight * turn.running_ns() as f64;
            for piece in &turn.pieces {
                let key = match self.doing(piece.node) {
                    Doing::Sampled(stack) => {
                        let count = stack.map(|it| mix.samples.entry(it).or_default());
                        count.into_iter().for_each(|it| *it += u64::from(piece.samples));
                        continue;
                    }
                    Doing::Runnable(_) => None,
                    Doing::Blocked(place, _) => Some(place),
                };
                let (ns, costs) = mix.waits.entry(key).or_default();
                let (cost, piece_ns) =
                    (costs.entry(piece.node).or_default(), weight * piece.ns as f64);
                (*ns, cost.0, cost.1) =
                    (*ns + piece_ns, cost.0 + piece_ns, cost.1 + u64::from(piece.samples));
            }
        }
        mix
    }

    /// The largest first. They add up to `total_ns`.
    pub fn parts(&self, mix: &Mix<'m>, total_ns: u64) -> Vec<Part<'a>> {
        let whole = mix.running_ns + mix.waits.values().map(|it| it.0).sum::<f64>();
        let share = |ns: f64| (ns / whole * total_ns as f64).round() as u64;
        let mut parts = self.running(mix, share(mix.running_ns));
        let waits = mix.waits.iter().filter(|it| share(it.1.0) > 0);
        parts.extend(
            waits.filter_map(|(place, (ns, costs))| self.waiting(*place, costs, share(*ns))),
        );
        parts.sort_by_key(|it| Reverse(it.ns));
        let others = sum(parts.iter().skip(1).map(|it| it.ns));
        parts.iter_mut().take(1).for_each(|it| it.ns = total_ns.saturating_sub(others));
        parts.retain(|it| it.ns > 0);
        parts
    }

    /// Running is shared out among the functions that samples found, if there are enough.
    pub fn running(&self, mix: &Mix, ns: u64) -> Vec<Part<'a>> {
        let (model, all) = (self.model, sum(mix.samples.values().copied()));
        let part = |stack: Option<StackId>, ns| {
            let (frames, spot) = (model.tables.site(None, stack), model.spot((None, stack)));
            let (state, trail) = (State::Running, names::trail(&frames));
            Part { ns, state, cause: None, stack: frames, spot, trail, object: None, chain: None }
        };
        if all == 0 || all < MIN_SAMPLES && mix.running_ns < mix.turns * SAMPLED_RUN_NS as f64 {
            return vec![part(None, ns)];
        }
        let mut by_trail = BTreeMap::new();
        for (stack, count) in ranked(mix.samples.clone()) {
            let trail = names::trail(&model.tables.site(None, Some(stack)));
            by_trail.entry(trail).or_insert((stack, 0)).1 += count;
        }
        let mut parts = Vec::from_iter(
            by_trail.into_values().map(|(stack, count)| part(Some(stack), part_of(ns, count, all))),
        );
        parts.sort_by_key(|it| Reverse(it.ns));
        parts
    }

    /// The step with most of the time.
    pub fn main_step(&self, costs: &Costs) -> Option<StepId> {
        let first = |node| Some(self.model.judge().links(node).0.first()?.step);
        Some(
            ranked(costs.iter().filter_map(|(&node, it)| Some((first(node)?, it.0 as u64))))
                .first()?
                .0,
        )
    }

    pub fn waiting(&self, place: Option<Where>, costs: &Costs, ns: u64) -> Option<Part<'a>> {
        let (model, all) = (self.model, costs.values().map(|it| it.0).sum::<f64>());
        let mut chain = model.roots(costs).into_iter().next();
        chain.iter_mut().for_each(|it| it.lost_ns = part_of(ns, it.lost_ns, all as u64));
        let Some(Where { cause, .. }) = place else {
            let object = Some(Object::nameless(ObjectKind::Cpu));
            let (stack, spot, trail, cause) = Default::default();
            return Some(Part {
                ns,
                state: State::Runnable,
                cause,
                stack,
                spot,
                trail,
                object,
                chain,
            });
        };
        let point = model.places()[self.main_step(costs)?].point;
        let (site, spot) = (model.places()[point].site(), model.waiting_spot(point));
        let waited =
            |node| Some(model.places()[model.judge().links(node).0.first()?.step].waited());
        let waits = costs
            .iter()
            .filter_map(|(&node, it)| Some((waited(node)?, (it.0 / all * ns as f64) as u64)));
        let stack = model.tables.site(site.0, site.1);
        Some(Part {
            ns,
            state: State::Blocked,
            cause: Some(cause),
            trail: spot.map(|it| names::waiting_trail(it, &stack)).unwrap_or_default(),
            stack,
            spot,
            object: model.object_among(waits),
            chain,
        })
    }
}
