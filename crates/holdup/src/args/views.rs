//! The options of `report` and the `sched` commands, which are perf's.

use clap::Args;
use holdup_analyze::report::{Key, Weight};
use holdup_analyze::sched::{LatencyKey, TimehistOptions};
use holdup_render::CallGraph;

use super::ReadArgs;
use super::values::{List, all, choice, cpus, list};

const KEYS: [(&str, Key); 8] = [
    ("comm", Key::Comm),
    ("pid", Key::Pid),
    ("tid", Key::Tid),
    ("dso", Key::Dso),
    ("sym", Key::Sym),
    ("symbol", Key::Sym),
    ("cause", Key::Cause),
    ("object", Key::Object),
];
const WEIGHTS: [(&str, Weight); 2] = [("count", Weight::Count), ("time", Weight::Time)];
const LATENCY_KEYS: [(&str, LatencyKey); 6] = [
    ("runtime", LatencyKey::Runtime),
    ("switch", LatencyKey::Switches),
    ("avg", LatencyKey::Average),
    ("max", LatencyKey::Max),
    ("p99", LatencyKey::P99),
    ("pid", LatencyKey::Pid),
];

#[derive(Args)]
pub struct ScriptArgs {
    /// Only these CPUs
    #[arg(short = 'C', long, value_name = "CPUS", value_parser = cpus)]
    pub cpu: Option<List<u32>>,
    #[command(flatten)]
    pub read: ReadArgs,
}

#[derive(Args)]
pub struct ReportArgs {
    /// Group by any of comm, pid, tid, dso, sym, cause and object
    #[arg(short, long, value_name = "KEY,…", default_value = "comm,sym,cause", value_parser = |text: &str| list(text, |it| choice(it, &KEYS)))]
    sort: Vec<List<Key>>,
    /// Rank by the count of switches, or by time off the CPU
    #[arg(long, value_name = "count|time", default_value = "count", value_parser = |text: &str| choice(text, &WEIGHTS))]
    pub weight: Weight,
    /// none, or any of graph, a least percentage, and callee or caller for which comes first
    #[arg(short = 'g', long, value_name = "OPTION,…", num_args = 0..=1, default_value = "graph", default_missing_value = "graph", value_parser = call_graph)]
    pub call_graph: std::option::Option<CallGraph>,
    /// Leave out entries under this percentage
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = percentage)]
    pub percent_limit: f64,
    /// As in perf; the report is always text, with counts and without children
    #[arg(long, short = 'n', aliases = ["no-children", "show-nr-samples"], overrides_with = "stdio")]
    stdio: bool,
    #[command(flatten)]
    pub script: ScriptArgs,
}

impl ReportArgs {
    pub fn keys(&self) -> Vec<Key> {
        let mut keys = Vec::new();
        for key in all(&self.sort) {
            keys.extend((!keys.contains(&key)).then_some(key));
        }
        keys
    }
}

fn percentage(text: &str) -> Result<f64, String> {
    let number =
        text.trim().trim_end_matches('%').parse().ok().filter(|it| (0.0..=100.0).contains(it));
    number.ok_or(format!("{text} is not a percentage"))
}

fn call_graph(text: &str) -> Result<Option<CallGraph>, String> {
    let mut graph = CallGraph { min_percent: 0.5, callers_first: false };
    for option in text.to_lowercase().split(',').map(str::trim) {
        match option {
            "none" => return Ok(None),
            "" | "graph" | "function" | "percent" => {}
            "caller" | "callee" => graph.callers_first = option == "caller",
            _ => {
                graph.min_percent = percentage(option).map_err(|_| {
                    format!("-g takes none, graph, caller, callee and a percentage, not {option}")
                })?
            }
        }
    }
    Ok(Some(graph))
}

#[derive(Args)]
#[command(mut_arg("pid", |arg| arg.short('p')), mut_arg("tid", |arg| arg.short('t')))]
pub struct TimehistArgs {
    /// Only the summary by thread
    #[arg(short, long)]
    pub summary: bool,
    /// The events, and then the summary
    #[arg(short = 'S', long)]
    pub with_summary: bool,
    /// Show wakeups
    #[arg(short, long)]
    wakeups: bool,
    /// Show migrations
    #[arg(short = 'M', long)]
    migrations: bool,
    /// Show the next task
    #[arg(short, long)]
    pub next: bool,
    /// Mark each event's CPU in a column of its own
    #[arg(short = 'V', long)]
    pub cpu_visual: bool,
    /// Only switches into and out of the idle task
    #[arg(short = 'I', long)]
    pub idle_hist: bool,
    /// Show stacks, which is the default
    #[arg(short = 'g', long, overrides_with = "no_call_graph")]
    call_graph: bool,
    /// Show no stacks
    #[arg(long)]
    no_call_graph: bool,
    /// Show the state in which each thread left its CPU
    #[arg(long)]
    pub state: bool,
    /// The most frames to show of a stack
    #[arg(long, value_name = "N", default_value = "5")]
    max_stack: usize,
    #[command(flatten)]
    pub script: ScriptArgs,
}

impl TimehistArgs {
    pub fn options(&self) -> TimehistOptions {
        let max_stack = if self.no_call_graph || self.summary { 0 } else { self.max_stack };
        TimehistOptions {
            wakeups: self.wakeups,
            migrations: self.migrations,
            idle_only: self.idle_hist,
            totals: self.summary || self.with_summary,
            max_stack,
        }
    }
}

#[derive(Args)]
#[command(mut_arg("cpu", |arg| arg.alias("CPU")))]
pub struct LatencyArgs {
    /// Sort by runtime, switch, avg, max, p99 or pid
    #[arg(short, long, value_name = "KEY,…", default_value = "avg,max,switch,runtime", value_parser = |text: &str| list(text, |it| choice(it, &LATENCY_KEYS)))]
    sort: Vec<List<LatencyKey>>,
    /// A row for each thread, not for each name
    #[arg(short, long)]
    pub pids: bool,
    #[command(flatten)]
    pub script: ScriptArgs,
}

impl LatencyArgs {
    pub fn keys(&self) -> Vec<LatencyKey> {
        all(&self.sort)
    }
}

#[derive(Args)]
#[command(mut_arg("cpu", |arg| arg.alias("cpus")))]
pub struct MapArgs {
    /// Give a column only to the CPUs that are used
    #[arg(long)]
    pub compact: bool,
    #[command(flatten)]
    pub script: ScriptArgs,
}
