//! Every reader on the traces of earlier releases in `traces/`. It needs no root.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

struct Stored {
    file: &'static str,
    /// As the holdup that wrote it counted them.
    switches: u64,
    threads: usize,
    /// How its first finding starts.
    first: &'static str,
}

const fn stored(file: &'static str, switches: u64, threads: usize, first: &'static str) -> Stored {
    Stored { file, switches, threads, first }
}

#[rustfmt::skip]
const TRACES: [Stored; 39] = [
    stored("agent.trace", 1479, 7, "GET /checkout requests queue for 2 connections to ratesd"),
    stored("budget.trace", 36001, 5, "Mutex cache_lock cost 1.90 s of waiting in 4 threads"),
    stored("callbacks.trace", 621, 5, "GET /crunch requests compute for long in converse > crunch"),
    stored("cgroup.trace", 9, 2, ""),
    stored("cgi.trace", 590, 94, "File lock /tmp/www/count cost 7.41 s of waiting in 81 threads"),
    stored("chain.trace", 547, 28, "Mutex front_lock cost 3.74 s of waiting in 24 threads"),
    stored("classes.trace", 2478, 4, "Mutex lock@deposit cost 176 ms of waiting in 3 threads"),
    stored("closings.trace", 38, 19, ""),
    stored("daemon.trace", 0, 1, ""),
    stored("deadlock.trace", 0, 4, "Deadlock: 2 threads wait for each other through second_lock, first_lock"),
    stored("fifo.trace", 409, 11, ""),
    stored("goroutines.trace", 532, 4, "Mutex lock@main.serve cost 1.09 s of waiting in 36 goroutines"),
    stored("hold.trace", 2494, 7, "Mutex lock@ship cost 243 ms of waiting in 3 threads"),
    stored("java.trace", 511, 23, "Mutex ReentrantLock@Accounts.under cost 365 ms of waiting in 1 thread"),
    stored("kernel_locks.trace", 181, 7, "Kernel read/write lock mmap_lock cost 806 ms of waiting in 7 threads"),
    stored("launcher.trace", 728, 22, "Mutex GIL cost 964 ms of waiting in 3 threads"),
    stored("ledger.trace", 860, 110, "Mutex ledger_lock cost 950 ms of waiting in 6 threads"),
    stored("light.trace", 1192, 11, "Mutex faults::FRONT_LOCK cost 3.33 s of waiting in 8 threads"),
    stored("lockdep.trace", 0, 0, ""),
    stored("loop.trace", 766, 7, "GET /nap/* requests wait for python3"),
    stored("lossy.trace", 844, 110, "Waiting for a CPU cost 262 ms"),
    stored("merged.trace", 599, 27, "Mutex front_lock cost"),
    stored("objects.trace", 206, 14, "Deadlock: 2 processes wait for each other through a full pipe"),
    stored("proxy.trace", 2901, 8, "GET /nap/* requests wait for an HTTP connection"),
    stored("renewals.trace", 463, 4, "Requests sleep in renew_token: 240 ms in 4 of 200"),
    stored("ring.trace", 0, 12, "Deadlock: 11 threads wait for each other"),
    stored("runtime.trace", 35, 7, ""),
    stored("service.trace", 281, 4, "Turns of converse sleep in renew_token: 120 ms in 2 of 120"),
    stored("sleepers.trace", 53, 13, "sleep (×6) sleeps in sleep+0x64ae: 900 ms"),
    stored("starter.trace", 43, 3, ""),
    stored("starved.trace", 206, 2, "Mutex greedy_lock cost 351 ms of waiting in 1 thread"),
    stored("stranded.trace", 0, 4, "Deadlock: 2 goroutines can only be woken by each other"),
    stored("tasks.trace", 149, 2, "Mutex lock@tasks::look_up cost 2.08 s of waiting in 4 tasks"),
    stored("tiers.trace", 33, 3, "GET /via/crunch/* requests wait for python3, whose threads compute"),
    stored("undersampled.trace", 178, 3, "GET /via/crunch/* requests wait for python3, whose threads compute"),
    stored("unread.trace", 0, 1, "python3 reads none of 3 waiting requests"),
    stored("v1.trace", 1002, 110, "Mutex ledger_lock cost 604 ms of waiting in 6 threads"),
    stored("whole_arguments.trace", 1189, 110, "Mutex ledger_lock cost"),
    stored("window.trace", 1648, 26, "Mutex front_lock cost 5.28 s of waiting in 24 threads"),
];

