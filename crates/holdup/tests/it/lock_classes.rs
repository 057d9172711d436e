//! Many locks, few classes.

use crate::support::{Bench, Json};
use crate::workloads::{build, workload};

fn classes(bench: &Bench) -> Vec<(String, u64, [String; 2])> {
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    let describe = |lock: &serde_json::Value| {
        let spots = ["waiters", "holders"].map(|it| {
            lock.list(it)
                .iter()
                .find_map(|it| it["spot"]["frame"]["function"].as_str())
                .unwrap()
                .into()
        });
        (text(&lock["name"]), lock.number("instances"), spots)
    };
    let mut classes: Vec<_> = bench.user_locks(&["--type", "mutex"]).iter().map(describe).collect();
    classes.sort();
    classes
}

fn expected(array: &str) -> Vec<(String, u64, [String; 2])> {
    let all = [("lock@deposit", 7, "deposit"), ("lock@ship", 12, "ship"), (array, 4, "look_up")];
    all.map(|(name, instances, site)| (name.into(), instances, [site.into(), site.into()])).into()
}

#[test]
fn three_classes_show_through_one_wrapper() {
    let bench = Bench::new();
    bench.record(&[&workload("classes.c")]);
    assert_eq!(classes(&bench), expected("page_cache.shards[].guard"));

    let shards = bench.user_locks(&["--instances", "-L", "page_cache"]);
    let mut names: Vec<_> = shards.iter().map(|it| it["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    assert_eq!(names, [0, 1, 2, 3].map(|it| format!("page_cache.shards[{it}].guard")));
    let (orders, whole) = (
        bench.user_locks(&["--instances", "-L", "ship"]),
        bench.user_locks(&["-L", "ship"]).remove(0),
    );
    assert_eq!(
        (orders.len(), orders.iter().map(|it| it.number("wait_ns")).sum()),
        (12, whole.number("wait_ns"))
    );
    assert_eq!(
        bench
            .user_locks(&["--instances", "-L", &format!("{:#x}", shards[0].number("address"))])
            .len(),
        1
    );

    assert_eq!(
        whole.list("histogram").iter().map(|it| it.number("count")).sum::<u64>(),
        whole.number("waits")
    );
    bench.holdup(&["lock", "-L", "ship"]).ok().prints("█");
}

#[test]
fn without_debug_information_an_array_is_still_one_class() {
    let bench = Bench::new();
    bench.record(&[&build("classes.c", &["-g0"])]);
    assert_eq!(classes(&bench), expected("page_cache[]"));
}
