//! Each export, read back by its real consumer.

use serde_json::Value;

use crate::support::{Bench, Json, assert_close, cannot_run, project, words};
use crate::workloads::{build, workload};

const ODD_SYMBOLS: &str = r#"objcopy --strip-debug --redefine-sym $'odd_function=<img src=x onerror=alert(1)>;"\n\e[2J\xff' \
    --redefine-sym $'odd_lock=<!--<script>;\e]0;x\a'"#;

const BROWSERS: &[&str] = &["chromium", "firefox"];

pub fn read_back(bench: &Bench, how: &str, what: &str) -> Value {
    let script = project("crates/holdup/tests/read_back.py");
    bench.run(&project("target/python/bin/python"), &[&script, how, what]).ok().lines().remove(0)
}

fn browse(bench: &Bench, scenario: &str, options: &str, browsers: &[&str]) {
    bench.holdup(&words(&format!("export --format html {options}"))).ok().says("wrote holdup.html");
    let (script, page) = (project("crates/export/page/test/browse.js"), bench.path("holdup.html"));
    for browser in browsers {
        if bench.shell(&format!("command -v {browser}")).status != Some(0) {
            cannot_run(&format!("this distribution has no {browser}"));
        } else {
            bench.run("node", &[&script, scenario, page.to_str().unwrap(), browser]).ok();
        }
    }
}

/// Switches, time off the CPU and all time, as the summary has them.
fn totals(bench: &Bench) -> [u64; 3] {
    let summary = bench.whole_summary();
    let sum = |field| summary.list("threads").iter().map(|it| it.number(field)).sum::<u64>();
    let off_ns = sum("blocked_ns") + sum("runnable_ns");
    [summary.number("switches"), off_ns, off_ns + sum("running_ns") + sum("unknown_ns")]
}

#[test]
fn every_consumer_finds_holdups_own_totals() {
    let bench = Bench::shared();
    bench.record(&[&workload("ledger.c"), "500"]);
    let ([switches, off_ns, all_ns], lock) =
        (totals(&bench), bench.user_locks(&["-L", "ledger_lock"]).remove(0));
    for file in ["a.pb.gz", "a.PARQUET", "b.parquet", "a.pftrace", "a.svg"] {
        bench.holdup(&["export", "-o", file]).ok();
    }

    let folded = |options: &str| -> u64 {
        let lines = bench.holdup(&words(&format!("export --format folded {options}"))).ok().stdout;
        lines.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    };
    assert_eq!([folded("--weight count"), folded("")], [switches, off_ns]);
    let harm_ns = folded("--idle hide");
    assert!(harm_ns > lock.number("wait_ns") && harm_ns < off_ns / 5);
    let picture = read_back(&bench, "svg", "a.svg").to_string();
    assert!(
        picture.contains("[lock ledger_lock] (") && !picture.contains("[condition]"),
        "{picture}"
    );

    let pprof =
        |options: &str| bench.shell(&format!("HOME=$PWD go tool pprof {options} a.pb.gz")).ok();
    pprof("-top -unit=ns").prints(&format!(" of {off_ns}ns total"));
    pprof("-top -cum -sample_index=contentions -tagfocus=lock=ledger_lock")
        .prints(&format!(" of {switches} total"))
        .prints("post_entry");
    pprof("-tags").prints("cause:").prints("thread:");

    let sums = read_back(
        &bench,
        "sql",
        "select sum(switches), sum(wait_ns) from read_parquet('a.PARQUET')",
    );
    assert_eq!(sums[0], serde_json::json!([switches, off_ns]));
    let query = "select count(*) filter (not continues), sum(wait_ns), mode(holder_function), epoch(min(time))::bigint, min(host) \
                 from 'b.parquet' where lock = 'ledger_lock'";
    let row = &read_back(&bench, "sql", query)[0];
    assert_eq!((&row[0], &row[2]), (&lock["waits"], &"rebuild_index".into()));
    assert_close(row[1].as_u64().unwrap(), lock.number("wait_ns"), 1);
    assert!(
        row[3].as_u64().unwrap().abs_diff(std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()) < 600
    );
    assert_eq!(row[4], bench.shell("uname -n").stdout.trim());

    let manual = std::fs::read_to_string(project("docs/exports.md")).unwrap();
    let query = manual.split_once("```sql").unwrap().1.split_once("```").unwrap().0;
    bench.shell("cp b.parquet a.parquet").ok();
    let row = &read_back(&bench, "sql", query)[0];
    assert_eq!((&row[1], &row[3]), (&"ledger_lock".into(), &(2 * lock.number("waits")).into()));

    let trace = read_back(&bench, "perfetto", "a.pftrace");
    assert_eq!(trace["totals"].number("all"), all_ns);
    assert_close(trace["totals"].number("lock ledger_lock"), lock.number("wait_ns"), 1);
    assert!(trace.number("arrows") >= lock.number("waits"));
}

#[test]
fn the_page_leads_from_a_finding_to_the_holder_and_zooms_and_searches() {
    let bench = Bench::shared();
    // In a new recording on a busy machine, the longest wait can truly have another holder.
    let trace = project("crates/holdup/tests/traces/ledger.trace");
    browse(&bench, "ledger", &trace, BROWSERS);
    browse(&bench, "phone", &format!("{trace} --time 1,"), BROWSERS);
}

