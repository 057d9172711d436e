//! Semaphores and bare futexes: which are locks, and which only look like one.

use super::story::{MS, Story};
use crate::alarm::Alarm;
use crate::{Cause, FindingKind};

const ACQUIRE: &str = "sem_wait < acquire < handle:1 < serve";
const RELEASE: &str = "sem_post < release < handle:2 < serve";

/// The function that the first finding blames, if that is for a lock.
fn culprit(story: &Story) -> Option<String> {
    let summary = story.summary();
    assert_eq!(
        summary.locks.is_empty(),
        summary.findings.iter().all(|it| it.kind != FindingKind::Lock)
    );
    Some(summary.locks.first()?.holding_spots[0].spot.frame.label())
}

/// A thread sleeps for a millisecond, from `ms` on.
fn nap(story: &mut Story, thread: u32, ms: u64) -> &mut Story {
    story
        .at(ms * MS)
        .blocks(thread, "do_nanosleep", "__sleep < serve")
        .at((ms + 1) * MS)
        .timer_wakes(thread)
        .runs(thread)
}

#[test]
fn a_queue_with_a_semaphore_for_each_waiter_is_one_lock_and_its_slow_holder_gets_the_blame() {
    let mut story = Story::running(4);
    for ms in [0, 100, 200] {
        (1..4).for_each(|thread| {
            _ = nap(&mut story, thread, ms + u64::from(thread)).waits(
                thread,
                &format!("heap{thread}"),
                ACQUIRE,
            )
        });
        story.at((ms + 90) * MS).releases(4, 1, "heap1", "sem_post < release < reindex").runs(1);
        story.releases(1, 2, "heap2", RELEASE).runs(2).releases(2, 3, "heap3", RELEASE).runs(3);
    }
    let summary = story.summary();
    let [lock] = &summary.locks[..] else { panic!("{:?}", summary.locks) };
    assert_eq!((&*lock.name, lock.by_site, lock.waits), ("lock@handle", true, 9));
    assert_eq!(
        (culprit(&story).unwrap(), lock.holders[0].caused_ns),
        ("reindex".into(), lock.wait_ns)
    );
}

#[test]
fn partners_who_take_turns_and_stages_of_a_pipeline_wait_for_no_lock() {
    let (mut pairs, mut stages) = (Story::running(4), Story::running(5));
    pairs.waits(2, "heap2", ACQUIRE).waits(4, "heap4", ACQUIRE);
    (1..5).for_each(|stage| _ = stages.waits(stage, &format!("heap{stage}"), ACQUIRE));
    for turn in 0..40 {
        for (one, other) in [(1 + turn % 2, 2 - turn % 2), (3 + turn % 2, 4 - turn % 2)] {
            pairs
                .at(u64::from(turn) * MS)
                .releases(one, other, &format!("heap{other}"), RELEASE)
                .runs(other);
            pairs.waits(one, &format!("heap{one}"), ACQUIRE);
        }
        stages.at(u64::from(turn) * 10 * MS).releases(5, 1, "heap1", RELEASE).runs(1);
        for stage in 1..5 {
            nap(&mut stages, stage, u64::from(turn * 10 + stage));
            if stage < 4 {
                stages
                    .releases(stage, stage + 1, &format!("heap{}", stage + 1), RELEASE)
                    .runs(stage + 1);
            }
            stages.waits(stage, &format!("heap{stage}"), ACQUIRE);
        }
    }
    assert_eq!([culprit(&pairs), culprit(&stages)], [None, None]);
}

/// Thread 1 makes rounds and then waits 500 ms, three times. Thread 2 ends each wait, after a long
/// sleep that began in round `round` of ten.
fn three_stalls(round: u64, asks: bool) -> Story {
    let mut story = Story::running(2);
    for start in [0, 1000, 2000] {
        for ms in 0..10 {
            nap(&mut story, 1, start + ms);
            if ms == round && asks {
                story
                    .blocks(2, "pipe_read", "__read < refresh")
                    .feeds(1, 2, "__write < handle")
                    .runs(2);
            }
            if ms == round {
                story.blocks(2, "do_nanosleep", "__sleep < refresh");
            }
        }
        story.waits(1, "heap", ACQUIRE).at((start + 510) * MS).timer_wakes(2).runs(2);
        story.releases(2, 1, "heap", "sem_post < refresh").runs(1);
    }
    story.at(3000 * MS).ends();
    story
}

#[test]
fn a_stall_that_begins_as_its_releaser_starts_on_something_long_is_for_a_lock() {
    let story = three_stalls(9, false);
    assert_eq!(culprit(&story).as_deref(), Some("refresh"));
    let mut alarm = Alarm::new(100 * MS, Default::default());
    story.events.iter().for_each(|event| alarm.feed(event, &story.tables));
    assert_eq!(
        alarm.check(0, &story.tables).map(|it| (it.ns, it.cause)),
        Some((500 * MS, Some(Cause::Lock)))
    );
}

#[test]
fn waiting_for_the_next_job_or_for_an_answer_is_not() {
    assert_eq!([culprit(&three_stalls(0, false)), culprit(&three_stalls(9, true))], [None, None]);
}

#[test]
fn one_wait_on_a_word_that_acts_like_a_mutex_is_enough() {
    for (stack, expected) in
        [("nameless_mutex_lock < step", Some("fetch")), ("nameless < step", None)]
    {
        let mut story = Story::running(2);
        story.waits(1, "heap", stack).at(700 * MS).releases(2, 1, "heap", "fetch").runs(1);
        assert_eq!(culprit(&story).as_deref(), expected);
    }
}

#[test]
fn a_range_of_time_or_one_thread_keeps_the_verdict_of_the_whole() {
    let mut story = three_stalls(9, false);
    (story.scope.from.0, story.scope.until.0) = (1100 * MS, 1120 * MS);
    let summary = story.summary();
    assert_eq!((&*summary.locks[0].name, summary.locks[0].wait_ns), ("lock@acquire", 20 * MS));
}

#[test]
fn a_worker_that_has_just_done_its_releasers_job_is_idle() {
    let mut story = Story::running(2);
    for start in [0, 1000, 2000] {
        story
            .at(start * MS)
            .blocks(1, "pipe_read", "__read < serve")
            .feeds(2, 1, "__write < refresh")
            .runs(1);
        (0..3).for_each(|ms| _ = nap(&mut story, 1, start + ms));
        story.blocks(2, "do_nanosleep", "__sleep < refresh").waits(1, "heap", ACQUIRE);
        story
            .at((start + 500) * MS)
            .timer_wakes(2)
            .runs(2)
            .releases(2, 1, "heap", "sem_post < refresh")
            .runs(1);
    }
    assert_eq!(culprit(&story), None);
}
