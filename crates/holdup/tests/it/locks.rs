//! The right lock, the right holder and the right amount.

use crate::support::{Bench, Json, assert_close};
use crate::workloads::workload;

#[test]
fn the_slow_holder_is_found_among_quick_takers_and_idle_workers() {
    let bench = Bench::new();
    let truth = bench.record(&[&workload("ledger.c"), "1500"]).lines().remove(0);
    let summary = bench.whole_summary();
    assert_eq!(
        (&summary["findings"][0]["kind"], &summary["findings"][0]["lock"]),
        (&"lock".into(), &"ledger_lock".into())
    );

    let report = bench.json(&["lock"]);
    let (lock, holders) = (&report["locks"][0], report["locks"][0].list("holders"));
    assert_eq!(
        (&lock["type"], &report["locks"][1]["name"]),
        (&"mutex".into(), &"audit_lock".into())
    );
    assert_close(lock.number("wait_ns"), truth.number("ledger_wait_ns"), 5);
    assert_eq!(
        holders.iter().map(|it| it.number("caused_ns")).sum::<u64>(),
        lock.number("wait_ns")
    );
    assert!(
        holders[0]["site"].has("rebuild_index") && lock["waiters"][0]["site"].has("post_entry")
    );
    assert_close(holders[0].number("caused_ns"), lock.number("wait_ns"), 10);
    assert!(holders[0]["activity"][0]["stack"].has("usleep"));

    let text = bench
        .holdup(&["summary"])
        .prints("1. Mutex ledger_lock cost")
        .prints("held by  rebuild_index  ledger.c:");
    assert!(
        text.prints("100 of them in pthread_cond_wait on queue_ready").stdout.lines().count() <= 24
    );
    assert_eq!(bench.json(&["lock", "--type", " CondVar "])["locks"][0]["name"], "queue_ready");
    assert_eq!(bench.json(&["lock", "prof", "-L", "audit_lock"]).list("locks").len(), 1);
}

#[test]
fn a_waiter_that_loses_again_and_again_has_one_long_wait() {
    let bench = Bench::new();
    // A waiter that is preempted or stalled between two sleeps is counted as having two waits.
    // One such accident in a hundred sleeps spoils a run, so it gets a few.
    let is_one_wait = |_| {
        let truth = bench.record(&[&workload("starved.c")]).lines()[0].number("wait_ns");
        bench.json(&["lock"])["locks"][0].number("max_wait_ns").abs_diff(truth) <= truth / 20
    };
    assert!((0..5).any(is_one_wait));
    let sleeps =
        bench.script().into_iter().filter(|it| it["state"] == "S" && it["stack"].has("starve"));
    assert!(sleeps.count() > 1, "the workload did not starve its waiter");
}

#[test]
fn cpp_and_rust_locks_and_holders_have_their_authors_names() {
    for (file, name, holder) in [
        ("till.cpp", "shop::till_lock", "shop::Clerk<5>::count_cash"),
        ("till.rs", "till::TILL", "till::count_cash"),
    ] {
        let bench = Bench::new();
        bench.record(&[&workload(file)]);
        bench.whole_summary();
        let lock = &bench.json(&["lock"])["locks"][0];
        assert_eq!(
            [&lock["name"], &lock["type"], &lock["holders"][0]["spot"]["frame"]["function"]],
            [name, "mutex", holder]
        );
    }
}

#[test]
fn a_program_with_no_problem_is_told_so() {
    let bench = Bench::new();
    bench.holdup(&["--", "sleep", "0.3"]).ok().says("No problem found");
    assert!(
        bench.json(&["summary"]).list("findings").is_empty() && bench.user_locks(&[]).is_empty()
    );
}

#[test]
fn a_mutex_that_processes_map_at_different_addresses_is_one_lock() {
    let bench = Bench::new();
    bench.record(&[&workload("shared.c"), "mutex"]);
    let locks = bench.user_locks(&[]);
    let [lock] = &locks[..] else { panic!("not one lock: {locks:?}") };
    assert!(lock["instances"] == 1 && lock["holders"][0]["site"].has("slow"));
    assert_close(lock["holders"][0].number("caused_ns"), lock.number("wait_ns"), 10);
}

#[test]
fn waiting_for_a_file_lock_is_not_idleness() {
    Bench::new()
        .holdup(&["--", &workload("shared.c"), "flock"])
        .ok()
        .says("1. Waiting for file locks")
        .says("(in flock)");
}
