//! Real faults before and after their fixes.

use nix::sched::CpuSet;
use serde_json::Value;

use crate::support::{Bench, Json, wait_until, words};
use crate::workloads::{build, source, workload};

/// The row for the first finding of the older trace, which must have got better.
fn fixed(bench: &Bench, name: &str) -> Value {
    let diff = bench.json(&["diff"]);
    let row = diff.list("changes").iter().find(|it| it["name"].as_str().unwrap().contains(name));
    let row = row.unwrap_or_else(|| panic!("no {name} in {diff}"));
    assert_eq!(row["verdict"], "better", "{row}");
    row.clone()
}

#[test]
fn locks_and_sites_are_matched_across_builds_and_durations() {
    let bench = Bench::new();
    let (one, other) = (workload("under_lock.c"), build("under_lock.c", &["-O1", "-no-pie"]));
    // From its start, a short run really waits less in a second, since starting takes time too.
    for (program, duration) in [(&one, "600ms"), (&other, "1800ms")] {
        let server = bench.start(program, &["sleep", "faulty", "60000"]);
        wait_until(|| {
            std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap().count() == 26
        });
        bench.holdup(&["record", "--debug-dir", "none", "-p", &server.pid(), "-d", duration]).ok();
    }
    let diff = bench.json(&["diff"]);
    let row = diff.list("changes").iter().find(|it| it["kind"] == "lock").unwrap();
    // The takers' own brief holds depend on the scheduler.
    let holder = row.list("holders").iter().find(|it| it["function"] == "hold").unwrap();
    let sites = [holder, &row["waiters"][0]];
    assert!(row["name"] == "front_lock" && row["verdict"] == "same", "{row}");
    assert!(sites.iter().all(|it| it["verdict"] == "same"), "{row}");
    bench.holdup(&words("diff --fail-over 25")).ok();

    bench.record(&[&one, "sleep", "healthy"]);
    assert_eq!(fixed(&bench, "front_lock")["holders"][0]["function"], "hold");
    bench.holdup(&words("diff --fail-over 25")).ok().prints("better");
    bench
        .holdup(&words("diff holdup.trace holdup.trace.old --fail-over 25%"))
        .exits(1)
        .prints("worse")
        .says("front_lock");
    bench.holdup(&words("diff nothing")).exits(1).says("nothing");
}

#[test]
#[ignore = "is part of `make verify`"]
fn db_bench_with_one_cache_shard_and_with_many() {
    let bench = Bench::new();
    bench
        .shell("db_bench --db=D --benchmarks=fillseq,compact --num=100000 --compression_type=none")
        .ok();
    // Threads that share one CPU gain nothing from shards, so they are kept on two.
    let allowed = nix::sched::sched_getaffinity(nix::unistd::getpid()).unwrap();
    let cpus =
        Vec::from_iter((0..CpuSet::count()).filter(|&it| allowed.is_set(it).unwrap()).take(2));
    let read = |bits: u32| {
        let options = format!(
            "-n -20 db_bench --db=D --use_existing_db=1 --benchmarks=readrandom --num=100000 --threads=4 \
             --cache_size=67108864 --cache_numshardbits={bits} --compression_type=none --duration=60"
        );
        let (server, mut readers) = (bench.start("nice", &words(&options)), Vec::new());
        let list =
            format!("ps -Lo tid=,comm= {} | awk '$2 == \"db_bench\" {{print $1}}'", server.pid());
        wait_until(|| {
            let now = Vec::from_iter(bench.shell(&list).stdout.lines().map(String::from));
            now.len() > 4 && std::mem::replace(&mut readers, now) == readers
        });
        for (tid, cpu) in readers.iter().rev().take(4).zip(cpus.iter().cycle()) {
            bench.run("taskset", &["-pc", &cpu.to_string(), tid]).ok();
        }
        bench.holdup(&["record", "--debug-dir", "none", "-p", &server.pid(), "-d", "1"]).ok();
    };
    read(0);
    assert!(bench.json(&["summary"])["findings"].to_string().contains("LRUCacheShard"));
    read(6);
    fixed(&bench, "LRUCacheShard");
}

/// More writers spend so long waking each other that a fast disk has barely a quarter of the time.
#[test]
fn db_bench_with_synchronous_writes_and_without() {
    let (bench, disk) = (Bench::new(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let write = |sync: u32| {
        let folder = format!("--db={}", disk.path().display());
        let rest = format!(
            "--benchmarks=fillrandom --threads=2 --sync={sync} --duration=1 --compression_type=none \
             --enable_write_thread_adaptive_yield=false"
        );
        bench.record(&[&["db_bench", &folder], &words(&rest)[..]].concat())
    };
    write(1);
    let summary = bench.json(&["summary"]);
    let first = summary.list("findings").first().unwrap();
    assert_eq!(first["kind"], "disk", "{summary}");
    let chain = &first["chain"];
    assert!(chain["root"] == "disk" && chain.to_string().contains("fdatasync"), "{chain}");
    write(0);
    fixed(&bench, "the disk");
}

#[test]
fn python_threads_and_processes() {
    let (bench, script) = (Bench::new(), source("crunch.py"));
    let run = |how| bench.record(&["/usr/bin/python3", script.to_str().unwrap(), how]);
    run("threads");
    let (summary, why) = (bench.json(&["summary"]), bench.json(&["why"]));
    let first = summary.list("findings").first().unwrap();
    let is_for_cpu = |it: &&Value| it["root"] == "run_queue" || it["root"] == "handover";
    let chain = why.list("chains").iter().find(|it| !is_for_cpu(it)).unwrap();
    assert_eq!(first["lock"], "GIL");
    assert!(chain["root"] == "cpu" && chain["steps"][0]["lock"] == "GIL", "{chain}");
    let gil = bench.user_locks(&["-L", "GIL"]).remove(0);
    let held_ns: u64 = gil.list("holders").iter().map(|it| it.number("caused_ns")).sum();
    assert!(held_ns + gil.number("handover_ns") > gil.number("wait_ns") * 8 / 10, "{gil}");
    run("processes");
    fixed(&bench, "GIL");
}
