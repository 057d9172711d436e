//! Kernels and settings other than this machine's own.

use crate::guests::{guest, is_guest};
use crate::support::{Bench, Json};
use crate::workloads::workload;

const BTF: &str = "/sys/kernel/btf/vmlinux";

/// The start of a command line, for whose command the kernel seems to lack some functions or types.
pub fn without(bench: &Bench, names: &str) -> String {
    let mut types = std::fs::read(BTF).unwrap();
    for wanted in names.split(',').map(|it| format!("\0{it}\0")) {
        let at = types.windows(wanted.len()).position(|it| it == wanted.as_bytes());
        at.into_iter().for_each(|at| types[at + 1] = b'X');
    }
    std::fs::write(bench.path(names), types).unwrap();
    format!("unshare -m sh -c 'mount --bind {names} {BTF} && exec \"$@\"' -")
}

/// Each loop, the state of a sleeper and a task's CPU then take their other way.
#[test]
fn what_linux_5_15_lacks_is_done_without() {
    let bench = Bench::new();
    let lacks =
        "btf_bpf_loop,__traceiter_sched_switch,thread_info,real_address,btf_trace_contention_begin";
    let record =
        format!("{} $HOLDUP record --debug-dir none --verify-stacks", without(&bench, lacks));
    let moves = "taskset -c 0 sh -c 'sleep 0.05; taskset -c 1 sleep 0.05'";
    bench.shell(&format!("{record} sh -c \"{} 300; {moves}\"", workload("ledger.c"))).ok();
    assert_eq!(bench.whole_summary().list("limits").len(), 1);
    assert!(bench.user_locks(&["-L", "ledger_lock"])[0]["holders"][0]["site"].has("rebuild_index"));
    let script = bench.script();
    let naps =
        Vec::from_iter(script.iter().filter(|it| it["comm"] == "sleep" && it["cause"] == "sleep"));
    assert!(naps.len() == 2 && naps.iter().all(|it| it["state"] == "S"), "{naps:?}");
    bench.holdup(&["sched", "timehist", "-M"]).ok().prints("cpu 0 => 1");

    let hung = bench.serve(&[&workload("hangs.c"), "two"]);
    bench.shell(&format!("{record} -d 1 -p {}", hung.pid())).ok();
    assert_eq!(bench.json(&["why"]).list("deadlocks").len(), 1);
    if !is_guest() {
        bench.shell(&format!("{record} python3 {} lock", crate::languages::path("nested.py"))).ok();
        bench.holdup(&["summary"]).ok().prints("held by  refresh");
    }
}

#[test]
fn a_hook_that_cannot_load_costs_only_its_feature() {
    let (bench, ledger) = (Bench::new(), workload("ledger.c"));
    for (tracepoint, words) in [
        ("contention_begin", "The kernel's own locks are not listed"),
        ("posix_lock_inode", "Tries for file locks are not seen"),
        ("sched_migrate_task", "Moves between CPUs are not seen"),
    ] {
        let lacking = without(&bench, &format!("btf_trace_{tracepoint}"));
        bench.shell(&format!("{lacking} $HOLDUP record {ledger} 200")).ok();
        bench.holdup(&["summary"]).ok().prints(words).prints("rebuild_index");
        assert_eq!(bench.whole_summary().list("limits").len(), 1);
        bench.shell(&format!("{lacking} $HOLDUP doctor")).ok().prints(words);
    }
}

#[test]
fn an_old_version_number_is_no_reason_to_refuse() {
    let bench = Bench::new();
    bench
        .shell(&format!("setarch --uname-2.6 $HOLDUP -- {} 200", workload("ledger.c")))
        .ok()
        .says("rebuild_index");
}

#[test]
fn a_low_limit_on_descriptors_is_raised_in_time_and_not_for_the_command() {
    let bench = Bench::new();
    let said = bench.shell("ulimit -Sn 16; $HOLDUP record sh -c 'ulimit -Sn'").ok();
    assert_eq!(said.stdout, "16\n");
}

#[test]
fn an_idle_io_uring_is_not_the_disk() {
    let bench = Bench::new();
    bench.record(&[&workload("idle_ring.c")]);
    let longest = bench
        .script()
        .into_iter()
        .filter(|it| it["stack"].has("syscall"))
        .max_by_key(|it| it["off_ns"].as_u64());
    assert_eq!(longest.unwrap()["cause"], "poll");
}

#[test]
#[ignore = "runs in a guest"]
fn a_cpu_that_comes_online_is_recorded_and_the_moment_before_counts_as_lost() {
    let (bench, switch) = (guest(), "/sys/devices/system/cpu/cpu1/online");
    let run = |name| format!("echo 1 >{switch}; sleep 1; taskset -c 1 ./{name} 100");
    let ledger = workload("ledger.c");
    let (new, again) = (run("first"), run("second"));
    bench.shell(&format!("cp {ledger} first; cp {ledger} second; echo 0 >{switch}")).ok();
    bench.record(&["sh", "-c", &format!("{new}; echo 0 >{switch}; {again}")]);
    let script = bench.script();
    for name in ["first", "second"] {
        let is_named = |it: &serde_json::Value| {
            it["comm"] == name && it["cpu"] == 1 && it["stack"].has("rebuild_index")
        };
        assert!(script.iter().any(is_named), "{name}");
    }
    assert!(bench.json(&["summary"]).number("lost_events") > 0);
}

#[test]
#[ignore = "runs in a guest"]
fn debians_paranoia_is_named_with_its_fix() {
    let bench = guest();
    let limited = "setpriv --bounding-set=-all,+bpf,+perfmon $HOLDUP record true";
    bench.shell(limited).exits(125).says("sysctl kernel.perf_event_paranoid=2");
    let set = |level| format!("echo {level} >/proc/sys/kernel/perf_event_paranoid");
    bench.shell(&format!("{}; {limited}; status=$?; {}; exit $status", set(2), set(3))).ok();
}
