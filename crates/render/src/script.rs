//! One switch in the layout of `perf script`. What perf has no field for goes in a comment, which
//! the tools that read this layout skip.

use std::io::{self, Write};

use holdup_analyze::script::Line;
use holdup_analyze::units::{duration, seconds};
use holdup_analyze::{Cause, ObjectKind};

use crate::plain;

pub fn script_line(out: &mut dyn Write, line: &Line) -> io::Result<()> {
    // Readers take a line that starts with a space for a frame, and one with # for a comment.
    let guard = if line.comm.is_empty() || line.comm.starts_with([' ', '#']) { "_" } else { "" };
    let Line { pid, tid, switches, .. } = line;
    let cpu = line.cpu.map(|cpu| format!("[{cpu:03}] ")).unwrap_or_default();
    writeln!(
        out,
        "{guard}{} {pid:>6}/{tid:<6} {cpu}{}: {switches} cs:",
        plain(line.comm),
        seconds(line.time_ns)
    )?;
    for frame in &line.stack {
        let function = frame.function.map_or("[unknown]".into(), plain);
        writeln!(
            out,
            "\t{:16x} {function} ({})",
            frame.offset,
            plain(frame.module.unwrap_or("[unknown]"))
        )?;
    }
    write!(
        out,
        "# {}{}",
        if line.already_waiting { "already waiting: " } else { "" },
        line.cause.name()
    )?;
    if let Some(name) = line.object.as_ref().and_then(|it| {
        it.name
            .as_deref()
            .filter(|_| it.outside_name().is_some() || it.kind == ObjectKind::FileLock)
    }) {
        write!(out, " on {}", plain(name))?;
    }
    if let Some(next) = line.next.filter(|_| line.cause == Cause::Preempted) {
        write!(out, " by {} ({})", plain(next.comm), next.tid)?;
    }
    line.state.iter().try_for_each(|state| write!(out, ", state {state}"))?;
    for (name, ns) in [("off CPU", line.off_ns), ("runnable", line.runnable_ns)] {
        ns.iter().try_for_each(|&ns| write!(out, ", {name} {}", duration(ns)))?;
    }
    match line.waker.as_ref().map(|waker| waker.comm.zip(waker.tid).ok_or(waker.kind)) {
        Some(Ok((comm, tid))) => write!(out, ", woken by {} ({tid})", plain(comm))?,
        Some(Err(kind)) => write!(out, ", woken by {kind}")?,
        None => {}
    }
    writeln!(out, "\n")
}
