//! Waits that do not end: which are deadlocks, and which only may be.

use holdup_trace::{Definition, Recording};

use super::story::{MS, Story};
use crate::alarm::Alarm;
use crate::why::{DeadlockKind, Root};
use crate::{FindingKind, Pattern};

fn findings(story: &Story) -> Vec<(FindingKind, Option<Pattern>)> {
    story.summary().findings.iter().map(|it| (it.kind, it.pattern)).collect()
}

fn crossed(timed: bool) -> Story {
    let mut story = Story::running(3);
    story
        .waits(1, "a", "pthread_mutex_lock < left")
        .waits(2, "b", "pthread_mutex_lock < right")
        .waits(3, "a", "pthread_mutex_lock < late");
    story.at(1000 * MS).owned_by(1, Some(2), timed).owned_by(2, Some(1), false).owned_by(
        3,
        Some(2),
        false,
    );
    story
}

#[test]
fn a_cycle_of_owners_is_a_deadlock_and_those_behind_it_are_not_in_it() {
    let story = crossed(false);
    let why = story.why();
    let [deadlock] = &why.deadlocks[..] else { panic!("{:?}", why.deadlocks) };
    assert_eq!(
        (&deadlock.threads[..], deadlock.locks.join(" "), deadlock.others, deadlock.lost_ns),
        (&[1, 2][..], "a b".into(), 1, 3000 * MS)
    );
    assert!(why.chains.iter().all(|it| it.root == Root::Deadlock));
    assert_eq!(findings(&story), [(FindingKind::Deadlock, Some(Pattern::LockCycle))]);
}

#[test]
fn it_is_one_still_if_the_process_is_killed_before_the_end() {
    let mut story = crossed(false);
    story.runs(9).at(2000 * MS);
    (1..4).for_each(|thread| _ = story.feeds(9, thread, "kill").runs(thread).exits(thread));
    story.at(2100 * MS).ends();
    assert_eq!(findings(&story), [(FindingKind::Deadlock, Some(Pattern::LockCycle))]);
    assert!(story.why().chains.iter().all(|it| it.root == Root::Deadlock));
}

#[test]
fn a_wait_with_a_timeout_is_in_none() {
    assert!(crossed(true).why().deadlocks.is_empty());
    let mut story = Story::running(1);
    story.waits(1, "a", "pthread_mutex_timedlock < left").at(1000 * MS).owned_by(1, None, true);
    assert!(story.why().deadlocks.is_empty());
}

#[test]
fn only_a_lock_that_keeps_an_owner_has_one() {
    for (stack, deadlocks) in [
        ("pthread_mutex_lock < left", 1),
        ("std::sync::Mutex::lock_contended < left", 0),
        ("RwLock::read_contended < left", 0),
    ] {
        let mut story = Story::running(1);
        story.waits(1, "a", stack).at(1000 * MS).owned_by(1, None, false);
        assert_eq!(story.why().deadlocks.len(), deadlocks, "{stack}");
    }
}

#[test]
fn an_owner_is_not_believed_after_a_release() {
    let mut story = crossed(false);
    story.runs(4).at(1001 * MS).releases(4, 3, "a", "pthread_mutex_unlock < rescue").runs(3);
    assert!(story.why().deadlocks.is_empty());
}

#[test]
fn an_owner_that_never_releases_is_the_cause_and_is_not_idle() {
    let mut story = Story::running(2);
    story
        .blocks(2, "do_nanosleep", "__sleep < nap")
        .waits(1, "a", "pthread_mutex_lock < left")
        .at(1000 * MS)
        .owned_by(1, Some(2), false)
        .ends();
    assert_eq!(
        story.why().chains[0].sentence,
        "left waits for a, because its holder thread t2 (2) is in __sleep, called from nap"
    );
    assert!(story.summary().idle.is_empty());
}

#[test]
fn without_owners_it_takes_a_whole_process_at_a_standstill() {
    let story = |whole_processes, third: &str| {
        let mut story = Story::running(3);
        story
            .tables
            .define(Definition::Recording(Recording { whole_processes, ..Recording::default() }));
        story.waits(1, "a", "Mutex::lock_contended < left").waits(
            2,
            "b",
            "Mutex::lock_contended < right",
        );
        story.waits(3, "c", third).at(1000 * MS).ends();
        findings(&story)
    };
    let stuck = |kind| [(kind, Some(Pattern::Stuck))];
    assert_eq!(story(true, "pthread_join < main"), stuck(FindingKind::Deadlock));
    assert_eq!(story(false, "pthread_join < main"), stuck(FindingKind::Lock));
    assert_eq!(story(true, "pthread_cond_timedwait < main"), stuck(FindingKind::Lock));
}

#[test]
fn a_signal_handler_deadlocks_in_the_call_that_it_interrupted() {
    for (interrupted, is_deadlock) in [("_int_free < free", true), ("__read", false)] {
        let mut story = Story::running(1);
        let stack = format!(
            "__lll_lock_wait_private < malloc < on_tick < __restore_rt < {interrupted} < main"
        );
        story.waits(1, "heap", &stack).at(1000 * MS).ends();
        assert_eq!(
            story.why().deadlocks.first().map(|it| it.kind),
            is_deadlock.then_some(DeadlockKind::Relock)
        );
        assert_eq!(findings(&story)[0].1, Some(Pattern::LockInHandler));
    }
}

#[test]
fn a_stopped_thread_is_not_idle_and_is_the_root_for_those_behind_it() {
    let mut story = Story::running(2);
    story
        .stopped(2)
        .waits(1, "a", "pthread_mutex_lock < left")
        .at(1000 * MS)
        .owned_by(1, Some(2), false)
        .ends();
    let summary = story.summary();
    assert!(summary.idle.is_empty() && summary.chains.iter().all(|it| it.root == Root::Stopped));
    assert!(
        summary.findings.len() == 2
            && summary.findings.iter().all(|it| it.pattern == Some(Pattern::Stopped))
    );
}

#[test]
fn one_long_stall_rings_once_however_many_queue_in_it() {
    let mut story = Story::running(4);
    for ms in (0..9000).step_by(100) {
        story.at(ms * MS).pulses();
        match ms {
            0 | 2000 => _ = story.waits(1 + ms as u32 / 2000, "a", "pthread_mutex_lock < left"),
            8000 => {
                _ = story
                    .releases(4, 1, "a", "pthread_mutex_unlock < slow")
                    .runs(1)
                    .releases(1, 2, "a", "pthread_mutex_unlock < left")
                    .runs(2)
            }
            _ => {}
        }
    }
    let mut alarm = Alarm::new(1000 * MS, Default::default());
    let rings = story.events.iter().filter_map(|event| {
        alarm.feed(event, &story.tables);
        alarm.check(250 * MS, &story.tables).map(|it| it.ns / MS)
    });
    assert_eq!(rings.collect::<Vec<_>>(), [1300]);
}
