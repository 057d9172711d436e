//! Records a command, reports on it, and ends as the command did.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};

use anyhow::{Result, ensure};
use holdup_analyze::units::{count, counted};
use holdup_record::{Finished, Notice, Session, StackStats, StartError};

use crate::args::RecordOptions;
use crate::input::Input;
use crate::{is_closed_pipe, say};

/// holdup itself failed, as in `env` and `timeout`.
const OWN_FAILURE: u8 = 125;

const MAX_PIDS_SHOWN: usize = 5;

pub type Report<'a> = &'a dyn Fn(&mut dyn Write, &Input) -> Result<()>;

/// Returns the exit status.
pub fn run(options: &RecordOptions, command: &[OsString], report: Option<Report>) -> Result<u8> {
    let Finished { trace, stats, switches, lost_events, command } =
        match Session::record(&options.for_command(command)?, notify) {
            Ok(finished) => finished,
            Err(error) => {
                say(format_args!("{error:#}"));
                return Ok(error.downcast_ref().map_or(OWN_FAILURE, StartError::exit_status));
            }
        };
    let reported = trace.and_then(|file| {
        if let Some(report) = report {
            let mut out = BufWriter::new(io::stderr());
            report(&mut out, &Input::new(file, options.output.clone()))?;
            out.flush()?;
        } else if !options.quiet || lost_events > 0 {
            let lost =
                if lost_events == 0 { "nothing".into() } else { counted(lost_events, "event") };
            let (path, size) =
                (options.output.display(), count(file.metadata()?.len().div_ceil(1000)));
            say(format_args!(
                "wrote {path} ({size} kB): {}, {lost} lost",
                counted(switches, "switch")
            ));
        }
        if options.verify_stacks { check(stats) } else { Ok(()) }
    });
    let failure = reported.err().filter(|error| !is_closed_pipe(error));
    if let Some(error) = &failure {
        say(format_args!("{error:#}"));
    }
    if command.status().is_none() {
        say(format_args!(
            "the recording has ended; waiting for process {} (Ctrl-C leaves it)",
            command.pid()
        ));
    }
    let status = command.wait();
    Ok(failure.map_or(status, |_| OWN_FAILURE))
}

fn notify(Notice::Outlived(mut pids): Notice) {
    pids.sort_unstable();
    let shown: Vec<_> = pids.iter().take(MAX_PIDS_SHOWN).map(u32::to_string).collect();
    say(format_args!(
        "the command has exited and left {} running (pid {}{}); recording until the last one ends, or Ctrl-C",
        counted(pids.len() as u64, "process"),
        shown.join(", "),
        if pids.len() > shown.len() { ", …" } else { "" },
    ));
}

fn check(stats: StackStats) -> Result<()> {
    for (side, counts) in [("user", stats.user), ("kernel", stats.kernel)] {
        say(format_args!(
            "{side} stacks: {} checked, {} disagreements, {} recognised, {} unwound, {} given up",
            counts.checked,
            counts.disagreements,
            counts.recognised,
            counts.unwound,
            counts.given_up
        ));
    }
    ensure!(
        stats.user.disagreements + stats.kernel.disagreements == 0,
        "recognition gave a wrong stack"
    );
    Ok(())
}
