//! Each switch has its cause, and the reports add up.

use serde_json::Value;

use crate::support::{Bench, Json};
use crate::workloads::workload;

const CAUSES: [&str; 12] = [
    "preempted",
    "yielded",
    "lock",
    "condition",
    "sleep",
    "poll",
    "pipe",
    "socket",
    "disk",
    "page fault",
    "child",
    "signal",
];

#[test]
fn each_way_to_leave_a_cpu_has_its_name() {
    let bench = Bench::new();
    bench.record(&[&workload("causes.c"), env!("CARGO_TARGET_TMPDIR")]);
    let script = bench.script();
    // A guest's files are not on a disk.
    for cause in CAUSES.into_iter().filter(|&cause| cause != "disk" || !crate::guests::is_guest()) {
        let function = format!("by_{}", cause.replace(' ', "_"));
        let lines = script.iter().filter(|line| line["stack"].has(&function));
        let longest = lines
            .filter(|line| line["cause"] != "preempted" || cause == "preempted")
            .max_by_key(|it| it["off_ns"].as_u64());
        assert!(longest.is_some_and(|line| line["cause"] == cause), "{cause}: {longest:#?}");
    }
    assert!(
        script.iter().any(|line| line["stack"].has("by_eventfd") && line["cause"] == "condition")
    );
    bench.holdup(&["report", "--sort", "cause", "--comm", "causes"]).ok().prints("preempted by ");
    assert!(script.iter().any(|line| line["state"] == "R" && line["next"]["comm"] == "rival"));
    bench.holdup(&["script"]).ok().prints("# preempted by ");
}

#[test]
fn every_view_counts_the_same_switches() {
    let bench = Bench::new();
    bench.record(&[&workload("counts.c")]);
    let switches = bench.whole_summary().number("switches");
    let total = |list: &[Value], field| list.iter().map(|it| it.number(field)).sum::<u64>();
    for keys in ["comm", "pid,tid", " DSO, sym ", "cause"] {
        assert_eq!(
            total(bench.json(&["report", "--sort", keys]).list("entries"), "switches"),
            switches
        );
    }
    assert_eq!(bench.script().len() as u64, switches);
    assert_eq!(bench.holdup(&["sched", "timehist", "--json"]).lines().len() as u64, switches);
    assert_eq!(total(bench.json(&["sched", "timehist", "-s"]).list("tasks"), "runs"), switches);
    assert_eq!(bench.json(&["sched", "latency", "-p"]).list("tasks").len(), 7);
    bench
        .holdup(&["sched", "timehist", "-SwMnVg", "--state", "--max-stack", "3"])
        .ok()
        .prints("awakened: counts[")
        .prints("Wait-time summary");
    bench.holdup(&["sched", "map"]).ok().prints("B0 => counts:");
    bench.holdup(&["report", "--stdio"]).ok().prints("do_nanosleep [k]");
    assert!(!bench.holdup(&["report", "-g", "none"]).ok().stdout.contains("[k]"));
}

#[test]
fn a_program_that_switches_a_great_deal_is_told_where_and_why() {
    let bench = Bench::new();
    bench
        .holdup(&["--", &workload("ping_pong.c"), "50000"])
        .ok()
        .says("times a second")
        .says("in sem_wait");
    assert!(
        bench
            .json(&["summary"])
            .list("findings")
            .iter()
            .any(|finding| finding["kind"] == "switches")
    );
}
