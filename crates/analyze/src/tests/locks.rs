use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::story::{MS, Story};
use crate::blame::State;
use crate::locks::*;

const LOCK: &str = "pthread_mutex_lock < post";
const QUICK: &str = "pthread_mutex_unlock < post";
const SLOW: &str = "pthread_mutex_unlock < rebuild";

fn blame<'a>(lock: &Lock<'a>) -> Vec<(Option<&'a str>, u64)> {
    lock.holders
        .iter()
        .map(|it| (it.spot.as_ref().and_then(|spot| spot.frame.function), it.caused_ns))
        .collect()
}

#[test]
fn a_wait_is_the_holders_until_the_release_and_nobodys_after_it() {
    let mut story = Story::running(2);
    story.at(10).waits(1, "ledger", LOCK).at(30).releases(2, 1, "ledger", SLOW).at(33).runs(1);
    let lock = &story.locks().locks[0];
    assert_eq!(
        (&*lock.name, lock.kind, lock.waits, lock.wait_ns),
        ("ledger", LockKind::Mutex, 1, 23)
    );
    assert_eq!(blame(lock), [(Some("rebuild"), 20), (None, 3)]);
    assert_eq!((lock.handover_ns, lock.unknown_ns()), (3, 0));
}

#[test]
fn a_holder_whose_return_to_a_cpu_is_not_reported_is_blamed_for_what_it_did() {
    let mut story = Story::running(2);
    story.at(0).waits(1, "ledger", LOCK).preempted(2);
    story.at(100).releases(2, 1, "ledger", SLOW).runs(1);
    story.at(110).unseen_for(40).preempted(2).ends();
    let lock = &story.locks().locks[0];
    assert_eq!(blame(lock), [(Some("rebuild"), 100)]);
    let doing = Vec::from_iter(lock.holders[0].activity.iter().map(|it| (it.state, it.ns)));
    assert_eq!(doing, [(State::Runnable, 70), (State::Running, 30)]);
}

#[test]
fn the_quick_thread_ahead_in_the_queue_is_blamed_only_for_its_own_hold() {
    let mut story = Story::running(3);
    story.at(0).waits(1, "ledger", LOCK).waits(2, "ledger", LOCK);
    story.at(100).releases(3, 1, "ledger", SLOW).at(105).runs(1);
    story.at(106).releases(1, 2, "ledger", QUICK).at(110).runs(2);
    assert_eq!(
        blame(&story.locks().locks[0]),
        [(Some("rebuild"), 200), (None, 14), (Some("post"), 1)]
    );
}

#[test]
fn a_waiter_that_loses_the_race_has_one_long_wait() {
    let mut story = Story::running(2);
    story.at(0).waits(1, "ledger", LOCK).at(100).releases(2, 1, "ledger", SLOW).at(101).runs(1);
    story
        .at(102)
        .waits_again(1, "ledger", LOCK)
        .at(200)
        .releases(2, 1, "ledger", SLOW)
        .at(201)
        .runs(1);
    let lock = &story.locks().locks[0];
    assert_eq!((lock.waits, lock.max_wait_ns), (1, Some(201)));
}

#[test]
fn a_waiter_that_released_the_lock_in_between_has_two_waits() {
    let mut story = Story::running(3);
    story
        .at(0)
        .waits(1, "ledger", LOCK)
        .waits(2, "ledger", LOCK)
        .at(100)
        .releases(3, 1, "ledger", SLOW)
        .runs(1);
    story
        .at(101)
        .releases(1, 2, "ledger", QUICK)
        .runs(2)
        .at(102)
        .waits_again(1, "ledger", LOCK)
        .at(110)
        .ends();
    assert_eq!(story.locks().locks[0].waits, 3);
}

