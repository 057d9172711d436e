//! Claims a buffer for the trace, and sets the kernel's tracer up in it.

use std::fs::File;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use holdup_linux::Target;

use crate::journal::Journal;
use crate::tracefs::Tracefs;
use crate::{Filters, Request, Tracer, functions, tasks, tracepoints};

const GLOBAL: &str = ".";
const TASKS_KB: u32 = 512;

/// While any of these is set, someone is using the global tracer or getting ready to.
const SIGNS_OF_USE: [&str; 5] = [
    "set_event",
    "set_ftrace_filter",
    "set_ftrace_notrace",
    "set_ftrace_pid",
    "set_ftrace_notrace_pid",
];

pub struct Setup {
    /// When these close, even by `kill -9`, the kernel turns their buffers off and frees them.
    /// They come before the journal, so that they close before it is undone.
    dead_mans_switches: Vec<File>,
    journal: Journal,
    tracefs: Rc<Tracefs>,
    tracer: Option<Tracer>,
    /// Births, names and deaths have a buffer of their own, which a flood of calls cannot overrun.
    pub tasks: String,
    pub calls: String,
}

impl Setup {
    /// Without a tracer it is for tracepoints.
    pub fn new(tracefs: Rc<Tracefs>, tracer: Option<Tracer>, request: &Request) -> Result<Self> {
        let mut journal = Journal::start(tracefs.clone())?;
        let (tasks, mut calls) = (journal.instance("tasks")?, journal.instance("calls")?);
        if tracer.is_some_and(|tracer| !functions::offers(&tracefs, &calls, tracer)) {
            require_free(&tracefs)?;
            calls = GLOBAL.into();
        }
        let dead_mans_switches = Vec::new();
        let mut setup = Self { dead_mans_switches, journal, tracefs, tracer, tasks, calls };
        let cpus = setup.tracefs.list("per_cpu").len();
        let bytes = request.buffer_bytes.unwrap_or(holdup_linux::default_ring_bytes(cpus));
        for (buffer, kb) in [(setup.tasks.clone(), TASKS_KB), (setup.calls.clone(), bytes / 1024)] {
            setup.prepare(&buffer, kb, request)?;
        }
        if !request.cpus.is_empty() {
            setup.set("tracing_cpumask", &cpu_mask(&request.cpus))?;
        }
        if let Some(tracer) = tracer {
            setup.narrow(tracer, &request.filters)?;
        }
        Ok(setup)
    }

    fn set(&mut self, file: &str, text: &str) -> Result<()> {
        self.journal.set(&format!("{}/{file}", self.calls), text)
    }

    fn runs_tracer(&self, buffer: &str) -> bool {
        self.tracer.is_some() && buffer == self.calls
    }

    fn prepare(&mut self, buffer: &str, kb: u32, request: &Request) -> Result<()> {
        let file = |name: &str| format!("{buffer}/{name}");
        let (fork, pids, not_pids) = match self.runs_tracer(buffer) {
            true => ("options/function-fork", "set_ftrace_pid", "set_ftrace_notrace_pid"),
            false => ("options/event-fork", "set_event_pid", "set_event_notrace_pid"),
        };
        for name in ["tracing_on", "buffer_size_kb", pids] {
            self.journal.keep(&file(name))?;
        }
        self.tracefs.write(&file("tracing_on"), "0")?;
        let is_machine = request.target == Target::Machine;
        let own = if is_machine { std::process::id().to_string() } else { String::new() };
        for (name, text) in [
            ("trace_clock", "mono"),
            ("options/overwrite", "1"),
            ("options/disable_on_free", "1"),
            (fork, flag(request.inherit && !is_machine)),
            // Reading the trace would add to it without end.
            (not_pids, &own),
        ] {
            self.journal.set(&file(name), text)?;
        }
        let switch = File::options().write(true).open(self.tracefs.path(&file("free_buffer")));
        self.dead_mans_switches.push(switch?);
        self.tracefs.write(&file("buffer_size_kb"), &kb.to_string()).context("try a smaller -m")
    }

