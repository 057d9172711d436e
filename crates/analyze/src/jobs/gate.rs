//! The one decision: whether a source of lost time is a finding.
//!
//! It is one if removing it would save a large share of some jobs' time, on average or among the
//! slowest, and if someone feels that or it leaves less room for work.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::delay::Subject;
use super::ledger::{Charge, Class, JobKind, Ledger, Loss, Time};
use super::source::Source;
use crate::figures::sum;
use crate::thresholds::{LARGE_SHARE, LEAST_LOSS_NS, LEAST_STALLS_NS, LONE_FACTOR, NOISE};

/// A source that has passed.
pub(crate) struct Admitted<'l, 'a> {
    pub source: Source<'a>,
    /// The class that it passed by, with the charge and its share of that class's time.
    pub class: &'l Class,
    pub charge: &'l Charge<'a>,
    pub share: f64,
    /// All its charges, the largest first.
    pub charges: Vec<&'l Charge<'a>>,
}

/// A loss, beside the time of the class that has it.
#[derive(Clone, Copy)]
struct Measure<'l, 'a> {
    source: Source<'a>,
    class: &'l Class,
    loss: Loss,
}

impl Measure<'_, '_> {
    /// A busy machine or a queue stretches every job. That must not shrink the share of what is behind it.
    fn share(&self, ns: u64, time: Time) -> f64 {
        let left_out = if self.source.is_crowding() { 0 } else { time.queued_ns };
        (ns as f64 / time.all_ns.saturating_sub(left_out).max(1) as f64).min(1.0)
    }

    fn of_all(&self) -> f64 {
        self.share(self.loss.all_ns, self.class.time)
    }

    fn of_tail(&self) -> f64 {
        self.share(self.loss.tail_ns, self.class.tail)
    }

    fn largest_share(&self) -> f64 {
        self.of_all().max(self.of_tail())
    }

    /// What someone feels of it: stalls that take a large share of all jobs, or that make the
    /// slowest ones slow.
    fn felt_ns(&self) -> u64 {
        if self.share(self.loss.stalled_ns, self.class.time) >= LARGE_SHARE {
            self.loss.stalled_ns
        } else if self.of_tail() >= LARGE_SHARE {
            self.loss.outstanding_ns
        } else {
            0
        }
    }
}

/// Sources that can hold a class up together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Sort {
    Locks,
    Waits,
}

impl Sort {
    fn of(source: Source) -> Option<Self> {
        match source {
            Source::Lock(_) => Some(Self::Locks),
            Source::Wait { .. } | Source::HandlersWait { .. } | Source::ProcessWait { .. } => {
                Some(Self::Waits)
            }
            _ => None,
        }
    }
}

struct Gate<'l, 'a> {
    ledger: &'l Ledger<'a>,
    duration_ns: u64,
}

impl<'l, 'a> Gate<'l, 'a> {
    fn measure(&self, charge: &Charge<'a>) -> Measure<'l, 'a> {
        Measure {
            source: charge.source,
            class: &self.ledger.classes[charge.class],
            loss: charge.loss,
        }
    }

    /// All measures are of one source and one kind of job.
    fn passes(&self, measures: &[Measure]) -> bool {
        self.is_felt(measures) || self.limits_the_work(measures)
    }

    fn is_felt(&self, measures: &[Measure]) -> bool {
        let Some(first) = measures.first() else { return false };
        let noise = match first.class.kind {
            JobKind::Requests | JobKind::Command => 0.0,
            JobKind::Handlers => NOISE.handlers,
            _ if first.source.is_own_work() => LARGE_SHARE,
            _ => NOISE.background,
        };
        // The quicker the usual request, the less a stall among them can be chance.
        let chance = |usual_ns: u64| {
            usual_ns.saturating_mul(LONE_FACTOR).clamp(LEAST_STALLS_NS, LEAST_LOSS_NS)
        };
        let least_ns = measures
            .iter()
            .map(|it| it.class.usual_ns.map_or(LEAST_LOSS_NS, chance))
            .max()
            .unwrap_or(0);
        let floor_ns = least_ns.max((self.duration_ns as f64 * noise) as u64);
        sum(measures.iter().map(Measure::felt_ns)) >= floor_ns
    }