#[test]
fn a_waiter_that_is_woken_on_its_way_to_sleep_waits_for_no_later_hold() {
    let mut story = Story::running(3);
    story.at(9).releases(2, 1, "ledger", QUICK).at(10).too_late().waits(1, "ledger", LOCK);
    story.at(50).waits(3, "ledger", LOCK).at(60).releases(2, 3, "ledger", SLOW).runs(3).runs(1);
    assert_eq!(blame(&story.locks().locks[0]), [(None, 50), (Some("rebuild"), 10)]);
}

#[test]
fn a_wait_that_began_before_the_recording_is_clipped_and_is_no_switch() {
    let mut story = Story::running(1);
    story.at(5).found_waiting(2, "ledger", LOCK).at(30).releases(1, 2, "ledger", SLOW).runs(2);
    let locks = story.locks();
    assert_eq!((blame(&locks.locks[0]), locks.quality.switches), (vec![(Some("rebuild"), 25)], 0));
}

#[test]
fn a_timeout_has_no_holder_and_is_not_charged_to_the_next_one() {
    let mut story = Story::running(2);
    story.at(0).waits(1, "ledger", LOCK).at(100).timer_wakes(1).runs(1);
    story.at(500).waits(1, "ledger", LOCK).at(510).releases(2, 1, "ledger", QUICK).runs(1);
    assert_eq!(blame(&story.locks().locks[0]), [(None, 100), (Some("post"), 10)]);
}

#[test]
fn a_wait_that_is_open_at_the_end_is_clipped() {
    let mut story = Story::running(1);
    story.at(10).waits(1, "ledger", LOCK).at(50).ends();
    assert_eq!(blame(&story.locks().locks[0]), [(None, 40)]);
}

#[test]
fn after_lost_events_the_holder_is_unknown() {
    let mut story = Story::running(2);
    story
        .at(0)
        .waits(1, "ledger", LOCK)
        .at(10)
        .loses_events(20)
        .at(100)
        .releases(2, 1, "ledger", QUICK)
        .runs(1);
    assert_eq!(blame(&story.locks().locks[0]), [(None, 100)]);
}

#[test]
fn the_holders_sleep_is_weighed_by_those_who_waited_through_it() {
    let mut story = Story::running(3);
    story
        .at(0)
        .waits(1, "ledger", LOCK)
        .at(10)
        .sleeps(3, "usleep < rebuild")
        .at(20)
        .waits(2, "ledger", LOCK);
    story.at(50).timer_wakes(3).at(52).runs(3).at(55).releases(3, 1, "ledger", SLOW).runs(1);
    let locks = story.locks();
    let activity: Vec<_> =
        locks.locks[0].holders[0].activity.iter().map(|it| (it.state, it.ns)).collect();
    assert_eq!(activity, [(State::Blocked, 70), (State::Running, 16), (State::Runnable, 4)]);
}

#[test]
fn a_holder_whose_return_is_missing_is_not_said_to_have_run() {
    let mut story = Story::running(2);
    story
        .waits(1, "ledger", LOCK)
        .sleeps(2, "usleep")
        .at(40)
        .timer_wakes(2)
        .at(50)
        .releases(2, 1, "ledger", SLOW)
        .runs(1);
    let activity: Vec<_> =
        story.locks().locks[0].holders[0].activity.iter().map(|it| (it.state, it.ns)).collect();
    assert_eq!(activity, [(State::Blocked, 40)]);
}

#[test]
fn each_timeout_ends_a_wait_and_is_no_handover() {
    let mut story = Story::running(1);
    let timed = "pthread_mutex_timedlock < post";
    story.waits(1, "ledger", timed).at(10).timer_wakes(1).at(12).runs(1);
    story.waits_again(1, "ledger", timed).at(22).timer_wakes(1).at(24).runs(1);
    let lock = &story.locks().locks[0];
    assert_eq!((lock.waits, lock.handover_ns), (2, 0));
}

