//! Agreement with the kernel's own counters.

use serde_json::Value;

use crate::guests::is_guest;
use crate::support::{Bench, Json};
use crate::workloads::workload;

/// The totals of the thread that printed `truth`, between two times.
fn between(bench: &Bench, file: &str, truth: &Value, times_ns: [u64; 2]) -> Value {
    let times = times_ns.map(|ns| format!("{}.{:09}", ns / 1_000_000_000, ns % 1_000_000_000));
    let (tid, span) = (truth["tid"].to_string(), times.join(","));
    bench.json(&["summary", file, "--tid", &tid, "--time", &span])["threads"][0].clone()
}

/// Checks a thread of `counts.c` against what the kernel told it. Returns its totals until then.
#[track_caller]
pub fn check_counters(bench: &Bench, file: &str, start_ns: u64, truth: &Value) -> Value {
    let [before, after] = ["before_ns", "after_ns"]
        .map(|time| between(bench, file, truth, [start_ns, truth.number(time)]));
    for count in ["voluntary", "involuntary"] {
        let range = before.number(count)..=after.number(count);
        assert!(range.contains(&truth.number(count)), "{truth} {after}");
    }
    // The kernel's CPU time leaves out what a hypervisor took, and adds some of each switch. In an
    // emulator, that is up to 90 us for a wakeup, so only threads that never sleep can be compared.
    if !is_guest() || truth.number("voluntary") == 0 {
        let slack = 5_000_000;
        assert!(after.number("running_ns") + slack > truth.number("cpu_ns"), "{truth} {after}");
    }
    after
}

#[test]
fn each_threads_switches_equal_getrusage_and_its_times_add_up_to_its_life() {
    let bench = Bench::new();
    let truths = bench.record(&[&workload("counts.c")]).lines();
    let (script, start) = (bench.script(), bench.whole_summary().number("start_ns"));
    assert_eq!(truths.len(), 6);
    for truth in truths {
        check_counters(&bench, "holdup.trace", start, &truth);

        let death =
            script.iter().rfind(|line| line["tid"] == truth["tid"]).unwrap().number("time_ns");
        let life = between(
            &bench,
            "holdup.trace",
            &truth,
            [truth.number("started_ns"), death + 1_000_000],
        );
        let states = ["running_ns", "runnable_ns", "blocked_ns"].map(|state| life.number(state));
        assert_eq!(states.iter().sum::<u64>(), death - truth.number("started_ns"));
    }
}

#[test]
fn a_full_rate_ping_pong_loses_nothing_and_takes_few_bytes() {
    let bench = Bench::new();
    let truth =
        bench.holdup(&["record", &workload("ping_pong.c"), "100000"]).ok().lines().remove(0);
    let switches = bench.whole_summary().number("switches");
    assert!((0..20).contains(&(switches - truth.number("switches"))));
    assert!(bench.path("holdup.trace").metadata().unwrap().len() <= 24 * switches);
    assert!(bench.user_locks(&[]).is_empty(), "taking turns is not contention");
}

#[test]
fn every_switch_that_a_tiny_buffer_drops_is_counted() {
    let bench = Bench::new();
    let truth = bench
        .holdup(&["record", "-m", "1", &workload("ping_pong.c"), "20000"])
        .ok()
        .says("events lost")
        .lines()
        .remove(0);
    let summary = bench.json(&["summary"]);
    let all = summary.number("switches") + summary.number("lost_switches");
    assert!(
        summary.number("lost_switches") > 0 && (0..20).contains(&(all - truth.number("switches")))
    );
    bench.holdup(&["summary"]).prints("Lost ");
    bench.holdup(&["lock"]).prints("Lost ");
    bench.holdup(&["script"]).says("Lost ");
}
