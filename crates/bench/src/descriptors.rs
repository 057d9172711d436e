//! What naming a sleep's pipe or socket costs: in time for each switch, and in the recorder's memory.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::Setup;
use crate::overhead::estimate;
use crate::process::run;

const ROUNDS: usize = 15;
const WAYS: [&str; 3] = ["semaphore", "pipe", "tcp"];

/// `HOLDUP_BEFORE` can name a holdup that does not name descriptors, to compare with.
pub fn measure(setup: &mut Setup) -> Result<()> {
    let (program, before) = (setup.workload("relay"), std::env::var("HOLDUP_BEFORE").ok());
    let record = |holdup: &str, way, rounds| {
        run(&[holdup, "record", "-o", "data", "--", &program, way, rounds])
    };
    let per_switch = |stdout: String| {
        let truth: Value = serde_json::from_str(&stdout)?;
        let ns = truth["elapsed_ns"].as_f64().zip(truth["switches"].as_f64()).map(|it| it.0 / it.1);
        ns.context("the workload printed no result")
    };
    for (way, most_ns) in WAYS.into_iter().zip([None, Some(100.0), Some(100.0)]) {
        let (mut added, mut more) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let own = per_switch(record(&setup.holdup, way, "100000")?.stdout)?;
            added.push(own - per_switch(run(&[&program, way, "100000"])?.stdout)?);
            if let Some(before) = &before {
                more.push(own - per_switch(record(before, way, "100000")?.stdout)?);
            }
        }
        let (ns, error) = estimate(added);
        println!("{way}: recording adds {ns:.0} ± {error:.0} ns to a switch");
        if before.is_some() {
            let (ns, error) = estimate(more);
            // Without a descriptor, no difference may stand out from the noise.
            let most_ns = most_ns.unwrap_or(2.0 * error);
            setup.target(
                ns <= most_ns,
                format_args!(
                    "{ns:.0} ± {error:.0} ns more than without names (at most {most_ns:.0})"
                ),
            );
        }
    }
    let [few, many] = ["100000", "1000000"]
        .map(|it| record(&setup.holdup, "connections", it).map(|it| it.peak_mb));
    let (few, many) = (few?, many?);
    setup.target(
        many <= few * 1.05,
        format_args!("the recorder takes {few:.0} MB for 100,000 connections and {many:.0} MB for a million (no more)"),
    );
    Ok(())
}
