//! Counts each thread's waits at each site, by what ended them.

use std::sync::Arc;

use holdup_trace::{Tables, Thread, ThreadId, Time};
use rustc_hash::FxHashMap;

use super::sites::{Sites, Way};
use crate::figures::add;
use crate::runtimes::Cause;
use crate::thresholds::{BROADCAST_NS, PEER_CREDIT};
use crate::timeline::Weight;
use crate::waits::{Places, Slot, StepId};

/// What woke a thread.
#[derive(Clone, Copy)]
pub enum Waking {
    Timer,
    /// A device, or a thread that is not recorded.
    Outside(Option<Cause>),
    /// Both with `Socket` or `Pipe` if it wrote to one.
    Thread(Slot, Option<Cause>),
    /// The reader of its last reply. Data may come before it runs.
    InVain,
    Unknown,
}

/// What that meant to it.
#[derive(Clone, Copy, PartialEq)]
pub enum Prompt {
    Timer,
    /// From a socket or a pipe.
    Data,
    /// From a thread that had been given data.
    Order,
    /// The same, but the thread had been woken by this one before that.
    OrderOrAnswer,
    /// From a thread that nobody had prompted.
    Offer,
    /// From a thread that it had prompted, or one like it had.
    Answer,
    /// From a thread that waits in the same function.
    Peer,
    Unclear,
    InVain,
}

#[derive(Clone, Default)]
pub struct Tally {
    pub waits: u64,
    pub ns: u64,
    prompts: [u64; 9],
    /// The time in which its waker was still answering others.
    pub queued_ns: u64,
    /// The data that came through a pipe.
    pub piped: u64,
}

impl Tally {
    pub fn of(&self, prompts: &[Prompt]) -> u64 {
        prompts.iter().map(|&it| self.prompts[it as usize]).sum()
    }

    /// The wakeups that were not a timer's, or in vain.
    pub fn prompted(&self) -> u64 {
        self.prompts.iter().sum::<u64>() - self.of(&[Prompt::Timer, Prompt::InVain])
    }

    pub fn merge(&mut self, other: &Self) {
        (self.waits, self.piped) = (self.waits + other.waits, self.piped + other.piped);
        add(&mut self.ns, other.ns);
        add(&mut self.queued_ns, other.queued_ns);
        self.prompts.iter_mut().zip(other.prompts).for_each(|(sum, more)| *sum += more);
    }
}

/// One thread at one site.
#[derive(Default)]
pub struct Visit {
    pub slot: Slot,
    pub site: usize,
    pub tally: Tally,
    /// Its first and last wait there, in a count of all threads' waits.
    pub first: u64,
    pub last: u64,
    /// The thread that woke it most, if one has a majority, and its lead.
    pub waker: Option<Slot>,
    lead: u64,
    /// It is of a program that the thread has left by exec, and no longer among the thread's own.
    pub is_former: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Source {
    #[default]
    Nobody,
    Timeout,
    Data,
    /// With whether that one had been given data.
    Thread(Slot, bool),
}

/// Where a thread is asleep now.
#[derive(Clone, Copy)]
pub struct OpenWait {
    pub visit: usize,
    pub since: Time,
}

/// A thread that has waited for a signal in a function may give so many wakeups there as a peer.
#[derive(Clone, Copy)]
struct Credit {
    function: usize,
    wakeups: u8,
}

#[derive(Default)]
pub struct Member {
    pub thread: Option<ThreadId>,
    pub visits: Vec<usize>,
    pub open: Option<OpenWait>,
    pub is_born: bool,
    pub is_coroutine: bool,
    pub has_exited: bool,
    /// The visit at which its parent had just been given data.
    pub spawned_at: Option<usize>,
    /// Samples in a call that is surely on a socket, or a poll.
    pub network_samples: u64,
    /// What ended its latest wait.
    pub prompt: Option<Prompt>,
    /// How often in this turn it has sent data to its asker, who had been elsewhere since the last.
    pub answers: u32,
    latest: Option<usize>,
    /// What it works for. A sleep does not change that.
    source: Source,
    asker: Option<Slot>,
    /// The thread that has started it, until it gives its first signal.
    starter: Option<Slot>,
    /// From its latest wait for a signal.
    credit: Option<Credit>,
    /// When it got what others were still waiting for.
    holds_since: Option<Time>,
    answered: Time,
    latest_exec: Option<Exec>,
}

/// What tells one exec of a process from the next. A trace may lack either of these.
#[derive(Clone, PartialEq)]
struct Exec {
    number: u32,
    command: Option<Arc<str>>,
}

/// The threads that are asleep in a function or at a site.
#[derive(Clone, Copy, Default)]
pub struct Crowd {
    now: u32,
    pub most: u32,
    released: Time,
    /// The wakeups by peers, and those of them by one that had held what it gave back while
    /// another gave one back too.
    pub returns: u64,
    pub overlaps: u64,
}

#[derive(Default)]
pub struct Evidence {
    pub sites: Sites,
    pub visits: Vec<Visit>,
    pub members: Vec<Member>,
    pub waits: u64,
    pub at_sites: Vec<Crowd>,
    pub in_functions: Vec<Crowd>,
    /// By step, once it has been seen.
    of_steps: Vec<Option<Option<u32>>>,
    numbers: FxHashMap<(Slot, usize), u32>,
}

/// A wait that counts in no sum still shows where a thread waits.
fn times(weight: Weight) -> u64 {
    weight.times().max(1)
}

impl Evidence {
    pub fn add_thread(&mut self, thread: ThreadId, is_coroutine: bool) {
        self.members.push(Member { thread: Some(thread), is_coroutine, ..Member::default() });
    }

