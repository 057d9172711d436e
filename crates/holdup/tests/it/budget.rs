//! `--budget`, against a program that counts its own waits.

use serde_json::Value;

use crate::guests::is_guest;
use crate::support::{Bench, HOLDUP, Json, assert_close, assert_nothing_lost};
use crate::workloads::workload;

/// No machine keeps it, so as much is left out as can be.
const TINY: &str = "--budget=0.001";

#[test]
fn every_long_wait_is_kept_with_its_holder_and_the_short_ones_are_estimated() {
    let bench = Bench::new();
    let recorded = bench.holdup(&["record", TINY, &workload("hectic.c"), "12"]).ok();
    let (holds, workers): (Vec<_>, Vec<_>) = recorded
        .says("over --budget 0.001")
        .lines()
        .into_iter()
        .partition(|it| it["tid"].is_null());
    let (script, summary) = (bench.script(), bench.json(&["summary"]));
    assert_eq!(holds.len(), 12);
    assert_nothing_lost(&summary);
    assert!(summary["estimated"]["recorded_share"].as_f64().unwrap() < 0.4, "{summary}");

    for hold in &holds {
        let spans_it = |it: &&Value| {
            let (start, ns) = (it.number("time_ns"), it["off_ns"].as_u64().unwrap_or(0));
            it["cause"] == "lock" && (start..start + ns).contains(&hold.number("time_ns"))
        };
        let waits = Vec::from_iter(script.iter().filter(spans_it));
        let is_holder = |it: &&Value| it["waker"]["stack"].has(hold["holder"].as_str().unwrap());
        assert!(
            waits.len() == 4 && waits.iter().all(|it| it["stack"].has("serve")),
            "{hold} {waits:?}"
        );
        assert!(waits.iter().any(is_holder), "{hold} {waits:?}");
    }
    let lock = bench.user_locks(&[]).remove(0);
    let caused_ms = |name| {
        let holders = lock.list("holders").iter().filter(|it| it["site"].has(name));
        holders.map(|it| it.number("caused_ns")).sum::<u64>() / 1_000_000
    };
    for (name, least_ms) in [("flush", 6 * 30), ("trickle", 3 * 30), ("rebuild", 3 * 400)] {
        assert!(caused_ms(name) >= 4 * least_ms * 9 / 10, "{name}: {lock}");
    }

    // The counts of each thread stay exact. It can sleep a few times more as it ends.
    for truth in &workers {
        let thread = summary.list("threads").iter().find(|it| it["tid"] == truth["tid"]).unwrap();
        let more = thread.number("voluntary").checked_sub(truth.number("voluntary"));
        assert!(more.is_some_and(|it| it < 8) && thread["unknown_ns"] == 0, "{truth} {thread}");
    }
    let dozes = workers.iter().map(|it| it.number("dozes")).sum::<u64>();
    assert!(is_guest() || (script.len() as u64) < dozes / 2, "{} of {dozes}", script.len());
    for reader in ["summary", "why", "lock", "slow", "report"] {
        bench.holdup(&[reader]).ok().prints("Waits under 10").prints("are estimated");
    }
    bench.holdup(&["sched", "latency"]).exits(1).says("Record with --budget none");
}

/// Some kernels leave one return to a CPU in a few thousand unreported, so it takes many waits.
#[test]
fn each_of_thousands_of_long_waits_has_its_stack() {
    let bench = Bench::new();
    let truth = bench.holdup(&["record", TINY, &workload("drowsy.c"), "4"]).ok().lines().remove(0);
    assert!(bench.json(&["summary"])["estimated"].is_object());
    let mut sleeps = bench.script();
    sleeps.retain(|it| it["tid"] != it["pid"] && it["state"] == "S");
    sleeps.retain(|it| it["off_ns"].as_u64() >= Some(10_000_000));
    assert!(sleeps.len() as u64 > truth.number("naps") / 10 * 9, "{} of {truth}", sleeps.len());
    assert_eq!(sleeps.iter().find(|it| !it["stack"].has("drowse")), None);
}

/// Each half second rests on one slot of 17 ms, so the last can count twice or not at all.
#[test]
fn a_steady_programs_estimate_is_near_its_own_sum() {
    let bench = Bench::new();
    let truths = bench.holdup(&["record", TINY, &workload("hectic.c"), "0", "8"]).ok().lines();
    let report = bench.json(&["report", "--sort", "cause"]);
    let stacks = report.list("entries").iter().flat_map(|it| it.list("stacks"));
    let ns = stacks.filter(|it| it["stack"].has("doze")).map(|it| it.number("off_ns")).sum();
    assert_close(ns, truths.iter().map(|it| it.number("dozed_ns")).sum(), 20);
    let sleeps = report.list("entries").iter().find(|it| it["cause"] == "sleep").unwrap();
    assert!((1..ns / 2).contains(&sleeps.number("error_ns")), "{sleeps}");
}

