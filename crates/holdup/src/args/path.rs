//! The options of `holdup path`.

use std::ffi::OsString;

use clap::Args;

use super::{ReadArgs, RecordOptions};

#[derive(Args)]
#[command(mut_arg("input", |arg| arg.conflicts_with("command")))]
pub struct PathArgs {
    /// Show at most this many processes one by one [default: 10]
    #[arg(short = 'E', long, value_name = "N")]
    pub entries: Option<usize>,
    /// Show each part's whole stack
    #[arg(long = "stacks")]
    pub with_stacks: bool,
    /// A command to record first
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub read: ReadArgs,
    #[command(flatten)]
    pub record: RecordOptions,
}
