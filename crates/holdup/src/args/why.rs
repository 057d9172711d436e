//! The options of `holdup why`, `holdup slow` and `holdup diff`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use holdup_analyze::slow::MAX_LISTED_TURNS;

use super::SourceArgs;
use super::idle::IdleArgs;
use super::target::duration;
use super::values::{DEFAULT_TRACE, List, names};

#[derive(Args)]
pub struct WhyArgs {
    /// Show at most this many chains [default: 5, and all with --json]
    #[arg(short = 'E', long, value_name = "N")]
    pub entries: Option<usize>,
    /// Show each step's whole stack
    #[arg(long = "stacks")]
    pub with_stacks: bool,
    #[command(flatten)]
    pub source: SourceArgs,
}

#[derive(Args)]
pub struct SlowArgs {
    /// List at most this many of the slowest requests of each kind [default: 5; 20 with --json; 1000, which
    /// is the limit, with --over]
    #[arg(short = 'E', long, value_name = "N", value_parser = listed)]
    pub entries: Option<usize>,
    /// List only the turns that took this long
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub over: Option<Duration>,
    /// Show each part's whole stack
    #[arg(long = "stacks")]
    pub with_stacks: bool,
    #[command(flatten)]
    pub source: SourceArgs,
}

fn listed(text: &str) -> Result<usize, String> {
    let number = text.trim().parse().ok().filter(|&it| it <= MAX_LISTED_TURNS);
    number.ok_or(format!("give a number up to {MAX_LISTED_TURNS}; a Parquet export has every turn"))
}

#[derive(Args)]
pub struct DiffArgs {
    /// The earlier trace or perf.data
    #[arg(default_value = "holdup.trace.old")]
    pub before: PathBuf,
    /// The later one
    #[arg(default_value = DEFAULT_TRACE)]
    pub after: PathBuf,
    /// Exit with 1 if any cause of waiting, or the time of requests, has grown by more than this
    #[arg(long, value_name = "PERCENT", value_parser = growth)]
    pub fail_over: Option<f64>,
    /// Only threads with these names
    #[arg(long, value_name = "NAME,…", value_parser = names)]
    pub comm: Vec<List<String>>,
    #[command(flatten)]
    pub idle: IdleArgs,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

fn growth(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number
        .filter(|it: &f64| it.is_finite() && *it >= 0.0)
        .ok_or("give a percentage, such as 20 or 12.5".into())
}
