//! Processes that wait for each other through pipes, file locks and children.
//!
//! A process is stuck if each of its threads can only be woken by one of its own, or by another
//! process that is stuck. Those are found by striking out all that have a way on.

use std::collections::{BTreeMap, BTreeSet};

use holdup_trace::ThreadId;

use super::hangs::{Hang, Hangs};
use super::judge::Judge;
use crate::runtimes::Cause;

/// The threads of each stalemate that wait for a process. `processes` has all threads of each.
pub(super) fn find(
    hangs: &Hangs,
    processes: &[&Vec<ThreadId>],
    judge: Judge,
) -> Vec<Vec<ThreadId>> {
    let homes: BTreeMap<_, _> = processes
        .iter()
        .enumerate()
        .flat_map(|(home, all)| all.iter().map(move |&it| (it, home)))
        .collect();
    let began = |home: usize| {
        processes[home].iter().filter_map(|it| hangs.waits.get(it)).map(|it| it.wait.began).max()
    };
    let needs_of = |home: usize, hang: &Hang| {
        let Some((read_at, ends)) = &hang.others else {
            return hang.is_ended_from_within(judge).then(Vec::new);
        };
        let needs: Vec<_> =
            ends.processes.iter().map(|it| homes.get(it).copied()).collect::<Option<_>>()?;
        // A signal handler can write to a pipe that its own process reads.
        let point = &judge.places[hang.wait.point];
        let is_to_itself = needs == [home] && point.cause == Cause::Pipe && !point.sends();
        // One that has run since can have handed its end on.
        (!is_to_itself && needs.iter().all(|&it| began(it) < Some(*read_at))).then_some(needs)
    };
    let mut stuck = BTreeMap::new();
    for (home, threads) in processes.iter().enumerate() {
        let each = threads.iter().map(|it| {
            needs_of(home, hangs.waits.get(it).filter(|it| it.wait.endless && it.is_old())?)
        });
        let needs = each.collect::<Option<Vec<_>>>().map(|it| BTreeSet::from_iter(it.concat()));
        stuck.extend(needs.filter(|it| !it.is_empty()).map(|it| (home, it)));
    }
    strike_out(&mut stuck, |_, needs, stuck, _| needs.iter().any(|it| !stuck.contains_key(it)));
    // Those that only wait behind the rest are no part of it.
    strike_out(&mut stuck, |home, _, _, needed| !needed.contains(&home));

    let mut found = Vec::new();
    while let Some(first) = stuck.first_key_value().map(|it| *it.0) {
        let (mut members, mut next) = (Vec::new(), vec![first]);
        while let Some(home) = next.pop() {
            let Some(needs) = stuck.remove(&home) else { continue };
            members.extend(
                processes[home]
                    .iter()
                    .filter(|it| hangs.waits.get(it).is_some_and(|it| it.others.is_some())),
            );
            next.extend(needs);
        }
        found.push(members);
    }
    found
}

/// Each process with those that it waits for.
type Needs = BTreeMap<usize, BTreeSet<usize>>;

/// Until none is left for which `goes` holds. That also gets all processes that are waited for.
fn strike_out(
    stuck: &mut Needs,
    goes: impl Fn(usize, &BTreeSet<usize>, &Needs, &BTreeSet<usize>) -> bool,
) {
    loop {
        let needed = stuck.values().flatten().copied().collect();
        let gone = Vec::from_iter(
            stuck.iter().filter(|it| goes(*it.0, it.1, stuck, &needed)).map(|it| *it.0),
        );
        if gone.is_empty() {
            return;
        }
        gone.iter().for_each(|it| drop(stuck.remove(it)));
    }
}