#[test]
fn a_deadlock_is_found_although_its_waits_began_unseen() {
    let bench = Bench::new();
    let target = bench.start(&workload("hectic.c"), &["6", "stuck"]);
    bench.run(HOLDUP, &["record", TINY, "-d", "6", "-p", &target.pid()]).ok();
    let why = bench.json(&["why"]);
    assert!(why["estimated"].is_object() && why.list("deadlocks").len() == 1, "{why}");
    assert_eq!(why["deadlocks"][0]["others"], 3, "{why}");
}

#[test]
fn a_wait_that_does_not_end_has_its_stack_and_its_pipe() {
    let bench = Bench::new();
    let target = bench.start(&workload("hectic.c"), &["4", "deaf"]);
    bench.run(HOLDUP, &["record", TINY, "-d", "5", "-p", &target.pid()]).ok();
    let last = bench.script().into_iter().rfind(|it| it["tid"] == it["pid"]).unwrap();
    assert!(last["object"]["kind"] == "pipe" && last["object"]["name"].is_string(), "{last}");
    assert!(last["stack"].has("main"), "{last}");
}

#[test]
fn a_pipelines_slowest_stage_is_still_found() {
    let bench = Bench::new();
    let pipeline = "sleep 1; seq 600000 | xz -T1 -6e | cat >/dev/null";
    bench.holdup(&["record", TINY, "sh", "-c", pipeline]).ok();
    let summary = bench.json(&["summary"]);
    assert!(summary["estimated"].is_object(), "{summary}");
    let path = bench.json(&["path"]);
    let commands = Vec::from_iter(path.list("processes").iter().map(|it| &it["command"]));
    assert!(commands[..2].iter().any(|&it| it == "xz -T… -6…"), "{path}");
}

#[test]
fn a_path_that_is_made_of_short_waits_is_refused_and_the_summary_says_so() {
    let bench = Bench::new();
    let steps = "sleep 1; for step in $(seq 5000); do /bin/true; done";
    bench.holdup(&["record", TINY, "sh", "-c", steps]).ok();
    bench.holdup(&["path"]).exits(1).says("left out too many waits");
    bench.holdup(&["summary"]).ok().prints("left out too many waits");
}

#[test]
fn a_budget_that_is_ample_leaves_nothing_out() {
    let bench = Bench::new();
    bench.holdup(&["record", "--budget", "100 %", &workload("hectic.c"), "0"]).ok();
    let summary = bench.whole_summary();
    assert!(summary["estimated"].is_null(), "{summary}");
    let script = bench.holdup(&["script"]).ok().stdout;
    assert_eq!(script.matches(" cs:").count() as u64, summary.number("switches"));
}

#[test]
fn a_lock_that_stalls_requests_for_less_than_a_long_wait_is_still_their_cause() {
    let (bench, service) = (Bench::new(), workload("service.c"));
    let server = bench.serve(&[&service, "thread", "brief"]);
    bench.holdup(&["record", TINY, "-p", &server.pid(), "--", &service, "ask", "4", "400"]).ok();
    let (truth, summary) = (server.finish().ok().lines().remove(0), bench.json(&["summary"]));
    assert!(summary["estimated"]["recorded_share"].as_f64().unwrap() < 0.1, "{summary}");
    assert_eq!(summary["requests"]["count"], truth["requests"]);
    let account = &summary["account"];
    assert!(account.number("explained_ns") > account.number("time_ns") / 4 * 3, "{account}");
    bench.holdup(&["slow"]).ok().prints("waiting for table_lock in handle");
    assert_eq!(summary.list("limits").len(), 1, "{}", summary["limits"]);
    assert!(bench.user_locks(&[])[0].number("error_ns") > 0);
}

#[test]
fn measured_requests_can_have_an_all_clear_under_a_budget() {
    let (bench, service) = (Bench::new(), workload("service.c"));
    let server = bench.serve(&[&service, "thread", "none"]);
    bench.holdup(&["record", TINY, "-p", &server.pid(), "--", &service, "ask", "4", "200"]).ok();
    let summary = bench.json(&["summary"]);
    assert!(summary["estimated"].is_object() && summary["outcome"] == "all_clear", "{summary}");
}

#[test]
fn a_command_that_reports_has_a_budget_from_its_first_second_and_record_has_none() {
    let (bench, program) = (Bench::new(), workload("ping_pong.c"));
    let recorded_share = |command: &[&str], rounds| {
        bench.holdup(&[command, &["--", &program, rounds]].concat()).ok();
        bench.json(&["summary"])["estimated"]["recorded_share"].as_f64()
    };
    assert!(recorded_share(&[], "150000").is_some_and(|it| it < 0.5));
    for command in [&["record"][..], &["path"], &["-c", "1"], &["--budget", "none"]] {
        assert_eq!(recorded_share(command, "30000"), None, "{command:?}");
    }
}
