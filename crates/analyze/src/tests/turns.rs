//! Roles, idle sites and turns.

use holdup_trace::Time;
use proptest::prelude::*;

use super::story::{MS, Story};
use crate::alarm::Alarm;
use crate::diff::{Diff, Verdict};
use crate::slow::Slow;
use crate::spans::Span;
use crate::{Analysis, FindingKind, Overrides, Pattern};

const CLIENT: u32 = 90;
const READ: &str = "__read < serve:1 < main";

impl Story {
    pub fn idles(&mut self, thread: u32) -> &mut Self {
        self.blocks(thread, "tcp_recvmsg", READ)
    }

    pub fn is_asked(&mut self, thread: u32) -> &mut Self {
        self.feeds(CLIENT, thread, "__write < ask").runs(thread)
    }

    pub fn naps(&mut self, thread: u32, (from, until): (u64, u64), stack: &str) -> &mut Self {
        self.at(from)
            .blocks(thread, "do_nanosleep", stack)
            .at(until)
            .timer_wakes(thread)
            .runs(thread)
    }
}

/// Thread 1 gets a request 5 ms after each, and runs for 1 ms in it. `more` adds to that, from a
/// time to the one that it returns.
fn service(requests: u64, mut more: impl FnMut(&mut Story, u64, u64) -> u64) -> Story {
    let (mut story, mut now) = (Story::running(1), 0);
    for number in 0..requests {
        story.at(now).idles(1).at(now + 5 * MS).is_asked(1);
        now = more(&mut story, number, now + 6 * MS);
    }
    story.at(now).idles(1).at(now + MS).ends();
    story
}

fn sleepy(requests: u64, every: u64) -> Story {
    service(requests, |story, number, now| {
        let until = now + if number % every == every - 1 { 100 * MS } else { 0 };
        if until > now {
            story.naps(1, (now, until), "__usleep < renew < serve:2 < main");
        }
        until
    })
}

fn titles(story: &Story) -> Vec<String> {
    story.summary().findings.into_iter().map(|it| it.title).collect()
}

#[test]
fn a_rare_sleep_is_a_finding_with_what_requests_would_take_without_it() {
    let story = sleepy(200, 50);
    let summary = story.summary();
    let (role, finding) = (&summary.roles[0], &summary.findings[0]);
    assert_eq!(
        (&*role.name, role.turns, role.median_ns, role.p99_ns),
        ("serve", 200, MS, 101 * MS)
    );
    assert_eq!(
        finding.title,
        "Turns of serve sleep in renew: 400 ms in 4 of 200, 67% of their time"
    );
    assert_eq!((finding.kind, finding.gain.p99_ns), (FindingKind::Stall, Some(MS)));
    let parts = |parts: &[crate::slow::Part]| {
        Vec::from_iter(parts.iter().map(|it| (it.ns, it.trail.concat())))
    };
    assert_eq!(parts(&role.usual), [(2 * MS, "renew".into()), (MS, String::new())]);
    assert_eq!(parts(&role.tail), [(100 * MS, "renew".into())]);
    assert!(story.why().chains[0].harmful);
    assert!(titles(&sleepy(200, 1000)).is_empty());
}

#[test]
fn the_user_overrules_the_idle_sites() {
    let mut story = sleepy(200, 50);
    story.scope.overrides.idle_in = vec!["RENEW".into()];
    assert!(titles(&story).is_empty() && story.summary().roles[0].turns == 200);
    story.scope.overrides =
        Overrides { busy_in: vec!["serve".into(), "typo".into()], ..Overrides::default() };
    let summary = story.summary();
    assert!(summary.roles[0].idle_sites.is_empty() && summary.roles[0].turns == 1);
    assert_eq!(
        summary.quality.limits,
        ["--busy-in typo changes nothing: no stack has such a function."]
    );
}

#[test]
fn a_long_computation_is_named_by_what_other_requests_do_not_run() {
    let story = service(200, |story, number, now| {
        story.sampled(1, "mix < sign < serve:2 < main");
        let samples = if number % 50 == 49 { 10 } else { 0 };
        (1..=samples).for_each(|it| {
            _ = story.at(now + it * 10 * MS).sampled(1, "mix < derive < serve:2 < main")
        });
        now + samples * 10 * MS
    });
    assert_eq!(
        titles(&story),
        ["Turns of serve compute for long in derive: 400 ms in 4 of 200, 67% of their time"]
    );
}

