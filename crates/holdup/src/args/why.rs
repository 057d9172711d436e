//! The options of `holdup why` and `holdup diff`.

use std::path::PathBuf;

use clap::Args;

use super::ReadArgs;
use super::values::{DEFAULT_TRACE, List, names};

#[derive(Args)]
pub struct WhyArgs {
    /// Show at most this many chains [default: 5, and all with --json]
    #[arg(short = 'E', long, value_name = "N")]
    pub entries: Option<usize>,
    #[command(flatten)]
    pub read: ReadArgs,
}

#[derive(Args)]
pub struct DiffArgs {
    /// The earlier trace or perf.data
    #[arg(default_value = "holdup.trace.old")]
    pub before: PathBuf,
    /// The later one
    #[arg(default_value = DEFAULT_TRACE)]
    pub after: PathBuf,
    /// Exit with 1 if any cause of waiting has grown by more than this
    #[arg(long, value_name = "PERCENT", value_parser = growth)]
    pub fail_over: Option<f64>,
    /// Only threads with these names
    #[arg(long, value_name = "NAME,…", value_parser = names)]
    pub comm: Vec<List<String>>,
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
