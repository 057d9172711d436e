//! Records the programs of `../cases/table.rs`: one of each family in every run, and all on request.

#[path = "../cases/table.rs"]
mod table;

use self::table::{CASES, Case, Peer, Run, Variant};
use crate::support::{Bench, Running, project, runs};
use crate::workloads::{build, java_classes, source};

const FAMILIES: [&str; 10] = [
    "site_connections",
    "lock_three",
    "crowd_herd",
    "request_pool",
    "python_collector",
    "cpp_guard",
    "slow_download",
    "rust_channel",
    "ruby_pool",
    "php_session",
];

/// A stored trace has no path of the machine that it was made on.
fn stock(bench: &Bench) {
    let root = std::fs::canonicalize(project("")).unwrap();
    let (c, rust) = ["-ffile-prefix-map", "--remap-path-prefix"]
        .map(|flag| format!("{flag}={}=.", root.display()))
        .into();
    let programs = [
        ("under_lock", build("under_lock.c", &[&c])),
        ("crowds", build("crowds.c", &[&c])),
        ("service", build("service.c", &[&c])),
        ("matrices", build("matrices.c", &[&c, "-fopenmp"])),
        ("faults-cpp", build("faults.cpp", &[&c])),
        ("standstill", build("standstill.cpp", &[&c])),
        ("faults-rs", build("faults.rs", &[&rust])),
        ("classes", java_classes("Orders.java")),
    ];
    let scripts = [
        "troubles.py",
        "formatter.js",
        "webapp.py",
        "clients.py",
        "naps.js",
        "relay.js",
        "shop.rb",
        "shop.php",
        "php-site.sh",
    ]
    .map(|it| (it, source(it).to_str().unwrap().to_owned()));
    for (name, path) in programs.into_iter().chain(scripts) {
        bench.run("cp", &["-r", &path, name]).ok();
    }
}

fn record(bench: &Bench, case: &Case, variant: Variant) {
    let shell = |line: &str| {
        let start = "PATH=/usr/bin:/bin; fault() { [ $twin = faulty ] && echo $1 || echo none; }
            either() { [ $twin = faulty ] && echo $1 || echo $2; }";
        let exec = if line.contains(';') { "" } else { "exec" };
        format!("twin={}; {start}; {exec} {line}", variant.twin())
    };
    let holdup = |target: &[&str], line: &str| {
        let named = [
            "-u",
            "sh",
            "-c",
            "hostname example; exec $HOLDUP record --debug-dir none \"$@\"",
            "-",
        ];
        bench.run("unshare", &[&named, target, &["--", "sh", "-c", line]].concat()).ok();
    };
    bench.shell("rm -f service.socket requests list.gz").ok();
    let cpus =
        if variant.is_busy { std::thread::available_parallelism().unwrap().get() } else { 0 };
    let hogs = || {
        Vec::<Running>::from_iter(
            (0..cpus).map(|_| bench.start("sh", &["-c", "while :; do :; done"])),
        )
    };
    match case.run {
        Run::Command(line) => {
            let _hogs = hogs();
            holdup(&[], &shell(line));
        }
        Run::Beside { other, command } => {
            let mut other = bench.start("sh", &["-c", &shell(other)]);
            let (line, _hogs) = (other.stdout_line(), hogs());
            holdup(&[], &format!("line={line}; {}", shell(command)));
        }
        Run::Service { service, load } => {
            let service = bench.serve(&["sh", "-c", &shell(service)]);
            std::thread::sleep(std::time::Duration::from_millis(300));
            let _hogs = hogs();
            holdup(&["-p", &service.pid()], &shell(load));
        }
        Run::Site { peer, service, clients } => {
            let mut other = bench.start("sh", &["-c", &shell("python3 webapp.py threads 0")]);
            let line = other.stdout_line();
            let mut service =
                bench.start("sh", &["-c", &format!("line={line}; {}", shell(service))]);
            let (port, _hogs) = (service.stdout_line(), hogs());
            let pids =
                [service.pid()].into_iter().chain((peer == Peer::Recorded).then(|| other.pid()));
            holdup(
                &["-p", &Vec::from_iter(pids).join(",")],
                &shell(&format!("python3 clients.py {port} 1.2 {clients}")),
            );
        }
    }
}

/// `keep` gets each trace's name in the store.
fn check<'c>(cases: impl Iterator<Item = &'c Case>, keep: impl Fn(&Bench, &str)) {
    let bench = Bench::on_disk();
    stock(&bench);
    let mut wrong = String::new();
    for case in cases {
        for variant in case.variants() {
            record(&bench, case, variant);
            keep(&bench, &variant.file(case));
            let text = bench.holdup(&["summary"]).ok().stdout;
            let objection = case.objection(variant, &bench.json(&["summary"]), &text);
            if let Some(objection) = objection {
                // A rare fault is hard to record again.
                let kept = project(&format!("target/wrong-cases/{}", variant.file(case)));
                bench.run("install", &["-Dm644", "holdup.trace", &kept]).ok();
                wrong += &format!("\n*** {kept}: {objection}\n{text}");
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn one_case_of_each_family_is_right_as_it_is_recorded() {
    let chosen = |name: &&str| CASES.iter().find(|it| it.name == *name).unwrap();
    match runs() as usize {
        1 => check(FAMILIES.iter().map(chosen), |_, _| {}),
        runs => check(CASES.iter().cycle().take(runs * CASES.len()), |_, _| {}),
    }
}

/// `HOLDUP_CASES` is the start of the names of those to record.
#[test]
#[ignore = "is `make cases`"]
fn store_anew() {
    let start = std::env::var("HOLDUP_CASES").unwrap_or_default();
    check(CASES.iter().filter(|it| it.name.starts_with(&start)), |bench, file| {
        let stored = project(&format!("crates/holdup/tests/cases/traces/{file}"));
        bench.run("install", &["-Dm644", "holdup.trace", &stored]).ok();
    });
}
