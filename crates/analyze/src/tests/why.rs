use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::story::{MS, Story};
use crate::why::*;
use crate::{FindingKind, Pattern};

fn chains(why: &Why) -> Vec<(u64, String)> {
    why.chains.iter().map(|it| (it.lost_ns, it.sentence.clone())).collect()
}

#[test]
fn a_wait_is_followed_through_two_locks_to_the_disk() {
    let mut story = Story::running(3);
    story.blocks(3, "vfs_fsync", "__fsync < slow_backup").at(10).waits(
        2,
        "back",
        "pthread_mutex_lock < handle",
    );
    story.at(20).waits(1, "front", "pthread_mutex_lock < request").at(100).timer_wakes(3).runs(3);
    story
        .releases(3, 2, "back", "pthread_mutex_unlock < slow_backup")
        .runs(2)
        .releases(2, 1, "front", "pthread_mutex_unlock < handle")
        .runs(1);
    let expected = [
        (100, "slow_backup is in __fsync"),
        (90, "handle waits for back, because its holder slow_backup is in __fsync"),
        (
            80,
            "request waits for front, because its holder handle waits for back, whose holder slow_backup is in __fsync",
        ),
    ];
    assert_eq!(chains(&story.why()), expected.map(|(ns, it)| (ns, it.to_owned())));
    let locks = story.locks();
    assert_eq!(locks.locks[1].holders[0].activity[0].lock.as_deref(), Some("back"));
}

#[test]
fn a_holder_that_reads_a_pipe_leads_to_its_writer() {
    let mut story = Story::running(3);
    story.blocks(2, "pipe_read", "__read < fetch").waits(
        1,
        "front",
        "pthread_mutex_lock < request",
    );
    story
        .at(50)
        .feeds(3, 2, "__write < render")
        .runs(2)
        .releases(2, 1, "front", "pthread_mutex_unlock < fetch")
        .runs(1);
    let why = story.why();
    let steps: Vec<_> = why
        .chains
        .iter()
        .find(|it| it.harmful)
        .unwrap()
        .steps
        .iter()
        .map(|it| it.task.tid)
        .collect();
    assert_eq!((steps, why.chains[0].root, why.chains[0].lost_ns), (vec![1, 2, 3], Root::Cpu, 50));
}

#[test]
fn a_pool_is_kept_waiting_only_for_its_next_job() {
    let mut story = Story::running(3);
    story.waits(1, "jobs", "pthread_cond_wait < work").waits(2, "jobs", "pthread_cond_wait < work");
    for (turn, worker) in [(1, 1), (2, 2)] {
        story
            .blocks(3, "io_schedule", "__read < load")
            .at(turn * MS)
            .timer_wakes(3)
            .runs(3)
            .releases(3, worker, "jobs", "pthread_cond_signal < load")
            .runs(worker);
    }
    let why = story.why();
    let behind = why.chains.iter().find(|it| it.steps.len() == 2).unwrap();
    assert_eq!((behind.lost_ns, behind.root, why.idle_ns), (2 * MS, Root::Disk, MS));
}

#[test]
fn a_long_hold_with_many_switches_is_still_explained() {
    let mut story = Story::running(2);
    story.waits(1, "front", "pthread_mutex_lock < request");
    for turn in 0..10_000 {
        story
            .at(10 * turn + 1)
            .blocks(2, "do_nanosleep", "__sleep < crawl")
            .at(10 * turn + 10)
            .timer_wakes(2)
            .runs(2);
    }
    story.releases(2, 1, "front", "pthread_mutex_unlock < crawl").runs(1);
    let found: Vec<_> = story.why().chains.iter().map(|it| (it.root, it.lost_ns)).collect();
    assert_eq!(found, [(Root::Sleep, 90_000), (Root::Cpu, 10_000)]);
}

fn crossed(timed: bool) -> Story {
    let mut story = Story::running(3);
    story
        .waits(1, "a", "pthread_mutex_lock < left")
        .waits(2, "b", "pthread_mutex_lock < right")
        .waits(3, "a", "pthread_mutex_lock < late");
    story
        .at(1000 * MS)
        .owned_by(1, Some(2), timed)
        .owned_by(2, Some(1), false)
        .owned_by(3, Some(2), false)
        .ends();
    story
}

#[test]
fn a_cycle_of_owners_is_a_deadlock_and_those_behind_it_are_not_in_it() {
    let story = crossed(false);
    let (why, summary) = (story.why(), story.summary());
    let [deadlock] = &why.deadlocks[..] else { panic!("{:?}", why.deadlocks) };
    assert_eq!(
        (&deadlock.threads[..], deadlock.locks.join(" "), deadlock.others),
        (&[1, 2][..], "a b".into(), 1)
    );
    assert!(why.chains.iter().all(|it| it.root == Root::Deadlock));
    let findings: Vec<_> =
        summary.findings.iter().map(|it| (it.kind, it.pattern, it.lost_ns)).collect();
    assert_eq!(findings, [(FindingKind::Deadlock, Some(Pattern::LockCycle), 3000 * MS)]);
}

#[test]
fn a_timeout_or_a_missing_owner_makes_it_no_deadlock() {
    assert!(crossed(true).why().deadlocks.is_empty());
    let mut story = Story::running(2);
    story
        .waits(1, "a", "pthread_mutex_lock < left")
        .waits(2, "b", "pthread_mutex_lock < right")
        .at(1000 * MS)
        .ends();
    assert_eq!((story.why().deadlocks.len(), story.why().stuck.len()), (0, 2));
}

