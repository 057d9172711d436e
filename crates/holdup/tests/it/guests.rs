//! Runs these tests again under QEMU on Debian's kernels, with those that record a whole machine.

use std::path::Path;
use std::process::Command;

use crate::support::{Bench, Outcome, cannot_run};
use crate::workloads::{build, go_builds, java_classes, workload};

/// Parts of the names of tests that only a guest can run, or that differ most between kernels. Each
/// of them has its own kernel. `make verify` runs it on the others too.
const ON_6_1: &[&str] = &[
    "attach::blocked",
    "attach::no_thread_or_child",
    "budget::every_long_wait",
    "causes::each_way",
    "ftrace::known_sleeps",
    "ftrace::the_functions",
    "kernel_locks::a_global",
    "kernel_locks::hold",
    "machine::a_cgroup",
    "machine::timehist",
    "measured::requests_on_both",
    "objects::each_kind",
    "stacks::hard_frames",
    "systems::what_linux_5_15",
];
const ON_6_12: &[&str] = &[
    "file_locks::a_holder_that_exits",
    "ftrace::a_pid",
    "ftrace::known_sleeps",
    "ftrace::someone_elses",
    "goroutines::goroutines_that_were_stuck",
    "machine::a_cpu_quota",
    "machine::only_the_chosen",
    "machine::the_whole",
    "serve::the_page_has_the_last_minute",
    "stacks::hard_frames",
];
/// From Linux 7 on a hook can be preempted. The rest of these need some guest, and any will do.
const PREEMPTIBLE: &[&str] = &[
    "attach::no_birth",
    "measured::requests_on_both",
    "packaging::the_unit",
    "languages::javas_frames_have_names_with_large_pages",
];
/// For `make verify`. The rest need more speed than an emulator has, or no kernel at all.
const THOROUGH: &[&str] = &[
    "machine::",
    "attach::",
    "ftrace::",
    "kernel_locks::",
    "traps::",
    "objects::",
    "file_locks::a_holder",
    "file_locks::two_processes",
    "stalemates::",
    "deadlocks::a_relock",
    "systems::an_idle",
    "systems::a_cpu",
    "systems::debians",
    "stacks::a_timer",
    "counts::each_threads",
    "counts::every_switch",
    "command::stdio",
    "doctor::this_machine",
];
const REAL_TIME: &[&str] = &[
    "kernel_locks::a_global",
    "attach::blocked",
    "causes::each_way",
    "objects::each_kind",
    "budget::every_long_wait",
];
/// For two guests of `make test-arm64`, which has a compiler for C alone.
pub const ON_ARM64: [&[&str]; 2] = [
    &[
        "attach::blocked",
        "causes::each_way",
        "deadlocks::a_relock",
        "hold::a_class",
        "stalemates::each_is",
        "measured::requests_on_both",
        "objects::each_kind",
        "path::a_pipelines_path",
    ],
    &[
        "budget::every_long_wait",
        "counts::each_threads",
        "file_locks::two_processes",
        "ftrace::known_sleeps",
        "kernel_locks::a_global",
        "machine::a_cgroup",
        "stacks::a_timer",
        "stacks::hard_frames",
        "traps::a_vfork",
        "traps::exec_from",
    ],
];
const WORKLOADS: [&str; 18] = [
    "births.c",
    "idle_ring.c",
    "hectic.c",
    "objects.c",
    "file_locks.c",
    "stalemates.c",
    "naps.c",
    "crowds.c",
    "hangs.c",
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

/// The bench of a test that records or changes the whole machine.
pub fn guest() -> Bench {
    assert!(is_guest(), "this test affects the whole machine, so it runs only through `guests::`");
    Bench::new()
}

/// The names of this program's tests.
fn list(options: &[&str]) -> Vec<String> {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let listed = Outcome::from(command.arg("--list").args(options).output().unwrap()).ok().stdout;
    listed.lines().filter_map(|it| it.strip_suffix(": test")).map(String::from).collect()
}

/// A filter that matches nothing would pass in silence.
#[test]
fn each_name_here_is_of_a_test_and_each_test_that_needs_a_guest_is_named() {
    let (tests, names) = (
        list(&[]),
        [ON_6_1, ON_6_12, PREEMPTIBLE, THOROUGH, REAL_TIME, ON_ARM64[0], ON_ARM64[1]].concat(),
    );
    for name in &names {
        assert!(tests.iter().any(|it| it.contains(name)), "no test is called {name}");
    }
    let run_by_make = ["cases::store_anew", "diff::", "harm::", "guests::", "arm64::"];
    for test in list(&["--ignored"]) {
        assert!(
            names.iter().chain(&run_by_make).any(|it| test.contains(it)),
            "nothing runs {test}"
        );
    }
}

#[test]
fn debians_6_1_6_12_and_newest_kernels() {
    in_guests(&[
        &[Guest { series: "6.1", tests: ON_6_1 }],
        &[Guest { series: "6.12", tests: ON_6_12 }, Guest { series: "7", tests: PREEMPTIBLE }],
    ]);
}

#[test]
#[ignore = "is part of `make verify`"]
fn the_rest_on_linux_6_1() {
    in_two_guests("6.1", &[ON_6_12, THOROUGH].concat(), ON_6_1);
}

#[test]
#[ignore = "is part of `make verify`"]
fn the_rest_on_linux_6_12() {
    in_two_guests("6.12", &[ON_6_1, THOROUGH].concat(), ON_6_12);
}

#[test]
#[ignore = "is part of `make verify`"]
fn the_rest_on_linux_7() {
    in_two_guests("7", &[ON_6_1, ON_6_12].concat(), PREEMPTIBLE);
}

#[test]
#[ignore = "is part of `make verify`"]
fn a_real_time_kernel() {
    in_two_guests("6.1-rt", REAL_TIME, &[]);
}

pub struct Guest<'a> {
    pub series: &'static str,
    pub tests: &'a [&'a str],
}

