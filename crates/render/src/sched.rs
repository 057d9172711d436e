//! `sched timehist`'s summary, `latency` and `map`, in the layouts of `perf sched`.

use std::fmt::{self, Display};
use std::io::{self, Write};

use holdup_analyze::sched::{Latencies, Latency, MapRow, Occupant, RunSummary};
use holdup_analyze::units::{count, duration, seconds};

use crate::table::Table;
use crate::timehist::name;
use crate::{Style, plain};

/// What perf's layout of the summary takes.
const SUMMARY_WIDTH: usize = 142;

/// Milliseconds, cut off at the microsecond. It takes a width.
struct Ms(u64);

impl Display for Ms {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let width = f.width().unwrap_or(0).saturating_sub(4);
        write!(f, "{:width$}.{:03}", self.0 / 1_000_000, self.0 / 1000 % 1000)
    }
}

fn tasks(out: &mut dyn Write, summary: &RunSummary, by_state: bool, time: &str) -> io::Result<()> {
    write!(out, "{:>30}{:>8}{:>11}{:>13}", "comm", "parent", "sched-in", format!("{time}-time"))?;
    let names = if by_state {
        ["sleep", "iowait", "preempt", "delay"].map(String::from).to_vec()
    } else {
        ["min", "avg", "max"].map(|it| format!("{it}-{time}")).to_vec()
    };
    names.iter().try_for_each(|name| write!(out, "{name:>12}"))?;
    let rest = if by_state { "" } else { "  stddev  migrations         p50         p99" };
    writeln!(
        out,
        "{rest}\n{:>49}{:>13}{}",
        "(count)",
        "(msec)",
        "      (msec)".repeat(names.len())
    )?;
    writeln!(out, "{}", "-".repeat(62 + 12 * names.len() + rest.len()))?;
    for task in &summary.tasks {
        let it = task.times.unwrap_or_default();
        write!(
            out,
            "{:>30}{:>8}{:>11}{:13}",
            name(task.task),
            task.parent.map_or(-1, i64::from),
            task.runs,
            Ms(it.run_ns)
        )?;
        if by_state {
            let waits =
                [it.waits.sleep_ns, it.waits.iowait_ns, it.waits.preempt_ns, it.waits.delay_ns];
            waits.into_iter().try_for_each(|ns| write!(out, "{:12}", Ms(ns)))?;
        } else {
            [it.min_run_ns, it.average_run_ns, it.max_run_ns]
                .into_iter()
                .try_for_each(|ns| write!(out, "{:12}", Ms(ns)))?;
            write!(
                out,
                "{:8.2}{:12}{:12}{:12}",
                it.stddev_percent,
                task.migrations,
                Ms(it.median_run_ns),
                Ms(it.p99_run_ns)
            )?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn narrow_tasks(
    out: &mut dyn Write,
    summary: &RunSummary,
    by_state: bool,
    time: &str,
) -> io::Result<()> {
    let mut table = Table::new("lrrrrrr");
    let parts = if by_state {
        ["sleep", "iowait", "preempt", "delay"]
    } else {
        ["avg", "p50", "p99", "max"]
    };
    table.heading(["comm", "sched-in", &format!("{time}-time")].into_iter().chain(parts));
    for task in &summary.tasks {
        let it = task.times.unwrap_or_default();
        let parts = match by_state {
            true => [it.waits.sleep_ns, it.waits.iowait_ns, it.waits.preempt_ns, it.waits.delay_ns],
            false => [it.average_run_ns, it.median_run_ns, it.p99_run_ns, it.max_run_ns],
        };
        table.row(
            [name(task.task), count(task.runs), duration(it.run_ns)]
                .into_iter()
                .chain(parts.map(duration)),
        );
    }
    table.write(out, 0)
}

pub fn run_summary(
    out: &mut dyn Write,
    summary: &RunSummary,
    by_state: bool,
    idle_only: bool,
) -> io::Result<()> {
    let (title, time) = if idle_only {
        ("Idle-time", "idle")
    } else if by_state {
        ("Wait-time", "run")
    } else {
        ("Runtime", "run")
    };
    writeln!(out, "\n{title} summary")?;
    match Style::current().width {
        Some(..SUMMARY_WIDTH) => narrow_tasks(out, summary, by_state, time)?,
        _ => tasks(out, summary, by_state, time)?,
    }
    let duration_ns = summary.quality.duration_ns;
    write!(out, "{}", if summary.idle_ns.is_empty() { "" } else { "\nIdle stats:\n" })?;
    for (cpu, &ns) in &summary.idle_ns {
        writeln!(
            out,
            "    CPU {cpu:2} idle for {:10}  msec  ({:6.2}%)",
            Ms(ns),
            ns as f64 * 100.0 / duration_ns.max(1) as f64
        )?;
    }
    writeln!(out, "\n    Total number of unique tasks: {}", summary.tasks.len())?;
    writeln!(
        out,
        "Total number of context switches: {}",
        summary.tasks.iter().map(|it| it.runs).sum::<u64>()
    )?;
    writeln!(out, "           Total run time (msec): {}", Ms(summary.run_ns.unwrap_or(0)))?;
    writeln!(
        out,
        "    Total scheduling time (msec): {}  (x {})",
        Ms(duration_ns),
        summary.cpus.unwrap_or(1)
    )
}

pub fn latency(out: &mut dyn Write, report: &Latencies) -> io::Result<()> {
    let heading = "  Task                  |   Runtime ms  | Switches | Avg delay ms    | Max delay ms    | Max delay start           | Max delay end             | p50 delay ms    | p99 delay ms";
    if Style::current().width.is_some_and(|width| width < heading.len() + 4) {
        return narrow_latency(out, report);
    }
    let (rule, ms) = ("-".repeat(heading.len() + 3), |ns: u64| ns as f64 / 1e6);
    writeln!(out, "\n {rule}\n{heading}\n {rule}")?;
    for task in &report.tasks {
        let name = task_name(task);
        let [start, end] =
            [task.max_delay_start_ns, task.max_delay_end_ns].map(|ns| seconds(ns.unwrap_or(0)));
        let [runtime, average, max, median, p99] = [
            task.runtime_ns,
            task.average_delay_ns,
            task.max_delay_ns,
            task.median_delay_ns,
            task.p99_delay_ns,
        ]
        .map(ms);
        write!(
            out,
            "  {name:<22}|{runtime:11.3} ms |{:9} | avg:{average:8.3} ms | max:{max:8.3} ms ",
            task.switches
        )?;
        writeln!(
            out,
            "| max start: {start:>12} s | max end: {end:>14} s | p50:{median:8.3} ms | p99:{p99:8.3} ms"
        )?;
    }
    writeln!(
        out,
        " {rule}\n  TOTAL:                |{:11.3} ms |{:9} |",
        ms(report.runtime_ns),
        report.delays
    )
}

fn task_name(task: &Latency) -> String {
    format!(
        "{}:{}",
        plain(task.comm),
        task.tid.map_or(format!("({})", task.threads), |tid| tid.to_string())
    )
}

fn narrow_latency(out: &mut dyn Write, report: &Latencies) -> io::Result<()> {
    let mut table = Table::new("lrrrrrr");
    table.heading(["task", "ran", "switches", "avg delay", "p50", "p99", "max"]);
    for task in &report.tasks {
        let delays =
            [task.average_delay_ns, task.median_delay_ns, task.p99_delay_ns, task.max_delay_ns];
        table.row(
            [task_name(task), duration(task.runtime_ns), count(task.switches)]
                .into_iter()
                .chain(delays.map(duration)),
        );
    }
    table.row(["total".into(), duration(report.runtime_ns), count(report.delays)]);
    table.write(out, 0)
}

/// With `compact`, only the CPUs that have been seen get a column.
pub fn map_row(out: &mut dyn Write, row: &MapRow, cpus: u32, compact: bool) -> io::Result<()> {
    let short_name = |cpu| match row.occupants.get(&cpu) {
        Some(&Occupant::Thread(number)) => {
            format!("{}{}", char::from(b'A' + (number % 26) as u8), number / 26)
        }
        Some(Occupant::Idle) => ".".into(),
        Some(Occupant::Other) => "-".into(),
        None => String::new(),
    };
    write!(out, "  ")?;
    // With some CPUs offline, numbers go beyond their count.
    for cpu in (0..cpus)
        .chain(row.occupants.range(cpus..).map(|(cpu, _)| *cpu))
        .filter(|cpu| !compact || row.occupants.contains_key(cpu))
    {
        write!(out, "{}{:<3}", if cpu == row.cpu { '*' } else { ' ' }, short_name(cpu))?;
    }
    write!(out, "  {:>12} secs", seconds(row.time_ns))?;
    if row.is_new {
        write!(out, " {:<2} => {}:{}", short_name(row.cpu), plain(row.task.comm), row.task.tid)?;
    }
    writeln!(out)
}
