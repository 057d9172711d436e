//! `holdup serve` for twenty minutes beside all that makes a recorder grow.

use std::fs;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;

use crate::overhead::median;
use crate::process::Process;
use crate::{Setup, runs};

const SETTLING_MINUTES: usize = 5;
/// From the first half of the rest to the second.
const MOST_GROWTH: f64 = 1.1;

pub fn check(setup: &mut Setup) -> Result<()> {
    let mut load = Process::start(&format!("exec {}", setup.workload("churn.sh")), Stdio::null())?;
    let script =
        format!("exec {} serve --listen 0 -o soak -p {} 2>recorder", setup.holdup, load.0.id());
    let holdup = Process::start(&script, Stdio::null())?;
    let (pid, mut rows) = (holdup.0.id() as i32, Vec::new());
    println!("\nminute  memory, MB  descriptors  snapshot, kB");
    for minute in 1..=runs(20) {
        sleep(Duration::from_secs(57));
        holdup.signal(Signal::SIGUSR1)?;
        sleep(Duration::from_secs(3));
        let process = procfs::process::Process::new(pid)?;
        let memory = process.status()?.rssanon.context("holdup has ended")? as f64 / 1e3;
        let (descriptors, snapshot) =
            (process.fd_count()? as f64, fs::metadata("soak")?.len() as f64 / 1e3);
        println!("{minute:>6}{memory:>12.1}{descriptors:>13}{snapshot:>14.0}");
        rows.extend((minute > SETTLING_MINUTES).then_some([memory, descriptors, snapshot]));
    }
    holdup.interrupt()?;
    load.0.wait()?;
    let halves: [_; 2] = rows.split_at(rows.len() / 2).into();
    for (at, what) in ["memory", "descriptors", "a snapshot's size"].into_iter().enumerate() {
        let [early, late] = halves.map(|rows| median(rows.iter().map(|it| it[at]).collect()));
        setup.target(
            late <= early * MOST_GROWTH,
            format_args!("{what}: {early:.0}, and later {late:.0}"),
        );
    }
    Ok(())
}
