//! Whole and rightly named stacks, without frame pointers.

use serde_json::Value;

use crate::support::{Bench, Json};
use crate::workloads::{build, source, workload};

/// The frames of each sleep that are in `module`, as "inner < outer".
fn sleeps(script: &[Value], module: &str) -> Vec<String> {
    let own = |line: &Value| {
        let frames = line.list("stack").iter().filter(|frame| frame["module"] == module);
        frames
            .map(|frame| frame["function"].as_str().unwrap_or("?"))
            .collect::<Vec<_>>()
            .join(" < ")
    };
    script
        .iter()
        .filter(|line| line["stack"].has("usleep") && line["state"] == "S")
        .map(own)
        .collect()
}

#[test]
fn hard_frames_are_unwound_and_never_mistaken_for_each_other() {
    let (bench, program) = (Bench::new(), workload("frames.c"));
    let outcome = bench.record(&[&program]).says(" 0 disagreements");
    assert!(!outcome.stderr.contains("stacks: 0 checked"));
    bench.whole_summary();
    let script = bench.script();
    let found = sleeps(&script, &program);
    let deep = vec!["recurse"; 301].join(" < ");
    let callers = [
        "inlined < with_inline",
        "with_alloca < small_frame",
        "with_alloca < large_frame",
        "realigned",
        "untouched_pages",
        &deep,
        "on_signal < signalled",
    ];
    let round = callers.map(|callers| format!("nap < {callers} < main < _start"));
    let last = "nap < farewell < never_returns < main < _start".to_owned();
    let mut expected = round.iter().cycle().take(50 * round.len()).chain([&last]);
    // A sleep whose timer has already fired makes no switch.
    assert!(
        found.len() > 300 && found.iter().all(|stack| expected.any(|it| it == stack)),
        "{found:#?}"
    );
    assert!(script.iter().any(|line| line["stack"].has("vforks") && line["stack"].has("_start")));

    let text = std::fs::read_to_string(source("frames.c")).unwrap();
    let line = text.lines().position(|line| line.contains("The inlined call")).unwrap() + 1;
    let frame = script
        .iter()
        .flat_map(|it| it.list("stack"))
        .find(|frame| frame["function"] == "inlined")
        .unwrap();
    assert_eq!((&frame["inlined"], &frame["line"]), (&true.into(), &line.into()));
    assert!(frame["file"].as_str().unwrap().ends_with("frames.c"));
}

#[test]
fn a_stripped_program_has_no_wrong_names_until_its_debug_file_is_found() {
    let bench = Bench::new();
    let program = bench.path("brief").to_str().unwrap().to_owned();
    let split = format!(
        "objcopy --only-keep-debug {0} kept; objcopy --strip-all {0} brief",
        workload("brief.c")
    );
    bench.shell(&split).ok();
    bench.record(&[&program, "child"]);
    assert_eq!(sleeps(&bench.script(), &program), ["? < ? < ?"]);

    let file = r#"id=$(readelf -n brief | awk '/Build ID/ { print $3 }'); install -D kept "debug/.build-id/${id:0:2}/${id:2}.debug""#;
    bench.shell(file).ok();
    bench.holdup(&["record", "--debug-dir", "debug", &program, "child"]).ok();
    assert_eq!(sleeps(&bench.script(), &program), ["brief_nap < main < _start"]);

    bench.shell("objcopy --add-gnu-debuglink=kept brief").ok();
    bench.record(&[&program, "child"]);
    assert_eq!(sleeps(&bench.script(), &program), ["brief_nap < main < _start"]);
}

#[test]
fn children_that_live_two_milliseconds_have_their_stacks() {
    let (bench, program) = (Bench::new(), workload("brief.c"));
    bench.record(&[&program]);
    assert_eq!(bench.whole_summary().list("threads").len(), 101);
    let found = sleeps(&bench.script(), &program);
    assert!(
        found.len() > 95 && found.iter().all(|it| it == "brief_nap < main < _start"),
        "{found:#?}"
    );
}

#[test]
fn a_library_loaded_where_another_was_never_gets_the_old_names() {
    let bench = Bench::new();
    let names = ["first", "other"];
    let [first, other] =
        names.map(|name| build("plugin.c", &["-shared", "-fPIC", &format!("-DINNER={name}")]));
    let spans = bench.holdup(&["record", &workload("plugins.c"), &first, &other]).ok().lines();
    let script = bench.script();
    for (index, span) in spans.iter().enumerate() {
        let during = span.number("start_ns")..span.number("end_ns");
        let lines = || script.iter().filter(|line| during.contains(&line.number("time_ns")));
        assert!(
            lines()
                .filter(|line| line["stack"].has(names[index]) && line["stack"].has("main"))
                .count()
                > 50
        );
        assert!(!lines().any(|line| line["stack"].has(names[1 - index])));
    }
}

#[test]
fn a_timer_is_not_blamed_on_the_thread_that_it_interrupts() {
    let bench = Bench::new();
    bench.record(&[&workload("counts.c")]);
    let naps: Vec<_> = bench
        .script()
        .into_iter()
        .filter(|it| it["stack"].has("usleep") && it["state"] == "S")
        .collect();
    assert!(
        naps.len() > 300
            && naps.iter().all(|nap| nap["waker"]["kind"] == "interrupt" || nap["waker"].is_null())
    );
    // The recorder's own frames differ between kernels, and none may be left or too many cut.
    assert!(naps.iter().all(|nap| nap["stack"].functions()[..2] == ["__schedule", "schedule"]));
    assert!(naps.iter().filter(|nap| nap["waker"]["stack"].has("hrtimer_wakeup")).count() > 300);
}

#[test]
fn a_thread_that_is_interrupted_at_birth_has_the_stack_of_one_that_is_not() {
    let bench = Bench::new();
    for program in [workload("newborns.c"), build("newborns.c", &["-static", "-DMUSL"])] {
        bench.record(&[&program]).says(" 0 disagreements");
    }
}
