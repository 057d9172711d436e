//! Records, reports on the recording, and ends as the command did.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};

use anyhow::{Result, ensure};
use holdup_analyze::units::{count, counted};
use holdup_record::{
    Command, Finished, Notice, Options, Signals, StackStats, StartError, Target, Totals,
};

use crate::args::RecordOptions;
use crate::input::Input;
use crate::{is_closed_pipe, say};

/// holdup itself failed, as in `env` and `timeout`.
const OWN_FAILURE: u8 = 125;

const MAX_PIDS_SHOWN: usize = 5;

pub type Report<'a> = &'a dyn Fn(&mut dyn Write, &Input) -> Result<()>;

/// Returns the exit status. A command keeps `stdout` for itself.
pub fn run(
    stdout: &mut dyn Write,
    args: &RecordOptions,
    command: &[OsString],
    report: Option<Report>,
) -> Result<u8> {
    let mut options = args.with_command(command)?;
    options.ends_at_deadlock = report.is_some()
        && options.duration.is_none()
        && command.is_empty()
        && matches!(options.target, Target::Processes(_) | Target::Threads(_));
    let Finished { trace, totals, command, signals } =
        match holdup_record::record(&options, |notice| notify(notice, args, &options)) {
            Ok(finished) => finished,
            Err(error) if command.is_empty() => return Err(error),
            Err(error) => return Ok(failure_status(&error)),
        };
    let conclude = |out: &mut dyn Write| {
        let (file, Totals { switches, lost_events, stacks }) = (trace?, totals);
        if let Some(report) = report {
            report(out, &Input::new(file, args.output.clone()))?;
            out.flush()?;
        } else if !args.quiet || lost_events > 0 {
            let lost =
                if lost_events == 0 { "nothing".into() } else { counted(lost_events, "event") };
            let (path, size) =
                (args.output.display(), count(file.metadata()?.len().div_ceil(1000)));
            say(format_args!(
                "wrote {path} ({size} kB): {}, {lost} lost",
                counted(switches, "switch")
            ));
        }
        if args.verify_stacks { check(stacks) } else { Ok(()) }
    };
    let Some(command) = command else {
        return conclude(stdout).map(|()| 0);
    };
    let failure =
        conclude(&mut BufWriter::new(io::stderr())).err().filter(|error| !is_closed_pipe(error));
    Ok(wait_for(command, &signals, failure))
}

/// Says why the command did not run, and returns the exit status.
pub fn failure_status(error: &anyhow::Error) -> u8 {
    say(format_args!("{error:#}"));
    error.downcast_ref().map_or(OWN_FAILURE, StartError::exit_status)
}

/// Returns the exit status, once the command has ended.
pub fn wait_for(command: Command, signals: &Signals, failure: Option<anyhow::Error>) -> u8 {
    if let Some(error) = &failure {
        say(format_args!("{error:#}"));
    }
    if command.status().is_none() {
        say(format_args!(
            "the recording has ended; waiting for the command (pid {}) to end",
            command.pid()
        ));
    }
    let status = command.wait(signals);
    failure.map_or(status, |_| OWN_FAILURE)
}

fn notify(notice: Notice, args: &RecordOptions, options: &Options) {
    match notice {
        Notice::Attached(_) if args.quiet => {}
        Notice::Attached(threads) => {
            let is_open_ended = options.duration.is_none() && options.command.is_empty();
            say(format_args!(
                "recording {}{}",
                counted(threads as u64, "thread"),
                if is_open_ended { "; Ctrl-C ends it" } else { "" }
            ));
        }
        Notice::Deadlocked if options.ends_at_deadlock => {
            say("the target is deadlocked, so the recording ends here; -d makes it go on")
        }
        Notice::Deadlocked => say("the target is deadlocked; `holdup why` will say how"),
        Notice::TargetEnded => say("the target has exited; the trace is whole up to there"),
        Notice::Outlived(mut pids) => {
            pids.sort_unstable();
            let shown: Vec<_> = pids.iter().take(MAX_PIDS_SHOWN).map(u32::to_string).collect();
            say(format_args!(
                "the command has exited and left {} running (pid {}{}); recording until the last one ends, or Ctrl-C",
                counted(pids.len() as u64, "process"),
                shown.join(", "),
                if pids.len() > shown.len() { ", …" } else { "" },
            ));
        }
    }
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
