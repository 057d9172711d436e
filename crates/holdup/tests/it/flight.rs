//! The flight recorder.

use nix::sys::signal::Signal;

use crate::support::{Bench, HOLDUP, Json, assert_close, words};
use crate::workloads::workload;

#[test]
fn a_stall_is_caught_with_its_holder_and_the_end_is_kept_too() {
    let bench = Bench::new();
    let line = format!("record --last 1s --trigger 150ms {} 2000 2000", workload("stall.c"));
    bench.holdup(&words(&line)).ok().says(" ms for a lock");
    let snapshot = bench.shell("ls holdup.trace.2*").ok().stdout;
    let [snapshot] = words(&snapshot)[..] else { panic!("{snapshot}") };
    let lock = bench.user_locks(&["-i", snapshot]).remove(0);
    assert!(lock["holders"][0]["site"].has("flush_cache"));
    assert_close(lock.number("max_wait_ns"), 200_000_000, 15);
    for (trace, has_stall) in [(snapshot, true), ("holdup.trace", false)] {
        let summary = bench.json(&["summary", "-i", trace]);
        assert_eq!((summary.list("threads").len(), &summary["damaged"]), (5, &false.into()));
        assert_close(summary.number("duration_ns"), 1_050_000_000, 15);
        let serving =
            summary.list("threads").iter().filter(|it| it["pid"] != it["tid"]).map(|it| {
                it.number("running_ns") + it.number("runnable_ns") + it.number("blocked_ns")
            });
        serving.for_each(|ns| assert_close(ns, summary.number("duration_ns"), 5));
        assert_eq!(summary["findings"][0]["pattern"] == "sleep_under_lock", has_stall, "{summary}");
    }
}

#[test]
fn sigusr1_writes_a_trace_and_does_not_reach_the_command() {
    let bench = Bench::new();
    bench.shell("echo earlier > holdup.trace").ok();
    let mut holdup = bench.start(
        HOLDUP,
        &["record", "--last", "200ms", "sh", "-c", "sleep 0.6; echo; read x; exit 3"],
    );
    holdup.stdout_line();
    holdup.signal(Signal::SIGUSR1);
    assert!(holdup.stderr_line().ends_with("on SIGUSR1"));
    assert_eq!(bench.json(&["summary"])["damaged"], false);
    holdup.finish().exits(3);
    bench.shell("cat holdup.trace.old").prints("earlier");
    bench.holdup(&["record", "--trigger", "1s", "true"]).exits(2).says("--last");
}
