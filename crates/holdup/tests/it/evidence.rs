//! What the recorder notes for the analysis, read from the trace's own events.

use std::fs::File;
use std::io::BufReader;

use holdup_trace::{Event, EventKind, Owner, OwnerLayout, Reader, SIGNAL_RETURN, Tables, Waker};

use crate::support::Bench;
use crate::workloads::{build, workload};

fn events(bench: &Bench) -> (Vec<Event>, Tables) {
    let file = File::open(bench.path("holdup.trace")).unwrap();
    let mut reader = Reader::new(BufReader::new(file)).unwrap();
    (std::iter::from_fn(|| reader.next_event().unwrap()).collect(), reader.into_tables())
}

#[test]
fn owners_are_read_before_a_deadlocked_program_is_killed() {
    let bench = Bench::new();
    bench.holdup(&["record", "timeout", "1.5", &workload("hangs.c"), "two"]).exits(124);
    let (events, tables) = events(&bench);
    let owners: Vec<_> = events
        .iter()
        .filter_map(|event| match event.what {
            EventKind::Ownership(it) if it.layout == OwnerLayout::GlibcMutex => {
                Some((it.waiter, it.owner))
            }
            _ => None,
        })
        .collect();
    let is_mutual = |&(waiter, owner): &_| matches!(owner, Owner::Recorded(owner) if owners.contains(&(owner, Owner::Recorded(waiter))));
    assert!(owners.iter().any(is_mutual) && owners.len() <= 6, "{owners:?}");
    assert!(tables.recording().unwrap().whole_processes);
}

#[test]
fn a_futex_sleep_is_endless_unless_it_has_a_timeout() {
    let bench = Bench::new();
    let endless = || {
        let departures = events(&bench).0.into_iter().filter_map(|event| match event.what {
            EventKind::Switch(it) => it.prev.zip(it.departure),
            EventKind::Found(it) => Some(it.thread).zip(it.departure),
            _ => None,
        });
        let latest: std::collections::BTreeMap<_, _> = departures
            .filter(|(_, it)| it.place.futex.is_some() && it.state.letter() == Some('S'))
            .collect();
        latest.values().filter(|it| it.endless).count()
    };
    let narrow = crate::workloads::HAS_32_BITS.then(|| build("hangs.c", &["-m32"]));
    for program in [workload("hangs.c")].into_iter().chain(narrow) {
        // Three threads sleep on a lock, and `timed` gives one of them a timeout.
        for (how, expected) in [("two", 3), ("timed", 2)] {
            bench.holdup(&["record", "timeout", "1", &program, how]).exits(124);
            assert_eq!(endless(), expected, "{program} {how}");
            let hung = bench.serve(&[&program, how]);
            bench.holdup(&["record", "-p", &hung.pid(), "-d", "100ms"]).ok();
            assert_eq!(endless(), expected, "{program} {how}, attached");
        }
    }
}

#[test]
fn each_exec_is_counted_without_command_lines_and_a_new_name_is_none() {
    let bench = Bench::new();
    let script = "printf other >/proc/self/comm; exec env true";
    bench.holdup(&["record", "--no-arguments", "--", "sh", "-c", script]).ok();
    let names = events(&bench).0.into_iter().filter_map(|event| match event.what {
        EventKind::Rename(_, thread) => Some((thread.comm, thread.execs)),
        _ => None,
    });
    let expected = [("sh", 1), ("other", 1), ("env", 2), ("true", 3)];
    assert_eq!(Vec::from_iter(names), expected.map(|(name, execs)| (name.to_owned(), execs)));
}

#[test]
fn one_thread_is_not_a_whole_process() {
    let bench = Bench::new();
    let hung = bench.serve(&[&workload("hangs.c"), "two"]);
    bench.holdup(&["record", "-t", &hung.pid(), "-d", "100ms"]).ok();
    assert!(!events(&bench).1.recording().unwrap().whole_processes);
}

#[test]
fn the_return_from_a_signal_handler_has_a_name_without_symbols() {
    let bench = Bench::new();
    bench.record(&[&workload("frames.c")]);
    assert!(events(&bench).1.functions().any(|it| it == SIGNAL_RETURN));
}

#[test]
fn no_waker_is_unknown_where_nothing_was_given_up() {
    let bench = Bench::new();
    bench.record(&[&workload("under_lock.c"), "three", "faulty", "200"]);
    let is_unknown =
        |it: &Event| matches!(&it.what, EventKind::Wakeup(it) if it.waker == Waker::Unknown);
    assert!(!events(&bench).0.iter().any(is_unknown));
}

#[test]
fn a_sample_just_after_a_failed_futex_call_is_of_that_call_though_the_thread_slept_between() {
    let bench = Bench::new();
    bench.record(&[&workload("primitives.c"), "storm", "2000"]);
    let (events, tables) = events(&bench);
    let samples = events.iter().filter_map(|event| match &event.what {
        EventKind::Sample(it) => {
            let frame = tables.frames(it.place.user_stack).next()?;
            Some(((frame.module, frame.offset), it.place.futex.is_some()))
        }
        _ => None,
    });
    // The first sample inside the call tells the recorder that the word is a futex.
    let samples: Vec<_> = samples.skip_while(|(_, is_futex)| !is_futex).collect();
    let at_call: Vec<_> = samples.iter().filter(|it| it.0 == samples[0].0).collect();
    let missed = at_call.iter().filter(|(_, is_futex)| !is_futex).count();
    assert!(at_call.len() >= 30 && missed == 0, "{missed} of {}", at_call.len());
}
