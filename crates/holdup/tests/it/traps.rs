//! What other profilers get wrong.

use serde_json::Value;

use crate::support::{Bench, Json, wait_until};
use crate::workloads::{build, workload};

fn naps(bench: &Bench) -> Vec<Value> {
    bench
        .script()
        .into_iter()
        .filter(|line| line["state"] == "S" && line["stack"].has("nap"))
        .collect()
}

#[test]
fn exec_from_a_thread_gives_it_the_leaders_id() {
    let bench = Bench::new();
    let truth = bench.record(&[&workload("traps.c"), "exec-from-thread"]).lines().remove(0);
    let [nap] = &naps(&bench)[..] else { panic!("not one nap") };
    assert!(nap["tid"] == truth["pid"] && nap["stack"].has("main"));
    assert_eq!(bench.whole_summary().list("threads").len(), 2);
}

#[test]
fn a_process_whose_leader_has_exited_can_be_attached_to() {
    let bench = Bench::new();
    let orphan = bench.serve(&[&workload("traps.c"), "leader-exits"]);
    let holdup = bench.attach(&["-p", &orphan.pid()]);
    wait_until(|| bench.holdup(&["script"]).stdout.contains("outlive"));
    orphan.finish().ok();
    holdup.finish().ok();
    assert!(naps(&bench)[0]["stack"].has("outlive"));
}

#[test]
fn two_threads_with_one_id_are_two_threads() {
    let bench = Bench::new();
    let truth = bench.record(&[&workload("traps.c"), "reuse-pid"]).lines().remove(0);
    let summary = bench.json(&["summary", "--tid", &truth["pid"].to_string()]);
    let sleeps: Vec<_> =
        summary.list("threads").iter().map(|it| it.number("voluntary") > 10).collect();
    assert!(sleeps.len() == 2 && sleeps[0] != sleeps[1], "{summary}");
}

#[test]
fn a_vfork_child_that_execs_leaves_its_parents_names_alone() {
    let bench = Bench::new();
    bench.record(&[&workload("traps.c"), "vfork"]);
    assert!(naps(&bench)[0]["stack"].has("main"));
}

#[test]
fn jit_code_is_named_from_a_map_that_is_written_late() {
    let bench = Bench::new();
    let truth = bench.record(&[&workload("traps.c"), "jit"]).lines().remove(0);
    std::fs::remove_file(truth["map"].as_str().unwrap()).unwrap();
    let nap = naps(&bench).remove(0);
    assert!(nap["stack"].has("compiled at run time") && nap["stack"].has("main"), "{nap:#}");
}

#[test]
fn a_binary_that_is_deleted_or_replaced_keeps_its_names() {
    for change in
        ["rm program".to_owned(), format!("cp {} new; mv new program", workload("traps.c"))]
    {
        let bench = Bench::new();
        bench.shell(&format!("cp {} program", workload("stuck.c"))).ok();
        let stuck = bench.serve(&[bench.path("program").to_str().unwrap()]);
        bench.shell(&change).ok();
        bench
            .holdup(&["-p", &stuck.pid(), "-d", "0.1"])
            .ok()
            .prints("gate_lock")
            .prints("pass_gate");
    }
}

#[test]
fn a_static_musl_program_in_a_chroot_is_named_through_its_libc() {
    let bench = Bench::new();
    bench
        .shell(&format!("install -D {} jail/ledger", build("ledger.c", &["-static", "-DMUSL"])))
        .ok();
    // A few stacks stop short in `pthread_exit`, which has no return to read up to. An emulator
    // needs longer to make a hundred others for each.
    let ms = if crate::guests::is_guest() { "5000" } else { "500" };
    bench.record(&["chroot", "jail", "/ledger", ms]);
    bench.whole_summary();
    let lock = &bench.json(&["lock"])["locks"][0];
    // In an emulator, handover can outweigh every holder.
    let holder = lock.list("holders").iter().find(|it| !it["spot"].is_null()).unwrap();
    assert_eq!(
        [&lock["name"], &lock["type"], &holder["spot"]["frame"]["function"]],
        ["ledger_lock", "mutex", "rebuild_index"]
    );
    assert!(
        lock["waiters"][0]
            .list("site")
            .iter()
            .any(|it| it["function"] == "post_entry" && it["guessed"] == true)
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_program_has_whole_stacks_and_its_lock() {
    let (bench, program) = (Bench::new(), build("ledger.c", &["-m32"]));
    if bench.command(&program, &["1"]).output().is_err() {
        return crate::support::cannot_run("this kernel cannot run 32-bit programs");
    }
    bench.record(&[&program, "500"]);
    bench.whole_summary();
    let lock = &bench.json(&["lock"])["locks"][0];
    assert!(
        lock["name"] == "ledger_lock" && lock["holders"][0]["site"].has("rebuild_index"),
        "{lock:#}"
    );
    // The C library has no table for the instruction after `clone`.
    bench.record(&[&build("launcher.c", &["-m32"])]);
    let script = bench.script();
    let in_clone = |it: &&serde_json::Value| it["stack"].has("kernel_clone") && it["state"] == "D";
    let sleeps: Vec<_> = script.iter().filter(in_clone).collect();
    assert!(!sleeps.is_empty() && sleeps.iter().all(|it| it["stack"].has("launch")), "{sleeps:?}");
}
