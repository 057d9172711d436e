//! What a switch costs a Python or Java thread that is 20 frames deep, beside perf.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::Setup;
use crate::overhead::{PERF_CS, estimate};
use crate::process::{run, words};

const ROUNDS: usize = 7;
const MOST_MB: f64 = 200.0;

pub fn measure(setup: &mut Setup) -> Result<()> {
    let (script, source) = (setup.workload("nested.py"), setup.workload("Nested.java"));
    run(&["javac", "-d", ".", &source])?;
    let programs =
        [("Python", ["/usr/bin/python3", &script], 1.0), ("Java", ["java", "Nested"], 0.5)];
    for (language, program, most) in programs {
        let mut peak_mb: f64 = 0.0;
        let mut per_switch = |recorder: &[&str]| {
            let outcome =
                run(&[recorder, &["taskset", "-c", "0"], &program, &["relay", "40000"]].concat())?;
            // Of holdup, or of the program if that is larger.
            peak_mb = peak_mb.max(if recorder.first() == Some(&&*setup.holdup) {
                outcome.peak_mb
            } else {
                0.0
            });
            let truth: Value = serde_json::from_str(&outcome.stdout)?;
            truth["switch_ns"].as_f64().context("the workload printed no result")
        };
        let (mut ours, mut perfs) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let bare = per_switch(&[])?;
            ours.push(per_switch(&[&setup.holdup, "record", "-o", "data", "--"])? - bare);
            perfs.push(per_switch(&words(PERF_CS))? - bare);
        }
        let ((ns, error), (perf_ns, perf_error)) = (estimate(ours), estimate(perfs));
        let ratio = ns / perf_ns;
        setup.target(
            ratio <= most,
            format_args!("{language}: a switch costs {ns:.0} ± {error:.0} ns more, and {perf_ns:.0} ± {perf_error:.0} under perf: {ratio:.2}× (at most {most})"),
        );
        setup.target(
            peak_mb <= MOST_MB,
            format_args!("{language}: the recorder takes at most {peak_mb:.0} MB ({MOST_MB})"),
        );
    }
    Ok(())
}