    /// Nobody feels a brief wait, so those count only if they leave less room for work: one job is
    /// always waiting, or the threads lose a large share of all the time that they have. Such waits
    /// are for threads that run, so holdup's own share of that running is taken off first.
    fn limits_the_work(&self, measures: &[Measure]) -> bool {
        let Some(first) = measures.first() else { return false };
        let programs_share = 1.0 - self.ledger.own_share;
        let large = || measures.iter().filter(|it| it.of_all() * programs_share >= LARGE_SHARE);
        let takes_their_time = |measures: &[Measure]| {
            let life_ns = sum(measures.iter().map(|it| it.class.life_ns));
            // Threads lose nothing while requests queue for them.
            !matches!(first.source, Source::Workers(_) | Source::Connections(_))
                && sum(measures.iter().map(|it| it.loss.all_ns)) as f64 * programs_share
                    >= life_ns.max(self.duration_ns) as f64 * LARGE_SHARE
        };
        // Threads that are never idle each have a role of their own, which must not hide their loss.
        let takes_some_time =
            takes_their_time(measures) || large().any(|it| takes_their_time(&[*it]));
        let lost_ns = (sum(large().map(|it| it.loss.all_ns)) as f64 * programs_share) as u64;
        let has_queue =
            lost_ns >= self.duration_ns.saturating_mul(self.ledger.queues(first.source));
        lost_ns >= LEAST_LOSS_NS && (has_queue || takes_some_time)
    }

    /// A thread's waits are in several kinds of job, so each kind is judged alone.
    fn passing_charge(&self, charges: &[&'l Charge<'a>]) -> Option<&'l Charge<'a>> {
        let mut kinds = BTreeMap::<_, Vec<_>>::new();
        charges
            .iter()
            .for_each(|&it| kinds.entry(self.measure(it).class.kind).or_default().push(it));
        let passes = |charges: &Vec<&Charge<'a>>| {
            self.passes(&Vec::from_iter(charges.iter().map(|it| self.measure(it))))
        };
        let passed = kinds.into_values().find(passes)?;
        let large = passed.into_iter().filter(|it| self.measure(it).largest_share() >= LARGE_SHARE);
        // What a client feels tells the most, and a request that is to blame more than its victims.
        large.min_by_key(|it| {
            it.delay().map(|it| {
                let subject = it.jobs.subject;
                (!subject.is_outer(), subject == Subject::Turns, it.behind.is_some())
            })
        })
    }

    /// Several sources of one sort can hold a class up together, where none does alone. Returns the
    /// main ones.
    fn passing_together(&self, mut charges: Vec<&'l Charge<'a>>) -> Vec<&'l Charge<'a>> {
        charges.sort_by_key(|it| Reverse(it.loss.all_ns));
        let Some(&costliest) = charges.first() else { return charges };
        let total = |of: fn(Loss) -> u64| sum(charges.iter().map(|it| of(it.loss)));
        let (all_ns, stalled_ns) = (total(|it| it.all_ns), total(|it| it.stalled_ns));
        let loss = Loss { all_ns, stalled_ns, ..Loss::default() };
        let passes = self.passes(&[Measure { loss, ..self.measure(costliest) }]);
        charges.retain(|it| passes && it.loss.all_ns >= costliest.loss.all_ns / 2);
        charges
    }
}

pub(crate) fn admit<'l, 'a>(ledger: &'l Ledger<'a>, duration_ns: u64) -> Vec<Admitted<'l, 'a>> {
    let gate = Gate { ledger, duration_ns };
    let mut by_source = BTreeMap::<_, Vec<_>>::new();
    ledger.charges.iter().for_each(|it| by_source.entry(it.source).or_default().push(it));
    let mut by_sort = BTreeMap::<_, Vec<_>>::new();
    for charge in &ledger.charges {
        if let Some(sort) = Sort::of(charge.source) {
            by_sort.entry((charge.class, sort)).or_default().push(charge);
        }
    }
    let mut together = BTreeMap::new();
    for charge in by_sort.into_values().flat_map(|it| gate.passing_together(it)) {
        together.entry(charge.source).or_insert(charge);
    }
    let judge = |(source, mut charges): (Source<'a>, Vec<&'l Charge<'a>>)| {
        charges.sort_by_key(|it| Reverse(it.loss.all_ns));
        let among_others = || together.get(&source).copied();
        let charge = gate.passing_charge(&charges).or_else(among_others)?;
        let measure = gate.measure(charge);
        Some(Admitted {
            source,
            class: measure.class,
            charge,
            share: measure.largest_share(),
            charges,
        })
    };
    let mut admitted = Vec::from_iter(by_source.into_iter().filter_map(judge));
    let is_told = Vec::from_iter(admitted.iter().map(|it| is_part_of_another(it, &admitted)));
    let mut is_told = is_told.into_iter();
    admitted.retain(|_| is_told.next() != Some(true));
    admitted
}

