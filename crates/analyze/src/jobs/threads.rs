//! Divides all the work of each role's threads, from the exact sums of their waits.
//!
//! That covers the threads that have no turns, and coroutines. Where there are no jobs to tell the
//! slowest of, each stall counts as a slow job that does nothing else.

use std::collections::BTreeMap;

use super::ledger::{Charge, Class, Detail, JobKind, Ledger, Loss, Time};
use super::source::Source;
use crate::blame::{End, Harm, Link, Standing, State};
use crate::figures::{add, part_of, sum};
use crate::model::{Model, Root};
use crate::runtimes::{Cause, LockKind};
use crate::waits::{Manner, StepId};

#[derive(Default)]
struct Account<'a> {
    time: Time,
    sources: BTreeMap<Source<'a>, Cost>,
}

#[derive(Default)]
struct Cost {
    ns: u64,
    stalled_ns: u64,
}

impl<'a> Account<'a> {
    fn charge(&mut self, source: Source<'a>, ns: u64, stalled_ns: u64) {
        let cost = self.sources.entry(source).or_default();
        add(&mut cost.ns, ns);
        add(&mut cost.stalled_ns, stalled_ns);
    }
}

/// A kind of job, and the number of its role.
type Accounts<'a> = BTreeMap<(JobKind, usize), Account<'a>>;

pub(super) fn enter<'a>(ledger: &mut Ledger<'a>, model: &Model<'a>) {
    let mut accounts = Accounts::new();
    add_locks(&mut accounts, model);
    add_waits(&mut accounts, model);
    let (names, plan) = (model.role_names(), model.plan());
    for ((kind, role), Account { mut time, sources }) in accounts {
        add(&mut time.all_ns, running_ns(role, model));
        let name = if kind == JobKind::Handlers { "handlers".into() } else { names[role].clone() };
        let stalled_ns = sources.values().map(|it| it.stalled_ns).max().unwrap_or(0);
        let tail = Time { all_ns: stalled_ns, queued_ns: 0 };
        let lives = plan.roles[role].slots.iter().map(|&it| model.pass.lives[it].times.life_ns());
        let class =
            ledger.add_class(Class { kind, name, time, tail, life_ns: sum(lives), usual_ns: None });
        // Nobody can change what a runtime's own threads wait for.
        let counts = |source: &Source| !plan.roles[role].only_helps || *source == Source::Quota;
        for (source, cost) in sources.into_iter().filter(|(source, _)| counts(source)) {
            let Cost { ns: all_ns, stalled_ns } = cost;
            let loss = Loss { all_ns, tail_ns: stalled_ns, stalled_ns, outstanding_ns: stalled_ns };
            ledger.charges.push(Charge { class, source, loss, detail: Detail::None });
        }
    }
}

/// Coroutines run on their processes' threads.
fn running_ns(role: usize, model: &Model) -> u64 {
    let lives = || model.plan().roles[role].slots.iter().map(|&it| &model.pass.lives[it]);
    let carried = lives().filter(|it| it.is_coroutine()).map(|it| it.pid);
    let carried = std::collections::BTreeSet::from_iter(carried);
    let carriers = (!carried.is_empty())
        .then(|| model.pass.lives.iter().filter(|it| carried.contains(&it.pid)));
    sum(lives().chain(carriers.into_iter().flatten()).map(|it| it.times.running_ns))
}

fn account<'s, 'a>(
    accounts: &'s mut Accounts<'a>,
    step: StepId,
    model: &Model,
) -> Option<&'s mut Account<'a>> {
    let role = *model.plan().role_of.get(model.places()[step].slot)?;
    let is_handlers = model.places().at(step).is_in_request == Some(true);
    let kind = if is_handlers { JobKind::Handlers } else { JobKind::Threads };
    Some(accounts.entry((kind, role)).or_default())
}

