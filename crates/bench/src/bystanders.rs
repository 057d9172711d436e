//! What a recording costs the tasks that are not in it.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::Setup;
use crate::overhead::{PERF_CS, median};
use crate::process::{run, words};

const ROUNDS: usize = 15;
const MOST_NS: f64 = 100.0;

pub fn measure(setup: &mut Setup) -> Result<()> {
    let program = setup.workload("ping_pong");
    let switch_ns = |recorder: &[&str]| {
        let truth: Value =
            serde_json::from_str(&run(&[recorder, &[&program, "50000"]].concat())?.stdout)?;
        truth["elapsed_ns"]
            .as_f64()
            .zip(truth["switches"].as_f64())
            .map(|(ns, count)| ns / count)
            .context("no result")
    };
    let (mut beside, mut under_perf) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let alone = switch_ns(&[])?;
        let mut holdup = Command::new(&setup.holdup);
        holdup
            .args(["record", "-q", "-o", "data", "sh", "-c", "echo; exec cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut holdup = holdup.spawn()?;
        BufReader::new(holdup.stdout.take().context("no pipe")?).lines().next();
        beside.push(switch_ns(&[])? - alone);
        holdup.wait()?;
        under_perf.push(switch_ns(&words(PERF_CS))? - alone);
    }
    let (ours, theirs) = (median(beside), median(under_perf));
    println!("\nping-pong beside a recording of something else ({ROUNDS} rounds)");
    let what = format_args!(
        "{ours:.0} ns a switch, {:.3}× the {theirs:.0} ns that perf adds to recorded ones (at most {MOST_NS} ns, and 0.1×)",
        ours / theirs
    );
    setup.target(ours <= MOST_NS.min(theirs / 10.0), what);
    Ok(())
}
