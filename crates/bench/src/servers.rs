//! What each recorder costs real servers, once it is warm.
//!
//! The machine's speed drifts from second to second. So two like servers take turns for a tenth of
//! a second each, one of them with the recorder. Then it goes to the other.

use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;

use crate::loaded::{NAMES, Server, cpu_ns};
use crate::overhead::estimate;
use crate::process::Process;
use crate::throughput::HEAD_START;
use crate::{Setup, runs};

const TURN: Duration = Duration::from_millis(100);
const WARMING: Duration = Duration::from_millis(1500);
/// In percent.
const MOST_LOST: f64 = 2.0;

/// In percent: the work lost, the server's added CPU time for a request, the recorder's, and both.
type Costs = [(f64, f64); 4];

pub fn measure(setup: &mut Setup) -> Result<()> {
    NAMES.into_iter().try_for_each(|name| {
        compare([&Server::start(name, setup)?, &Server::start(name, setup)?], setup)
    })
}

/// Requests a second, and the server's and the recorder's CPU time for each.
fn turn(server: &Server, recorder: Option<&Process>) -> Result<[f64; 3]> {
    let pids = [server.pids()?, Vec::from_iter(recorder.map(|it| it.0.id()))];
    let before = pids.each_ref().map(|it| cpu_ns(it));
    // Otherwise it would catch up in the other's turn.
    recorder.iter().try_for_each(|it| it.signal(Signal::SIGCONT))?;
    let (requests, seconds) = server.run_for(TURN)?;
    recorder.iter().try_for_each(|it| it.signal(Signal::SIGSTOP))?;
    let [own, recorders] = [0, 1].map(|at| (cpu_ns(&pids[at]) - before[at]) / requests);
    Ok([requests / seconds, own, recorders])
}

/// `command` ends in the option that takes pids.
pub fn warm(command: &str, server: &Server) -> Result<Process> {
    let pids = Vec::from_iter(server.pids()?.iter().map(u32::to_string)).join(",");
    let recorder = Process::start(&format!("exec {command} {pids} 2>recorder"), Stdio::null())?;
    sleep(HEAD_START);
    server.run_for(WARMING).map(|_| recorder)
}

fn costs(command: &str, [recorded, other]: [&Server; 2]) -> Result<Costs> {
    let (mut recorder, mut shares) = (warm(command, recorded)?, Vec::new());
    ensure!(recorder.0.try_wait()?.is_none(), "{command} has ended");
    for _ in 0..runs(60) {
        let ([rate, ns, recorder_ns], [usual_rate, usual_ns, _]) =
            (turn(recorded, Some(&recorder))?, turn(other, None)?);
        let (added, own) = (ns / usual_ns - 1.0, recorder_ns / usual_ns);
        shares.push([1.0 - rate / usual_rate, added, own, added + own]);
    }
    recorder.signal(Signal::SIGCONT)?;
    recorder.interrupt()?;
    Ok([0, 1, 2, 3].map(|at| estimate(shares.iter().map(|it| 100.0 * it[at]).collect())))
}

fn compare([one, other]: [&Server; 2], setup: &mut Setup) -> Result<()> {
    let holdup = format!("{} record -o data -p", setup.holdup);
    let frugal = format!("{} record --budget 1 -o data -p", setup.holdup);
    let mut recorders = vec![
        ("holdup --budget 1", &*frugal),
        ("holdup", &*holdup),
        ("perf", "perf record -N -B -o data -e cs -c 1 -g -p"),
    ];
    // It follows one process.
    recorders.extend((one.pids()?.len() == 1).then_some(("offcputime", "/usr/sbin/offcputime -p")));
    let [rate, ns, _] = turn(one, None)?;
    println!("\n{}: {rate:.0} requests a second, {ns:.0} ns of CPU each", one.name);
    println!("{:<20}{:>16}{:>16}{:>16}", "in %", "work lost", "server's CPU", "recorder's CPU");
    let mut rows = Vec::new();
    for (name, command) in recorders {
        let (a, b) = (costs(command, [one, other])?, costs(command, [other, one])?);
        let row: Costs =
            std::array::from_fn(|at| ((a[at].0 + b[at].0) / 2.0, a[at].1.hypot(b[at].1) / 2.0));
        let [lost, server, own, _] = row.map(|(value, error)| format!("{value:.1} ± {error:.1}"));
        println!("{name:<20}{lost:>16}{server:>16}{own:>16}");
        rows.push((name, [("work lost", row[0]), ("CPU time added", row[3])]));
    }
    let (lost, error) = rows.remove(0).1[0].1;
    judge(
        setup,
        (lost - MOST_LOST, error),
        format!("work lost with --budget 1: at most {MOST_LOST}%"),
    );
    for (peer, theirs) in &rows[1..] {
        let share = if *peer == "perf" { 0.5 } else { 1.0 };
        let (lost, error) = rows[0].1[0].1;
        let measure = usize::from(lost < 2.0 * error);
        let ((what, own), (_, other)) = (rows[0].1[measure], theirs[measure]);
        let (gap, what) = (own.0 - share * other.0, format!("{what}: at most {share}× {peer}'s"));
        judge(setup, (gap, own.1.hypot(share * other.1)), what);
    }
    Ok(())
}

/// `excess` is over the target, with its error.
fn judge(setup: &mut Setup, (excess, error): (f64, f64), what: String) {
    if excess.abs() < 2.0 * error {
        println!("unsure  {what}: it is within the noise of that");
    } else {
        setup.target(excess <= 0.0, format_args!("{what}"));
    }
}