#[test]
fn a_release_through_another_word_names_no_holder() {
    let mut story = Story::running(2);
    story.waits(1, "heap1", LOCK).at(10).releases(2, 1, "heap2", QUICK).runs(1);
    assert_eq!(blame(&story.locks().locks[0]), [(None, 10)]);
}

#[test]
fn heap_locks_are_one_class_where_they_are_taken_at_one_site() {
    let mut story = Story::running(3);
    story
        .waits(1, "heap1", LOCK)
        .waits(2, "heap2", LOCK)
        .waits(3, "heap3", "pthread_mutex_lock < audit")
        .at(9)
        .ends();
    let classes: Vec<_> =
        story.locks().locks.iter().map(|it| (it.name.clone(), it.instances)).collect();
    assert_eq!(classes, [("lock@post".into(), 2), ("lock@audit".into(), 1)]);
}

#[test]
fn a_function_that_only_takes_the_lock_is_looked_through() {
    let (lock, unlock) = (
        "pthread_mutex_lock < grab < post:5 < main",
        "pthread_mutex_unlock < drop < post:9 < main",
    );
    let mut story = Story::running(3);
    story
        .waits(1, "heap", lock)
        .waits(2, "heap", lock)
        .at(5)
        .releases(3, 1, "heap", unlock)
        .runs(1);
    story.at(6).releases(1, 2, "heap", unlock).runs(2);
    let lock = &story.locks().locks[0];
    assert_eq!((&*lock.name, blame(lock)), ("lock@post", vec![(Some("post"), 11)]));
}

#[test]
fn a_semaphore_is_a_lock_only_if_its_waiters_post_it() {
    let mut story = Story::running(2);
    story
        .waits(1, "jobs", "sem_wait < work")
        .at(10)
        .releases(2, 1, "jobs", "sem_post < feed")
        .runs(1);
    story
        .waits(1, "slots", "sem_wait < work")
        .at(15)
        .releases(2, 1, "slots", "sem_post < work")
        .runs(1);
    story
        .waits(2, "slots", "sem_wait < work")
        .at(16)
        .releases(1, 2, "slots", "sem_post < work")
        .runs(2);
    let found: Vec<_> =
        story.locks().locks.iter().map(|it| (it.name.clone(), it.contention)).collect();
    assert_eq!(found, [("jobs".into(), false), ("slots".into(), true)]);
}

#[test]
fn a_wrapper_shows_by_serving_different_locks_for_different_callers() {
    let mut story = Story::running(2);
    for turn in 0..8 {
        let (lock, caller) = [("heap1", "deposit"), ("heap2", "ship")][turn as usize % 2];
        story.at(turn * 10).waits(
            1,
            lock,
            &format!("pthread_mutex_lock < grab < guard < {caller}"),
        );
        story
            .at(turn * 10 + 5 - turn % 2)
            .releases(2, 1, lock, &format!("pthread_mutex_unlock < drop < {caller}:9"))
            .runs(1);
    }
    let locks = story.locks();
    let found: Vec<_> = locks.locks.iter().map(|it| (&*it.name, blame(it))).collect();
    assert_eq!(
        found,
        [("lock@deposit", vec![(Some("deposit"), 20)]), ("lock@ship", vec![(Some("ship"), 16)])]
    );
}

#[test]
fn a_function_with_its_own_section_is_no_wrapper_and_its_classes_are_told_by_their_callers() {
    let mut story = Story::running(2);
    for turn in 0..8 {
        let (lock, caller) = [("heap1", "blocks"), ("heap2", "tables")][turn as usize % 2];
        story.at(turn * 10).waits(1, lock, &format!("pthread_mutex_lock < look_up < {caller}"));
        story
            .at(turn * 10 + 5 - turn % 2)
            .releases(2, 1, lock, &format!("pthread_mutex_unlock < look_up:9 < {caller}"))
            .runs(1);
    }
    let names: Vec<_> = story.locks().locks.iter().map(|it| it.name.clone()).collect();
    assert_eq!(names, ["lock@look_up", "lock@look_up from tables"]);
}