    fn narrow(&mut self, tracer: Tracer, filters: &Filters) -> Result<()> {
        let own = |name: &str| format!("{}/{name}", self.calls);
        let mut lists = vec![
            (own("set_ftrace_filter"), &filters.only),
            (own("set_ftrace_notrace"), &filters.never),
        ];
        // One value serves every buffer, also where each has a file for it. The last is the default.
        let shared = match tracer {
            Tracer::Function => {
                vec![(own("options/func_stack_trace"), flag(filters.stacks).into(), "0")]
            }
            Tracer::Graph => {
                lists.push(("set_graph_function".into(), &filters.only_under));
                lists.push(("set_graph_notrace".into(), &filters.never_under));
                vec![
                    ("max_graph_depth".into(), filters.depth.to_string(), "0"),
                    ("tracing_thresh".into(), filters.threshold_us.to_string(), "0"),
                    (own("options/funcgraph-irqs"), flag(!filters.no_interrupts).into(), "1"),
                    (own("options/sleep-time"), flag(!filters.no_sleep_time).into(), "1"),
                ]
            }
        };
        let shared_lists =
            lists[2..].iter().map(|(file, names)| (file.clone(), names.join(" "), ""));
        for (file, wanted, default) in shared.iter().cloned().chain(shared_lists) {
            let is_plain = wanted == default && self.tracefs.setting(&file)? == default;
            if !is_plain && let Some(other) = self.rival(tracer, &file) {
                let name = file.rsplit('/').next().unwrap_or_default();
                bail!(
                    "the kernel has one {name} for all tracers, and {other}: try again when that has ended"
                );
            }
        }
        for (file, patterns) in lists {
            self.journal.set(&file, "")?;
            if !patterns.is_empty() {
                self.journal.keep(&file)?;
                functions::add(&self.tracefs, &file, patterns)?;
            }
        }
        shared.iter().try_for_each(|(file, wanted, _)| self.journal.set(file, wanted))
    }

    /// Another running tracer that a shared setting applies to.
    fn rival(&self, ours: Tracer, setting: &str) -> Option<String> {
        let instances =
            self.tracefs.list("instances").into_iter().map(|it| format!("instances/{it}"));
        instances.chain([GLOBAL.into()]).find_map(|buffer| {
            let tracer = self.tracefs.setting(&format!("{buffer}/current_tracer")).ok()?;
            let place = if buffer == GLOBAL { "the global buffer" } else { &buffer };
            (tracer == ours.name() || setting == "tracing_thresh" && tracer != "nop")
                .then(|| format!("{tracer} is running in {place}"))
        })
    }

    pub fn follow(&self, tids: &[u32]) -> Result<()> {
        let list = tids.iter().map(u32::to_string).collect::<Vec<_>>().join(" ");
        [&self.tasks, &self.calls].into_iter().try_for_each(|buffer| {
            let file = if self.runs_tracer(buffer) { "set_ftrace_pid" } else { "set_event_pid" };
            self.tracefs
                .append(&format!("{buffer}/{file}"), &list)
                .with_context(|| format!("cannot set tracefs's {file}"))
        })
    }

    fn enable(&self, buffer: &str, event: &str) -> Result<()> {
        self.tracefs.write(&format!("{buffer}/events/{event}/enable"), "1")
    }

    pub fn watch_tasks(&self) -> Result<()> {
        tasks::EVENTS.iter().try_for_each(|(event, ..)| self.enable(&self.tasks, event))?;
        self.tracefs.write(&format!("{}/tracing_on", self.tasks), "1")
    }

    /// It can take seconds, since the kernel rewrites the start of each function.
    pub fn arm(&mut self) -> Result<()> {
        match self.tracer {
            Some(tracer) => self.set("current_tracer", tracer.name()),
            None => tracepoints::available(&self.tracefs)
                .try_for_each(|(event, ..)| self.enable(&self.calls, event)),
        }
    }

    pub fn switch(&self, on: bool) -> Result<()> {
        self.tracefs.write(&format!("{}/tracing_on", self.calls), flag(on))
    }

    pub fn lost_events(&self) -> u64 {
        let lost = |buffer| {
            ["overrun", "commit overrun", "dropped events"]
                .map(|it| self.tracefs.counter(buffer, it))
        };
        [&*self.tasks, &self.calls].into_iter().flat_map(lost).sum()
    }

    pub fn restore(mut self) -> Result<()> {
        self.dead_mans_switches.clear();
        self.journal.undo()
    }
}

fn flag(on: bool) -> &'static str {
    if on { "1" } else { "0" }
}

fn require_free(tracefs: &Tracefs) -> Result<()> {
    let tracer = tracefs.setting("current_tracer")?;
    let is_set = |file: &&str| tracefs.setting(file).is_ok_and(|it| !it.is_empty());
    let sign = match SIGNS_OF_USE.into_iter().find(is_set) {
        _ if tracer != "nop" => format!("current_tracer is {tracer}"),
        Some(file) => format!("{file} is not empty"),
        None if tracefs.counter(GLOBAL, "entries") > 0 => "its file `trace` is not empty".into(),
        None => return Ok(()),
    };
    bail!(
        "this kernel has function_graph only in its global tracer, and that is in use ({sign} in \
         /sys/kernel/tracing): clear that, or use -t function"
    )
}

/// Hexadecimal, in groups of 32 CPUs, the highest first.
fn cpu_mask(cpus: &[u32]) -> String {
    let mut groups = vec![0u32; cpus.iter().max().map_or(1, |last| *last as usize / 32 + 1)];
    cpus.iter().for_each(|cpu| groups[*cpu as usize / 32] |= 1 << (cpu % 32));
    groups.iter().rev().map(|group| format!("{group:x}")).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mask_has_a_group_for_every_32_cpus() {
        assert_eq!([&[0, 3][..], &[1, 65]].map(super::cpu_mask), ["9", "2,0,2"]);
    }
}