    pub fn born(&mut self, slot: Slot, parent: Option<Slot>) {
        self.members[slot].starter = parent;
        let parent = parent.map(|it| &self.members[it]).filter(|it| it.source == Source::Data);
        let spawned_at = parent.and_then(|it| it.latest);
        (self.members[slot].is_born, self.members[slot].spawned_at) = (true, spawned_at);
    }

    /// A launcher, such as a shell script, says nothing of the loop of the program that it becomes.
    pub fn renamed(&mut self, slot: Slot, about: &Thread) {
        let member = &mut self.members[slot];
        let has_executed = member.is_born && about.pid == about.tid && !about.forked;
        let exec = Some(Exec { number: about.execs, command: about.command.clone() });
        if has_executed && member.latest_exec != exec {
            (member.latest_exec, member.source) = (exec, Source::Nobody);
            member.visits.drain(..).for_each(|it| self.visits[it].is_former = true);
        }
    }

    /// `None` if no wait there can be for work.
    #[inline]
    pub fn visit(&self, step: StepId) -> Option<usize> {
        self.of_steps.get(step.0 as usize).copied()??.map(|it| it as usize)
    }

    #[cold]
    fn meet(&mut self, step: StepId, places: &Places, tables: &Tables) {
        let (slot, point) = (places[step].slot, places[step].point);
        let visit = self.sites.of(point, &places[point], tables).map(|site| {
            *self.numbers.entry((slot, site)).or_insert_with(|| {
                self.members[slot].visits.push(self.visits.len());
                self.visits.push(Visit { slot, site, first: self.waits, ..Visit::default() });
                self.visits.len() as u32 - 1
            })
        });
        for crowds in [&mut self.at_sites, &mut self.in_functions] {
            crowds.resize(self.sites.all.len(), Crowd::default());
        }
        self.of_steps.resize(places.steps.len(), None);
        self.of_steps[step.0 as usize] = Some(visit);
    }

    /// A wait begins.
    #[inline]
    pub fn slept(&mut self, step: StepId, now: Time, places: &Places, tables: &Tables) {
        if self.of_steps.get(step.0 as usize).is_none_or(Option::is_none) {
            self.meet(step, places, tables);
        }
        let Some(number) = self.visit(step) else { return };
        let visit = &mut self.visits[number];
        (visit.tally.waits, visit.last) = (visit.tally.waits + 1, self.waits);
        self.waits += 1;
        let (site, member) = (&self.sites.all[visit.site], &mut self.members[visit.slot]);
        if std::mem::take(&mut visit.is_former) {
            member.visits.push(number);
        }
        (member.open, member.prompt) = (Some(OpenWait { visit: number, since: now }), None);
        if site.way == Way::Signal {
            member.credit = Some(Credit { function: site.function, wakeups: PEER_CREDIT });
            member.holds_since = None;
        }
        for crowd in [&mut self.at_sites[visit.site], &mut self.in_functions[site.function]] {
            crowd.now += 1;
            crowd.most = crowd.most.max(crowd.now);
        }
    }

    /// The wait is over.
    #[inline]
    pub fn returned(&mut self, (slot, weight): (Slot, Weight), now: Time) {
        let member = &mut self.members[slot];
        let Some(OpenWait { visit: number, since }) = member.open.take() else { return };
        let visit = &mut self.visits[number];
        let site = &self.sites.all[visit.site];
        let times = times(weight);
        visit.tally.waits += times - 1;
        add(&mut visit.tally.ns, now.since(since).saturating_mul(times));
        self.at_sites[visit.site].now -= u32::from(member.prompt.is_none());
        self.in_functions[site.function].now -= 1;
        member.latest = Some(number);
        if let Some(prompt) = member.prompt {
            visit.tally.prompts[prompt as usize] += times;
        }
        // With others still asleep, it cannot give back unseen what it has got.
        if site.way == Way::Signal && self.in_functions[site.function].now > 0 {
            member.holds_since = Some(now);
        }
    }

