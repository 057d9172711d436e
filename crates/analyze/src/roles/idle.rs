//! Chooses where a role waits for work.
//!
//! An idle site receives, is ended by work from elsewhere, is close to the loop, and is come back
//! to. Where that leaves two, both are taken for idle, and one is marked as unsure.

use std::cmp::Ordering;

use super::evidence::{Evidence, Prompt, Tally};
use super::sites::{Depth, Site, Way};
use crate::runtimes::Cause;
use crate::thresholds::*;
use crate::waits::Slot;

/// A site, with the sums of a role's waits there.
#[derive(Default)]
pub struct Candidate {
    pub site: usize,
    pub tally: Tally,
    pub visits: Vec<usize>,
    pub is_lock: bool,
    /// Its threads never left it, and their siblings show that it is in a turn.
    pub is_stuck: bool,
    /// Some thread has waited there twice, or is there now.
    pub is_repeated: bool,
    pub is_open: bool,
    /// The threads that left it for good, on their way to a loop.
    pub preludes: usize,
}

/// Threads that run the same loop.
pub struct Group {
    pub slots: Vec<Slot>,
    pub candidates: Vec<Candidate>,
    /// Each of its threads is started for one connection, and ends with it.
    pub is_spawned: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    Idle,
    /// It is taken for idle.
    Unsure,
    Busy,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// Only those who wait there end the waits, so no work comes from outside.
    Shared,
    Plain,
    Fed,
}

impl Candidate {
    pub fn rank(&self, site: &Site) -> Rank {
        let (tally, prompted) = (&self.tally, self.tally.prompted());
        let work = tally.of(&[Prompt::Data, Prompt::Order, Prompt::OrderOrAnswer, Prompt::Offer]);
        match site.way {
            Way::Sleep => Rank::Plain,
            _ if work * 2 > prompted => Rank::Fed,
            // A worker that is woken may wake the next.
            Way::Signal
                if tally.of(&[Prompt::Order]) * 2 > tally.of(&[Prompt::Peer]).max(prompted / 2) =>
            {
                Rank::Fed
            }
            Way::Signal if tally.of(&[Prompt::Peer]) * 10 > prompted * 9 => Rank::Shared,
            Way::Signal => Rank::Plain,
            // A poll that only ever times out is a way to sleep.
            _ if prompted == 0 && tally.of(&[Prompt::Timer]) < TIMEOUTS_OF_A_SLEEP => Rank::Fed,
            _ => Rank::Plain,
        }
    }

    fn mean_ns(&self) -> u64 {
        self.tally.ns / self.tally.waits.max(1)
    }
}

/// A candidate with its site.
#[derive(Clone, Copy)]
struct Side<'e> {
    sums: &'e Candidate,
    site: &'e Site,
}

impl<'e> Side<'e> {
    fn of(sums: &'e Candidate, evidence: &'e Evidence) -> Self {
        Self { sums, site: &evidence.sites.all[sums.site] }
    }

    fn rank(self) -> Rank {
        self.sums.rank(self.site)
    }
}

/// `Greater` if the first is the likelier to be idle.
fn compare(a: Side, b: Side, evidence: &Evidence) -> Ordering {
    let depths = (a.site.is_exact && b.site.is_exact)
        .then(|| [a.site.depth_beside(b.site), b.site.depth_beside(a.site)]);
    let by_work = depths.map_or(Ordering::Equal, |[a, b]| b.working.cmp(&a.working));
    match (a.rank(), b.rank()) {
        (high, low) if high < low => compare(b, a, evidence).reverse(),
        (Rank::Fed, Rank::Plain) => against_pacing(a, b, depths),
        (Rank::Fed, Rank::Fed) => {
            let by_loop = depths.map_or(Ordering::Equal, |[a, b]| (a.all == 0).cmp(&(b.all == 0)));
            // A stack that runs into a JIT's code has come a long way from a native loop.
            let by_stack = a.site.is_exact.cmp(&b.site.is_exact);
            by_work.then(by_loop).then(by_stack).then(by_way(a, b, evidence))
        }
        (high, low) => high.cmp(&low).then(by_work),
    }
}