#[test]
fn time_that_a_hypervisor_takes_is_no_computation() {
    assert!(
        titles(&service(200, |_, number, now| now + 100 * MS * u64::from(number % 50 == 49)))
            .is_empty()
    );
}

#[test]
fn the_overdue_sample_after_a_hypervisors_stop_makes_no_computation_of_it() {
    let story = service(200, |story, number, now| {
        if number % 50 != 49 {
            return now;
        }
        story.at(now + 36 * MS).sampled(1, "mix < serve:2 < main");
        now + 36 * MS
    });
    assert_eq!(titles(&story), [""; 0]);
}

#[test]
fn a_thread_that_is_stuck_throughout_is_known_by_its_siblings_and_a_helper_is_not() {
    for (stack, is_stuck) in [
        ("pthread_cond_wait < reserve < handle < serve:2 < main", true),
        ("pthread_cond_wait < reserve < handle < tidy < main", false),
    ] {
        let mut story = service(50, |story, number, now| {
            if number == 0 {
                story.found_waiting(2, "stock", stack);
            }
            now
        });
        story.ends();
        let summary = story.summary();
        assert_eq!(
            summary.findings.first().and_then(|it| it.pattern),
            is_stuck.then_some(Pattern::StuckRequest)
        );
        assert_eq!(summary.roles[0].threads, 1 + u64::from(is_stuck));
    }
}

#[test]
fn a_client_that_paces_itself_is_no_server_that_sleeps() {
    for (call, is_sure) in [("__read < query < serve:1 < main", true), (READ, false)] {
        let mut story = Story::running(1);
        for now in (0..30).map(|it| it * 101 * MS) {
            story.naps(1, (now, now + 100 * MS), "__usleep < serve:2 < main");
            story.blocks(1, "tcp_recvmsg", call).at(now + 101 * MS).is_asked(1);
        }
        let summary = story.summary();
        assert!(summary.findings.is_empty());
        assert_eq!(summary.roles[0].unsure.is_empty(), is_sure);
    }
}

#[test]
fn two_reads_in_one_function_are_a_doubt_that_the_user_can_settle() {
    let mut story = service(30, |story, _, now| {
        story
            .at(now)
            .blocks(1, "tcp_recvmsg", "__read < serve:2 < main")
            .at(now + 30 * MS)
            .is_asked(1);
        now + 30 * MS
    });
    let function = story.summary().roles[0].unsure[0].function.clone();
    assert!(titles(&story).is_empty());
    story.scope.overrides.busy_in = vec![function];
    let summary = story.summary();
    assert!(summary.roles[0].unsure.is_empty() && summary.roles[0].idle_sites.len() == 1);
}

#[test]
fn a_thread_that_sticks_after_lost_events_is_still_seen() {
    let mut story = service(30, |_, _, now| now);
    story.at(200 * MS).waits(1, "stock", "pthread_cond_wait < reserve < handle < serve:2 < main");
    story.at(900 * MS).ends();
    assert_eq!(story.summary().findings[0].pattern, Some(Pattern::StuckRequest));
}

#[test]
fn workers_that_take_turns_to_poll_are_idle_while_they_wait_for_theirs() {
    let (mut story, park) = (Story::running(2), "pthread_cond_wait < park < work:2 < main");
    for round in 0..40 {
        let (leader, follower) = (1 + round % 2, 2 - round % 2);
        story
            .blocks(leader, "ep_poll", "__epoll_wait < work:1 < main")
            .waits(follower, "idle", park);
        story.at(u64::from(round + 1) * 50 * MS).is_asked(leader);
        story
            .releases(leader, follower, "idle", "pthread_cond_signal < work:3 < main")
            .runs(follower);
    }
    let summary = story.summary();
    assert!(summary.findings.is_empty() && summary.roles[0].idle_sites.len() == 2);
}

