//! Programs with one fault each, and their healthy twins.

use serde_json::Value;

use crate::support::{Bench, Json, Running};
use crate::workloads::workload;

/// A workload's argument, its pattern, and for a chain its root and how many steps lead there.
type Fault = (&'static str, &'static str, Option<(&'static str, usize)>);

const UNDER_LOCK: &[Fault] = &[
    ("sleep", "sleep_under_lock", Some(("sleep", 2))),
    ("fsync", "io_under_lock", Some(("disk", 2))),
    ("compute", "work_under_lock", Some(("cpu", 2))),
    ("pipe", "io_under_lock", Some(("sleep", 3))),
    ("socket", "io_under_lock", Some(("cpu", 3))),
    ("child", "sleep_under_lock", Some(("sleep", 3))),
    ("condition", "sleep_under_lock", Some(("sleep", 3))),
    ("three", "nested_lock", Some(("disk", 4))),
    ("preempted", "holder_preempted", Some(("run_queue", 2))),
    ("inversion", "priority_inversion", Some(("run_queue", 2))),
];
const CROWDS: &[Fault] = &[
    ("convoy", "lock_convoy", None),
    ("herd", "thundering_herd", None),
    ("starved", "starved_writer", None),
    ("threads", "too_many_threads", None),
    ("sleep", "polling", None),
    ("yield", "polling", None),
];
const CPP: &[Fault] = &[
    ("sleep", "sleep_under_lock", Some(("sleep", 2))),
    ("future", "sleep_under_lock", Some(("sleep", 3))),
    ("compute", "work_under_lock", Some(("cpu", 2))),
    ("herd", "thundering_herd", None),
    ("yield", "polling", None),
];
const RUST: &[Fault] = &[
    ("sleep", "sleep_under_lock", Some(("sleep", 2))),
    ("fsync", "io_under_lock", Some(("disk", 2))),
    ("channel", "sleep_under_lock", Some(("sleep", 3))),
    ("threads", "too_many_threads", None),
    ("poll", "polling", None),
];

/// Records in a folder that is on a disk, and returns the findings.
fn findings(bench: &Bench, command: &[&str]) -> Vec<Value> {
    bench.record(&[&["env", "-C", env!("CARGO_TARGET_TMPDIR")], command].concat());
    bench.json(&["summary"]).list("findings").to_vec()
}

/// On a busy machine, the culprit can well wait longer for a CPU than for what it does.
fn is_right(bench: &Bench, program: &str, (name, pattern, chain): Fault, is_busy: bool) -> bool {
    let Some(first) = findings(bench, &[program, name, "faulty"]).into_iter().next() else {
        return false;
    };
    let leads_there = |chain: &Value, roots: &[&str], length: usize| {
        let steps = chain.list("steps");
        let last = steps[steps.len() - 1]["stack"].functions();
        roots.iter().any(|it| chain["root"] == *it)
            && steps.len() == length
            && last.iter().any(|it| it.contains("culprit"))
    };
    first["pattern"] == pattern
        && first["advice"].is_string()
        && chain.is_none_or(|(root, length)| {
            let roots = [root, if is_busy { "run_queue" } else { root }];
            leads_there(&first["chain"], &[root], length)
                && leads_there(&bench.json(&["why"])["chains"][0], &roots, length)
        })
}

/// A process that spins for each CPU.
fn busy(bench: &Bench) -> Vec<Running> {
    let cpus = std::thread::available_parallelism().unwrap().get();
    (0..cpus).map(|_| bench.start("sh", &["-c", "while :; do :; done"])).collect()
}

fn check(file: &str, faults: &[Fault]) {
    let (bench, program) = (Bench::new(), workload(file));
    let runs = crate::support::runs() as usize;
    let mut wrong = String::new();
    let mut note = |what: String| {
        let says = |command| bench.shell(&format!("$HOLDUP {command} | head -12")).stdout;
        wrong += &format!("\n*** {file} {what}\n{}{}", says("summary"), says("why"));
    };
    for &fault in faults.iter().cycle().take(runs * faults.len()) {
        let (name, pattern, _) = fault;
        if findings(&bench, &[&program, name, "healthy"])
            .iter()
            .any(|it| it["pattern"] == pattern || it["kind"] != "cpu")
        {
            note(format!("{name} healthy"));
        }
        if !is_right(&bench, &program, fault, false) {
            note(format!("{name} faulty"));
        }
        let _others = busy(&bench);
        if !is_right(&bench, &program, fault, true) {
            note(format!("{name} faulty, on a busy machine"));
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn what_a_holder_does_under_its_lock() {
    check("under_lock.c", UNDER_LOCK);
}

#[test]
fn what_crowds_of_threads_do() {
    check("crowds.c", CROWDS);
}

#[test]
fn cpp() {
    check("faults.cpp", CPP);
}

#[test]
fn rust() {
    check("faults.rs", RUST);
}
