//! The kernel's own locks, live.

use serde_json::Value;

use crate::guests::is_guest;
use crate::support::{Bench, Json, assert_close, words};
use crate::workloads::workload;

fn find<'a>(report: &'a Value, name: &str, kind: &str) -> &'a Value {
    let found = report.list("locks").iter().find(|it| it["name"] == name && it["type"] == kind);
    found.unwrap_or_else(|| panic!("no {kind} {name} in {report}"))
}

#[test]
fn mmap_lock_has_the_tracepoints_count_both_stacks_and_its_holders() {
    let bench = Bench::new();
    let perf = words("perf stat -x , -o counted -e lock:contention_end --");
    bench.record(&[&perf[..], &[&workload("mmap_storm.c"), "1000"]].concat());
    let counted =
        bench.shell("grep contention_end counted | cut -d, -f1").lines()[0].as_u64().unwrap();
    let report = bench.json(&["lock", "--comm", "mmap_storm"]);
    let waits = |it: &Value| {
        if it["space"] == "kernel" { it.number("waits") } else { it.number("futex_hash_waits") }
    };
    let found: u64 = report.list("locks").iter().map(waits).sum();
    // perf counts from exec until a thread begins to exit, and holdup for its whole life.
    assert!(
        counted > 20 && found.abs_diff(counted) <= counted / 50 + 10,
        "{found} against {counted}"
    );

    let lock = find(&report, "mmap_lock", "rwsem:W");
    let site = &lock["waiters"][0]["site"];
    assert!(
        site[0]["kernel"] == true && site.has("rwsem_down_write_slowpath") && site.has("churn")
    );
    let known = lock.list("holders").iter().filter(|it| it["site"].has("churn"));
    let held_ns: u64 = known.map(|it| it.number("caused_ns")).sum();
    assert!(held_ns > 0, "{lock}");
    assert_close(held_ns + lock.number("handover_ns"), lock.number("wait_ns"), 10);
    assert_eq!(
        lock.list("holders").iter().map(|it| it.number("caused_ns")).sum::<u64>(),
        lock.number("wait_ns")
    );

    let summary = bench.json(&["summary"]);
    let findings = || summary.list("findings").iter();
    // In an emulator the woken waiters queue behind tasks that are not recorded, holdup among them.
    let has_its_kind = |it: &Value| it["kind"] == "lock" || is_guest() && it["kind"] == "cpu";
    assert!(findings().any(|it| it["lock"] == "mmap_lock" && has_its_kind(it)), "{summary}");
    assert!(!findings().any(|it| it["kind"] == "lock" && it["lock"].is_null()), "{summary}");
}

#[test]
fn every_spin_under_a_contended_mutex_is_counted() {
    let bench = Bench::new();
    let command = "perf stat -x , -o counted -e lock:contention_end -- sysbench mutex --threads=4 --mutex-num=1 --mutex-loops=0 --mutex-locks=2000000 run";
    bench.record(&words(command));
    let counted =
        bench.shell("grep contention_end counted | cut -d, -f1").lines()[0].as_u64().unwrap();
    let report = bench.json(&["lock", "--comm", "sysbench"]);
    let field = |it: &Value| if it["space"] == "kernel" { "waits" } else { "futex_hash_waits" };
    let found: u64 = report.list("locks").iter().map(|it| it.number(field(it))).sum();
    assert!(found.abs_diff(counted) <= counted / 50 + 10, "{found} against {counted}");
}

#[test]
fn an_inodes_lock_has_its_name_and_its_owner() {
    let bench = Bench::new();
    let writer = "dd if=/dev/zero of=/dev/shm/holdup-$$ bs=32M count=4 conv=notrunc status=none";
    bench.record(&[
        "sh",
        "-c",
        &format!("for turn in 1 2 3 4 5 6; do {writer} & done; wait; rm /dev/shm/holdup-$$"),
    ]);
    let report = bench.json(&["lock"]);
    assert_eq!(find(&report, "inode.i_rwsem", "rwsem:W")["owners"][0]["comm"], "dd");
}

#[test]
fn hold_counts_sleeping_locks_or_says_that_the_kernel_refuses() {
    let bench = Bench::new();
    let truth = bench
        .holdup(&["record", "--hold", "--", &workload("mmap_storm.c"), "300"])
        .ok()
        .lines()
        .remove(0);
    let report = bench.json(&["lock"]);
    let lock = find(&report, "mmap_lock", "rwsem:W");
    if !is_guest() && report["limits"].to_string().contains("refuses fentry") {
        return assert!(lock["acquisitions"].is_null());
    }
    // Starting a program and its threads maps a few more.
    let calls = truth.number("calls");
    assert!(
        (calls..calls + 200).contains(&lock.number("acquisitions")),
        "{calls}: {}",
        lock["acquisitions"]
    );
    assert!(lock.number("hold_ns") >= lock.number("max_hold_ns") && lock.number("max_hold_ns") > 0);
}

#[test]
#[ignore = "runs in a guest, whose kernel has symbols for its variables"]
fn a_global_lock_has_its_symbol() {
    let bench = Bench::new();
    bench.holdup(&words("record --hold -- uname")).ok();
    assert_eq!(find(&bench.json(&["lock"]), "uts_sem", "rwsem:R")["acquisitions"], 1);
}
