//! What must hold of the one measure, whatever the program.

use holdup_trace::{Definition, Recording};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::story::{MS, Story};
use crate::outcome::Outcome;
use crate::{FindingKind, Pattern};

const SERVER: u32 = 1;
const WAITER: u32 = 2;
const HOLDER: u32 = 3;
const PROBE: u32 = 4;
const CLIENT: u32 = 5;
const OUTSIDER: u32 = 90;
const REQUESTS: u64 = 200;
const PERIOD_NS: u64 = 20 * MS;
const ROUND_NS: u64 = 200 * MS;
const END_NS: u64 = 8000 * MS;

/// A server of which one request in 40 sleeps, and a background loop that waits for a lock.
#[derive(Clone, Copy, Debug, Default)]
struct Program {
    sleep_ms: u64,
    lock_ms: u64,
    idle_threads: u32,
    has_probe: bool,
    has_client: bool,
    has_other_names: bool,
    is_stretched: bool,
}

impl Program {
    fn story(self) -> Story {
        let mut story = Story::running(3);
        self.serve(&mut story);
        self.contend(&mut story);
        for thread in 10..10 + self.idle_threads {
            story.at(0).runs(thread).waits(
                thread,
                "spare",
                "pthread_cond_wait < spare < start_thread",
            );
        }
        if self.has_probe {
            let wait = "__read < probe < start_thread";
            story.at(0).runs(PROBE).blocks(PROBE, "tcp_recvmsg", wait);
            for now in (MS..END_NS).step_by(100 * MS as usize) {
                story.at(now).feeds(OUTSIDER, PROBE, "__write < check").runs(PROBE);
                story.at(now + MS / 10).blocks(PROBE, "tcp_recvmsg", wait);
            }
        }
        story.at(END_NS).ends();
        story.events.sort_by_key(|it| it.time);
        story.events.iter_mut().for_each(|it| it.time.0 <<= u32::from(self.is_stretched));
        story
    }

    fn serve(self, story: &mut Story) {
        let (idle, slow) = match self.has_other_names {
            true => ("__read < q:1 < main", "__usleep < zebra < q:2 < main"),
            false => ("__read < serve:1 < main", "__usleep < renew < serve:2 < main"),
        };
        story.at(0).blocks(SERVER, "tcp_recvmsg", idle);
        if self.has_client {
            story.executes(CLIENT, "client").runs(CLIENT);
        }
        let mut now = 0;
        for number in 1..=REQUESTS {
            if self.has_client {
                story.naps(CLIENT, (now, now + PERIOD_NS), "__usleep < load:1 < main");
                story.sends(CLIENT, SERVER, "__write < ask:1 < load:2 < main").runs(SERVER);
                story.blocks(CLIENT, "tcp_recvmsg", "__read < ask:2 < load:2 < main");
            } else {
                story.at(now + PERIOD_NS).feeds(OUTSIDER, SERVER, "__write < ask").runs(SERVER);
            }
            now += PERIOD_NS + MS;
            if number % 40 == 0 && self.sleep_ms > 0 {
                story.naps(SERVER, (now, now + self.sleep_ms * MS), slow);
                now += self.sleep_ms * MS;
            }
            if self.has_client {
                story.at(now).sends(SERVER, CLIENT, "__write < serve:3 < main").runs(CLIENT);
            }
            story.at(now).blocks(SERVER, "tcp_recvmsg", idle);
        }
        if self.has_client {
            story.exits(CLIENT);
        }
    }

    fn contend(self, story: &mut Story) {
        let lock = if self.has_other_names { "aardvark" } else { "ledger" };
        for start in (0..END_NS - ROUND_NS).step_by(ROUND_NS as usize) {
            let (released, done) = (start + self.lock_ms * MS, start + (self.lock_ms + 5) * MS);
            if self.lock_ms > 0 {
                story.at(start).waits(
                    WAITER,
                    lock,
                    "pthread_mutex_lock < post < clerk:2 < start_thread",
                );
                story
                    .at(released)
                    .releases(HOLDER, WAITER, lock, "pthread_mutex_unlock < rebuild")
                    .runs(WAITER);
            }
            story.naps(HOLDER, (released, start + ROUND_NS), "__usleep < keeper < start_thread");
            story.naps(WAITER, (done, start + ROUND_NS), "__usleep < clerk:1 < start_thread");
        }
    }

    fn findings(self) -> Vec<(FindingKind, Option<Pattern>)> {
        self.story().summary().findings.iter().map(|it| (it.kind, it.pattern)).collect()
    }

    /// The further down, the higher. What is no finding is below all.
    fn rank(self, kind: FindingKind) -> usize {
        self.findings().iter().position(|&(found, _)| found == kind).unwrap_or(usize::MAX)
    }
}

