//! The page for a long trace.

use anyhow::{Context, Result};

use crate::Setup;
use crate::process::{numbers_before, run};

const BROWSE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../export/page/test/browse.js");

pub fn measure(setup: &mut Setup) -> Result<()> {
    let (holdup, program) = (setup.holdup.clone(), setup.workload("ping_pong"));
    let said = run(&[&holdup, "record", "--", &program, "2500000"])?.stderr;
    let switches = numbers_before(&said, " switches").pop().context("no count of switches")?;
    println!("\nthe page for {switches} switches");
    let (written, page) = (run(&[&holdup, "export"])?, std::path::absolute("holdup.html")?);
    let (megabytes, said) = (
        page.metadata()?.len() as f64 / 1e6,
        run(&["node", BROWSE, "timed", &page.to_string_lossy()])?.stdout,
    );
    let slowest = [" ms to open", " ms to switch"]
        .iter()
        .flat_map(|it| numbers_before(&said, it))
        .sum::<f64>();
    let what = format_args!(
        "{megabytes:.1} MB (under 20), written in {:.1} s; {} (2 s together)",
        written.wall_s,
        said.trim()
    );
    setup.target(megabytes < 20.0 && slowest <= 2000.0, what);
    Ok(())
}