#[test]
fn an_owner_that_was_read_as_the_waiter_woke_is_not_believed() {
    let mut story = Story::running(2);
    story
        .waits(1, "a", "pthread_mutex_lock < left")
        .at(1000 * MS)
        .owned_by(1, Some(1), false)
        .releases(2, 1, "a", "pthread_mutex_unlock < right")
        .ends();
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

/// A machine on which threads take two locks in order, sleep, and are preempted.
#[derive(Default)]
struct Machine {
    story: Story,
    now: u64,
    asleep: [bool; 5],
    owners: [Option<u32>; 2],
    queues: [Vec<u32>; 2],
    /// Who held which lock, from when and until when.
    holds: Vec<(usize, u32, u64, u64)>,
    since: [u64; 2],
}

const NAMES: [&str; 2] = ["front", "back"];

impl Machine {
    fn step(&mut self, thread: u32, action: u8, pause: u64) {
        self.now += pause;
        self.story.at(self.now);
        let (lock, is_queued) =
            (usize::from(action % 2), self.queues.iter().any(|it| it.contains(&thread)));
        match action {
            _ if is_queued => {}
            _ if std::mem::take(&mut self.asleep[thread as usize]) => {
                _ = self.story.timer_wakes(thread).runs(thread)
            }
            0..4 if self.owners[lock] == Some(thread) => {
                self.holds.push((lock, thread, self.since[lock], self.now));
                (self.owners[lock], self.since[lock]) = (self.queues[lock].pop(), self.now);
                if let Some(next) = self.owners[lock] {
                    self.story
                        .releases(
                            thread,
                            next,
                            NAMES[lock],
                            &format!("pthread_mutex_unlock < by{thread}"),
                        )
                        .runs(next);
                }
            }
            0..4 if self.owners[lock].is_none() => {
                (self.owners[lock], self.since[lock]) = (Some(thread), self.now)
            }
            0..4 => {
                self.queues[lock].push(thread);
                self.story.waits(thread, NAMES[lock], &format!("pthread_mutex_lock < by{thread}"));
            }
            _ => {
                self.asleep[thread as usize] = true;
                self.story.blocks(thread, "do_nanosleep", "__sleep < nap");
            }
        }
    }

    /// With the owners of what is still waited for, which can be in a cycle.
    fn end(&mut self) {
        self.story.at(self.now + 1);
        for lock in 0..2 {
            self.queues[lock]
                .iter()
                .for_each(|&waiter| _ = self.story.owned_by(waiter, self.owners[lock], false));
            self.holds.extend(
                self.owners[lock].map(|owner| (lock, owner, self.since[lock], self.now + 1)),
            );
        }
        self.story.ends();
    }
}

fn play(steps: &[(u32, u8, u64)]) -> Machine {
    let mut machine = Machine { story: Story::running(4), ..Machine::default() };
    steps.iter().for_each(|&(thread, action, pause)| machine.step(thread, action, pause));
    machine.end();
    machine
}

fn schedules() -> impl Strategy<Value = Vec<(u32, u8, u64)>> {
    prop::collection::vec((1..5u32, 0..5u8, 1..50u64), 0..300)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn chains_add_up_to_the_waiting_and_end_even_in_a_cycle(steps in schedules()) {
        let machine = play(&steps);
        let (why, summary) = (machine.story.why(), machine.story.summary());
        for lock in machine.story.locks().locks {
            let own = why.chains.iter().filter(|it| it.steps[0].lock.as_ref() == Some(&lock.name));
            prop_assert_eq!(own.map(|it| it.lost_ns).sum::<u64>(), lock.wait_ns);
        }
        let absent: u64 = summary.threads.iter().map(|it| it.times.blocked_ns + it.times.runnable_ns).sum();
        prop_assert_eq!(why.chains.iter().map(|it| it.lost_ns).sum::<u64>() + why.idle_ns, absent);
        let waits_for = |lock: usize| machine.owners[lock].is_some_and(|it| machine.queues[1 - lock].contains(&it));
        prop_assert_eq!(why.deadlocks.len(), usize::from(waits_for(0) && waits_for(1)));
        prop_assert!(why.chains.iter().all(|it| it.root != Root::Unknown), "{:?}", chains(&why));
    }

    #[test]
    fn lost_events_never_invent_a_holder(steps in schedules(), from in 0..200usize, length in 1..30usize) {
        let mut machine = play(&steps);
        let events = &mut machine.story.events;
        let (from, until) = ((from + 4).min(events.len() - 1), (from + 4 + length).min(events.len() - 1));
        let (time, span_ns) = (events[from].time, events[until].time.since(events[from].time));
        let loss = holdup_trace::Loss { span_ns, events: length as u64, switches: 0 };
        events.splice(from..until, [holdup_trace::Event { time, what: holdup_trace::EventKind::Loss(loss) }]);

        // No thread is blamed for more than all others could have waited while it truly held.
        let why = machine.story.why();
        for (lock, thread) in (0..2).flat_map(|lock| (1..5).map(move |thread| (lock, thread))) {
            let held: u64 = machine.holds.iter().filter(|it| (it.0, it.1) == (lock, thread)).map(|it| it.3 - it.2).sum();
            let function = format!("by{thread}");
            let blames = |it: &&Chain| it.steps[0].lock.as_deref() == Some(NAMES[lock]) && it.steps.get(1).and_then(|it| it.release?.frame.function) == Some(&function);
            prop_assert!(why.chains.iter().filter(blames).map(|it| it.lost_ns).sum::<u64>() <= 3 * held);
        }
    }
}

#[test]
fn after_lost_events_the_cause_is_unknown() {
    let mut story = Story::running(2);
    story
        .waits(1, "a", "pthread_mutex_lock < left")
        .at(10)
        .loses_events(20)
        .at(100)
        .releases(2, 1, "a", "pthread_mutex_unlock < right")
        .runs(1);
    assert_eq!(chains(&story.why()), [(100, "left waits for a, whose holder is unknown".into())]);
}
