//! What the user asks to have traced.

use holdup_linux::Target;

#[derive(Clone, Copy, PartialEq)]
pub enum Tracer {
    Graph,
    Function,
}

impl Tracer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Graph => "function_graph",
            Self::Function => "function",
        }
    }
}

/// All that needs a function tracer. The default narrows nothing.
#[derive(Clone, Default, PartialEq)]
pub struct Filters {
    pub only: Vec<String>,
    pub never: Vec<String>,
    /// With all that they call.
    pub only_under: Vec<String>,
    pub never_under: Vec<String>,
    /// 0 for no limit.
    pub depth: u32,
    pub threshold_us: u64,
    pub no_interrupts: bool,
    pub no_sleep_time: bool,
    pub stacks: bool,
}

pub struct Request {
    /// `None` for `function_graph`, or else tracepoints.
    pub tracer: Option<Tracer>,
    pub filters: Filters,
    pub target: Target,
    /// Follow what the target starts, and a process's existing descendants.
    pub inherit: bool,
    /// Empty for all.
    pub cpus: Vec<u32>,
    /// For each CPU.
    pub buffer_bytes: Option<u32>,
}