const READERS: [&str; 9] = [
    "summary",
    "slow",
    "lock",
    "why",
    "report",
    "script",
    "sched latency",
    "sched timehist",
    "sched map",
];

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/traces")
}

#[track_caller]
fn holdup(arguments: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_holdup"));
    let output =
        command.args(arguments.split(' ')).current_dir(folder()).env_clear().output().unwrap();
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn json(arguments: &str) -> Vec<Value> {
    holdup(&format!("{arguments} --json"))
        .lines()
        .map(|it| serde_json::from_str(it).unwrap())
        .collect()
}

#[test]
fn each_opens_whole_and_has_its_first_finding() {
    for Stored { file, switches, threads, first } in TRACES {
        let summary = json(&format!("summary {file}")).remove(0);
        assert_eq!(summary["damaged"], false, "{file}");
        assert_eq!(
            (&summary["switches"], summary["threads"].as_array().unwrap().len()),
            (&switches.into(), threads),
            "{file}"
        );
        let title = summary["findings"][0]["title"].as_str().unwrap_or_default();
        assert!(
            title.starts_with(first) && title.is_empty() == first.is_empty(),
            "{file}: {title}"
        );
    }
}

#[test]
fn a_script_that_runs_for_each_request_has_not_exited() {
    assert!(!holdup("summary cgi.trace").contains("exited"));
}

#[test]
fn requests_that_a_busy_machine_merged_into_one_turn_are_no_long_computation() {
    assert!(!holdup("summary merged.trace").contains("compute for long"));
}

#[test]
fn a_program_shares_no_role_with_the_shells_that_it_was_one_of_before_its_exec() {
    let slow = json("slow launcher.trace").remove(0);
    let main = slow["roles"].as_array().unwrap().iter().find(|it| it["name"] == "<module>");
    assert_eq!(main.unwrap()["threads"], 1);
}

#[test]
fn every_reader_reads_each_and_all_count_the_same_switches() {
    // A budget refuses the last three, and has estimates in the others.
    for Stored { file, switches, .. } in TRACES.iter().filter(|it| it.file != "budget.trace") {
        READERS.iter().for_each(|reader| drop(holdup(&format!("{reader} {file}"))));
        let sum =
            |rows: &[Value]| rows.iter().map(|it| it["switches"].as_u64().unwrap()).sum::<u64>();
        let report = json(&format!("report {file}")).remove(0);
        assert_eq!(sum(report["entries"].as_array().unwrap()), *switches, "{file}");
        assert_eq!(sum(&json(&format!("script {file}"))), *switches, "{file}");
        assert_eq!(json(&format!("diff {file} {file}"))[0]["verdict"], "same", "{file}");
    }
}

#[test]
fn the_reports_say_what_the_programs_did_and_keep_perfs_layouts() {
    #[rustfmt::skip]
    let lines = [
        ("lock ledger.trace", "ledger_lock     48   950 ms  19.8 ms  20.1 ms  30.9 ms  30.9 ms          1"),
        ("lock hold.trace", "lock@ship                    189  243 ms  1.29 ms  813 µs  9.19 ms  12.7 ms         12       288        66%"),
        ("lock kernel_locks.trace", "mmap_lock          33  662 ms"),
        ("lock lockdep.trace", "Lockdep's events do not tell a lock's type."),
        ("why ledger.trace", "1. 838 ms (50%), caused by a sleep"),
        ("why deadlock.trace", "hangs (12312) waits for second_lock, held by hangs (12313)"),
        ("slow ledger.trace", "121 turns in clerk: median 14.6 µs, 99% within 31.0 ms, longest 31.0 ms"),
        ("path objects.trace", "1. 1.01 s (45%): file_locks posix try (pid 28281)"),
        ("path whole_arguments.trace", "ledger 100 --key=value"),
        ("summary closings.trace", "no request or other job was seen to end"),
        ("summary loop.trace", "make these requests cheaper, or add workers if there are CPUs"),
        ("summary undersampled.trace", "takes 124 ms: 50% in python3: waiting for a CPU."),
        ("summary lossy.trace", "Lost 671 events"),
        ("report ledger.trace", "    46.28%       398   1.10 s  ledger   usleep                        sleep"),
        ("script ledger.trace", "holdup  12163/12163  [001] 827.879548: 1 cs:"),
        ("sched map ledger.trace", "      *A0     827.879347 secs A0 => holdup:12163"),
        ("sched latency ledger.trace", "  ledger:(110)          |     70.472 ms |      860 | avg:   0.800 ms | max:  13.563 ms |"),
        ("sched timehist sched.data --kallsyms sched.kallsyms", "     992.123964 [0000]  gone[14747/14739]                   0.000      0.062      1.729"),
    ];
    for (command, line) in lines {
        let text = holdup(command);
        assert!(text.contains(line), "no {line:?} in `holdup {command}`:\n{text}");
    }
}

/// A field is a word before a comma, a colon or a closing brace, in the manual's indented lines.
#[test]
fn the_json_has_every_field_that_the_manual_lists() {
    fn note(value: &Value, found: &mut BTreeSet<String>) {
        found.extend(value.as_object().into_iter().flat_map(|it| it.keys().cloned()));
        let inner = value.as_object().into_iter().flat_map(|it| it.values());
        inner.chain(value.as_array().into_iter().flatten()).for_each(|it| note(it, found));
    }
    let mut found = BTreeSet::new();
    let traces = [
        "ledger",
        "objects",
        "service",
        "deadlock",
        "hold",
        "../cases/traces/crowd_threads.faulty",
    ];
    let all = traces.iter().flat_map(|file| READERS.map(|reader| format!("{reader} {file}.trace")));
    #[rustfmt::skip]
    let more = [
        "path objects.trace", "why stranded.trace", "lock budget.trace", "sched timehist -wMS ledger.trace",
        "diff service.trace service.trace", "diff ledger.trace chain.trace",
        "slow tiers.trace", "slow ../cases/traces/site_workers.faulty.trace", "slow ../cases/traces/python_futures.healthy.trace",
    ];
    all.chain(more.map(Into::into)).flat_map(|it| json(&it)).for_each(|it| note(&it, &mut found));

    let manual = fs::read_to_string(folder().join("../../../../docs/json.md")).unwrap();
    let shapes =
        manual.split("## ftrace").next().unwrap().lines().filter(|it| it.starts_with("    "));
    let words = shapes.flat_map(|it| {
        it.split_inclusive([',', ':', '}']).filter(|it| it.ends_with([',', ':', '}']))
    });
    let fields = words.filter_map(|it| it[..it.len() - 1].rsplit([' ', '{']).next());
    let is_name =
        |it: &&str| !it.is_empty() && it.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    // These are the shapes of other fields, or are only in recordings that are not stored.
    let others = [
        "null",
        "task",
        "change",
        "quality",
        "same",
        "hook",
        "times",
        "skipped_hooks",
        "runtime",
        "tool",
        "ns",
        "callee",
        "one",
        "wait",
    ];
    let missing = BTreeSet::from_iter(
        fields.filter(is_name).filter(|it| !found.contains(*it) && !others.contains(it)),
    );
    assert!(missing.is_empty() && found.len() > 150, "{missing:?}");
}

#[test]
fn the_traces_hold_every_kind_of_record() {
    let found: BTreeSet<_> =
        TRACES.iter().flat_map(|it| kinds(&fs::read(folder().join(it.file)).unwrap())).collect();
    assert_eq!(found, (1..=10).chain(12..=13).chain(32..=58).collect());
}

/// Reads the bytes as `docs/trace-format.md` describes them.
fn kinds(trace: &[u8]) -> BTreeSet<usize> {
    fn varint(bytes: &mut &[u8]) -> usize {
        let digits;
        (digits, *bytes) = bytes.split_at(bytes.iter().position(|&it| it < 128).unwrap() + 1);
        digits.iter().rev().fold(0, |number, digit| number << 7 | usize::from(digit & 127))
    }
    let (mut kinds, mut chunks) = (BTreeSet::new(), &trace[16..]);
    while let Some((header, rest)) = chunks.split_at_checked(40) {
        let body;
        (body, chunks) =
            rest.split_at(u32::from_le_bytes(header[24..28].try_into().unwrap()) as usize);
        let mut records = &zstd::decode_all(body).unwrap()[..];
        while !records.is_empty() {
            let [_time, kind, length] = [(); 3].map(|()| varint(&mut records));
            kinds.insert(kind);
            records = &records[length..];
        }
    }
    kinds
}
