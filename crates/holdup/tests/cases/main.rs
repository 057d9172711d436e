//! Judges the stored recordings of each case. It needs no root, and `make cases` records them anew.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[allow(dead_code, reason = "how a case runs is for the test that records it")]
mod table;

use std::path::Path;
use std::process::Command;

use self::table::{CASES, Case};

fn summary(file: &str, flags: &[&str]) -> String {
    let trace = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/traces").join(file);
    let mut command = Command::new(env!("CARGO_BIN_EXE_holdup"));
    let output = command.arg("summary").arg(trace).args(flags).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn objections(case: &Case) -> String {
    let judge = |variant: table::Variant| {
        let summary = |flags: &[&str]| summary(&variant.file(case), flags);
        let (json, text) = (serde_json::from_str(&summary(&["--json"])).unwrap(), summary(&[]));
        Some(format!(
            "\n*** {}: {}\n{text}",
            variant.file(case),
            case.objection(variant, &json, &text)?
        ))
    };
    case.variants().filter_map(judge).collect()
}

#[test]
fn each_fault_comes_first_and_its_healthy_twin_has_no_finding() {
    let wrong: String = std::thread::scope(|threads| {
        let judges = Vec::from_iter(CASES.iter().map(|it| threads.spawn(|| objections(it))));
        judges.into_iter().map(|it| it.join().unwrap()).collect()
    });
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn a_full_pipe_is_one_finding_though_its_writer_has_turns() {
    let text = summary("slow_reader.faulty.trace", &[]);
    assert!(text.contains("\n1. Waiting for room in a pipe") && !text.contains("\n2. "), "{text}");
}