#[test]
fn locks_that_are_seldom_contended_are_one_class_whoever_calls_their_site() {
    let mut story = Story::running(2);
    story
        .waits(1, "heap1", "pthread_mutex_lock < deposit < teller")
        .waits(2, "heap2", "pthread_mutex_lock < deposit < batch")
        .at(9)
        .ends();
    let classes: Vec<_> =
        story.locks().locks.iter().map(|it| (it.name.clone(), it.instances)).collect();
    assert_eq!(classes, [("lock@deposit".into(), 2)]);
}

#[test]
fn a_parked_waiter_blames_the_slow_holder_and_not_the_thread_that_passed_the_lock_on() {
    let mut story = Story::running(3);
    story.waits(1, "heap1", "parking_lot::RawMutex::lock_slow < post").waits(
        2,
        "heap2",
        "parking_lot::RawMutex::lock_slow < audit",
    );
    story.at(100).releases(3, 1, "heap1", "parking_lot::unlock_slow < rebuild").runs(1);
    story.at(105).releases(1, 2, "heap2", "parking_lot::unlock_slow < post:9").runs(2);
    let locks = story.locks();
    assert_eq!((&*locks.locks[0].name, locks.locks[0].by_site), ("lock@audit", true));
    assert_eq!(blame(&locks.locks[0]), [(Some("rebuild"), 100), (Some("post"), 5)]);
}

#[test]
fn a_monitor_that_wakes_itself_to_look_is_one_wait_for_one_hold() {
    let (mut story, enter) =
        (Story::running(2), "pthread_cond_timedwait < ObjectMonitor::EnterI < post");
    story.waits(1, "heap1", enter).at(10).timer_wakes(1).runs(1).at(11).waits(1, "heap1", enter);
    story.at(50).releases(2, 1, "heap1", "pthread_cond_signal < rebuild").runs(1);
    let lock = &story.locks().locks[0];
    assert_eq!((lock.waits, blame(lock)), (1, vec![(Some("rebuild"), 50)]));
}

#[test]
fn a_few_long_spins_in_the_kernel_are_the_hypervisors_and_many_short_ones_are_a_finding() {
    let findings = |count: u64, wait_ns: u64| {
        let mut story = Story::running(1);
        for nth in 1..=count {
            story.at(nth * 2 * wait_ns).spins_in_kernel(1, wait_ns, None, "_raw_spin_lock < d_add");
        }
        story.at(1_000_000_000).ends();
        story.summary().findings.len()
    };
    let ms = 1_000_000;
    assert_eq!([findings(3, 10 * ms), findings(3000, ms / 10), findings(30, 10 * ms)], [0, 1, 1]);
}

#[test]
fn the_futex_hash_lock_under_a_mutex_is_part_of_the_mutex() {
    let mut story = Story::running(2);
    story
        .at(5)
        .spins_in_kernel(1, 2, Some("ledger"), "_raw_spin_lock < futex_wait_setup")
        .waits(1, "ledger", LOCK);
    story.at(20).releases(2, 1, "ledger", SLOW).runs(1).at(30).spins_in_kernel(
        1,
        3,
        None,
        "_raw_spin_lock < raw_spin_rq_lock_nested",
    );
    let found: Vec<_> = story
        .locks()
        .locks
        .iter()
        .map(|it| (it.name.clone(), it.wait_ns, it.futex_hash_ns))
        .collect();
    assert_eq!(found, [("ledger".into(), 15, 2), ("rq_lock".into(), 3, 0)]);
}

