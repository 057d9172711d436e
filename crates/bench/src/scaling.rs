//! How soon the answer comes, and how time and memory grow.

use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};

use crate::overhead::{PERF_FULL, PERF_REPORT, median};
use crate::process::{numbers_before, run, time, words};
use crate::{DB_READ, Setup};

const ROUNDS: usize = 3;

pub fn measure(setup: &mut Setup) -> Result<()> {
    println!("\nfrom the end of 10 s of db_bench to the answer");
    let script =
        format!("{} --duration=10 >/dev/null 2>&1; date '+%s.%N ended'", words(DB_READ).join(" "));
    let lag = |recorder: &[&str]| {
        let said = run(&[recorder, &["sh", "-c", &script]].concat())?.stdout;
        anyhow::Ok(
            UNIX_EPOCH.elapsed()?.as_secs_f64()
                - numbers_before(&said, " ended").pop().context("no time")?,
        )
    };
    let own = median((0..ROUNDS).map(|_| lag(&[&setup.holdup, "--"])).collect::<Result<_>>()?);
    let summary: serde_json::Value =
        serde_json::from_str(&run(&[&setup.holdup, "summary", "--json"])?.stdout)?;
    let bytes = std::fs::metadata("holdup.trace")?.len() as f64
        / summary["switches"].as_f64().context("no count")?;
    setup.target(
        bytes <= 12.0,
        format_args!("its trace has {bytes:.1} bytes a switch (at most 12)"),
    );
    let perf = lag(&words(PERF_FULL))? + time(&words(PERF_REPORT))?;
    setup.target(
        own <= 0.5 && perf >= 10.0 * own,
        format_args!(
            "{own:.2} s (at most 0.5), {:.0}× sooner than perf's {perf:.1} s (at least 10)",
            perf / own
        ),
    );

    println!("\nten times as much: recording, and then the summary");
    let (holdup, extremes, ping_pong) =
        (setup.holdup.clone(), setup.workload("extremes"), setup.workload("ping_pong"));
    for (what, command, few) in [
        ("turns", vec![&*ping_pong], 250_000),
        ("threads", vec![&extremes, "threads"], 2000),
        ("locks", vec![&extremes, "locks"], 5000),
        ("locks", vec![&extremes, "locks"], 100_000),
    ] {
        let cost = |times: u64| {
            let recorded =
                run(
                    &[&[&holdup[..], "record", "--"], &command[..], &[&times.to_string()]].concat()
                )?;
            let reads =
                (0..ROUNDS).map(|_| run(&[&holdup, "summary"]).map(|it| (it.wall_s, it.peak_mb)));
            let (seconds, mb): (Vec<_>, Vec<_>) = reads.collect::<Result<_>>()?;
            anyhow::Ok([recorded.cpu_s, median(seconds), recorded.peak_mb, median(mb)])
        };
        let (small, large) = (cost(few)?, cost(10 * few)?);
        let [cpu, read, memory, read_memory] = [0, 1, 2, 3].map(|it| large[it] / small[it]);
        let is_turns = what == "turns";
        let is_flat = !is_turns || memory.max(read_memory) <= 1.2;
        let what = format_args!(
            "{few} {what} and ten times that: {cpu:.1}× the recorder's CPU in {:.0} and {:.0} MB; {read:.1}× the time to read ({:.2} s) in {:.0} and {:.0} MB",
            small[2], large[2], large[1], small[3], large[3]
        );
        setup.target(cpu <= 13.0 && read <= if is_turns { 12.0 } else { 13.0 } && is_flat, what);
    }
    Ok(())
}