/// Another finding has the same loss, and says more about it.
fn is_part_of_another(own: &Admitted, all: &[Admitted]) -> bool {
    let is_made_of = |lock| {
        let wholes =
            all.iter().filter(|it| matches!(it.source, Source::Pool { .. } | Source::Pause));
        wholes
            .flat_map(|it| &it.charges)
            .filter_map(|it| it.delay())
            .any(|it| it.locks.contains(&lock))
    };
    let others = || all.iter().filter(|it| it.source != own.source);
    let in_class = |is_wanted: fn(Source) -> bool| {
        let charges = others().filter(|it| is_wanted(it.source)).flat_map(|it| &it.charges);
        sum(charges.filter(|it| it.class == own.charge.class).map(|it| it.loss.all_ns))
    };
    let lost_ns = own.charge.loss.all_ns;
    match own.source {
        // The workers would be enough without another fault: it takes half of their time, or it
        // costs more than the queue, which is then only what piled up behind it.
        Source::Workers(_) => {
            let is_fault = |it: Source| !it.is_own_work() && !matches!(it, Source::Workers(_));
            let served_ns = own.class.time.all_ns.saturating_sub(lost_ns);
            in_class(is_fault) >= lost_ns.min(served_ns / 2)
        }
        // It is what the threads that they were handed to lose.
        Source::Awaiting(_) => {
            let seen = others().filter(|it| !matches!(it.source, Source::Awaiting(_)));
            sum(seen.filter_map(|it| it.charges.first()).map(|it| it.loss.all_ns)) >= lost_ns / 2
        }
        Source::HandlersWait { spot, .. } => others().any(|it| {
            let parts = it.charges.iter().filter_map(|it| it.delay()).flat_map(|it| &it.parts);
            matches!(it.source, Source::Wait { .. } | Source::Pool { .. }) && { parts }
                .any(|it| it.spot == Some(spot))
        }),
        source
            if source.is_own_work()
                && in_class(|it| matches!(it, Source::Repeated { .. })) >= lost_ns.max(1) =>
        {
            true
        }
        Source::Lock(lock) => is_made_of(lock),
        Source::LockAndCpu(lock) => {
            is_made_of(lock) || all.iter().any(|it| it.source == Source::Lock(lock))
        }
        Source::Saturation(_) => {
            let others =
                all.iter().filter(|it| !it.source.is_queueing() && it.source != own.source);
            let charges =
                others.flat_map(|it| &it.charges).filter(|it| it.class == own.charge.class);
            sum(charges.filter_map(|it| it.delay()).map(|it| it.lost_ns)) >= own.charge.loss.all_ns
        }
        Source::Process(id) => all
            .iter()
            .any(|it| matches!(it.source, Source::ProcessWait { process, .. } if process == id)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use holdup_trace::EndpointId;

    use super::super::ledger::Detail;
    use super::*;

    /// Requests take ten seconds in all, and lose so many percent of that in stalls.
    fn blames_the_workers(queue_percent: u64, cpu_percent: u64) -> bool {
        const ALL_NS: u64 = 10_000_000_000;
        let workers = Source::Workers(EndpointId(1));
        let charge = |source, percent| {
            let all_ns = ALL_NS / 100 * percent;
            let loss = Loss { all_ns, stalled_ns: all_ns, ..Loss::default() };
            Charge { class: 0, source, loss, detail: Detail::None }
        };
        let mut ledger = Ledger::default();
        ledger.add_class(Class {
            kind: JobKind::Requests,
            name: "GET /".into(),
            time: Time { all_ns: ALL_NS, queued_ns: 0 },
            tail: Time::default(),
            life_ns: ALL_NS,
            usual_ns: None,
        });
        ledger.charges = vec![charge(workers, queue_percent), charge(Source::Cpu, cpu_percent)];
        admit(&ledger, ALL_NS).iter().any(|it| it.source == workers)
    }

    #[test]
    fn a_queue_that_another_fault_explains_is_no_lack_of_workers() {
        assert!(blames_the_workers(26, 0));
        assert!(blames_the_workers(35, 26));
        assert!(!blames_the_workers(26, 33));
        assert!(!blames_the_workers(45, 30));
    }
}