fn programs() -> impl Strategy<Value = Program> {
    (0..150u64, 0..150u64).prop_map(|(sleep_ms, lock_ms)| Program {
        sleep_ms,
        lock_ms,
        ..Program::default()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_harmless_addition_changes_no_finding(
        program in programs(), idle_threads in 0..50u32, has_probe: bool, has_client: bool, has_other_names: bool,
    ) {
        let more = Program { idle_threads, has_probe, has_client, has_other_names, ..program };
        prop_assert_eq!(more.findings(), program.findings());
    }

    #[test]
    fn a_costlier_cause_never_ranks_lower(program in programs(), more_ms in 1..40u64) {
        let sleepier = Program { sleep_ms: program.sleep_ms + more_ms, ..program };
        prop_assert!(sleepier.rank(FindingKind::Stall) <= program.rank(FindingKind::Stall));
        let tighter = Program { lock_ms: program.lock_ms + more_ms, ..program };
        prop_assert!(tighter.rank(FindingKind::Lock) <= program.rank(FindingKind::Lock));
    }

    /// A stall of under 10 ms is a floor, and so is the usual job's 50 ms.
    #[test]
    fn twice_the_times_give_the_same_findings(program in programs()) {
        prop_assume!(!(3..17).contains(&program.sleep_ms));
        prop_assert_eq!(Program { is_stretched: true, ..program }.findings(), program.findings());
    }
}

#[test]
fn requests_come_before_background_work_that_loses_more() {
    let both = Program { sleep_ms: 30, lock_ms: 100, ..Program::default() };
    let expected = [
        (FindingKind::Stall, Some(Pattern::SleepInRequest)),
        (FindingKind::Lock, Some(Pattern::WorkUnderLock)),
    ];
    assert_eq!(both.findings(), expected);
}

#[test]
fn waiting_for_a_cpu_counts_with_a_holders_work_unless_it_has_yielded() {
    let pattern = |leave: for<'s> fn(&'s mut Story, u32, &str) -> &'s mut Story| {
        let mut story = Story::running(HOLDER);
        for start in (0..END_NS).step_by(ROUND_NS as usize) {
            story.at(start + MS).waits(WAITER, "table", "pthread_mutex_lock < look_up < main");
            leave(story.at(start + 51 * MS), HOLDER, "update < main");
            story.at(start + 151 * MS).runs(HOLDER);
            story.releases(HOLDER, WAITER, "table", "pthread_mutex_unlock < update < main");
            story.runs(WAITER);
        }
        story.at(END_NS).ends().summary().findings.first().and_then(|it| it.pattern)
    };
    assert_eq!(pattern(Story::preempted_in), Some(Pattern::WorkUnderLock));
    assert_eq!(pattern(Story::yields_in), Some(Pattern::HolderPreempted));
}

#[test]
fn a_lock_that_costs_little_is_no_finding_and_the_all_clear_is_for_jobs_that_ended() {
    let mut story = Program { lock_ms: 1, ..Program::default() }.story();
    assert_eq!(story.summary().outcome, Outcome::WentQuiet);
    story.scope.until = holdup_trace::Time(REQUESTS * PERIOD_NS + 1000 * MS);
    let summary = story.summary();
    assert_eq!((summary.outcome, summary.account.ended), (Outcome::AllClear, REQUESTS));
    assert_eq!(
        (summary.account.time_ns, summary.account.explained_ns),
        (REQUESTS * MS, REQUESTS * MS)
    );
}

#[test]
fn a_process_in_which_nothing_ran_gets_no_all_clear() {
    let mut story = Story::default();
    story.found_waiting(1, "jobs", "pthread_cond_timedwait < next_job < main").at(1000 * MS).ends();
    let summary = story.summary();
    assert_eq!(summary.outcome, Outcome::NothingRan);
    assert_eq!(summary.stands()[0].spot.unwrap().frame.function, Some("next_job"));
}

#[test]
fn a_service_that_exits_under_a_living_parent_has_exited() {
    let mut story = Story::default();
    story
        .executes(1, "sh")
        .executes(2, "shop")
        .runs(1)
        .blocks(1, "do_wait", "waitpid < main")
        .runs(2);
    story.at(300 * MS).exits(2).at(1000 * MS).ends();
    let summary = story.summary();
    assert_eq!(summary.outcome, Outcome::Exited);
    assert_eq!(summary.exited().map(|(task, ns)| (task.comm, ns)), Some(("shop", 300 * MS)));
}

#[test]
fn threads_without_a_common_role_lose_their_time_together() {
    // Each of four processes waits for 60% of its one second, in a recording of three.
    let mut story = Story::running(1);
    for child in 2..6 {
        story.forks(1, child, &format!("tool{child}"));
    }
    for start in (0..1000).map(|ms| ms * MS) {
        (2..6).for_each(|it| _ = story.at(start).waits(it, "table", "pthread_mutex_lock < take"));
        (2..6).for_each(|it| {
            _ = story.at(start + MS * 6 / 10).releases(1, it, "table", "put").runs(it)
        });
    }
    (2..6).for_each(|it| _ = story.at(1000 * MS).exits(it));
    let summary = story.at(3000 * MS).ends().summary();
    assert!(summary.findings.iter().any(|it| it.kind == FindingKind::Lock));
}

#[test]
fn brief_waits_that_holdups_own_hooks_could_have_made_are_no_finding() {
    let has_finding = |own_percent, wait_ns| {
        let mut story = Story::running(2);
        story
            .tables
            .define(Definition::Recording(Recording { own_percent, ..Recording::default() }));
        for start in (0..1000 * MS).step_by(wait_ns as usize * 5 / 4) {
            story.at(start).waits(WAITER, "table", "pthread_mutex_lock < take < main");
            story.at(start + wait_ns).releases(1, WAITER, "table", "put").runs(WAITER);
        }
        let summary = story.at(1100 * MS).ends().summary();
        summary.findings.iter().any(|it| it.kind == FindingKind::Lock)
    };
    assert!(has_finding(0, MS / 10) && has_finding(5, MS / 10));
    assert!(!has_finding(75, MS / 10));
    assert!(has_finding(75, 80 * MS));
}