/// A lock's own sums have its spinning too, which is in no chain.
fn add_locks<'a>(accounts: &mut Accounts<'a>, model: &Model<'a>) {
    for (id, step) in (0..).map(StepId).zip(&model.places().steps) {
        let Some((class, member)) = model.naming.of(step.point) else { continue };
        let Some(account) = account(accounts, id, model) else { continue };
        let spun_ns = step.share.spinning_ns.saturating_sub(step.share.preempted_ns);
        if member.is_lock {
            let is_kernels = matches!(model.places()[step.point].manner, Manner::KernelLock(..));
            let spins = is_kernels && member.primitive.kind.spins_in_kernel();
            account.charge(Source::LockAndCpu(class.id), step.share.total_ns(), 0);
            let own_ns = if spins { step.share.wait_ns } else { step.share.spinning_ns };
            account.charge(Source::Lock(class.id), own_ns, 0);
        } else if member.primitive.kind == LockKind::Barrier {
            account.charge(Source::Barrier(class.id), spun_ns.max(step.share.spinning_ns), 0);
        }
    }
}

fn add_waits<'a>(accounts: &mut Accounts<'a>, model: &Model<'a>) {
    let judge = model.judge();
    for cost in judge.costs().filter(|it| it.ns > 0) {
        let (links, end) = judge.links(cost.node);
        let Some(first) = links.first().filter(|it| it.state != State::Running) else { continue };
        let is_in_job = judge.is_held_up(&links, end)
            || stall_behind(&links, end, model).is_some()
            || judge.standing(first.step) == Standing::InWork && !judge.is_for_an_end(first.step);
        let Some(account) = account(accounts, first.step, model).filter(|_| is_in_job) else {
            continue;
        };
        let is_queued = model.is_queueing(&links, end);
        add(&mut account.time.all_ns, cost.ns);
        add(&mut account.time.queued_ns, if is_queued { cost.ns } else { 0 });
        if let Some(source) = source(&links, end, model) {
            let share = model.places()[first.step].share;
            let (ns, stalled_ns) = match source {
                Source::Lock(_) => (cost.ns, part_of(cost.ns, share.stalled_ns, share.wait_ns)),
                Source::HandlersWait { .. } => {
                    let ns = model.places().at(first.step).slow_part(cost.ns, model.slow_ns());
                    (ns, ns)
                }
                _ => (cost.ns, 0),
            };
            account.charge(source, ns, stalled_ns);
        }
    }
}

/// What a thread that waits for another's signal is kept by, if that one waits for the disk or memory.
fn stall_behind(links: &[Link], end: End, model: &Model) -> Option<Cause> {
    let (judge, last) = (model.judge(), links.last().filter(|it| it.state == State::Blocked)?);
    let cause = judge.cause(model.places()[last.step].point);
    let has_lock = links.iter().any(|it| judge.is_lock(model.places()[it.step].point));
    let is_stall = matches!(cause, Cause::Disk | Cause::PageFault);
    (is_stall && !has_lock && judge.harm(links, end) == Harm::Behind).then_some(cause)
}

/// In a command, the critical path tells which stage of a pipeline is slow.
pub(super) fn has_slow_reader(step: StepId, model: &Model) -> bool {
    model.places().at(step).is_on_full_pipe() && model.pass.command.is_none()
}

fn source<'a>(links: &[Link], end: End, model: &Model<'a>) -> Option<Source<'a>> {
    let (first, judge) = (links.first()?, model.judge());
    let (id, point) = (model.places()[first.step].point, model.places().at(first.step));
    if first.state == State::Runnable {
        return match end {
            End::Throttled => Some(Source::Quota),
            End::Behind(Some(_)) => Some(Source::Cpu),
            _ => None,
        };
    }
    if let Some(lock) = model.lock_id_at(id) {
        return (!model.is_queueing(links, end)).then_some(Source::Lock(lock));
    }
    if let Some(cause) = stall_behind(links, end, model) {
        return Some(Source::Machine(cause));
    }
    match (judge.cause(id), end) {
        (_, End::Tcp(reason)) if links.len() == 1 => Some(Source::Tcp(Root::from(reason))),
        (cause @ (Cause::Disk | Cause::PageFault | Cause::Lock | Cause::Stopped), _) => {
            Some(Source::Machine(cause))
        }
        _ if has_slow_reader(first.step, model) => Some(Source::FullPipe(model.waiting_spot(id))),
        (cause, _) if point.is_in_request == Some(true) => Some(Source::HandlersWait {
            spot: model.waiting_spot(id)?,
            cause,
            kind: point.primitive.kind,
        }),
        _ => None,
    }
}
