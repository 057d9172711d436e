//! What tracing functions costs a thread, beside `perf ftrace`. It needs a function tracer.

use anyhow::{Context, Result};

use crate::Setup;
use crate::overhead::median;
use crate::process::{numbers_before, run, words};

const ROUNDS: usize = 3;
const READS: f64 = 30_000.0;
const FUNCTIONS: &str = "-T ksys_read -T vfs_read -T ksys_write -T vfs_write";

pub fn measure(setup: &mut Setup) -> Result<()> {
    let copy = format!("dd if=/dev/zero of=/dev/null bs=1 count={READS}");
    let holdup = setup.holdup.clone();
    for tracer in ["function_graph", "function"] {
        let traced = |tool: &str| format!("{tool} ftrace -t {tracer} {FUNCTIONS} -- {copy}");
        let (commands, mut rows) =
            ([copy.clone(), traced("perf"), traced(&holdup)], <[(Vec<_>, Vec<_>); 3]>::default());
        for _ in 0..ROUNDS {
            for (command, (seconds, missing)) in commands.iter().zip(&mut rows) {
                let measured = run(&words(command))?;
                seconds.push(
                    numbers_before(&measured.stderr, " s,").pop().context("dd gave no time")?,
                );
                let seen =
                    ["vfs_read()", "vfs_read <-"].map(|it| measured.stdout.matches(it).count());
                missing.push((READS - (seen[0] + seen[1]) as f64).max(0.0));
            }
        }
        let [(alone, _), perf, own] =
            rows.map(|(seconds, missing)| (median(seconds), median(missing)));
        let what = format_args!(
            "{tracer}: the thread takes {:.1}× its time and {} of {READS} reads are missing (perf: {:.1}× and {})",
            own.0 / alone,
            own.1,
            perf.0 / alone,
            perf.1
        );
        setup.target(own.0 <= perf.0 && own.1 <= perf.1, what);
    }
    Ok(())
}
