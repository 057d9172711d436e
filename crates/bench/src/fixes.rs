//! Removes the cause that holdup names in real programs, and watches their throughput.

use anyhow::{Context, Result};

use crate::overhead::median;
use crate::process::{numbers_before, run, words};
use crate::{DB_READ, Setup};

const ROUNDS: usize = 5;

pub fn measure(setup: &mut Setup) -> Result<()> {
    let write = format!(
        "db_bench --db={} --benchmarks=fillrandom --threads=4 --duration=1 --compression_type=none",
        setup.workload("synced")
    );
    let python = format!("python3 {}", setup.workload("crunch.py"));
    let cases = [
        ("LRUCacheShard", DB_READ, ["--cache_numshardbits=0", "--cache_numshardbits=6"]),
        ("the disk", &write, ["--sync=1", "--sync=0"]),
        ("GIL", &python, ["threads", "processes"]),
    ];
    println!("\nthroughput, unrecorded, before and after a fix");
    for (cause, command, variants) in cases {
        let mut rates = [Vec::new(), Vec::new()];
        for side in (0..2 * ROUNDS).map(|turn| turn % 2) {
            let said = run(&[&words(command)[..], &[variants[side]]].concat())?.stdout;
            rates[side].push(numbers_before(&said, " ops/sec").pop().context("no throughput")?);
        }
        for variant in variants {
            run(&[&[&setup.holdup[..], "record", "--"], &words(command)[..], &[variant]].concat())?;
        }
        let diff = run(&[&setup.holdup, "diff"])?.stdout;
        let is_shown = diff.lines().any(|it| it.starts_with("better") && it.contains(cause));
        let [before, after] = rates.map(median);
        let what = format_args!(
            "{cause}: {before:.0} to {after:.0} a second, {:.2}×, and diff shows it: {is_shown}",
            after / before
        );
        setup.target(after > before && is_shown, what);
    }
    Ok(())
}
