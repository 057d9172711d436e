//! The commands that read a trace.

use std::io::Write;

use anyhow::{Result, ensure};
use holdup_analyze::locks::LockTracker;
use holdup_analyze::report::{Report, Reporter};
use holdup_analyze::script::{LongAbsences, Script};
use holdup_analyze::summary::{Summarizer, Summary};
use holdup_analyze::{Causes, Quality};
use holdup_render as render;
use serde::Serialize;

use crate::args::{DEFAULT_TRACE, LockArgs, ReadArgs, ReportArgs, ScriptArgs};
use crate::input::{Input, Pass};
use crate::say;

pub fn json(out: &mut dyn Write, value: &impl Serialize) -> Result<()> {
    serde_json::to_writer(&mut *out, value).map_err(std::io::Error::from)?;
    Ok(writeln!(out)?)
}

pub fn summary(out: &mut dyn Write, input: &Input, args: &ReadArgs) -> Result<()> {
    let Pass { observer, quality, tables } =
        input.read(input.scope(args)?, Summarizer::default())?;
    let summary = Summary::new(observer, quality, &tables);
    if args.json {
        return json(out, &summary);
    }
    let path = input.path.to_string_lossy();
    let option = if path == DEFAULT_TRACE {
        String::new()
    } else {
        format!(" -i {}", shlex::try_quote(&path)?)
    };
    Ok(render::summary(out, &summary, (path != "/dev/null" && path != "-").then_some(&option))?)
}

pub fn lock(out: &mut dyn Write, input: &Input, args: &LockArgs) -> Result<()> {
    let Pass { observer, quality, tables } =
        input.read(input.scope(&args.read)?, LockTracker::default())?;
    let mut locks = observer.finish_as(args.instances, quality, &tables);
    locks.select(&args.query());
    if args.read.json {
        json(out, &locks)
    } else {
        Ok(render::locks(out, &locks, args.detail(), args.is_specific())?)
    }
}

pub fn report(out: &mut dyn Write, input: &Input, args: &ReportArgs) -> Result<()> {
    let Pass { observer, quality, tables } =
        input.read(input.scope_on_cpus(&args.script)?, Reporter::default())?;
    let report = Report::new(observer, quality, args.keys(), args.weight, &tables);
    if args.script.read.json {
        return json(out, &report);
    }
    Ok(render::report(out, &report, args.call_graph, args.percent_limit)?)
}

pub fn script(out: &mut dyn Write, input: &Input, args: &ScriptArgs) -> Result<()> {
    let scope = input
        .scope_on_cpus(&ScriptArgs { cpu: args.cpu.clone(), read: args.read.without_names() })?;
    let Pass { observer: (long, tracker), quality, tables } =
        input.read(scope.clone(), <(LongAbsences, LockTracker)>::default())?;
    warn(out, &quality)?;
    let (filter, mut causes) = (args.read.filter(), Causes::new(&tracker.finish(quality, &tables)));
    let mut matched = filter.comms.is_empty();
    let print = |script: &mut Script| {
        while let Some(row) = script.next_row() {
            matched = matched || filter.matches(&row.thread);
            match filter.matches(&row.thread).then(|| row.line(&mut causes, &tables)) {
                Some(line) if args.read.json => json(out, &line)?,
                Some(line) => render::script_line(out, &line)?,
                None => {}
            }
        }
        Ok(())
    };
    input.stream(scope, Script::new(long), print)?;
    ensure!(matched, "no switch in {} is of a thread with that name", input.path.display());
    Ok(())
}

/// For output that other programs read, which has no room for caveats.
pub fn warn(out: &mut dyn Write, quality: &Quality) -> Result<()> {
    out.flush()?;
    render::caveats(quality).into_iter().for_each(say);
    if quality.switches == 0 {
        say("no thread switched here; `holdup report` shows where they were waiting");
    }
    Ok(())
}