#[test]
fn more_running_with_less_waiting_for_a_lock_is_more_work() {
    let program = |is_sharded: bool| {
        let mut story = Story::running(2);
        for now in (0..10).map(|it| it * 100 * MS) {
            story
                .at(now)
                .sampled(1, if is_sharded { "read < main" } else { "pthread_mutex_unlock < main" });
            story.sampled(1, "read < main");
            match is_sharded {
                true => story.preempted(2).at(now + 90 * MS).runs(2),
                false => story
                    .waits(2, "shard", "pthread_mutex_lock < main")
                    .at(now + 90 * MS)
                    .releases(1, 2, "shard", "pthread_mutex_unlock < main")
                    .runs(2),
            };
        }
        story
    };
    let (before, after) = (program(false), program(true));
    let verdict =
        |sides: [&Story; 2]| Diff::new(sides.map(Story::summary).each_ref(), None).work.verdict;
    assert_eq!(
        [[&before, &after], [&after, &before]].map(verdict),
        [Verdict::Better, Verdict::Worse]
    );
}

#[test]
fn reading_the_settings_at_the_start_is_no_idle_site() {
    let (mut story, mut now) = (Story::default(), 0);
    story.born(1).runs(1);
    for (rounds, kernel, stack) in [
        (2, "unix_stream_recvmsg", "__read < main:1"),
        (20, "ep_poll", "__poll < turn < run < main:2"),
    ] {
        for _ in 0..rounds {
            story.at(now + MS).blocks(1, kernel, stack).at(now + 50 * MS).is_asked(1);
            now += 50 * MS;
        }
    }
    let summary = story.summary();
    assert_eq!((titles(&story), &*summary.roles[0].name), (vec![], "turn"));
}

#[test]
fn a_wrapper_that_waits_for_all_is_looked_through() {
    let (mut story, mut now) = (Story::running(1), 0);
    for _ in 0..10 {
        story.blocks(1, "ep_poll", "__epoll_wait < block_on < read_command < serve:1 < main");
        story.at(now + MS).is_asked(1);
        story.blocks(
            1,
            "ep_poll",
            "__epoll_wait < block_on < update_row < execute < serve:2 < main",
        );
        now += 60 * MS;
        story.at(now).timer_wakes(1).runs(1);
    }
    assert_eq!(
        story.summary().findings[0].chain.as_ref().unwrap().steps[0].spot.unwrap().frame.function,
        Some("update_row")
    );
}

#[test]
fn a_slow_request_rings() {
    let story = sleepy(100, 50);
    let rings = |limit_ns| {
        let mut alarm = Alarm::new(limit_ns, Overrides::default());
        let check = |event| {
            alarm.feed(event, &story.tables);
            alarm.check(500 * MS, &story.tables).map(|it| (it.ns, it.cause))
        };
        Vec::from_iter(story.events.iter().filter_map(check))
    };
    assert_eq!(rings(80 * MS), [(101 * MS, None); 2]);
    assert_eq!(rings(101 * MS), []);
}

#[test]
fn less_work_is_never_better() {
    let (healthy, slow) = (sleepy(200, 1000), sleepy(200, 10));
    let mut stuck = sleepy(20, 1000);
    stuck.at(3000 * MS).ends();
    let verdict = |before: &Story, after: &Story| {
        let diff = Diff::new([&before.summary(), &after.summary()], None);
        (diff.verdict, diff.total.verdict)
    };
    assert_eq!(verdict(&slow, &healthy), (Verdict::Better, Verdict::Better));
    assert_eq!(verdict(&slow, &stuck), (Verdict::Worse, Verdict::Same));
    assert_eq!(verdict(&healthy, &sleepy(200, 150)).0, Verdict::Worse);
    let failed = Diff::new([&healthy.summary(), &slow.summary()], Some(50.0)).failed;
    assert!(failed.contains(&"requests in serve".into()));
    assert_eq!(verdict(&healthy, &healthy), (Verdict::Same, Verdict::Same));
}