/// A client sleeps and then calls. A server is called and then sleeps. Only the stacks differ.
fn against_pacing(fed: Side, plain: Side, depths: Option<[Depth; 2]>) -> Ordering {
    let may_pace = matches!(fed.site.way, Way::Read | Way::Poll)
        && (plain.site.way == Way::Sleep
            || plain.sums.tally.prompted() * 2 <= plain.sums.tally.waits)
        && plain.sums.is_repeated
        && plain.sums.tally.waits * CALLS_A_ROUND >= fed.sums.tally.waits;
    match depths.map(|it| it.map(|depth| depth.working)) {
        _ if !may_pace => Ordering::Greater,
        Some([(1..), 0]) => Ordering::Less,
        _ if plain.sums.tally.ns <= fed.sums.tally.ns => Ordering::Greater,
        Some([0, 0]) if fed.sums.mean_ns() < QUICK_REPLY_NS => Ordering::Equal,
        None if fed.sums.visits.len() == 1 && !fed.site.is_exact => Ordering::Equal,
        _ => Ordering::Greater,
    }
}

fn by_way(a: Side, b: Side, evidence: &Evidence) -> Ordering {
    let weight = |Side { sums: own, site }: Side, other: Side| {
        // Those who end its waits receive where it does: they are its like, and hand it no work.
        let is_among_peers = || {
            let wakers = own.visits.iter().filter_map(|&it| evidence.visits[it].waker);
            (wakers.flat_map(|it| &evidence.members[it].visits))
                .any(|&it| evidence.visits[it].site == other.sums.site)
        };
        let is_mostly = |prompt| {
            own.tally.of(&[prompt]) * 2 > own.tally.prompted() - own.tally.of(&[Prompt::Peer])
        };
        match site.way {
            Way::Accept | Way::Epoll => 2,
            Way::Signal if is_mostly(Prompt::OrderOrAnswer) => 1,
            Way::Signal if is_mostly(Prompt::Order) && !is_among_peers() => 2,
            Way::Signal => 0,
            _ => 1,
        }
    };
    weight(a, b).cmp(&weight(b, a))
}

/// The main idle site.
pub fn best<'c>(
    candidates: impl IntoIterator<Item = &'c Candidate>,
    evidence: &'c Evidence,
) -> Option<&'c Candidate> {
    let may_be = |Side { sums: it, site }: &Side| site.told.unwrap_or(!it.is_lock && !it.is_stuck);
    let all =
        Vec::from_iter(candidates.into_iter().map(|it| Side::of(it, evidence)).filter(may_be));
    let is_fed = |it: &Side| it.rank() == Rank::Fed;
    let has_fed = all.iter().any(is_fed);
    let standing = |side @ Side { sums: it, site }: Side| {
        // A sleep that the user calls idle is so as well as the place where work arrives.
        let is_told = site.told.is_some() && (!site.is_overruled || !has_fed || is_fed(&side));
        // One that is passed once, on the way into the loop, is not idle.
        (
            is_told,
            it.preludes * 2 <= it.visits.len(),
            it.is_repeated || it.is_open || site.way.receives(),
        )
    };
    let order = |a: &Side, b: &Side| {
        (standing(*a).cmp(&standing(*b)))
            .then_with(|| compare(*a, *b, evidence))
            .then((a.rank(), a.sums.tally.ns).cmp(&(b.rank(), b.sums.tally.ns)))
    };
    all.into_iter().max_by(order).map(|it| it.sums)
}

/// The main idle site, and a choice for each of the group's candidates.
pub fn choose(group: &Group, evidence: &Evidence) -> (Option<usize>, Vec<Choice>) {
    let sites = &evidence.sites.all;
    let is_open_to = |it: &&Candidate| {
        !group.is_spawned || sites[it.site].told.is_some() || it.rank(&sites[it.site]) == Rank::Fed
    };
    let main = best(group.candidates.iter().filter(is_open_to), evidence);
    let choice = |it: &Candidate| match (sites[it.site].told, main) {
        (Some(true), _) => Choice::Idle,
        (None, Some(main)) if main.site == it.site => alone(it, group, &sites[it.site]),
        (None, Some(main)) if !it.is_lock && !it.is_stuck && is_open_to(&it) => {
            beside(Side::of(it, evidence), Side::of(main, evidence), evidence)
        }
        _ => Choice::Busy,
    };
    let mut choices = Vec::from_iter(group.candidates.iter().map(choice));
    // Of two that both receive in most rounds, either can be the wait for a peer.
    let is_rival = |main: &Candidate, (it, choice): (&Candidate, &Choice)| {
        let is_alike =
            it.rank(&sites[it.site]) == Rank::Fed && sites[it.site].way == sites[main.site].way;
        *choice == Choice::Unsure && is_alike && it.tally.waits * INNER_LOOP >= main.tally.waits
    };
    let rivalled =
        main.filter(|main| group.candidates.iter().zip(&choices).any(|it| is_rival(main, it)));
    for (it, choice) in group.candidates.iter().zip(&mut choices) {
        if *choice == Choice::Unsure || rivalled.is_some_and(|main| main.site == it.site) {
            *choice = if it.mean_ns() < UNSURE_NS { Choice::Idle } else { Choice::Unsure };
        }
    }
    (main.map(|it| it.site), choices)
}

