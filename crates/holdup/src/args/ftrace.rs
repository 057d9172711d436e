//! The options of `holdup ftrace`. They are perf's, so `-t` is the tracer and `-G` a function.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use holdup_analyze::calls::FunctionKey;
use holdup_ftrace::{Filters, Request, Tracer};
use holdup_linux::Target;

use super::record::ring_bytes;
use super::target::duration;
use super::values::{List, Usage, all, choice, cpus, ids, list, processes};

const TRACERS: [(&str, Tracer); 2] =
    [("function_graph", Tracer::Graph), ("function", Tracer::Function)];
const KEYS: [(&str, FunctionKey); 6] = [
    ("total", FunctionKey::Total),
    ("self", FunctionKey::Own),
    ("avg", FunctionKey::Average),
    ("max", FunctionKey::Longest),
    ("count", FunctionKey::Calls),
    ("name", FunctionKey::Name),
];

#[derive(Subcommand)]
pub enum FtraceAction {
    /// Every call, as it happens (the default)
    Trace(TraceArgs),
    /// A histogram of how long the functions given with -T take
    Latency(FtraceArgs),
    /// Calls, and total, self, average and longest time, for each function
    Profile {
        /// Sort by total, self, avg, max, count or name
        #[arg(short, long, default_value = "total", value_parser = |text: &str| choice(text, &KEYS))]
        sort: FunctionKey,
        #[command(flatten)]
        args: FtraceArgs,
    },
}

#[derive(Args)]
pub struct TraceArgs {
    /// Keep only the N slowest top-level calls, each with its whole call tree
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub slowest: Option<u32>,
    /// List the functions that can be traced, or those that match
    #[arg(short = 'F', long, value_name = "PATTERN", num_args = 0..=1, default_missing_value = "*")]
    pub funcs: Option<String>,
    #[command(flatten)]
    pub args: FtraceArgs,
}

#[derive(Clone, Copy, PartialEq)]
enum Knob {
    Depth(u32),
    Threshold(u64),
    NoInterrupts,
    NoSleepTime,
    Stacks,
    Context,
    /// It asks for what is always shown.
    Nothing,
}

#[derive(Args)]
pub struct FtraceArgs {
    /// Print JSON: with latency, profile or --slowest
    #[arg(long)]
    pub json: bool,
    /// Write here, and leave standard output to the command
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Each CPU's buffer, in pages or with K, M or G [default: 32M shared out, 1M to 16M each]
    #[arg(short = 'm', long, value_name = "SIZE", value_parser = ring_bytes)]
    buffer_size: Option<u32>,

    /// These processes, with all their threads and descendants, existing and future
    #[arg(short, long, value_name = "PID|NAME,…", value_parser = processes, help_heading = "What to trace")]
    pid: Vec<List<u32>>,
    /// These threads alone
    #[arg(long, value_name = "TID,…", value_parser = ids, conflicts_with = "pid", help_heading = "What to trace")]
    tid: Vec<List<u32>>,
    /// With --tid: also what those threads start
    #[arg(long, help_heading = "What to trace")]
    inherit: bool,
    /// No threads or processes that the target starts, and none of its children
    #[arg(long, conflicts_with_all = ["inherit", "all_cpus"], help_heading = "What to trace")]
    no_inherit: bool,
    /// The whole machine
    #[arg(short, long, conflicts_with_all = ["pid", "tid"], help_heading = "What to trace")]
    all_cpus: bool,
    /// Only these CPUs, such as 0-3,8. On its own it means all tasks on them
    #[arg(short = 'C', long, value_name = "CPUS", value_parser = cpus, help_heading = "What to trace")]
    cpu: Vec<List<u32>>,
    /// How long to trace, such as 10, 1.5s or 200ms, from when tracing is on
    #[arg(short, long, value_parser = duration, help_heading = "What to trace")]
    pub duration: Option<Duration>,

    /// Run the command as the user who ran sudo, not as root
    #[arg(long, requires = "command", help_heading = "What to trace")]
    pub as_user: bool,

    /// function_graph (the default) or function
    #[arg(short, long, value_parser = tracer, help_heading = "Which functions")]
    tracer: Option<Tracer>,
    /// Only these functions, such as vfs_read,tcp_*
    #[arg(short = 'T', long, value_name = "FUNC,…", value_parser = patterns, help_heading = "Which functions")]
    trace_funcs: Vec<List<String>>,
    /// Not these functions
    #[arg(short = 'N', long, value_name = "FUNC,…", value_parser = patterns, help_heading = "Which functions")]
    notrace_funcs: Vec<List<String>>,
    /// Only these functions and all that they call
    #[arg(short = 'G', long, value_name = "FUNC,…", value_parser = patterns, help_heading = "Which functions")]
    graph_funcs: Vec<List<String>>,
    /// Not these functions, nor what they call
    #[arg(short = 'g', long, value_name = "FUNC,…", value_parser = patterns, help_heading = "Which functions")]
    nograph_funcs: Vec<List<String>>,
    /// For function_graph: depth=N, thresh=MICROSECONDS, noirqs, nosleep-time
    #[arg(long, value_name = "OPTION,…", value_parser = graph_knobs, help_heading = "Which functions")]
    graph_opts: Vec<List<Knob>>,
    /// For function: call-graph, irq-info
    #[arg(long, value_name = "OPTION,…", value_parser = function_knobs, help_heading = "Which functions")]
    func_opts: Vec<List<Knob>>,

