//! Debian's own programs, stripped and without frame pointers.

use crate::support::{Bench, Json};
use crate::workloads::source;

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[test]
fn db_bench_contends_for_its_one_cache_shard() {
    let bench = Bench::new();
    bench
        .shell("db_bench --db=D --benchmarks=fillseq,compact --num=100000 --compression_type=none")
        .ok();
    bench.record(&words(
        "db_bench --db=D --use_existing_db=1 --benchmarks=readrandom --num=100000 --threads=16 \
         --cache_size=67108864 --cache_numshardbits=0 --compression_type=none --duration=1",
    ));
    bench.whole_summary();
    let report = bench.json(&["lock"]);
    let shard = report
        .list("locks")
        .iter()
        .find(|lock| lock["name"].as_str().unwrap().contains("LRUCacheShard"))
        .unwrap();
    assert_eq!((&shard["type"], &shard["instances"]), (&"mutex".into(), &1.into()));
    for function in ["LRUCacheShard::Lookup", "LRUCacheShard::Release"] {
        assert!(
            shard
                .list("waiters")
                .iter()
                .any(|it| it["site"].functions().iter().any(|it| it.ends_with(function)))
        );
    }
}

#[test]
fn sysbench_threads_yields_while_it_holds_its_mutexes() {
    let bench = Bench::new();
    bench.record(&words("sysbench threads --threads=32 --thread-locks=2 --time=1 run"));
    assert_eq!(bench.whole_summary()["findings"][0]["kind"], "lock");
    let lock = &bench.json(&["lock"])["locks"][0];
    assert_eq!((&lock["type"], &lock["instances"]), (&"mutex".into(), &2.into()));
}

#[test]
fn every_dovecot_child_appears_with_its_stacks() {
    let bench = Bench::new();
    bench.record(&["sh", source("dovecot-load.sh").to_str().unwrap()]).prints("200 sessions");
    bench.whole_summary();
    let script = bench.script();
    for name in ["imap", "imap-login"] {
        let own = script
            .iter()
            .filter(|line| line["comm"] == name && line["stack"].has("__libc_start_main"));
        let pids: std::collections::BTreeSet<_> = own.map(|line| line.number("pid")).collect();
        assert!(pids.len() >= 200, "{} of {name}", pids.len());
    }
}

#[test]
fn recognition_agrees_with_unwinding_under_stress() {
    let bench = Bench::new();
    for stressor in ["--hdd", "--pipe", "--sockpair", "--mmap", "--sigq"] {
        let outcome = bench.record(&["stress-ng", "-q", stressor, "2", "-t", "1"]);
        assert!(!outcome.stderr.contains("stacks: 0 checked"), "{}", outcome.stderr);
    }
}
