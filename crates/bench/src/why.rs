//! How `why` fares on a long trace.

use anyhow::{Context, Result};

use crate::Setup;
use crate::overhead::median;
use crate::process::{numbers_before, run};

const ROUNDS: usize = 5;

pub fn measure(setup: &mut Setup) -> Result<()> {
    let (holdup, program) = (setup.holdup.clone(), setup.workload("ping_pong"));
    println!("\nwhy on a stored trace");
    let mut costs = Vec::new();
    for turns in ["250000", "2500000"] {
        let said = run(&[&holdup, "record", "--", &program, turns])?.stderr;
        let switches = numbers_before(&said, " switches").pop().context("no count of switches")?;
        let cost = |command| {
            let runs =
                (0..ROUNDS).map(|_| run(&[&holdup, command]).map(|it| (it.wall_s, it.peak_mb)));
            runs.collect::<Result<(_, _)>>().map(|(seconds, mb)| (median(seconds), median(mb)))
        };
        let ((seconds, mb), (summary, _)) = (cost("why")?, cost("summary")?);
        let (rate, ratio) = (switches / seconds / 1e6, seconds / summary);
        let what = format_args!(
            "{switches} switches: {rate:.1} million a second in {mb:.0} MB, {ratio:.2}× summary's time (2 million, for both)"
        );
        setup.target(rate.min(rate * ratio) >= 2.0, what);
        costs.push((seconds, mb));
    }
    let (time, memory) = (costs[1].0 / costs[0].0, costs[1].1 / costs[0].1);
    let what = format_args!(
        "ten times the trace: {time:.1}× the time (at most 12) and {memory:.1}× the memory (at most 2)"
    );
    setup.target(time <= 12.0 && memory <= 2.0, what);
    Ok(())
}
