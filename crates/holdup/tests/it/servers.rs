//! Debian's own programs, stripped and without frame pointers.

use crate::support::{Bench, Json, cannot_run, wait_until, words};
use crate::workloads::source;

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
fn memcached_contends_for_one_item_lock_for_each_key() {
    let bench = Bench::new();
    bench.record(&["python3", source("memcached-load.py").to_str().unwrap(), "1"]);
    let lock = bench.user_locks(&["--comm", "mc-worker"]).remove(0);
    assert_eq!((&lock["type"], &lock["instances"]), (&"mutex".into(), &4.into()));
}

#[test]
fn mariadb_contends_for_its_query_cache() {
    let bench = Bench::new();
    bench.record(&["sh", source("mariadb-load.sh").to_str().unwrap(), "1"]);
    let lock = bench.user_locks(&["-L", "query_cache"]).remove(0);
    assert!(lock["type"] == "mutex" && lock["waiters"][0]["site"].has("Query_cache::try_lock"));
}

/// With only two mutexes it is a convoy as well, and either fault can be the larger.
#[test]
fn sysbench_threads_yields_while_it_holds_its_mutexes() {
    let bench = Bench::new();
    bench.record(&words("sysbench threads --threads=32 --thread-locks=8 --time=1 run"));
    assert_eq!(bench.whole_summary()["findings"][0]["pattern"], "holder_preempted");
    let lock = &bench.json(&["lock"])["locks"][0];
    assert_eq!((&lock["type"], &lock["instances"]), (&"mutex".into(), &8.into()));
}

#[test]
fn every_dovecot_child_appears_with_its_stacks() {
    let bench = Bench::new();
    bench.record(&["sh", source("dovecot-load.sh").to_str().unwrap()]).prints("200 sessions");
    bench.whole_summary();
    // Its clients are recorded too, and each child reads its settings before it polls.
    let slow = bench.json(&["slow"]);
    let children = slow.list("roles").iter().filter(|it| it.number("threads") >= 100);
    let polls = |role: &serde_json::Value| {
        role["requests"] == true && role["idle_sites"][0].has("io_loop_run")
    };
    let sizes = Vec::from_iter(children.clone().map(|it| it.number("threads")));
    assert!(children.clone().all(polls) && sizes.iter().sum::<u64>() > 300, "{sizes:?}");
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

#[test]
fn attached_to_dovecot_old_and_new_children_appear_and_the_report_names_their_calls() {
    let bench = Bench::new();
    let load = bench.start("sh", &[source("dovecot-load.sh").to_str().unwrap(), "400"]);
    let mut master = String::new();
    wait_until(|| {
        master = bench.run("pgrep", &["-x", "-P", &load.pid(), "dovecot"]).stdout;
        !master.is_empty()
            && bench.run("pgrep", &["-x", "-P", master.trim(), "imap"]).status == Some(0)
    });
    let holdup = bench.attach(&["-p", &master]);
    load.finish().ok();
    holdup.finish().ok().says("the target has exited");
    let summary = bench.whole_summary();
    let count = |name: &str| summary.list("threads").iter().filter(|it| it["comm"] == name).count();
    assert_eq!(["dovecot", "anvil", "auth", "log", "python3"].map(count), [1, 1, 1, 1, 0]);
    assert!(count("imap") > 200 && count("imap-login") > 200);
    let report = bench.json(&["report", "--sort", "sym,cause"]);
    assert!(
        report.list("entries")[..3]
            .iter()
            .any(|it| it["sym"] == "epoll_wait" && it["cause"] == "poll")
    );
    bench.holdup(&["report"]).ok().prints("io_loop_run");
}

#[test]
fn one_cyclictest_thread_comes_without_its_siblings() {
    let bench = Bench::new();
    let cyclictest = bench.start("cyclictest", &words("-q -t 3 -i 1000 --default-system"));
    let tids = || bench.run("ls", &[&format!("/proc/{}/task", cyclictest.pid())]).stdout;
    wait_until(|| tids().lines().count() == 4);
    let tid = tids().lines().find(|tid| *tid != cyclictest.pid()).unwrap().to_owned();
    bench.holdup(&["record", "--tid", &tid, "-d", "300ms"]).ok();
    let script = bench.script();
    assert!(script.len() > 50 && script.iter().all(|line| Ok(line.number("tid")) == tid.parse()));
    cyclictest.interrupt();
}

#[test]
fn chromium_comes_with_its_whole_family() {
    let bench = Bench::new();
    if bench.shell("test -e /usr/lib/chromium/chromium").status != Some(0) {
        return cannot_run("Debian's chromium is not installed");
    }
    // The tests run as root, where Chromium has no sandbox. It has no network here either.
    let script = "echo '<p>local page' >page.html; HOME=$PWD unshare -n $HOLDUP record -e cs -g chromium --headless \
                  --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                  --disable-component-update --disable-sync --user-data-dir=profile --dump-dom file://$PWD/page.html";
    bench.shell(script).ok().prints("local page");
    let summary = bench.json(&["summary"]);
    let processes_with =
        |name: &str| summary.list("threads").iter().filter(|it| it["comm"] == name).count();
    // The browser has the first of these, each child one of the second, and a renderer the third.
    assert!(
        processes_with("Chrome_IOThread") == 1
            && processes_with("Chrome_ChildIOT") >= 3
            && processes_with("Compositor") >= 1
    );
    assert!(
        summary.number("lost_events") == 0
            && summary["stacks"].number("whole") > 9 * summary["stacks"].number("truncated")
    );
}

#[test]
fn idle_servers_have_no_findings() {
    let bench = Bench::new();
    let (memcached, dovecot) = (source("memcached-load.py"), source("dovecot-load.sh"));
    let loads = [
        ("python3", memcached.to_str().unwrap(), "memcached", 10),
        ("sh", dovecot.to_str().unwrap(), "dovecot", 3),
    ];
    for (interpreter, script, name, threads) in loads {
        let (load, mut server) = (bench.start(interpreter, &[script, "0"]), String::new());
        wait_until(|| {
            server = bench.run("pgrep", &["-x", "-P", &load.pid(), name]).stdout;
            !server.is_empty()
        });
        std::thread::sleep(std::time::Duration::from_millis(500));
        let text = bench.holdup(&["-p", &server, "-d", "1"]).ok().stdout.to_lowercase();
        assert!(text.contains("no request") || text.contains("nothing ran"), "{text}");
        let summary = bench.json(&["summary"]);
        assert!(summary.list("findings").is_empty() && summary.list("threads").len() >= threads);
        load.finish().ok();
    }
}