#[test]
fn samples_on_the_way_into_and_out_of_a_sleep_are_no_storm() {
    let mut story = Story::running(2);
    for turn in 0..5 {
        story
            .at(turn * MS)
            .sampled_in(1, "ledger", LOCK)
            .at(turn * MS + 10)
            .waits(1, "ledger", LOCK);
        story
            .at(turn * MS + 20)
            .releases(2, 1, "ledger", SLOW)
            .runs(1)
            .sampled_in(1, "ledger", LOCK);
    }
    assert_eq!(story.locks().locks[0].estimated_ns, 0);
    (5..10).for_each(|turn| _ = story.at(turn * MS).sampled_in(1, "ledger", LOCK));
    assert_eq!(
        (story.locks().locks[0].estimated_ns, story.locks().locks[0].wait_ns),
        (5 * MS, 5 * MS + 50)
    );
}

#[test]
fn a_waiter_that_is_preempted_between_two_tries_has_one_wait() {
    let mut story = Story::running(2);
    story.waits(1, "ledger", LOCK).at(MS).releases(2, 1, "ledger", SLOW).runs(1);
    story.preempted_in(1, "__lll_lock_wait < pthread_mutex_lock < post").at(3 * MS).runs(1);
    story.waits_again(1, "ledger", LOCK).at(4 * MS).releases(2, 1, "ledger", SLOW).runs(1);
    let lock = &story.locks().locks[0];
    assert_eq!((lock.waits, lock.wait_ns, lock.handover_ns), (1, 4 * MS, 2 * MS));
}

#[test]
fn a_site_is_the_programs_own_whatever_it_calls_its_namespaces() {
    let stacks = [
        ("pthread_mutex_lock < core::flush < main", "lock@core::flush"),
        ("Mutex::lock_contended < core::ptr::drop_in_place < app::flush", "lock@app::flush"),
        ("__futex < tbb::detail::r1::wait_on_address < tbb::mutex::lock < flush", "lock@flush"),
        ("pthread_mutex_lock < arena_bin_lock < malloc < flush", "malloc arena"),
    ];
    for (stack, name) in stacks {
        let mut story = Story::running(1);
        story.waits(1, "heap", &stack.replace("Mutex::", "std::Mutex::")).at(9).ends();
        let lock = &story.locks().locks[0];
        assert!(
            lock.name == name && lock.waiters[0].spot.unwrap().frame.label().ends_with("flush"),
            "{lock:?}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// The events need not make sense, as they do not after a loss.
    #[test]
    fn blame_adds_up_whatever_happens(steps in prop::collection::vec((0..15, 1..4u32, 1..4u32, 0..2usize, 0..50u64), 0..120)) {
        let (mut story, mut now) = (Story::running(3), 0);
        for (action, thread, other, lock, pause) in steps {
            now += pause;
            let (story, lock) = (story.at(now), ["ledger", "index"][lock]);
            match action {
                0 => story.waits(thread, lock, LOCK),
                1 => story.waits_again(thread, lock, LOCK),
                2 | 3 => story.releases(thread, other, lock, SLOW),
                4 | 5 => story.runs(thread),
                6 => story.timer_wakes(thread),
                7 => story.preempted(thread),
                8 => story.unseen_for(pause * 3),
                9 => story.too_late(),
                10 => story.sampled_in(thread, lock, LOCK),
                11 => story.waits(thread, lock, "pthread_cond_timedwait < ObjectMonitor::EnterI < post"),
                12 => story.waits(thread, lock, "parking_lot::RawMutex::lock_slow < rebuild"),
                13 => story.waits(thread, lock, ["pthread_rwlock_rdlock < post", "pthread_rwlock_wrlock < post"][other as usize % 2]),
                _ => story.loses_events(pause),
            };
        }
        story.ends();
        for lock in story.locks().locks {
            prop_assert_eq!(lock.holders.iter().map(|it| it.caused_ns).sum::<u64>(), lock.wait_ns);
            prop_assert_eq!(lock.waiters.iter().map(|it| it.times.wait_ns).sum::<u64>(), lock.wait_ns);
        }
        for thread in story.summary().threads {
            prop_assert_eq!(thread.times.life_ns(), now);
        }
    }
}
