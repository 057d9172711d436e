//! The options of a command that reads a trace, or else records one first.

use std::ffi::OsString;

use clap::Args;

use super::{ReadArgs, RecordOptions};

/// The options that ask for a recording.
const RECORDING: [&str; 4] = ["command", "target", "all_cpus", "cpu"];

#[derive(Args)]
#[command(mut_arg("input", |it| it.conflicts_with_all(RECORDING)))]
#[command(mut_arg("file", |it| it.conflicts_with_all(RECORDING)))]
// That has moved the file behind the command, and this moves it back.
#[command(mut_arg("command", |it| it))]
pub struct SourceArgs {
    #[command(flatten)]
    pub read: ReadArgs,
    #[command(flatten)]
    pub record: RecordOptions,
    /// A command to record first
    #[arg(last = true, value_name = "COMMAND", help_heading = "Arguments")]
    pub command: Vec<OsString>,
}

/// For `lock` and `path`, whose command needs no `--`. `typed.rs` tells a trace from it.
pub fn with_bare_command(command: clap::Command) -> clap::Command {
    command.mut_arg("file", |it| it.long("file").hide(true)).mut_arg("command", |it| {
        let help = "A trace to read [default: holdup.trace], or a command to record first";
        it.last(false).trailing_var_arg(true).value_name("FILE|COMMAND").help(help)
    })
}
