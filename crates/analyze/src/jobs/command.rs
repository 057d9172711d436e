//! Divides a command's time along its critical path.
//!
//! Every command has a longest step. That is a loss only while CPUs stand idle that it could use.

use std::collections::BTreeMap;

use holdup_trace::Resource;

use super::ledger::{Charge, Class, Detail, JobKind, Ledger, Loss, Time};
use super::source::Source;
use crate::blame::{Standing, State};
use crate::figures::{add, sum};
use crate::model::{Model, Path, PathPart, PathProcess};
use crate::roles::Way;
use crate::runtimes::{Cause, go};
use crate::thresholds::{
    BRIEFEST_HEARTBEAT_NS, LEAST_STEP_NS, MIN_TURNS, RARE_FACTOR, SEVERAL_READY, SINGLE_READY,
    SMALL_SHARE, TRIFLE_SHARE,
};
use crate::waits::StepId;

pub(super) fn enter<'a>(ledger: &mut Ledger<'a>, model: &Model<'a>, path: &Path<'a>) {
    let queued = path.parts.iter().filter(|it| it.state == Some(State::Runnable));
    let time = Time { all_ns: path.wall_ns, queued_ns: sum(queued.map(|it| it.ns)) };
    let name = model.tables.recording().map(|it| it.target.clone()).unwrap_or_default();
    let class = ledger.add_class(Class {
        kind: JobKind::Command,
        name,
        time,
        tail: Time::default(),
        life_ns: path.wall_ns,
        usual_ns: None,
    });
    let mut charge = |source, ns, detail| {
        let loss = Loss { all_ns: ns, ..Loss::default() };
        ledger.charges.extend((ns >= LEAST_STEP_NS).then_some(Charge {
            class,
            source,
            loss,
            detail,
        }));
    };
    for process in path.processes.iter().take_while(|it| it.ns >= LEAST_STEP_NS) {
        if path.is_slow_stage(process, model) || runs_alone(process, path, model) {
            let queued = path.parts.iter().filter(|it| it.process == process.id);
            let queued_ns =
                sum(queued.filter(|it| it.state == Some(State::Runnable)).map(|it| it.ns));
            charge(Source::Process(process.id), process.ns.saturating_sub(queued_ns), Detail::None);
        }
    }
    // A script may run one program many times. The longest of its waits at a place stands for all.
    let mut alike = BTreeMap::<_, (PathPart, u64)>::new();
    for part in &path.parts {
        let ns = idle_cpus_ns(part, model);
        if ns > 0 {
            let first = || (PathPart { ns: 0, saves_ns: 0, ..part.clone() }, 0);
            let (wait, parts) =
                alike.entry((model.program(part.task), part.spot)).or_insert_with(first);
            add(&mut wait.ns, ns);
            add(&mut wait.saves_ns, part.saves_ns.min(ns));
            *parts += 1;
        }
    }
    for (wait, parts) in alike.into_values() {
        let source = Source::ProcessWait { process: wait.process, spot: wait.spot };
        charge(source, wait.ns, Detail::PathWait { wait: wait.into(), parts });
    }
}

/// The rest of the command shows that it can do several things at once. Threads that wait for a CPU
/// count, so that a busy machine changes nothing.
fn runs_alone(process: &PathProcess, path: &Path, model: &Model) -> bool {
    let rest_ns = path.wall_ns.saturating_sub(process.ns) as f64;
    let all_ready_ns = sum(path.processes.iter().map(|it| it.ready_ns));
    Some(process.id) != model.pass.command
        && path.machine_cpus > Some(1)
        && rest_ns >= path.wall_ns as f64 * SMALL_SHARE
        && process.ready_ns as f64 <= process.ns as f64 * SINGLE_READY
        && all_ready_ns.saturating_sub(process.ready_ns) as f64 >= rest_ns * SEVERAL_READY
}

/// How long the command waits there for a time, the disk or someone outside, with nothing else to do.
fn idle_cpus_ns(part: &PathPart, model: &Model) -> u64 {
    let Some(step) = part.step.filter(|_| part.cost.ready_ns < part.ns / 2) else { return 0 };
    let (judge, point) = (model.judge(), model.places().at(step));
    let is_idle = judge.standing(step) == Standing::Idle;
    let counts = match (part.cause, judge.way(step)) {
        // Go's threads are idle whatever its goroutines wait for.
        (_, Some(_)) if go::is_go(&part.stack, model.tables) && is_idle => false,
        (Some(Cause::Lock | Cause::Stopped | Cause::Terminal | Cause::Signal), _) => false,
        // Brief sleeps pace a loop.
        (_, Some(Way::Sleep | Way::Signal)) => {
            let ns = point.slow_part(part.ns, model.slow_ns());
            return if ns == 0 || times_other_work(part, step, model) { 0 } else { ns };
        }
        (_, Some(Way::Accept | Way::Epoll)) => !is_idle,
        (_, Some(Way::Read | Way::Poll)) => !is_idle || is_call(part, model),
        (_, None) => true,
    };
    if counts { part.ns } else { 0 }
}

/// A sleep beside other threads' work says how long that is to go on. A heartbeat is no work.
fn times_other_work(part: &PathPart, step: StepId, model: &Model) -> bool {
    // Threads that mostly wait for each other need hardly any of a fast CPU. Waiting for a CPU
    // proves nothing: on a busy machine, a parent that only starts the sleeper does that for long.
    let is_work = part.cost.cpu_ns >= part.ns / TRIFLE_SHARE
        || part.cost.wakeups > part.ns / BRIEFEST_HEARTBEAT_NS;
    let is_idle = model.judge().standing(step) == Standing::Idle;
    let waits = model.places().at(step).waits;
    is_work
        && (is_idle && has_other_loops(part, model)
            || switches_beside(step, model) > waits.saturating_mul(RARE_FACTOR))
}

fn has_other_loops(part: &PathPart, model: &Model) -> bool {
    let own = part.step.and_then(|it| model.plan().role_of.get(model.places()[it].slot).copied());
    let loops = model.books().into_iter().enumerate();
    let mut others =
        loops.filter(|(role, _)| Some(*role) != own && !model.plan().roles[*role].is_helper);
    others.any(|(_, books)| sum(books.iter().map(|it| it.durations.count)) > 1)
}

/// How often the liveliest other thread of the program's own, in the same process, has slept.
fn switches_beside(step: StepId, model: &Model) -> u64 {
    let (own, lives) = (model.places()[step].slot, &model.pass.lives);
    let others = lives.iter().enumerate().filter(|&(slot, it)| {
        slot != own
            && it.pid == lives[own].pid
            && model.plan().role(slot).is_none_or(|it| !it.is_helper)
    });
    others.map(|(_, it)| it.times.voluntary).max().unwrap_or(0)
}

/// A program's only wait for data looks like a server's wait for work. Its socket tells them apart.
fn is_call(part: &PathPart, model: &Model) -> bool {
    let Some(step) = part.step else { return false };
    match model.places()[step].resource.and_then(|it| model.tables.resource(it)) {
        Some(Resource::Socket(socket)) => socket.local.is_none() && !socket.accepted,
        Some(_) => false,
        None => {
            let role = model.plan().role_of.get(model.places()[step].slot).copied();
            let turns =
                role.map_or(0, |it| sum(model.books()[it].iter().map(|it| it.durations.count)));
            role.is_some_and(|it| model.plan().roles[it].requests) && turns < MIN_TURNS
        }
    }
}
