//! What `--budget 1` estimates on real servers, against a full recording of the same seconds.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::loaded::{NAMES, Server};
use crate::process::{Process, run, words};
use crate::throughput::HEAD_START;
use crate::{Setup, runs};

/// The totals with this share of all waiting are compared.
const LARGE: f64 = 0.1;
const MOST_ERROR: f64 = 0.05;
/// It is left out at the start, where the budget has not yet set in, and at the end.
const MARGIN_S: f64 = 1.5;

pub fn check(setup: &mut Setup) -> Result<()> {
    for name in NAMES {
        let server = Server::start(name, setup)?;
        let pids = Vec::from_iter(server.pids()?.iter().map(u32::to_string)).join(",");
        let start = |budget| {
            let script = format!(
                "exec {} record --budget {budget} -o budget-{budget} -p {pids} 2>said-{budget}",
                setup.holdup
            );
            Process::start(&script, Stdio::null())
        };
        let recorders = [start("none")?, start("1")?];
        sleep(HEAD_START);
        let (_, seconds) = server.run_for(Duration::from_secs(runs(30) as u64))?;
        recorders.into_iter().try_for_each(|it| it.interrupt().map(drop))?;
        let report = |budget, range: &str| -> Result<Value> {
            let command = format!(
                "{} report --json --sort cause,sym -i budget-{budget} {range}",
                setup.holdup
            );
            Ok(serde_json::from_str(&run(&words(&command))?.stdout)?)
        };
        let start = report("1", "")?["start_ns"].as_f64().context("no start")? / 1e9
            + HEAD_START.as_secs_f64();
        let range = format!("--time {:.3},{:.3}", start + MARGIN_S, start + seconds - MARGIN_S);
        let (full, estimated) = (totals(&report("none", &range)?), report("1", &range)?);
        let share = estimated["estimated"]["recorded_share"].as_f64().unwrap_or(1.0);
        println!("\n{name}, with short waits recorded for {:.0}% of the time", 100.0 * share);
        print!("{}", std::fs::read_to_string("said-1")?);
        let (all, estimated) = (full.values().sum::<f64>(), totals(&estimated));
        for (what, ns) in full.iter().filter(|it| *it.1 >= LARGE * all) {
            let error = estimated.get(what).unwrap_or(&0.0) / ns - 1.0;
            let figures = format!("{:.1} s, estimated {:+.1}%", ns / 1e9, 100.0 * error);
            setup.target(error.abs() <= MOST_ERROR, format_args!("{what}: {figures}"));
        }
    }
    Ok(())
}

fn totals(report: &Value) -> BTreeMap<String, f64> {
    let entries = report["entries"].as_array().into_iter().flatten();
    entries
        .map(|it| {
            (format!("{} in {}", it["cause"], it["sym"]), it["off_ns"].as_f64().unwrap_or(0.0))
        })
        .collect()
}
