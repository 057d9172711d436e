//! Follows each thread from one idle wait to the next.
//!
//! The plan is learnt as the events come, and is soon right. If it was wrong about waits that
//! matter, the pass is worth running again with the final one.

use std::collections::BTreeSet;

use holdup_trace::{Sampling, Time};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::book::{Book, Counts, Turn};
use crate::blame::Piece;
use crate::figures::sum;
use crate::roles::{Evidence, Plan, Prompt, Role, Verdict, Way};
use crate::thresholds::*;
use crate::timeline::Weight;
use crate::waits::Slot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Data or another thread began it, or may have.
    Prompted,
    Timed,
    /// Long enough to hold up what arrives meanwhile.
    TimedAndLong,
}

impl Kind {
    /// Of a role with requests, the timers' turns count only where they hold an event loop up.
    pub fn counts_in(self, role: &Role) -> bool {
        let is_loop = matches!(role.way, Some(Way::Poll | Way::Epoll));
        !role.requests || self == Self::Prompted || self == Self::TimedAndLong && is_loop
    }
}

/// Whose turns share a book. Any of their threads leads to the role.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    /// Those at an idle site, and of one role if the site's stack does not settle that.
    Site(usize, Option<Slot>),
    /// Those that were started from a site.
    Children(usize),
    Thread(Slot),
}

#[derive(Clone, Copy)]
struct Start {
    /// Clipped to the scope, and as it was.
    time: Time,
    clock: Time,
    prompt: Option<Prompt>,
    /// The idle wait before it. There is none at the start of a thread or of the recording.
    visit: Option<usize>,
    is_under_way: bool,
    /// How many turns it stands for, so far.
    weight: Weight,
}

