//! What recording costs the recorded program and the machine.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::process::{Measured, numbers_before, run, time, words};
use crate::{DB_READ, Setup};

pub const PERF_CS: &str = "perf record -o data -e cs -c 1 -g --";
pub const PERF_FULL: &str =
    "perf record -o data -e sched:sched_switch -e sched:sched_waking --call-graph dwarf --";
pub const PERF_REPORT: &str = "perf report -i data --stdio --no-inline";

struct Workload<'a> {
    title: &'a str,
    command: Vec<&'a str>,
    rounds: usize,
    /// CPU nanoseconds for one unit of work, and how many units were done.
    cost: fn(&Measured) -> Option<(f64, f64)>,
}

#[derive(Default)]
struct Row {
    /// For each round: nanoseconds for a unit of work.
    costs: Vec<f64>,
    units: f64,
    switches: f64,
    bytes: f64,
    cpu_s: f64,
    peak_mb: f64,
    report_s: f64,
    lossy: bool,
}

/// Added nanoseconds for each switch, and their standard error.
struct Added(f64, f64);

pub fn measure(setup: &mut Setup) -> Result<()> {
    let program = setup.workload("ping_pong");
    let ping_pong = Workload {
        title: "ping-pong on one CPU",
        command: vec![&program, "100000"],
        rounds: 9,
        cost: |it| {
            let truth: Value = serde_json::from_str(&it.stdout).ok()?;
            let switches = truth["switches"].as_f64()?;
            Some((truth["elapsed_ns"].as_f64()? / switches, switches))
        },
    };
    let db_bench = Workload {
        title: "db_bench, 16 threads on one cache shard",
        command: words(DB_READ),
        rounds: 15,
        cost: |it| {
            let cpus = std::thread::available_parallelism().ok()?.get().min(16) as f64;
            let number = |word| numbers_before(&it.stdout, word).pop();
            Some((cpus * 1e9 / number(" ops/sec")?, number(" operations")?))
        },
    };
    compare(setup, &ping_pong)?;
    compare(setup, &db_bench)?;
    let start_up =
        median((0..5).map(|_| time(&[&setup.holdup, "record", "true"])).collect::<Result<_>>()?);
    setup.target(
        start_up < 0.5,
        format_args!("start-up and shutdown together take {start_up:.2} s (under 0.5)"),
    );
    Ok(())
}

fn compare(setup: &mut Setup, workload: &Workload) -> Result<()> {
    let holdup = setup.holdup.clone();
    let recorders = [
        ("untraced", vec![], vec![]),
        ("perf -e cs -c 1 -g", words(PERF_CS), words(PERF_REPORT)),
        ("perf switch+waking, dwarf", words(PERF_FULL), words(PERF_REPORT)),
        (
            "holdup",
            vec![&holdup, "record", "-o", "data", "--"],
            vec![&holdup, "summary", "-i", "data"],
        ),
    ];
    let mut rows: [Row; 4] = Default::default();
    // In turns, so that a slow spell of the machine falls on all alike.
    for round in 0..workload.rounds {
        for ((_, record, report), row) in recorders.iter().zip(&mut rows) {
            let _ = std::fs::remove_file("data");
            let before = switches_of_children()?;
            let measured = run(&[&record[..], &workload.command].concat())?;
            let (cost, units) =
                (workload.cost)(&measured).context("the workload printed no result")?;
            let own = numbers_before(&measured.stderr, " switches").pop().or(numbers_before(
                &measured.stderr.replace('(', " "),
                " samples",
            )
            .pop()
            .filter(|_| record.contains(&"cs")));
            row.costs.push(cost);
            row.units += units;
            row.switches += own.unwrap_or(switches_of_children()? - before);
            row.bytes += std::fs::metadata("data").map_or(0.0, |it| it.len() as f64);
            row.cpu_s += measured.cpu_s / workload.rounds as f64;
            row.peak_mb = row.peak_mb.max(measured.peak_mb);
            row.lossy |= measured.stderr.replace("nothing lost", "").contains("lost");
            if round == 0 && !report.is_empty() {
                row.report_s = time(report)?;
            }
        }
    }
    let [untraced, perf, full, own] = &rows;
    println!(
        "\n{} ({} rounds, {:.0} switches each)",
        workload.title,
        workload.rounds,
        untraced.switches / workload.rounds as f64
    );
    println!(
        "{:<27}{:>18}{:>9}{:>9}{:>14}{:>10}{:>6}",
        "", "added ns/switch", "CPU s", "peak MB", "bytes/switch", "report s", "loss"
    );
    for ((name, ..), row) in recorders.iter().zip(&rows).skip(1) {
        let (Added(ns, error), Row { cpu_s, peak_mb, report_s, .. }) = (added(row, untraced), row);
        let (added, loss) = (format!("{ns:.0} ± {error:.0}"), if row.lossy { "yes" } else { "no" });
        println!(
            "{name:<27}{added:>18}{cpu_s:>9.2}{peak_mb:>9.0}{:>14.1}{report_s:>10.2}{loss:>6}",
            row.bytes / row.switches
        );
    }
    let (Added(ours, _), Added(theirs, error)) = (added(own, untraced), added(perf, untraced));
    if theirs < 4.0 * error {
        println!(
            "unsure  even perf's added time is lost in this workload's noise, so there is no ratio"
        );
    } else {
        setup.target(
            ours <= theirs / 4.0,
            format_args!(
                "added time is {:.2}× that of perf -e cs -c 1 -g (at most 1/4)",
                ours / theirs
            ),
        );
        let with_own_cpu = |row: &Row| {
            added(row, untraced).0 + row.cpu_s * 1e9 * workload.rounds as f64 / row.switches
        };
        let ratio = with_own_cpu(own) / with_own_cpu(full);
        setup.target(ratio <= 0.2, format_args!("with the recorders' own CPU time, {ratio:.2}× that of perf with DWARF stacks (at most 1/5)"));
    }
    setup.target(
        own.peak_mb < 150.0,
        format_args!("the recorder takes {:.0} MB (under 150)", own.peak_mb),
    );
    setup.target(!own.lossy, format_args!("no event is lost"));
    Ok(())
}

fn switches_of_children() -> Result<f64> {
    let usage = nix::sys::resource::getrusage(nix::sys::resource::UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.voluntary_context_switches() + usage.involuntary_context_switches()) as f64)
}

/// From the differences within each round. Medians, since a disturbed round is far off.
fn added(row: &Row, untraced: &Row) -> Added {
    let differences = row.costs.iter().zip(&untraced.costs).map(|(with, without)| with - without);
    let (middle, error) = estimate(differences.map(|ns| ns * row.units / row.switches).collect());
    Added(middle, error)
}

/// The median, and its standard error.
pub fn estimate(values: Vec<f64>) -> (f64, f64) {
    let middle = median(values.clone());
    let spread = median(values.iter().map(|it| (it - middle).abs()).collect());
    // For normal noise: 1.48 makes the spread a deviation, and a median's error is 1.25 of a mean's.
    (middle, 1.48 * 1.25 * spread / (values.len() as f64).sqrt())
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}
