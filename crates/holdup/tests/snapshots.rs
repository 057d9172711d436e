//! Every reader on every trace in `traces/`, against the answers in `snapshots/`. It needs no root.
//!
//! `UPDATE_SNAPSHOTS=1` writes the answers anew. `SNAPSHOT_BINARY` names another holdup to run.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

const REPORTS: [&str; 6] = ["summary", "slow", "lock", "why", "report", "sched latency"];
/// These print a row for each event.
const LISTINGS: [&str; 3] = ["script", "sched timehist", "sched map"];

const REPORT_LINES: usize = 60;
const LISTING_LINES: usize = 12;
const JSON_ROWS: usize = 2;
const LIST_ITEMS: usize = 4;

const PERF_DATA: &str = "sched.data";
const WITH_PATH: &str = "objects.trace";

macro_rules! snapshots {
    ($($name:ident: $file:expr,)*) => {
        const FILES: &[&str] = &[$($file),*];
        $(#[test] fn $name() { compare(stringify!($name), &answers($file)); })*
    };
}

snapshots! {
    budget: "budget.trace",
    cgroup: "cgroup.trace",
    chain: "chain.trace",
    classes: "classes.trace",
    deadlock: "deadlock.trace",
    goroutines: "goroutines.trace",
    hold: "hold.trace",
    java: "java.trace",
    kernel_locks: "kernel_locks.trace",
    ledger: "ledger.trace",
    lockdep: "lockdep.trace",
    lossy: "lossy.trace",
    objects: WITH_PATH,
    perf_data: PERF_DATA,
    runtime: "runtime.trace",
    service: "service.trace",
    starved: "starved.trace",
    v1: "v1.trace",
    window: "window.trace",
}

#[test]
fn the_traces_hold_every_kind_of_record() {
    let traces = FILES.iter().filter(|&&it| it != PERF_DATA);
    let found: BTreeSet<_> =
        traces.flat_map(|it| kinds(&fs::read(folder("traces").join(it)).unwrap())).collect();
    assert_eq!(found, (1..=10).chain(32..=55).collect());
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

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(name)
}

fn compare(name: &str, found: &str) {
    let path = folder("snapshots").join(format!("{name}.txt"));
    if env::var_os("UPDATE_SNAPSHOTS").is_some() {
        return fs::write(path, found).unwrap();
    }
    let expected = fs::read_to_string(&path).unwrap();
    let same = expected.lines().zip(found.lines()).take_while(|(old, new)| old == new).count();
    let [old, new] = [&expected, found].map(|it| it.lines().nth(same).unwrap_or("(the end)"));
    assert!(
        expected == found,
        "{}:{}\n- {old}\n+ {new}\nRun with UPDATE_SNAPSHOTS=1 and read `git diff`.",
        path.display(),
        same + 1
    );
}

fn answers(file: &str) -> String {
    let symbols = if file == PERF_DATA { " --kallsyms sched.kallsyms" } else { "" };
    let on_file = |reader| format!("{reader} -i {file}{symbols}");
    // `diff` takes no --kallsyms.
    let diff = (file != PERF_DATA).then(|| format!("diff ledger.trace {file}"));
    let mut out = String::new();
    let path = (file == WITH_PATH).then(|| on_file("path"));
    for command in REPORTS.map(on_file).into_iter().chain(diff).chain(path) {
        run(&mut out, &command, REPORT_LINES);
        run(&mut out, &format!("{command} --json"), JSON_ROWS);
    }
    for command in LISTINGS.map(on_file) {
        run(&mut out, &command, LISTING_LINES);
        run(&mut out, &format!("{command} --json"), JSON_ROWS);
    }
    run(&mut out, &on_file("export --format folded"), LIST_ITEMS);
    out
}

/// Lines past `shown` are kept as a count and a checksum.
fn run(out: &mut String, command: &str, shown: usize) {
    let binary = env::var_os("SNAPSHOT_BINARY").unwrap_or(env!("CARGO_BIN_EXE_holdup").into());
    let mut holdup = Command::new(binary);
    holdup.args(command.split(' ')).current_dir(folder("traces")).env_clear();
    let output = holdup.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    writeln!(out, "$ holdup {command}").unwrap();
    for line in stdout.lines().take(shown) {
        match command.ends_with("--json") {
            true => outline(out, 0, "-", &serde_json::from_str(line).unwrap()),
            false => writeln!(out, "{line}").unwrap(),
        }
    }
    let lines = stdout.lines().count();
    if lines > shown {
        writeln!(out, "… {lines} lines, CRC {:08x}", crc32fast::hash(stdout.as_bytes())).unwrap();
    }
    stderr.lines().for_each(|line| writeln!(out, "stderr: {line}").unwrap());
    if !output.status.success() {
        writeln!(out, "{}", output.status).unwrap();
    }
    out.push('\n');
}

/// An object's plain fields share a line, and the others follow it, indented.
fn outline(out: &mut String, depth: usize, label: &str, value: &Value) {
    write!(out, "{}{label}", "  ".repeat(depth)).unwrap();
    match (folded(value), value) {
        (Some(text), _) => writeln!(out, " {text}").unwrap(),
        (None, Value::Array(items)) => {
            writeln!(out, " {} in all", items.len()).unwrap();
            items.iter().take(LIST_ITEMS).for_each(|item| outline(out, depth + 1, "-", item));
        }
        (None, Value::Object(fields)) => {
            let (plain, nested): (Vec<_>, Vec<_>) = fields.iter().partition(|it| is_plain(it.1));
            plain.iter().for_each(|(name, it)| write!(out, " {name}={it}").unwrap());
            out.push('\n');
            nested.iter().for_each(|(name, it)| outline(out, depth + 1, &format!("{name}:"), it));
        }
        (None, _) => writeln!(out, " {value}").unwrap(),
    }
}

fn is_plain(value: &Value) -> bool {
    !value.is_object() && value.as_array().is_none_or(Vec::is_empty)
}

/// A frame, a stack or a list of numbers, on one line.
fn folded(value: &Value) -> Option<String> {
    match value.as_array() {
        Some(items) if items.iter().all(Value::is_number) => Some(value.to_string()),
        Some(items) => Some(items.iter().map(frame).collect::<Option<Vec<_>>>()?.join(" < ")),
        None => frame(value),
    }
}

fn frame(frame: &Value) -> Option<String> {
    let offset = frame.get("guessed").and(frame["offset"].as_u64())?;
    let base = |field| frame[field].as_str().and_then(|it: &str| it.rsplit('/').next());
    let mut text = match frame["function"].as_str() {
        Some(function) => function.to_owned(),
        None => format!("{}+{offset:#x}", base("module").unwrap_or_default()),
    };
    text.extend(base("file").map(|file| format!("@{file}:{}", frame["line"])));
    let marks = [("kernel", "[k]"), ("inlined", "[i]"), ("guessed", "[?]")];
    text.extend(marks.iter().filter(|(flag, _)| frame[flag] == true).map(|(_, mark)| *mark));
    Some(text)
}
