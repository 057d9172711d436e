//! How much work two programs that do little but switch lose under each recorder.

use std::fs::{self, File};
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::Setup;
use crate::overhead::{estimate, median};
use crate::process::{Process, numbers_before, run, words};

const ROUNDS: usize = 7;
/// Of each run. What a recorder does once, at its first sight of a program, falls within it.
const SECONDS: f64 = 3.0;
/// Enough for each recorder to attach.
pub const HEAD_START: Duration = Duration::from_millis(600);
const USUAL_RATE: f64 = 20_000.0;
const USUAL_LOSS: f64 = 3.0;

struct Load<'a> {
    title: &'a str,
    command: String,
    /// Put before the command and the recorder.
    confinement: &'a str,
    /// Work a second, and for how many seconds.
    rate: fn(&str) -> Option<(f64, f64)>,
}

pub fn measure(setup: &mut Setup) -> Result<()> {
    let ping_pong = setup.workload("ping_pong");
    let turn_ns = |steps: u64| {
        let truth: serde_json::Value =
            serde_json::from_str(&run(&[&ping_pong, "1000", &steps.to_string()])?.stdout)?;
        anyhow::Ok(truth["elapsed_ns"].as_f64().context("no time")? / 2000.0)
    };
    let steps = 100_000.0 * (1e9 / USUAL_RATE - turn_ns(0)?) / (turn_ns(100_000)? - turn_ns(0)?);
    let loads = [
        Load {
            title: "sysbench threads",
            command: format!("sysbench threads --threads=8 --time={SECONDS} run"),
            confinement: "",
            rate: |said| {
                Some((
                    said.split_once("number of events:")?
                        .1
                        .split_whitespace()
                        .next()?
                        .parse()
                        .ok()?,
                    SECONDS,
                ))
            },
        },
        Load {
            title: "computing and switching, on one CPU with the recorder",
            command: format!("{ping_pong} {} {steps:.0}", SECONDS * USUAL_RATE / 2.0),
            confinement: "taskset -c 0",
            rate: |said| {
                let ns =
                    serde_json::from_str::<serde_json::Value>(said).ok()?["elapsed_ns"].as_f64()?;
                Some((1e9 / ns, ns / 1e9))
            },
        },
    ];
    loads.iter().try_for_each(|load| compare(setup, load))
}

fn compare(setup: &mut Setup, load: &Load) -> Result<()> {
    let holdup = format!("{} record -o data -p", setup.holdup);
    let recorders =
        ["sleep", "perf record -o data -e cs -c 1 -g -p", "/usr/sbin/offcputime -p", &holdup];
    let (mut rates, mut switching) = (<[Vec<f64>; 4]>::default(), Vec::new());
    for _ in 0..ROUNDS {
        for (recorder, rates) in recorders.iter().zip(&mut rates) {
            let (confinement, command) = (load.confinement, words(&load.command).join(" "));
            let mut work = Process::start(
                &format!("read x; exec {confinement} {command}"),
                File::create("work")?.into(),
            )?;
            let pid = work.0.id();
            let recorder = Process::start(
                &format!("exec {confinement} {recorder} {pid} 2>recorder"),
                Stdio::null(),
            )?;
            sleep(HEAD_START);
            work.0.wait()?;
            let (rate, seconds) = (load.rate)(&fs::read_to_string("work")?)
                .context("the workload printed no result")?;
            switching.extend(
                numbers_before(&recorder.interrupt()?, " switches").pop().map(|it| it / seconds),
            );
            rates.push(rate);
        }
    }
    let lost = |rates_with: &Vec<f64>| {
        estimate(
            rates_with
                .iter()
                .zip(&rates[0])
                .map(|(with, without)| 100.0 * (1.0 - with / without))
                .collect(),
        )
    };
    let [perf, offcputime, own] = [&rates[1], &rates[2], &rates[3]].map(lost);
    let cpus =
        if load.confinement.is_empty() { std::thread::available_parallelism()?.get() } else { 1 };
    let switching = median(switching) / cpus as f64;
    println!("\n{}: {switching:.0} switches a second on each CPU, {ROUNDS} rounds", load.title);
    println!("        holdup takes {:.1} ± {:.1}% of its throughput", own.0, own.1);
    // A tenth over the rate is as near as a workload can be set.
    let bound = (switching <= USUAL_RATE * 1.1).then_some(("the bound of", (USUAL_LOSS, 0.0)));
    for (name, (other, error)) in
        [("perf's", perf), ("offcputime's", offcputime)].into_iter().chain(bound)
    {
        let what = format_args!("less than {name} {other:.1} ± {error:.1}%");
        if (own.0 - other).abs() < 2.0 * own.1.hypot(error) {
            println!("unsure  {what}: the two are within the noise");
        } else {
            setup.target(own.0 < other, what);
        }
    }
    Ok(())
}
