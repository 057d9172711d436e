//! The commands that read a trace.

use std::io::Write;

use anyhow::Result;
use holdup_analyze::locks::LockTracker;
use holdup_analyze::script::{LongAbsences, Script};
use holdup_analyze::summary::{Summarizer, Summary};
use holdup_render as render;
use serde::Serialize;

use crate::args::{DEFAULT_TRACE, LockArgs, ReadArgs};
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
    Ok(render::summary(out, &summary, &option)?)
}

pub fn lock(out: &mut dyn Write, input: &Input, args: &LockArgs) -> Result<()> {
    let Pass { observer, quality, tables } =
        input.read(input.scope(&args.read)?, LockTracker::default())?;
    let mut locks = observer.finish(quality, &tables);
    locks.select(&args.query());
    if args.read.json { json(out, &locks) } else { Ok(render::locks(out, &locks, args.detail())?) }
}

pub fn script(out: &mut dyn Write, input: &Input, args: &ReadArgs) -> Result<()> {
    let (scope, filter) = (input.scope(&args.without_names())?, args.filter());
    let first = input.read(scope.clone(), LongAbsences::default())?;
    render::caveats(&first.quality).into_iter().for_each(say);
    let print = |script: &mut Script| {
        while let Some(row) = script.next_row() {
            match filter.matches(&row.thread).then(|| row.line(&first.tables)) {
                Some(line) if args.json => json(out, &line)?,
                Some(line) => render::script_line(out, &line)?,
                None => {}
            }
        }
        Ok(())
    };
    input.stream(scope, Script::new(first.observer), print).map(drop)
}
