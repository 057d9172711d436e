//! What recording adds to a lock that nobody contends for.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::Setup;
use crate::overhead::median;
use crate::process::{run, words};

const ROUNDS: usize = 7;
/// Less than one atomic instruction, so no more than noise.
const NOTHING_NS: f64 = 1.0;

pub fn measure(setup: &mut Setup) -> Result<()> {
    let (program, holdup) = (setup.workload("uncontended"), setup.holdup.clone());
    let recorders = [
        String::new(),
        format!("{holdup} record -o data --"),
        format!("{holdup} record -o data --hold --"),
    ];
    let (mut costs, mut clocks) = ([const { Vec::new() }; 3], Vec::new());
    for _ in 0..ROUNDS {
        for (recorder, costs) in recorders.iter().zip(&mut costs) {
            let truth: Value =
                serde_json::from_str(&run(&[&words(recorder)[..], &[&program]].concat())?.stdout)?;
            costs.push(truth["lock_ns"].as_f64().context("the workload printed no result")?);
            clocks.extend(truth["clock_ns"].as_f64());
        }
    }
    let ([alone, recorded, held], clock) = (costs.map(median), median(clocks));
    println!(
        "\nan uncontended lock and unlock take {alone:.1} ns, and two readings of the clock {clock:.1} ns"
    );
    setup.target(
        recorded - alone < NOTHING_NS,
        format_args!("recording adds {:.1} ns (nothing)", recorded - alone),
    );
    let allowed = (2.5 * clock).max(60.0);
    setup.target(
        held - alone <= allowed,
        format_args!("--hold adds {:.1} ns (at most {allowed:.0})", held - alone),
    );
    Ok(())
}
