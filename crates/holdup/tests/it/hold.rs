//! `--hold` counts every acquisition of a command's pthread locks.

use serde_json::Value;

use crate::support::{Bench, Json, assert_close};
use crate::workloads::{build, workload};

const HOLD_NS: u64 = 20_000_000;

fn record(bench: &Bench, command: &[&str]) -> Vec<Value> {
    bench
        .holdup(
            &[&["record", "--hold", "--debug-dir", "none", "--verify-stacks", "--"], command]
                .concat(),
        )
        .ok()
        .lines()
}

#[test]
fn each_kind_has_its_exact_acquisitions_and_the_same_blame() {
    let bench = Bench::new();
    let (c, cpp, musl) =
        (workload("primitives.c"), workload("primitives.cpp"), build("primitives.c", &["-DMUSL"]));
    let kinds = [
        "normal",
        "recursive",
        "adaptive",
        "timed",
        "robust",
        "inheriting",
        "read",
        "write",
        "spin",
    ];
    let others = [(&cpp, "mutex"), (&cpp, "read"), (&musl, "normal"), (&musl, "write")];
    for (program, kind) in kinds.map(|kind| (&c, kind)).into_iter().chain(others) {
        let truth = record(&bench, &[program, kind, "150"][..if *program == cpp { 2 } else { 3 }])
            .remove(0);
        let mut sides = bench.user_locks(&[]);
        let name = sides[0]["name"].clone();
        sides.retain(|it| it["name"] == name);
        assert_eq!(
            sides.iter().map(|it| it.number("acquisitions")).sum::<u64>(),
            truth.number("acquisitions"),
            "{kind}"
        );
        assert!(
            (HOLD_NS..10 * HOLD_NS)
                .contains(&sides.iter().map(|it| it.number("max_hold_ns")).max().unwrap())
        );
        assert!((1..sides[0].number("acquisitions") + 1).contains(&sides[0].number("contended")));
        assert!(
            sides[0]["holders"][0]["site"].functions().iter().any(|it| it.starts_with("slow")),
            "{kind}: {}",
            sides[0]
        );
    }
}

#[test]
fn a_wait_for_a_condition_is_no_hold() {
    let bench = Bench::new();
    record(&bench, &[&workload("primitives.c"), "condvar"]);
    let mutex = bench.user_locks(&["-L", "mutex"]).remove(0);
    assert!(mutex.number("acquisitions") > 10 && mutex.number("hold_ns") < HOLD_NS);
}

#[test]
fn a_class_has_the_line_that_initialised_it() {
    let bench = Bench::new();
    let truth = record(&bench, &[&workload("classes.c")]).remove(0);
    for (name, instances, maker) in [("deposit", 7, "open_accounts"), ("ship", 12, "place_orders")]
    {
        let lock = bench.user_locks(&["-L", name]).remove(0);
        assert_eq!(
            (lock.number("instances"), lock.number("acquisitions")),
            (instances, truth.number("acquisitions"))
        );
        assert_eq!(lock["init_site"].functions()[..2], ["new_guarded", maker]);
        let (file, line) =
            (lock["init_site"][0]["file"].as_str().unwrap(), lock["init_site"][0].number("line"));
        assert!(
            std::fs::read_to_string(file)
                .unwrap()
                .lines()
                .nth(line as usize - 1)
                .unwrap()
                .contains("pthread_mutex_init")
        );
    }
    assert!(bench.user_locks(&["-L", "page_cache"])[0]["init_site"].is_null());
    assert!(bench.user_locks(&["--comm", "classes"])[0]["acquisitions"].is_null());
}

#[test]
fn locks_at_one_address_are_apart() {
    let bench = Bench::new();
    record(&bench, &[&workload("reborn.c")]);
    let mut locks = bench.user_locks(&[]);
    locks.sort_by_key(|it| it.number("acquisitions"));
    let found: Vec<_> = locks
        .iter()
        .map(|it| {
            (
                it["init_site"][0]["function"].as_str(),
                it.number("acquisitions"),
                it.number("instances"),
                it.number("waits"),
            )
        })
        .collect();
    assert_eq!(
        found,
        [
            (Some("first_life"), 2, 1, 1),
            (Some("second_life"), 3, 1, 2),
            (None, 4, 1, 3),
            (Some("churn"), 50_000, 50_000, 0)
        ]
    );
    assert!(locks.iter().all(|it| it["address"] == locks[0]["address"]));
}

#[test]
fn a_shared_mutex_is_counted_in_all_its_processes() {
    let bench = Bench::new();
    record(&bench, &[&workload("shared.c"), "mutex"]);
    let lock = bench.user_locks(&[]).remove(0);
    assert_eq!((lock.number("instances"), lock.number("acquisitions")), (1, 100));
}

#[test]
fn where_it_cannot_work_it_says_so_and_the_rest_still_reports() {
    let bench = Bench::new();
    let truth =
        record(&bench, &[&build("primitives.c", &["-static", "-DMUSL"]), "normal"]).remove(0);
    bench.holdup(&["lock"]).ok().prints("--hold could not count the locks of primitives");
    let lock = bench.user_locks(&[]).remove(0);
    assert!(lock["acquisitions"].is_null());
    assert_close(lock.number("wait_ns"), truth.number("wait_ns"), 5);

    let running = bench.start(&workload("primitives.c"), &["normal", "5000"]);
    bench
        .holdup(&["lock", "--hold", "-p", &running.pid(), "-d", "200ms"])
        .ok()
        .prints("already running")
        .prints("Mutex mutex");
}

#[test]
fn the_library_reaches_another_user_and_leaves_no_file() {
    let bench = Bench::new();
    std::fs::copy(workload("primitives.c"), bench.path("primitives")).unwrap();
    let script = "mkdir -m 755 tmp; TMPDIR=$PWD/tmp $HOLDUP record --hold setpriv --reuid=65534 ./primitives normal 50 && rmdir tmp";
    let truth = bench.shell(script).ok().lines().remove(0);
    assert_eq!(bench.user_locks(&[])[0].number("acquisitions"), truth.number("acquisitions"));
}
