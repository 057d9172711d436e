//! holdup never hurts its target, and takes no more as time goes by.

use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::support::{Bench, HOLDUP, Json, wait_until};
use crate::workloads::{build, workload};

#[test]
fn a_deleted_program_gives_its_room_back_and_keeps_its_names() {
    let bench = Bench::new();
    let job = format!(
        "for n in 1 2 3; do cp {} disk/test$n; head -c 6M /dev/zero >>disk/test$n || exit; disk/test$n 100 100
         rm disk/test$n; for try in $(seq 200); do [ $(stat -fc %f disk) -gt 2000 ] && break; sleep 0.1; done; done",
        workload("stall.c")
    );
    let script = r#"mkdir disk; mount -t tmpfs -o size=10m none disk; $HOLDUP record sh -c "$0""#;
    bench.run("unshare", &["-m", "sh", "-c", script, &job]).ok();
    let script = bench.script();
    for name in ["test1", "test2", "test3"] {
        assert!(script.iter().any(|it| it["comm"] == name && it["stack"].has("flush_cache")));
    }
}

#[test]
fn processes_with_generated_code_leave_no_descriptors_open() {
    let bench = Bench::new();
    let job = "grow() { for n in $(seq $1); do sleep 0.3 | grep -P 'a+b' & done; wait; echo; read x; }; grow 2; grow 40";
    let mut holdup = bench.start(HOLDUP, &["record", "sh", "-c", job]);
    let folder = format!("/proc/{}/fd", holdup.pid());
    let roots = || bench.shell(&format!("ls -l {folder} | grep -c -- '-> /$'")).stdout;
    holdup.stdout_line();
    std::io::Write::write_all(holdup.0.stdin.as_mut().unwrap(), b"\n").unwrap();
    holdup.stdout_line();
    wait_until(|| roots() == "0\n");
    holdup.finish();
    assert!(modules(&bench).iter().filter(|it| it.ends_with(".map")).count() > 20);
}

#[test]
fn the_reader_seldom_wakes_beside_a_program_that_computes() {
    let bench = Bench::new();
    let target = bench.start("sh", &["-c", "while :; do :; done"]);
    let mut holdup = bench.start(HOLDUP, &["record", "-p", &target.pid()]);
    holdup.stderr_line();
    let sleeps = || {
        let status = holdup_linux::status(holdup.0.id()).unwrap();
        let count = holdup_linux::status_field(&status, "voluntary_ctxt_switches").unwrap();
        count.parse::<f64>().unwrap()
    };
    sleep(Duration::from_secs(1));
    let (start, before) = (Instant::now(), sleeps());
    sleep(Duration::from_secs(1));
    let rate = (sleeps() - before) / start.elapsed().as_secs_f64();
    assert!(rate < 50.0, "{rate} times a second");
}

#[test]
fn hold_takes_no_lock_of_the_programs_own_unwinder() {
    let bench = Bench::new();
    let program = workload("jit_tables.cpp");
    bench.holdup(&["record", "--hold", "timeout", "20", &program]).ok().prints("caught");
    assert!(bench.user_locks(&[]).iter().any(|it| it.number("acquisitions") > 0));
}

#[test]
fn hold_counts_the_locks_of_a_program_with_address_sanitizer() {
    let bench = Bench::new();
    let program = build("primitives.c", &["-fsanitize=address"]);
    let script = format!("ASAN_OPTIONS=detect_leaks=0 $HOLDUP record --hold {program} normal 50");
    let truth = bench.shell(&script).ok().lines().remove(0);
    assert_eq!(bench.user_locks(&["-L", "mutex"])[0]["acquisitions"], truth["acquisitions"]);
}

#[test]
fn a_daemon_that_outlives_hold_starts_programs_without_a_complaint() {
    let bench = Bench::new();
    let daemon = "(read x <go; /bin/echo ran >said 2>&1) >/dev/null 2>&1 &";
    let script =
        format!("mkfifo go; TMPDIR=$PWD $HOLDUP record --hold -d 0.3 sh -c '{daemon}'; echo >go");
    bench.shell(&script).ok();
    let said = || std::fs::read_to_string(bench.path("said")).unwrap_or_default();
    wait_until(|| said().ends_with("ran\n"));
    assert_eq!(said(), "ran\n");
}

#[test]
#[ignore = "is part of `make verify`"]
fn a_recording_without_end_forgets_a_program_that_ran_long_ago() {
    let bench = Bench::new();
    let job = "cp /bin/sleep bygone; ./bygone 0.3; rm bygone; echo; read x";
    let mut holdup = bench.start(HOLDUP, &["record", "--last", "200ms", "sh", "-c", job]);
    holdup.stdout_line();
    let mut is_remembered = || {
        holdup.signal(Signal::SIGUSR1);
        holdup.stderr_line();
        sleep(Duration::from_secs(1));
        modules(&bench).iter().any(|it| it.ends_with("/bygone"))
    };
    assert!(is_remembered());
    wait_until(|| !is_remembered());
}

/// The paths of all that the trace defines.
fn modules(bench: &Bench) -> Vec<String> {
    let trace = std::fs::File::open(bench.path("holdup.trace")).unwrap();
    let mut reader = holdup_trace::Reader::new(std::io::BufReader::new(trace)).unwrap();
    while reader.next_event().unwrap().is_some() {}
    reader.tables().modules().map(|it| it.path.clone()).collect()
}
