//! Decides whether one process holds a whole command up.

use super::finding::{Evidence, Finding, FindingKind, Line};
use super::pattern::Pattern;
use crate::blame::State;
use crate::figures::sum;
use crate::figures::units::{duration, percent};
use crate::model::{Gain, Model, Path, PathPart, PathProcess};
use crate::thresholds::*;

const MAX_LINES: usize = 2;

/// The step that all else waits for while CPUs are idle, or the stage that cannot keep up.
pub(crate) fn find<'a>(path: &Path<'a>, model: &Model<'a>) -> Option<Finding<'a>> {
    let is_long = |it: &&PathProcess| it.ns >= BUSY_NS.max(path.wall_ns / LONG_STEP_SHARE);
    let diagnose = |it: &PathProcess| match () {
        () if it.ns >= path.wall_ns / 2
            && backed_up_ns(it, model) >= STALLS_NS.max(path.wall_ns / OWN_CAUSE_SHARE) =>
        {
            Some((Pattern::SlowStage, "cannot keep up with the pipe that feeds it"))
        }
        () if is_serial(it, path, model) => {
            Some((Pattern::SerialStep, "runs alone while the rest waits for it"))
        }
        () => None,
    };
    let (process, (pattern, what)) =
        path.processes.iter().take_while(is_long).find_map(|it| Some((it, diagnose(it)?)))?;
    let title = format!(
        "{} {what}: {} of the command's {} ({})",
        process.task.comm,
        duration(process.ns),
        duration(path.wall_ns),
        percent(process.ns, path.wall_ns),
    );
    let line = |part: &PathPart<'a>| {
        let heading = if part.state == Some(State::Running) { "running" } else { "waiting" };
        let name = match part.state {
            Some(State::Runnable) => "for a CPU".into(),
            _ if part.trail.is_empty() => "(no stack)".into(),
            _ => part.trail.join(" > "),
        };
        let on =
            part.object.as_ref().and_then(|it| it.telling_name()).map(|it| format!("on {it}, "));
        let note = on.unwrap_or_default() + &percent(part.ns, process.ns) + " of it";
        Line { heading, name, spot: part.spot, stack: part.stack.clone(), note }
    };
    let own = path
        .parts
        .iter()
        .filter(|it| it.process == process.id && it.ns >= process.ns / OWN_CAUSE_SHARE);
    let mut lines = Vec::from_iter(own.take(MAX_LINES).map(line));
    lines.extend(
        process
            .task
            .command
            .map(|it| Line::remark("command", process.task.brief_command().unwrap_or(it.into()))),
    );
    let of = path.machine_cpus.map(|it| format!(" of {it}")).unwrap_or_default();
    lines.push(Line::remark("CPUs", format!("{:.1}{of} in use meanwhile", process.cpus)));
    lines.extend(
        process.saving.map(|it| {
            Line::remark("without", format!("the command would end {} sooner", it.words()))
        }),
    );
    let wall_ns = process.saving.map(|it| path.wall_ns.saturating_sub(it.most_ns));
    let finding = Finding::new(FindingKind::Path, title, process.ns, Evidence::Lines(lines));
    Some(Finding { gain: Gain { wall_ns, ..Gain::default() }, ..finding.with_advice(pattern) })
}

/// How long others waited for it to make room in a pipe.
fn backed_up_ns(process: &PathProcess, model: &Model) -> u64 {
    let (judge, places) = (model.judge(), model.places());
    let is_behind_it = |node| {
        let links = judge.links(node).0;
        let pid = |at: usize| links.get(at).map(|it| model.task(it).pid);
        pid(1) == Some(process.task.pid) && pid(0) != pid(1)
    };
    let writers = judge.costs().filter(|it| places.at(it.0).is_on_full_pipe());
    sum(writers.filter(|it| is_behind_it(it.1.0)).map(|it| it.1.1))
}

/// The rest of the command shows that it can do several things at once. Threads that wait for a CPU
/// count, so that a busy machine changes nothing.
fn is_serial(process: &PathProcess, path: &Path, model: &Model) -> bool {
    let rest_ns = path.wall_ns.saturating_sub(process.ns);
    let rest_ready_ns =
        sum(path.processes.iter().map(|it| it.ready_ns)).saturating_sub(process.ready_ns);
    Some(process.id) != model.pass.command
        && path.machine_cpus > Some(1)
        && rest_ns >= path.wall_ns / OWN_CAUSE_SHARE
        && process.ready_ns / SERIAL_PERCENT <= process.ns / 100
        && rest_ready_ns / PARALLEL_PERCENT >= rest_ns / 100
}
