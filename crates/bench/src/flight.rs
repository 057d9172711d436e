//! The flight recorder, waiting ten minutes for one stall.

use anyhow::{Context, Result};

use crate::Setup;
use crate::process::{run, words};

pub fn check(setup: &mut Setup) -> Result<()> {
    let holdup = setup.holdup.clone();
    let fly = |ms: &str| {
        run(&words(&format!(
            "{holdup} record --last 5s --trigger 150ms {} {ms}",
            setup.workload("stall")
        )))
    };
    let (short, long) = (fly("60000 0")?, fly("420000 180000")?);
    let written: Vec<_> = long.stderr.lines().filter(|line| line.contains(" waited ")).collect();
    let path = written
        .last()
        .and_then(|line| line.split(": ").nth(1)?.strip_prefix("wrote "))
        .context("nothing was caught")?;
    let summary = run(&[&holdup, "summary", "-i", path])?.stdout;
    println!("\n{}\n{summary}", long.stderr);
    let what = format_args!(
        "{} trace in ten minutes, for {:.1} s of CPU time, in {:.0} MB ({:.0} MB for one minute)",
        written.len(),
        long.cpu_s,
        long.peak_mb,
        short.peak_mb
    );
    setup.target(
        written.len() == 1
            && summary.contains("held by  flush_cache")
            && long.peak_mb < 1.2 * short.peak_mb,
        what,
    );
    Ok(())
}
