//! Records in an arm64 guest that signs its pointers, and judges the traces out here.

use std::path::Path;

use serde_json::Value;

use crate::guests::{Guest, ON_ARM64, boot};
use crate::support::{Bench, Json, project, runs};

/// Runs these parts of `arm64-tour.sh`, which leave their results in the bench's folder.
fn tour(bench: &Bench, series: &str, parts: &[&str]) {
    let programs = project("target/arm64/programs");
    assert!(Path::new(&programs).exists(), "THIS TEST CANNOT RUN: use `make test`");
    // The guest sees only this folder.
    bench.run("cp", &["-r", &programs, &project("workloads"), "."]).ok();
    let here = bench.path("").to_str().unwrap().to_owned();
    let script = [format!("{here}workloads/arm64-tour.sh"), format!("{here}programs")];
    let rounds = format!("ROUNDS={}", 2500 * runs());
    let guest = ["GUEST_TIMEOUT=1500", &project("scripts/guest-run"), series, "env", &rounds];
    let outcome = bench.run("env", &[&guest[..], &[&script[0], &script[1]], parts].concat());
    // If it has hung, these say how far it came.
    println!("{}", bench.run("sh", &["-c", "tail ./*.log"]).stdout);
    outcome.ok();
}

fn read(bench: &Bench, file: &str) -> String {
    std::fs::read_to_string(bench.path(file)).unwrap()
}

/// Some stacks of both kinds were recognised and unwound too, and none came out otherwise.
#[track_caller]
fn assert_no_wrong_stack(bench: &Bench, part: &str) {
    let log = read(bench, &format!("{part}.log"));
    assert!(
        log.matches(" checked, 0 disagreements").count() == 2 && !log.contains(" 0 checked"),
        "{log}"
    );
}

/// The function that has held the lock for longest of those that `waiter` has waited for.
fn has_holder(locks: &Value, waiter: &str, holder: &str) -> bool {
    let is_at =
        |lock: &Value, side: &str, name| lock.list(side).iter().any(|it| it["site"].has(name));
    locks
        .list("locks")
        .iter()
        .any(|it| is_at(it, "waiters", waiter) && is_at(it, "holders", holder))
}

/// The stacks are whole and right, and the lock has its holder.
fn check_switches(bench: &Bench) {
    assert_no_wrong_stack(bench, "switches");
    let locks = bench.json(&["lock", "-i", "switches.trace"]);
    assert!(has_holder(&locks, "post_entry", "rebuild_index"), "{locks}");
    let stacks = &bench.json(&["summary", "-i", "switches.trace"])["stacks"];
    assert!(stacks.number("whole") > 10 * stacks.number("truncated"), "{stacks}");
}

#[test]
fn stacks_and_a_holder_with_signed_pointers_and_a_trace_from_either_side() {
    let bench = Bench::shared();
    let foreign = project("crates/holdup/tests/traces/v1.trace");
    bench.run("cp", &[&foreign, "foreign.trace"]).ok();
    tour(&bench, "arm64", &["switches", "foreign"]);
    check_switches(&bench);
    let switches = bench.json(&["summary", "-i", "switches.trace"]).number("switches");
    assert!(switches >= 5000 * runs(), "{switches} switches");
    assert_eq!(
        read(&bench, "foreign.json"),
        bench.holdup(&["summary", "--json", "-i", &foreign]).stdout
    );
}

#[test]
#[ignore = "is `make test-arm64`"]
fn the_same_with_larger_pages_and_a_perf_data_from_there() {
    let bench = Bench::shared();
    tour(&bench, "arm64-16k", &["few_switches", "perf_data"]);
    check_switches(&bench);
    // The guest's libraries are put where it had them.
    let layers = format!("lowerdir=/usr/lib:{}", project("target/arm64/root/usr/lib"));
    let script = format!(
        "mount -t overlay none -o {layers} /usr/lib; $HOLDUP lock --json --kallsyms kallsyms perf.data"
    );
    let imported = bench.run("unshare", &["-m", "sh", "-ec", &script]).ok().lines().remove(0);
    assert!(has_holder(&imported, "post_entry", "rebuild_index"), "{imported}");
}

#[test]
#[ignore = "is `make test-arm64`"]
fn the_recording_tests_pass_there() {
    let (_machine, program) = (Bench::new(), project("target/arm64/programs/it"));
    let run = |tests: &[&'static str]| boot(&Guest { series: "arm64", tests }, Path::new(&program));
    let outcomes = std::thread::scope(|threads| {
        ON_ARM64.map(|it| threads.spawn(|| run(it))).map(|it| it.join().unwrap())
    });
    let failed =
        outcomes.iter().filter(|it| it.status != Some(0) || !it.stdout.contains(" ... ok"));
    let said = String::from_iter(failed.map(|it| format!("{}{}\n", it.stdout, it.stderr)));
    assert!(said.is_empty(), "{said}");
}

#[test]
#[ignore = "is `make test-arm64`"]
fn each_language_has_its_own_stack() {
    let bench = Bench::shared();
    tour(&bench, "arm64", &["accounts"]);
    let asleep = bench.holdup(&["script", "--json", "-i", "accounts.trace"]).ok().lines();
    for language in ["python", "php", "ruby", "javascript", "java", "go"] {
        let truth: Vec<Value> =
            serde_json::from_str(&read(&bench, &format!("{language}.json"))).unwrap();
        let lines = |it: &Value| {
            let own = it.list("stack").iter().filter(|it| it["language"] == language);
            Vec::from_iter(own.filter_map(|it| it["line"].as_u64()))
        };
        let found = asleep.iter().map(lines).max_by_key(Vec::len).unwrap();
        // Each runtime hides some frames of its own, and Ruby gives a built-in one its caller's line.
        let mut wanted = Vec::from_iter(truth.iter().filter_map(|it| it[2].as_u64()));
        wanted.dedup();
        let mut rest = found.iter();
        assert!(
            wanted.len() > 5 && wanted.iter().all(|line| rest.any(|it| it == line)),
            "{language}: {found:?}"
        );
    }
}

#[test]
#[ignore = "is `make test-arm64`"]
fn a_lock_has_its_holder_in_each_language() {
    let bench = Bench::shared();
    tour(&bench, "arm64", &["locks", "javascript_lock"]);
    assert_no_wrong_stack(&bench, "locks");
    let locks = bench.json(&["lock", "-i", "javascript.trace"]);
    assert!(has_holder(&locks, "lookUp", "refresh"), "{locks}");
    let locks = bench.json(&["lock", "-i", "locks.trace"]);
    let is_spun_for =
        |it: &Value| it["name"] == "spinlock" && it["waiters"][0]["site"].has("taker");
    assert!(locks.list("locks").iter().any(is_spun_for), "{locks}");
    let mut pairs = vec![
        ("faults::request", "faults::contend"),
        ("tasks::look_up", "tasks::refresh"),
        ("main.serve", "main.refresh"),
        ("look_up", "refresh"),
        ("Monitors.quick", "Monitors.slow"),
        ("Shop\\look_up", "Shop\\refresh"),
        ("Ledger#look_up", "Ledger#refresh"),
    ];
    pairs.retain(|(waiter, holder)| !has_holder(&locks, waiter, holder));
    assert!(
        pairs.is_empty(),
        "{pairs:?} are not in: {}",
        bench.holdup(&["lock", "locks.trace"]).stdout
    );
}
