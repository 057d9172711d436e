//! How fast a large perf.data is read.

use anyhow::{Context, Result};

use crate::Setup;
use crate::overhead::median;
use crate::process::{numbers_before, run, time, words};

const ROUNDS: usize = 3;

/// Of the benchmark's own process alone, with the events of `perf sched record`.
const RECORD: &str = "perf record -o data -m 64M -e sched:sched_switch,sched:sched_waking,sched:sched_wakeup_new,\
                      sched:sched_migrate_task,sched:sched_stat_runtime";

pub fn measure(setup: &mut Setup) -> Result<()> {
    let program = setup.workload("ping_pong");
    for stacks in ["", "-g"] {
        let said =
            run(&[&words(RECORD)[..], &words(stacks), &["--", &program, "200000"]].concat())?
                .stderr
                .replace('(', " ");
        let events = numbers_before(&said, " samples").pop().context("perf counted no samples")?;
        println!(
            "\na perf.data of {events} events, {} stacks",
            if stacks.is_empty() { "without" } else { "with" }
        );
        for reader in ["sched timehist", "report --stdio"] {
            let seconds = |program: &str| {
                let command = [&[program][..], &words(reader), &["-i", "data"]].concat();
                (0..ROUNDS).map(|_| time(&command)).collect::<Result<_>>().map(median)
            };
            let (theirs, ours) = (seconds("perf")?, seconds(&setup.holdup)?);
            let what = format_args!(
                "{reader}: {ours:.2} s against perf's {theirs:.2} s, {:.1}× as fast (at least 3)",
                theirs / ours
            );
            setup.target(theirs >= 3.0 * ours, what);
        }
    }
    Ok(())
}