/// Deals the wanted tests out to two guests, but for those that `make test` runs on that kernel.
fn in_two_guests(series: &'static str, wanted: &[&str], done: &[&str]) {
    let all = list(wanted);
    let left =
        all.iter().map(String::as_str).filter(|it| !done.iter().any(|name| it.contains(name)));
    let [even, odd] = [0, 1].map(|first| Vec::from_iter(left.clone().skip(first).step_by(2)));
    in_guests(&[&[Guest { series, tests: &even }], &[Guest { series, tests: &odd }]]);
}

/// A guest takes minutes and one CPU, so the queues run at once.
fn in_guests(queues: &[&[Guest]]) {
    let _machine = Bench::new();
    // Compiling is far quicker out here.
    WORKLOADS.into_iter().for_each(|file| drop(workload(file)));
    go_builds("goroutines.go");
    java_classes("Nested.java");
    if crate::workloads::HAS_32_BITS {
        build("ledger.c", &["-m32"]);
        build("launcher.c", &["-m32"]);
    }
    build("ledger.c", &["-static", "-DMUSL"]);
    let outcomes = std::thread::scope(|threads| {
        let run = |queue: &[Guest]| {
            Vec::from_iter(queue.iter().map(|it| boot(it, &std::env::current_exe().unwrap())))
        };
        let queues = Vec::from_iter(queues.iter().map(|it| threads.spawn(move || run(it))));
        Vec::from_iter(queues.into_iter().flat_map(|it| it.join().unwrap()))
    });
    for (Guest { series, .. }, outcome) in queues.iter().copied().flatten().zip(outcomes) {
        if outcome.stderr.contains("apt lists no") {
            cannot_run(&format!("this distribution has no Linux {series} to boot"));
        } else {
            outcome.ok().prints(" ... ok").prints("test result: ok");
        }
    }
}

/// `program` has these tests, for the guest's CPU.
pub fn boot(Guest { series, tests }: &Guest, program: &Path) -> Outcome {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut command = Command::new(root.join("scripts/guest-run"));
    command.arg(series).arg(program).current_dir(root);
    command.args(["--include-ignored", "--test-threads=1", "--skip", "ten_thousand"]).args(*tests);
    command.envs([("HOLDUP_GUEST", "1"), ("GUEST_ENV", "HOLDUP_GUEST"), ("GUEST_TIMEOUT", "1800")]);
    command.output().unwrap().into()
}