    #[inline]
    pub fn woken(
        &mut self,
        (slot, weight): (Slot, Weight),
        waking: Waking,
        now: Time,
        tables: &Tables,
    ) {
        let Some(OpenWait { visit: number, since }) = self.members[slot].open else { return };
        let site = &self.sites.all[self.visits[number].site];
        let (way, is_terminal) = (site.way, site.cause == Cause::Terminal);
        let (prompt, source) = match waking {
            Waking::Timer if way == Way::Sleep => (Prompt::Timer, None),
            Waking::Timer => (Prompt::Timer, Some(Source::Timeout)),
            _ if way == Way::Sleep || is_terminal => (Prompt::Unclear, None),
            Waking::InVain => (Prompt::InVain, None),
            Waking::Outside(_) if way.receives() => (Prompt::Data, Some(Source::Data)),
            Waking::Outside(_) => (Prompt::Offer, Some(Source::Nobody)),
            Waking::Unknown => (Prompt::Unclear, None),
            Waking::Thread(waker, Some(_)) if way.receives() => {
                // The reader of a long answer comes straight back for more of it.
                let has_asked_anew = self.members[slot].latest != Some(number);
                let sender = &mut self.members[waker];
                let is_answer = has_asked_anew && sender.asker == Some(slot);
                sender.answers = sender.answers.saturating_add(is_answer.into());
                match self.is_reply(slot, waker, tables) {
                    true => (Prompt::Answer, None),
                    false => (Prompt::Data, Some(Source::Data)),
                }
            }
            Waking::Thread(waker, _) => {
                let has_data =
                    matches!(self.members[waker].source, Source::Data | Source::Thread(_, true));
                let prompt = self.signalled((slot, number, weight), waker, (since, now));
                let is_new_work = !matches!(prompt, Prompt::Peer | Prompt::Answer);
                let keeps_source = !is_new_work && self.members[slot].source == Source::Data;
                (prompt, (!keeps_source).then_some(Source::Thread(waker, has_data)))
            }
        };
        let is_piped = matches!(
            waking,
            Waking::Outside(Some(Cause::Pipe)) | Waking::Thread(_, Some(Cause::Pipe))
        );
        self.visits[number].tally.piped += u64::from(is_piped) * times(weight);
        let member = &mut self.members[slot];
        self.at_sites[self.visits[number].site].now -= u32::from(member.prompt.is_none());
        (member.prompt, member.source) = (Some(prompt), source.unwrap_or(member.source));
        if let Waking::Thread(waker, _) = waking {
            let Visit { waker: most, lead, .. } = &mut self.visits[number];
            member.asker = Some(waker);
            match *lead {
                _ if *most == Some(waker) => *lead += 1,
                0 => (*most, *lead) = (Some(waker), 1),
                _ => *lead -= 1,
            }
        }
    }

    /// Whether data is a child's output, or the reply to what a thread sent of its own accord.
    fn is_reply(&self, slot: Slot, waker: Slot, tables: &Tables) -> bool {
        let (own, other) = (&self.members[slot], &self.members[waker]);
        let came_from = |it: &Member| it.latest.map(|at| self.sites.all[self.visits[at].site].way);
        let is_child = || {
            let [own, other] = [own, other].map(|it| tables.thread(it.thread?));
            own.zip(other).is_some_and(|(own, other)| other.ppid == Some(own.pid))
        };
        came_from(own) == Some(Way::Sleep)
            && other.asker == Some(slot)
            && came_from(other) != Some(Way::Sleep)
            || other.is_born && other.source != Source::Data && is_child()
    }

    fn signalled(
        &mut self,
        (slot, number, weight): (Slot, usize, Weight),
        waker: Slot,
        (since, now): (Time, Time),
    ) -> Prompt {
        let function = self.sites.all[self.visits[number].site].function;
        let starter = self.members[waker].starter.take();
        let is_like_it = |other: Slot| {
            other == slot || self.members[other].credit.is_some_and(|it| it.function == function)
        };
        let giver = &self.members[waker];
        let prompt = match giver.source {
            _ if giver.credit.is_some_and(|it| it.function == function && it.wakeups > 0) => {
                Prompt::Peer
            }
            Source::Thread(asker, _) if is_like_it(asker) => Prompt::Answer,
            // A new thread tells that it is running, or has done what it was started for.
            Source::Nobody if starter == Some(slot) => Prompt::Answer,
            Source::Data if giver.asker.is_some_and(is_like_it) => Prompt::OrderOrAnswer,
            Source::Data | Source::Thread(_, true) => Prompt::Order,
            Source::Timeout => Prompt::Unclear,
            Source::Thread(..) | Source::Nobody => Prompt::Offer,
        };
        let (giver, tally) = (&mut self.members[waker], &mut self.visits[number].tally);
        let crowd = &mut self.in_functions[function];
        let released = std::mem::replace(&mut crowd.released, now);
        if let Some(credit) = giver.credit.as_mut().filter(|_| prompt == Prompt::Peer) {
            credit.wakeups -= 1;
            crowd.returns += 1;
            crowd.overlaps += u64::from(giver.holds_since.take().is_some_and(|it| it < released));
        } else {
            add(&mut tally.queued_ns, giver.answered.since(since).saturating_mul(times(weight)));
        }
        // All that one call wakes have waited for the same thing.
        if now.since(giver.answered) > BROADCAST_NS || prompt == Prompt::Peer {
            giver.answered = now;
        }
        prompt
    }
}
