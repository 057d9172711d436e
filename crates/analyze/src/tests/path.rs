//! The critical path of commands whose steps are known.

use holdup_trace::{Definition, Recording, Time};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::story::{MS, Story};
use crate::blame::State;
use crate::path::{Path, Saving};

const WAIT: &str = "waitpid < make";

/// Its thread 1 is running.
fn command() -> Story {
    let mut story = Story::default();
    story
        .tables
        .define(Definition::Recording(Recording { is_command: true, ..Recording::default() }));
    story.born(1).runs(1);
    story
}

fn path(story: &Story) -> Path<'_> {
    let model = story.model();
    let walk = |known| model.path(story.play(model.walker(known).unwrap()).0).unwrap();
    walk(Some(&walk(None)))
}

fn steps<'p>(path: &'p Path) -> Vec<(&'p str, u64)> {
    path.processes.iter().map(|it| (it.task.comm, it.ns / MS)).collect()
}

/// `long` takes 3 s beside `short`'s 2, and then `link` takes 1.
fn build() -> Story {
    let mut story = command();
    story.forks(1, 2, "long").forks(1, 3, "short").blocks(1, "do_wait", WAIT);
    story.at(2000 * MS).feeds(3, 1, "exit").exits(3).runs(1).blocks(1, "do_wait", WAIT);
    story
        .at(3000 * MS)
        .feeds(2, 1, "exit")
        .exits(2)
        .runs(1)
        .forks(1, 4, "link")
        .blocks(1, "do_wait", WAIT);
    story.at(4000 * MS).feeds(4, 1, "exit").exits(4).runs(1).exits(1).ends();
    story
}

#[test]
fn it_goes_through_the_step_that_ended_last_whose_saving_another_limits() {
    let story = build();
    let path = path(&story);
    assert_eq!((steps(&path), path.finished), (vec![("long", 3000), ("link", 1000)], true));
    assert_eq!([path.cpus, path.processes[0].cpus, path.processes[1].cpus], [1.5, 1.67, 1.0]);
    // If `link` needs `short` it starts at 2 s. If not, the command still waits for `short`.
    let savings = [(1000, 2000), (1000, 1000)]
        .map(|it| Some(Saving { least_ns: it.0 * MS, most_ns: it.1 * MS }));
    assert_eq!([path.processes[0].saving, path.processes[1].saving], savings);
    assert_eq!(
        Vec::from_iter(path.marks.iter().map(|it| (it.thread.0, it.end.0 / MS))),
        [(2, 3000), (4, 4000)]
    );
}

#[test]
fn a_range_of_time_has_its_part_of_the_same_path() {
    let mut story = build();
    (story.scope.from, story.scope.until) = (Time(1000 * MS), Time(3500 * MS));
    assert_eq!(steps(&path(&story)), [("long", 2000), ("link", 500)]);
}

#[test]
fn a_command_that_has_not_ended_is_waiting_for_its_child() {
    let mut story = command();
    story.forks(1, 2, "long").at(MS).blocks(1, "do_wait", WAIT).at(9 * MS).ends();
    let path = path(&story);
    assert_eq!(
        (path.finished, path.wall_ns, path.parts[0].cause),
        (false, 9 * MS, Some(crate::Cause::Child))
    );
}

/// A step of 1 s, of which a budget leaves so much out. It sleeps for half of that.
fn step_with_gap(gap_ms: u64) -> Story {
    let mut story = command();
    story.forks(1, 2, "step").blocks(1, "do_wait", WAIT).weighs(0).at(100 * MS).goes_unseen(2);
    story.at((100 + gap_ms) * MS).is_seen_after(2, gap_ms * MS);
    story.at(1000 * MS).feeds(2, 1, "exit").exits(2).runs(1).exits(1).ends();
    story
}

#[test]
fn what_a_budget_leaves_out_is_running_or_unknown() {
    let story = step_with_gap(100);
    let path = path(&story);
    assert_eq!(
        Vec::from_iter(path.parts.iter().map(|it| (it.state, it.ns))),
        [(Some(State::Running), 950 * MS), (None, 50 * MS)]
    );
    assert_eq!((steps(&path), path.cpus, path.objection()), (vec![("step", 1000)], 0.95, None));
}

#[test]
fn a_summary_says_so_if_a_budget_leaves_the_path_open() {
    let story = step_with_gap(800);
    let mut summary = story.summary();
    summary.add_path(path(&story));
    assert!(summary.path.is_none());
    assert!(summary.quality.limits.iter().any(|it| it.contains("which step holds the command up")));
}

#[test]
fn a_path_of_very_many_pieces_is_whole_and_has_few_marks() {
    let mut story = command();
    story.forks(1, 2, "other").sleeps(2, "read");
    for round in 0..50_000 {
        story.at(round * 10 + 7).feeds(1, 2, "write").sleeps(1, "read").runs(2);
        story.at(round * 10 + 10).feeds(2, 1, "write").sleeps(2, "read").runs(1);
    }
    let path = path(story.exits(1).ends());
    assert_eq!(Vec::from_iter(path.processes.iter().map(|it| it.ns)), [350_000, 150_000]);
    assert!(path.marks.len() <= 20_001, "{}", path.marks.len());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn it_adds_up_to_the_wall_clock_and_no_step_saves_more_than_it_takes(
        moves in prop::collection::vec((1..5u32, 1..5u32, 0..50u64), 1..200),
    ) {
        let (mut story, mut now, mut asleep) = (command(), 0, [false; 5]);
        story.forks(1, 2, "b").forks(1, 3, "c").forks(2, 4, "d");
        for (thread, other, ns) in moves {
            now += ns;
            story.at(now);
            match (asleep[thread as usize], asleep[other as usize]) {
                (false, _) => story.sleeps(thread, "read"),
                (true, false) => story.feeds(other, thread, "write").runs(thread),
                (true, true) => story.timer_wakes(thread).runs(thread),
            };
            asleep[thread as usize] ^= true;
        }
        let path = path(story.at(now + 1).ends());
        prop_assert_eq!(path.wall_ns, now + 1);
        prop_assert_eq!(path.parts.iter().map(|it| it.ns).sum::<u64>(), now + 1);
        prop_assert!(path.marks.windows(2).all(|it| it[0].end == it[1].start));
        for process in &path.processes {
            let Saving { least_ns, most_ns } = process.saving.unwrap();
            prop_assert!(least_ns <= most_ns && most_ns <= process.ns);
        }
    }
}