    /// The command to run and trace, with all its threads and descendants
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

impl FtraceArgs {
    pub fn shows_context(&self) -> bool {
        all(&self.func_opts).contains(&Knob::Context)
    }

    pub fn request(&self, needs_durations: bool) -> Result<Request, Usage> {
        let target = match (all(&self.pid), all(&self.tid)) {
            (pids, _) if !pids.is_empty() => Target::Processes(pids),
            (_, tids) if !tids.is_empty() => Target::Threads(tids),
            _ if self.all_cpus || !self.cpu.is_empty() => Target::Machine,
            _ => Target::Command,
        };
        let (filters, is_for_function) = (self.filters(), !self.func_opts.is_empty());
        let is_for_graph = !(self.graph_funcs.is_empty()
            && self.nograph_funcs.is_empty()
            && self.graph_opts.is_empty());
        let tracer = self.tracer.or(is_for_function.then_some(Tracer::Function));
        let is_function = tracer == Some(Tracer::Function);
        let mistakes = [
            (
                target == Target::Command && self.command.is_empty(),
                "nothing to trace: give --tid TID, -p PID, -a, or a command, as in `holdup ftrace -- ./server`",
            ),
            (is_for_function && !is_function, "--func-opts is for -t function"),
            (is_for_graph && is_function, "-G, -g and --graph-opts are for -t function_graph"),
            (
                needs_durations && is_function,
                "the function tracer measures no durations: use function_graph",
            ),
            (
                filters.stacks && filters.only.is_empty() && target == Target::Machine,
                "a stack for every call of every task can stall the machine: choose functions with -T",
            ),
        ];
        if let Some((_, mistake)) = mistakes.into_iter().find(|it| it.0) {
            return Err(Usage(mistake.into()));
        }
        let inherit = if self.tid.is_empty() { !self.no_inherit } else { self.inherit };
        Ok(Request {
            tracer,
            filters,
            target,
            inherit,
            cpus: all(&self.cpu),
            buffer_bytes: self.buffer_size,
        })
    }

    fn filters(&self) -> Filters {
        let mut filters = Filters {
            only: all(&self.trace_funcs),
            never: all(&self.notrace_funcs),
            only_under: all(&self.graph_funcs),
            never_under: all(&self.nograph_funcs),
            ..Filters::default()
        };
        for knob in all(&self.graph_opts).into_iter().chain(all(&self.func_opts)) {
            match knob {
                Knob::Depth(depth) => filters.depth = depth,
                Knob::Threshold(us) => filters.threshold_us = us,
                Knob::NoInterrupts => filters.no_interrupts = true,
                Knob::NoSleepTime => filters.no_sleep_time = true,
                Knob::Stacks => filters.stacks = true,
                Knob::Context | Knob::Nothing => {}
            }
        }
        filters
    }
}

fn tracer(text: &str) -> Result<Tracer, String> {
    match text.trim().parse::<u32>() {
        Ok(tid) => {
            Err(format!("as in perf ftrace, -t names the tracer; for a thread use --tid {tid}"))
        }
        Err(_) => choice(text, &TRACERS),
    }
}

fn patterns(text: &str) -> Result<List<String>, String> {
    list(&text.replace(char::is_whitespace, ","), |pattern| {
        holdup_ftrace::check_pattern(pattern).map(|()| pattern.into()).map_err(|it| it.to_string())
    })
}

fn graph_knobs(text: &str) -> Result<List<Knob>, String> {
    list(&text.to_lowercase(), |option| {
        let knob = match option.split_once('=').map(|(name, value)| (name.trim(), value.trim())) {
            Some(("depth", depth)) => {
                depth.parse().ok().filter(|&it| it < 1 << 16).map(Knob::Depth)
            }
            Some(("thresh", us)) => us.parse::<u32>().ok().map(|it| Knob::Threshold(it.into())),
            None if option == "noirqs" => Some(Knob::NoInterrupts),
            None if option == "nosleep-time" => Some(Knob::NoSleepTime),
            None if option == "verbose" || option == "tail" => Some(Knob::Nothing),
            _ => None,
        };
        knob.ok_or(format!(
            "{option} is none of depth=N, thresh=MICROSECONDS, noirqs, nosleep-time"
        ))
    })
}

fn function_knobs(text: &str) -> Result<List<Knob>, String> {
    list(text, |option| {
        choice(option, &[("call-graph", Knob::Stacks), ("irq-info", Knob::Context)])
    })
}