#[test]
fn the_page_draws_a_deadlock_and_names_its_holders() {
    let trace = project("crates/holdup/tests/traces/deadlock.trace");
    browse(&Bench::shared(), "deadlock", &trace, BROWSERS);
}

#[test]
fn the_page_has_waterfalls_long_cycles_and_a_path_and_keeps_the_readers_place() {
    let bench = Bench::shared();
    for (scenario, trace) in [
        ("phoneStore", "manual/store"),
        ("phoneChains", "traces/chain"),
        ("ring", "traces/ring"),
        ("command", "traces/objects"),
        ("service", "traces/renewals"),
    ] {
        browse(
            &bench,
            scenario,
            &project(&format!("crates/holdup/tests/{trace}.trace")),
            &["chromium"],
        );
    }
}

#[test]
fn perfetto_and_parquet_have_the_turns() {
    let bench = Bench::shared();
    crate::requests::serve(&bench, "thread sleep", "2 100");
    let summary = bench.json(&["summary"]);
    let role = summary.list("roles").iter().find(|it| it["name"] == "converse").unwrap();
    ["a.parquet", "a.pftrace"].iter().for_each(|it| drop(bench.holdup(&["export", "-o", it]).ok()));
    let query =
        "select count(*), sum(turn_ns) from 'a.parquet' where request and turn_role = 'converse'";
    assert_eq!(
        read_back(&bench, "sql", query)[0],
        serde_json::json!([role["turns"], role["busy_ns"]])
    );
    assert_eq!(read_back(&bench, "perfetto", "a.pftrace")["totals"]["converse"], role["busy_ns"]);
}

#[test]
fn odd_names_stay_text_in_every_output() {
    let bench = Bench::shared();
    bench.shell(&format!("{ODD_SYMBOLS} {} '<b>odd'", build("odd_names.c", &[]))).ok();
    bench.record(&["./<b>odd"]);
    browse(&bench, "odd", "", &["chromium"]);
    let mut texts = Vec::new();
    for command in [
        "summary",
        "why --stacks",
        "slow --stacks",
        "lock -t",
        "report",
        "script",
        "sched timehist",
        "sched latency",
        "diff holdup.trace holdup.trace",
        "top -- ./<b>odd",
    ] {
        texts.push(bench.holdup(&words(command)).ok().stdout);
    }
    let folded = bench.holdup(&["export", "-f", "folded"]).ok().stdout;
    assert!(folded.lines().all(|line| line.split(';').count() > 1
        && !line.starts_with('#')
        && line.rsplit(' ').next().unwrap().parse::<u64>().is_ok()));
    ["svg", "pprof", "perfetto", "parquet"]
        .into_iter()
        .for_each(|format| drop(bench.holdup(&["export", "-f", format]).ok()));
    let picture = read_back(&bench, "svg", "holdup.svg");
    assert!(
        picture
            .as_array()
            .unwrap()
            .iter()
            .all(|it| ["svg", "g", "title", "rect", "text"].contains(&it[0].as_str().unwrap()))
    );
    let read = [
        picture,
        read_back(&bench, "perfetto", "holdup.pftrace"),
        read_back(&bench, "sql", "select distinct comm, function, lock from 'holdup.parquet'"),
    ];
    for value in read.map(|it| it.to_string()) {
        assert!(value.contains("</script><b>") && !value.contains(r"\u001b"), "{value}");
    }
    texts.extend([
        folded,
        bench.shell("HOME=$PWD go tool pprof -traces holdup.pb.gz").ok().prints("<img").stdout,
    ]);
    for text in texts {
        assert!(!text.contains(['\x1b', '\r', '\x07']), "{text}");
    }
}

#[test]
fn a_bad_export_says_why_and_loses_nothing() {
    let bench = Bench::shared();
    bench.shell("$HOLDUP record true; cp holdup.trace copy; echo kept > old.svg").ok();
    bench.holdup(&["export", "-o", "x.png"]).exits(2).says("parquet (.parquet)");
    bench
        .holdup(&["export", "-f", "svg", "-o", "./holdup.trace"])
        .exits(1)
        .says("the trace itself");
    bench.holdup(&["export", "-o", "nowhere/x.svg"]).exits(1).says("cannot write nowhere/x.svg");
    bench
        .holdup(&["export", "-i", "old.svg", "-o", "old.svg.html"])
        .exits(1)
        .says("not a holdup trace");
    bench.holdup(&["export", "-o", "old.svg", "--tid", "1"]).exits(1);
    bench.shell("ln -s old.svg link.svg; $HOLDUP export -o link.svg; $HOLDUP ftrace -o link.svg true; rm link.svg").says("symbolic link");
    bench.shell("$HOLDUP ftrace -o old.svg ./missing").exits(127);
    bench.shell("$HOLDUP export -f svg -o /dev/fd/3 3>out; head -c 5 out; rm out").prints("<?xml");
    bench.shell("cmp copy holdup.trace; cat old.svg; ls -A | wc -l").ok().prints("kept\n3\n");
    bench.shell("set -o pipefail; for f in html parquet pprof; do $HOLDUP export -f $f -o - | true || exit; done").ok();
}