#[test]
fn many_turns_take_no_more_room_and_keep_their_rare_ones() {
    let story = sleepy(30_000, 3000);
    let pass = story.play(Analysis::default()).0;
    let kept: usize = pass.turns.books().map(|it| it.2.sample().count()).sum();
    assert!(kept < 300 && pass.again().is_none(), "{kept}");
    assert!(titles(&story)[0].contains("1.00 s in 10 of 30,000"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: proptest::test_runner::RngSeed::Fixed(13), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_report_has_the_same_turns_and_their_parts_add_up(
        extras in prop::collection::vec((0..3u8, 1..90u64), 2..60),
        cut in 0..1000u64,
    ) {
        let mut truth = Vec::new();
        let mut story = service(extras.len() as u64, |story, number, now| {
            let (what, ms) = extras[number as usize];
            let until = now + ms * MS;
            match what {
                0 => story.naps(1, (now, until), "__usleep < renew < serve:2 < main"),
                1 => story.at(now).preempted(1).at(until).runs(1),
                _ => story.at(now).sampled(1, "sign < serve:2 < main"),
            };
            truth.push((ms + 1) * MS);
            until
        });
        {
            let summary = story.summary();
            let told = story.spans(&summary).0.into_iter().filter_map(|it| match it {
                Span::Turn(turn) => Some(turn.end.since(turn.start)),
                _ => None,
            });
            prop_assert_eq!(&Vec::from_iter(told), &truth);
            prop_assert_eq!(summary.roles[0].busy_ns, truth.iter().sum::<u64>());
        }
        story.scope.from = Time(cut * MS);
        for role in Slow::new(&story.model(), 20, 0).roles {
            for turn in &role.slowest {
                prop_assert_eq!(turn.parts.iter().map(|it| it.ns).sum::<u64>(), turn.duration_ns);
                prop_assert!(turn.cut || truth.contains(&turn.duration_ns));
            }
            prop_assert_eq!(role.usual.iter().map(|it| it.ns).sum::<u64>(), role.busy_ns / role.turns.max(1));
        }
    }
}

#[test]
fn what_a_busy_servers_clients_are_seen_to_lose_comes_before_the_guess_of_its_queue() {
    let mut story = Story::running(4);
    for now in (0..20).map(|round| round * 40 * MS) {
        story.at(now).idles(1).at(now + MS / 2).is_asked(1);
        story.blocks(2, "tcp_recvmsg", "__read < ask:2 < hold:1 < main");
        story.waits(3, "front", "pthread_mutex_lock < request").waits(
            4,
            "front",
            "pthread_mutex_lock < request",
        );
        story.at(now + 39 * MS + MS / 2).feeds(1, 2, "__write < serve:2 < main").runs(2);
        story.releases(2, 3, "front", "pthread_mutex_unlock < hold:2 < main").runs(3);
        story.releases(3, 4, "front", "pthread_mutex_unlock < request").runs(4);
        story.naps(2, (now + 39 * MS + MS / 2, now + 40 * MS), "__usleep < hold:3 < main");
    }
    let findings = story.ends().summary().findings.into_iter().map(|it| it.pattern);
    assert_eq!(Vec::from_iter(findings), [Some(Pattern::IoUnderLock), Some(Pattern::NeverIdle)]);
}

#[test]
fn workers_that_wait_for_a_cpu_are_not_too_few() {
    let are_too_few = |preempted_ms: u64| {
        let (mut story, take) = (Story::running(3), "pthread_cond_wait < take < work:1 < main");
        story.waits(2, "jobs", take).waits(3, "jobs", take);
        // Thread 1 gets ten requests in each round, and the workers sleep for 30% of it.
        for (start, ms) in (0..10).flat_map(|round| (0..100).map(move |ms| (round * 100, ms))) {
            story.at((start + ms) * MS);
            match ms % 10 {
                0 => _ = story.idles(1),
                9 => _ = story.is_asked(1),
                _ => {}
            }
            for worker in [2, 3] {
                if ms == 9 {
                    let give = "pthread_cond_signal < give < serve:2 < main";
                    story.releases(1, worker, "jobs", give).runs(worker);
                } else if ms == 10 {
                    story.preempted(worker);
                } else if ms == 10 + preempted_ms {
                    story.runs(worker);
                } else if ms == 79 {
                    story.waits(worker, "jobs", take);
                }
            }
        }
        story.ends().summary().findings.iter().any(|it| it.pattern == Some(Pattern::NeverIdle))
    };
    assert_eq!([1, 50].map(are_too_few), [true, false]);
}

#[test]
fn every_way_through_a_deep_recursion_is_one_site() {
    let mut story = Story::running(1);
    for way in 0..200 {
        let calls =
            (0..60).map(|depth| if (way + 1) >> (depth % 8) & 1 == 1 { "left" } else { "right" });
        let both = "left < right < ".repeat(13);
        let stack = format!("usleep < leaf < {} < {both}main", Vec::from_iter(calls).join(" < "));
        story.at(way * MS).sleeps(1, &stack).at(way * MS + 900_000).timer_wakes(1).runs(1);
    }
    assert_eq!(story.ends().summary().roles[0].idle_sites.len(), 1);
}