/// Workers that are never without work, or are all stuck, show no idle site.
fn alone(main: &Candidate, group: &Group, site: &Site) -> Choice {
    let is_stuck = site.says_lock && main.tally.prompted() == 0;
    let is_swamped = site.way == Way::Sleep
        && main.is_repeated
        && main.mean_ns() >= UNSURE_NS
        && (!site.is_exact || site.path.iter().filter(|it| it.works).count() > SHALLOW);
    if group.slots.len() > 1 && (is_stuck || is_swamped) { Choice::Unsure } else { Choice::Idle }
}

fn beside(other: Side, main: Side, evidence: &Evidence) -> Choice {
    let (is_fed, order) = (other.rank() == Rank::Fed, compare(main, other, evidence));
    let is_enclosed = other.sums.visits.iter().map(|&it| &evidence.visits[it]).any(|inner| {
        let outer = evidence.members[inner.slot].visits.iter().map(|&it| &evidence.visits[it]);
        outer.filter(|it| it.site == main.sums.site).any(|it| it.last > inner.first)
    });
    // It reads request after request from one connection, or makes call after call for one request.
    let is_inner_loop = is_fed
        && other.site.way.receives()
        && matches!(main.site.way, Way::Accept | Way::Signal | Way::Poll)
        && other.sums.tally.waits >= INNER_LOOP * main.sums.tally.waits;
    // One thread at a time polls, and the rest wait to take its place.
    let is_follower = other.site.way == Way::Signal
        && (matches!(main.site.way, Way::Accept | Way::Poll | Way::Epoll)
            || main.site.cause == Cause::Pipe)
        && other.sums.visits.len() > 1
        && evidence.at_sites[main.sums.site].most == 1;
    let is_past_main =
        other.sums.is_repeated && !is_enclosed && !main.sums.is_repeated && !main.sums.is_open;
    // In a recording's first moments a stack can lack its interpreter's frames.
    let is_main_without_frames = (other.site.way, main.site.way) == (Way::Epoll, Way::Epoll)
        && main.site.is_exact
        && !other.site.is_exact
        && other.sums.visits.iter().map(|&it| &evidence.visits[it]).all(|early| {
            let own = evidence.members[early.slot].visits.iter().map(|&it| &evidence.visits[it]);
            own.filter(|it| it.site == main.sums.site).all(|it| it.first > early.last)
        });
    // To open the FIFO that it goes on to read is to wait for its first client.
    let visits = |of: Side| Vec::from_iter(of.sums.visits.iter().map(|&it| &evidence.visits[it]));
    let awaits_first_client = other.site.opens_fifo
        && main.site.cause == Cause::Pipe
        && visits(other).iter().map(|it| it.last).max()
            < visits(main).iter().map(|it| it.first).min();
    match order {
        _ if is_main_without_frames || awaits_first_client => Choice::Idle,
        _ if main.site.told.is_some() && !is_follower => Choice::Busy,
        _ if other.sums.preludes * 2 > other.sums.visits.len() => Choice::Busy,
        Ordering::Equal if main.rank() == Rank::Fed || is_fed => Choice::Unsure,
        Ordering::Equal | Ordering::Less => Choice::Idle,
        _ if is_follower || is_past_main && is_fed => Choice::Idle,
        _ if is_inner_loop || is_past_main => Choice::Unsure,
        _ => Choice::Busy,
    }
}
