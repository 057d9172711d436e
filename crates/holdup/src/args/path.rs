//! The options of `holdup path`.

use clap::Args;

use super::SourceArgs;

#[derive(Args)]
pub struct PathArgs {
    /// Show at most this many processes one by one [default: 10]
    #[arg(short = 'E', long, value_name = "N")]
    pub entries: Option<usize>,
    /// Show each part's whole stack
    #[arg(long = "stacks")]
    pub with_stacks: bool,
    #[command(flatten)]
    pub source: SourceArgs,
}
