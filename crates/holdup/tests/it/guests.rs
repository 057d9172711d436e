//! Runs these tests again under QEMU on Debian's kernels, with those that record a whole machine.

use std::path::Path;

use crate::support::{Bench, cannot_run};
use crate::workloads::{build, workload};

/// Parts of tests' names. The rest need more speed than an emulator has, or no kernel at all.
const IN_GUESTS: [&str; 11] = [
    "machine::",
    "attach::",
    "traps::",
    "stacks::hard_frames",
    "stacks::a_timer",
    "counts::each_threads",
    "counts::every_switch",
    "causes::each_way",
    "locks::a_waiter",
    "command::stdio",
    "doctor::this_machine",
];
const WORKLOADS: [&str; 9] = [
    "stuck.c",
    "spawner.c",
    "traps.c",
    "frames.c",
    "counts.c",
    "ping_pong.c",
    "causes.c",
    "starved.c",
    "ledger.c",
];

pub fn is_guest() -> bool {
    std::env::var_os("HOLDUP_GUEST").is_some()
}

fn run_in_guest(series: &str) {
    let bench = Bench::new();
    // Compiling is far quicker out here.
    WORKLOADS.map(workload);
    [&["-m32"][..], &["-static", "-DMUSL"]].map(|flags| build("ledger.c", flags));
    let (root, tests) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), std::env::current_exe().unwrap());
    let mut command = bench.command(root.join("scripts/guest-run").to_str().unwrap(), &[series]);
    command
        .arg(tests)
        .args(["--include-ignored", "--test-threads=1", "--skip", "ten_thousand"])
        .args(IN_GUESTS);
    command.current_dir(root).envs([
        ("HOLDUP_GUEST", "1"),
        ("GUEST_ENV", "HOLDUP_GUEST"),
        ("GUEST_TIMEOUT", "600"),
    ]);
    let outcome = crate::support::Outcome::from(command.output().unwrap());
    if outcome.stderr.contains("apt lists no") {
        return cannot_run(&format!("this distribution has no Linux {series} to boot"));
    }
    outcome.ok().prints("test machine::").prints("test result: ok");
}

#[test]
fn linux_6_1() {
    run_in_guest("6.1");
}

#[test]
fn linux_6_12() {
    run_in_guest("6.12");
}