impl Start {
    fn kind(&self, ns: u64) -> Kind {
        match self.prompt {
            Some(Prompt::Timer) if ns >= LONG_SLEEP_NS => Kind::TimedAndLong,
            Some(Prompt::Timer) => Kind::Timed,
            _ => Kind::Prompted,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Round {
    /// `None` outside the scope.
    start: Option<Start>,
    has_had_turns: bool,
    /// A gap has begun in a turn of its that counts.
    was_lost: bool,
    /// Of its latest turn.
    running_ns: u64,
    /// The books that it used last, by kind.
    books: [Option<(usize, usize)>; 3],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Close {
    /// At this visit.
    Idle(usize),
    Exit,
    /// By the end of the recording, or by a kill.
    Cut,
    /// By a gap.
    Gap,
}

#[derive(Default)]
pub struct Turns {
    pub evidence: Evidence,
    pub plan: Plan,
    /// The turns that begin now have the weight of a short wait.
    pub sampling: Sampling,
    /// The plan is that of an earlier pass over the same events.
    pub is_settled: bool,
    /// How many of each book's slowest are kept, if not the usual number.
    pub most: Option<usize>,
    books: IndexMap<(Owner, Kind), (Slot, Book), FxBuildHasher>,
    rounds: Vec<Round>,
    /// By visit: the waits that were taken for busy and for idle, and the longest of each.
    taken: Vec<[(u64, u64); 2]>,
    /// How many waits the plan rests on.
    learnt_from: u64,
}

impl Turns {
    /// With `is_under_way`, it is not the start of a thread that is seen, but the midst of its work.
    pub fn begin(&mut self, slot: Slot, (time, clock): (Time, Time), is_under_way: bool) {
        self.rounds.resize(self.evidence.members.len(), Round::default());
        let is_sample = is_under_way && self.sampling.weight > 1;
        let sampling =
            Sampling { weight: if is_sample { 0 } else { self.sampling.weight }, ..self.sampling };
        let weight = Weight::of(0, sampling);
        self.rounds[slot].start =
            Some(Start { time, clock, prompt: None, visit: None, is_under_way, weight });
    }

    /// No turn with a long wait is left out, so it stands for itself.
    #[inline]
    pub fn waited(&mut self, slot: Slot, weight: Weight) {
        if let Some(start) = self.rounds[slot].start.as_mut().filter(|_| weight.is_long) {
            start.weight = weight;
        }
    }

    /// A sentence, if a budget has cut requests short.
    /// The `measured` threads' requests have their times from the socket.
    pub fn limit(&self, measured: &BTreeSet<Slot>) -> Option<String> {
        let rounds = self.rounds.iter().enumerate();
        let lost = rounds.filter(|(slot, round)| round.was_lost && !measured.contains(slot));
        { lost }.any(|(slot, _)| self.plan.role(slot).is_some_and(|it| it.requests)).then(|| {
            "Some requests went on after their short waits were no longer recorded, so requests' times are too low. `--budget none` gives the true ones.".into()
        })
    }

    pub fn forget(&mut self, slot: Slot) {
        self.rounds[slot].start = None;
    }

    /// Whether the plan is old enough to be worth making anew, for a wait at this visit.
    #[inline]
    pub fn is_stale(&self, visit: usize) -> bool {
        let (waits, visits) = (self.evidence.waits, self.evidence.visits.len());
        !self.is_settled
            && (waits > self.learnt_from.saturating_mul(2)
                || visit >= self.plan.verdicts.len() && visits < FEW_VISITS)
    }

    /// The same for one who asks now and then, and cannot wait for the end.
    pub fn has_news(&self) -> bool {
        let (news, visits) = (self.evidence.waits - self.learnt_from, self.evidence.visits.len());
        visits < FEW_VISITS || news > visits as u64
    }

    pub fn adopt(&mut self, plan: Plan) {
        (self.plan, self.learnt_from) = (plan, self.evidence.waits);
    }

    /// Says whether a wait that has lasted so long is idle, and remembers having said so.
    #[inline]
    pub fn is_idle(&mut self, visit: usize, is_lock: bool, ns: u64) -> bool {
        let is_idle = !is_lock && self.plan.verdict(visit, &self.evidence) == Verdict::Idle;
        if self.taken.len() <= visit {
            self.taken.resize(self.evidence.visits.len(), Default::default());
        }
        let (waits, longest) = &mut self.taken[visit][usize::from(is_idle)];
        (*waits, *longest) = (*waits + 1, ns.max(*longest));
        is_idle
    }

    /// Whether the final plan would have cut the turns much otherwise.
    pub fn was_misled(&self) -> bool {
        let wrong = self.taken.iter().zip(&self.plan.verdicts);
        let wrong = wrong.map(|(taken, &verdict)| taken[usize::from(verdict != Verdict::Idle)]);
        let (waits, longest) = wrong.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1.max(it.1)));
        !self.is_settled && (waits > self.evidence.waits / MISLED_SHARE || longest >= LONG_SLEEP_NS)
    }

    /// An idle wait has ended.
    #[inline]
    pub fn open(&mut self, slot: Slot, visit: usize, (time, clock): (Time, Time)) {
        let (prompt, weight) = (self.evidence.members[slot].prompt, Weight::of(0, self.sampling));
        self.rounds[slot].start =
            Some(Start { time, clock, prompt, visit: Some(visit), is_under_way: false, weight });
    }

    /// A thread's turn that is not yet closed: its start, and its end if the thread is idle now.
    pub fn under_way(&self, slot: Slot) -> Option<(Kind, Time, Option<Time>)> {
        let (start, member) = (self.rounds[slot].start?, &self.evidence.members[slot]);
        let idle =
            member.open.filter(|it| self.plan.verdict(it.visit, &self.evidence) == Verdict::Idle);
        let turn = (start.kind(LONG_SLEEP_NS), start.clock, idle.map(|it| it.since));
        (start.visit.is_some() || start.is_under_way).then_some(turn)
    }

    /// Ends a turn, and returns it if it counts. Starting up and shutting down do not.
    #[inline]
    pub fn close(
        &mut self,
        slot: Slot,
        close: Close,
        (time, clock): (Time, Time),
        pieces: &[Piece],
    ) -> Option<(Turn, Kind)> {
        let served = std::mem::take(&mut self.evidence.members[slot].answers).max(1);
        let (round, member) = (&mut self.rounds[slot], &self.evidence.members[slot]);
        let start = round.start.take()?;
        let is_whole_life = member.spawned_at.is_some() && !round.has_had_turns;
        let (is_new, ns) = (start.visit.is_none() && !start.is_under_way, time.since(start.time));
        let visit =
            if let Close::Idle(visit) = close { start.visit.or(Some(visit)) } else { start.visit };
        let is_cut = matches!(close, Close::Cut | Close::Gap)
            || start.is_under_way
            || ns != clock.since(start.clock);
        let counts = match close {
            Close::Idle(_) => !is_new,
            Close::Exit => is_whole_life,
            Close::Cut | Close::Gap => !is_new || is_whole_life || visit.is_none(),
        };
        // A thread that is woken by a socket's reader, or by a worker like it, may find a request.
        // So may one whose wakeup came before its sleep, and is not known.
        let running_ns = ns.saturating_sub(sum(pieces.iter().map(|it| it.ns)));
        let is_in_vain = start.visit.is_some()
            && matches!(start.prompt, None | Some(Prompt::InVain | Prompt::Peer))
            && running_ns
                < (round.running_ns / 2)
                    .min(WORK_NS)
                    .max(start.prompt.map_or(0, |_| NEAR_SLEEP_NS));
        let counts = counts && !is_in_vain;
        round.running_ns = if is_in_vain { round.running_ns } else { running_ns };
        round.has_had_turns |= counts;
        let long_run = Some(Weight::of(running_ns, self.sampling)).filter(|it| it.is_long);
        let times = long_run.unwrap_or(start.weight).times();
        round.was_lost |=
            counts && close == Close::Gap && times > 0 && ns >= self.sampling.long_ns / 2;
        if !counts || ns == 0 || times == 0 || is_cut && ns < LONG_SLEEP_NS {
            return None;
        }
        let kind = start.kind(ns);
        let known = round.books[kind as usize].filter(|it| Some(it.0) == visit).map(|it| it.1);
        let book = known.unwrap_or_else(|| self.find_book(slot, visit, kind));
        let turn = Turn { served, ..Turn::new(slot, start.time, ns, is_cut) };
        self.books[book].1.add(
            turn.clone(),
            Counts { times, weight: times },
            pieces,
            self.most.unwrap_or(MAX_SLOWEST),
        );
        Some((turn, kind))
    }

    fn find_book(&mut self, slot: Slot, visit: Option<usize>, kind: Kind) -> usize {
        let site = |visit: usize| self.evidence.visits[visit].site;
        let owner = match (visit.map(site), self.evidence.members[slot].spawned_at) {
            (Some(site), _) if self.evidence.sites.all[site].is_exact => Owner::Site(site, None),
            (Some(site), _) => Owner::Site(site, self.plan.role(slot).map(|it| it.slots[0])),
            (None, Some(parents)) => Owner::Children(site(parents)),
            (None, None) => Owner::Thread(slot),
        };
        let entry = self.books.entry((owner, kind));
        let book = entry.index();
        entry.or_insert_with(|| (slot, Book::default()));
        self.rounds[slot].books[kind as usize] = visit.map(|it| (it, book));
        book
    }

    /// Each with the number of its role.
    pub fn books(&self) -> impl Iterator<Item = (usize, Kind, &Book)> {
        self.books.iter().filter_map(|((_, kind), (slot, book))| {
            Some((*self.plan.role_of.get(*slot)?, *kind, book))
        })
    }
}
