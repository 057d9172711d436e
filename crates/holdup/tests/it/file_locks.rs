//! `flock`, POSIX and open-file locks, blocked on and tried for.

use serde_json::Value;

use crate::support::{Bench, Json, assert_close};
use crate::workloads::workload;

const STYLES: [&str; 3] = ["flock", "posix", "ofd"];

#[track_caller]
fn ledger_lock(bench: &Bench, style: &str) -> Value {
    let [lock] = &bench.user_locks(&["--type", style])[..] else {
        panic!("not one lock of type {style}")
    };
    assert_eq!(lock["name"], bench.path("ledger.lock").to_str().unwrap());
    assert_eq!(lock["owners"][0]["comm"], "compactor", "{lock}");
    lock.clone()
}

#[test]
fn each_style_has_its_waiter_its_holder_and_what_that_did() {
    let bench = Bench::new();
    for (style, mode) in STYLES.into_iter().flat_map(|it| [(it, "block"), (it, "try")]) {
        let truth = bench.record(&[&workload("file_locks.c"), style, mode]).lines().remove(0);
        let lock = ledger_lock(&bench, style);
        let waits = 5..=5 + truth.number("stalls");
        assert!(waits.contains(&lock.number("waits")), "{style} {mode}: {truth} {lock}");
        assert_close(lock.number("wait_ns"), truth.number("wait_ns"), 5);
        let holder = &lock["holders"][0];
        assert!(
            lock["waiters"][0]["site"].has("post") && holder["site"].has("compact"),
            "{style} {mode}: {lock}"
        );
        assert!(holder["activity"][0]["stack"].has("upload"), "{holder}");
        assert!(
            holder.number("caused_ns") > lock.number("wait_ns") * 8 / 10,
            "{style} {mode}: {lock}"
        );
        let finding = &bench.json(&["summary"])["findings"][0];
        assert_eq!(
            [&finding["object"]["kind"], &finding["pattern"]],
            ["file_lock", "sleep_under_lock"]
        );
    }
}

#[test]
fn a_holder_that_exits_is_named_and_a_sleep_with_no_second_try_is_no_wait() {
    let bench = Bench::new();
    bench.record(&[&workload("file_locks.c"), "flock", "exit"]);
    assert!(ledger_lock(&bench, "flock")["holders"][0]["activity"][0]["stack"].has("upload"));
    bench.record(&[&workload("file_locks.c"), "flock", "skip"]);
    assert_eq!(bench.user_locks(&[]), [] as [Value; 0]);
}

#[test]
fn a_long_hold_has_its_holder_too() {
    let bench = Bench::new();
    bench.record(&[&workload("file_locks.c"), "flock", "long"]);
    let lock = ledger_lock(&bench, "flock");
    assert!(lock["holders"][0]["site"].has("compact"), "{lock}");
    assert_close(lock["holders"][0].number("caused_ns"), lock.number("wait_ns"), 5);
}

#[test]
fn a_holder_outside_the_recording_or_from_before_it_is_named() {
    let bench = Bench::new();
    for (style, mode) in [("flock", "block"), ("posix", "try")] {
        bench
            .holdup(&["record", "--no-inherit", "--", &workload("file_locks.c"), style, mode])
            .ok();
        ledger_lock(&bench, style);
        bench.holdup(&["summary"]).ok().prints("not recorded: add it, as in `holdup -p");
    }
    for style in STYLES {
        let mut program = bench.start(&workload("file_locks.c"), &[style, "keep"]);
        let holder = program.stdout_line();
        for scope in [&[][..], &["--no-inherit"]] {
            bench.holdup(&[&["record", "-d", "0.6", "-p", &program.pid()], scope].concat()).ok();
            assert_eq!(ledger_lock(&bench, style)["owners"][0]["pid"].to_string(), holder);
            assert_eq!(bench.json(&["summary"])["findings"][0]["kind"], "lock");
        }
    }
}

#[test]
fn two_processes_that_cross_their_locks_are_a_deadlock() {
    let bench = Bench::new();
    // The kernel refuses a POSIX lock that would close a cycle.
    for style in ["flock", "ofd"] {
        let program = bench.serve(&[&workload("file_locks.c"), style, "cross"]);
        bench.holdup(&["record", "-d", "0.8", "-p", &program.pid()]).ok();
        let deadlock = &bench.json(&["why"])["deadlocks"][0];
        assert_eq!(
            (&deadlock["kind"], deadlock.list("locks").len()),
            (&"stalemate".into(), 2),
            "{deadlock}"
        );
        let waits = deadlock.list("waits");
        assert_eq!(
            [&waits[0]["owner"]["pid"], &waits[1]["owner"]["pid"]],
            [&waits[1]["pid"], &waits[0]["pid"]]
        );
    }
}
