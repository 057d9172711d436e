//! Runs these tests again under QEMU on Debian's kernels, with those that record a whole machine.

use std::path::Path;

use crate::support::{Bench, Outcome, cannot_run};
use crate::workloads::{build, workload};

/// Parts of tests' names. The rest need more speed than an emulator has, or no kernel at all.
const IN_GUESTS: &[&str] = &[
    "machine::",
    "attach::",
    "traps::",
    "stacks::hard_frames",
    "stacks::a_timer",
    "counts::each_threads",
    "counts::every_switch",
    "causes::each_way",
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
    "mmap_storm.c",
    "ledger.c",
];

pub fn is_guest() -> bool {
    std::env::var_os("HOLDUP_GUEST").is_some()
}

/// Both at once, since each takes minutes and one CPU.
#[test]
fn debians_6_1_and_6_12_kernels() {
    let bench = Bench::new();
    // Compiling is far quicker out here.
    WORKLOADS.into_iter().for_each(|file| drop(workload(file)));
    build("ledger.c", &["-m32"]);
    build("ledger.c", &["-static", "-DMUSL"]);
    let (root, tests) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), std::env::current_exe().unwrap());
    let guests = ["6.1", "6.12"].map(|series| {
        let mut command =
            bench.command(root.join("scripts/guest-run").to_str().unwrap(), &[series]);
        command
            .arg(&tests)
            .args(["--include-ignored", "--test-threads=1", "--skip", "ten_thousand"])
            .args(IN_GUESTS);
        command.current_dir(&root).envs([
            ("HOLDUP_GUEST", "1"),
            ("GUEST_ENV", "HOLDUP_GUEST"),
            ("GUEST_TIMEOUT", "600"),
        ]);
        (series, std::thread::spawn(move || Outcome::from(command.output().unwrap())))
    });
    for (series, outcome) in guests.map(|(series, guest)| (series, guest.join().unwrap())) {
        if outcome.stderr.contains("apt lists no") {
            cannot_run(&format!("this distribution has no Linux {series} to boot"));
        } else {
            println!("Linux {series}:{}", outcome.stdout);
            outcome.ok().prints("test machine::").prints("test result: ok");
        }
    }
}
