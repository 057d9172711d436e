//! The figures for each class of locks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use holdup_trace::{Frame, StackId, Tables, ThreadId};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::tracker::{Instance, Share};
use super::{LockKind, LockTracker, classes, variable_name};
use crate::Quality;
use crate::distribution::Distribution;
use crate::sites::{self, Spot, Wrappers};
use crate::threads::{add, sum};

#[derive(Debug, Serialize)]
pub struct Locks<'a> {
    #[serde(flatten)]
    pub quality: Quality,
    /// Costliest first. Waits for events are among them.
    pub locks: Vec<Lock<'a>>,
    #[serde(skip)]
    involvement: FxHashMap<ThreadId, u64>,
}

#[derive(Debug, Serialize)]
pub struct Lock<'a> {
    pub space: &'static str,
    #[serde(rename = "type")]
    pub kind: LockKind,
    pub name: String,
    /// False if threads wait on it for an event, as on a semaphore that only others post.
    pub contention: bool,
    pub instances: u64,
    #[serde(skip)]
    pub addresses: Vec<u64>,
    #[serde(flatten)]
    pub times: WaitTimes,
    /// The part of the unassigned waiting in which a woken waiter had yet to reach a CPU.
    pub handover_ns: u64,
    /// The part of the waiting that is also waiting for a busy CPU.
    #[serde(skip)]
    pub queued_ns: u64,
    pub acquisitions: Option<u64>,
    pub hold_ns: Option<u64>,
    pub max_hold_ns: Option<u64>,
    pub init_site: Option<Vec<Frame<'a>>>,
    pub waiters: Vec<Waiter<'a>>,
    pub holders: Vec<Holder<'a>>,
    pub threads: Vec<LockThread<'a>>,
    /// `waiters` and `holders` again, merged where their spots are the same.
    #[serde(skip)]
    pub waiting_spots: Vec<WaitingSpot<'a>>,
    #[serde(skip)]
    pub holding_spots: Vec<HoldingSpot<'a>>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct WaitTimes {
    pub waits: u64,
    pub wait_ns: u64,
    pub median_wait_ns: u64,
    pub p99_wait_ns: u64,
    pub max_wait_ns: u64,
}

#[derive(Debug, Serialize)]
pub struct Waiter<'a> {
    pub site: Vec<Frame<'a>>,
    pub spot: Option<Spot<'a>>,
    #[serde(flatten)]
    pub times: WaitTimes,
}

#[derive(Debug, Serialize)]
pub struct Holder<'a> {
    /// `None` for what cannot be assigned.
    pub site: Option<Vec<Frame<'a>>>,
    pub spot: Option<Spot<'a>>,
    pub caused_ns: u64,
    pub activity: Vec<Activity<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Runnable,
    Blocked,
}

#[derive(Debug, Serialize)]
pub struct Activity<'a> {
    pub state: State,
    /// The waiting that it caused meanwhile.
    pub ns: u64,
    pub stack: Option<Vec<Frame<'a>>>,
}

#[derive(Debug, Serialize)]
pub struct LockThread<'a> {
    #[serde(skip)]
    pub id: ThreadId,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub comm: Option<&'a str>,
    pub waits: u64,
    pub wait_ns: u64,
    pub max_wait_ns: u64,
}

#[derive(Debug)]
pub struct WaitingSpot<'a> {
    pub spot: Option<Spot<'a>>,
    pub times: WaitTimes,
    /// The costliest stack through it.
    pub site: Vec<Frame<'a>>,
}

#[derive(Debug)]
pub struct HoldingSpot<'a> {
    pub spot: Spot<'a>,
    pub caused_ns: u64,
    pub site: Vec<Frame<'a>>,
    /// What it did meanwhile, in which call if it was blocked, and the waiting that this caused.
    pub doing: Vec<(State, Option<String>, u64)>,
}

impl std::ops::Deref for Lock<'_> {
    type Target = WaitTimes;

    fn deref(&self) -> &WaitTimes {
        &self.times
    }
}

impl From<&Distribution> for WaitTimes {
    fn from(it: &Distribution) -> Self {
        let (median_wait_ns, p99_wait_ns) = (it.percentile(50), it.percentile(99));
        Self {
            waits: it.count,
            wait_ns: it.total,
            median_wait_ns,
            p99_wait_ns,
            max_wait_ns: it.max,
        }
    }
}

impl Locks<'_> {
    /// The waiting for locks that a thread suffered or caused.
    pub(crate) fn involvement(&self, thread: ThreadId) -> u64 {
        self.involvement.get(&thread).copied().unwrap_or(0)
    }
}

impl Lock<'_> {
    /// The waiting that is neither a known hold nor a handover.
    pub fn unknown_ns(&self) -> u64 {
        let unassigned = self.holders.iter().find(|holder| holder.site.is_none());
        unassigned.map_or(0, |holder| holder.caused_ns - self.handover_ns)
    }
}

impl LockTracker {
    pub fn finish(mut self, quality: Quality, tables: &Tables) -> Locks<'_> {
        self.close_all();
        let mut wrappers = Wrappers::default();
        for (&(taken, released), &times) in &self.sections {
            wrappers.learn(taken, released, times, tables);
        }
        let (mut locks, mut involvement) = (Vec::new(), FxHashMap::default());
        for members in classes::group(&self.instances, tables) {
            let lock = Class { members: &members, wrappers: &wrappers, tables }.sum_up();
            for (&thread, share) in
                members.iter().filter(|_| lock.contention).flat_map(|it| &it.threads)
            {
                add(
                    involvement.entry(thread).or_default(),
                    share.wait_ns.saturating_add(share.caused_ns),
                );
            }
            locks.push(lock);
        }
        locks.sort_by_key(|lock| Reverse(lock.wait_ns));
        let mut seen: FxHashMap<_, u32> = FxHashMap::default();
        for lock in &mut locks {
            let count = seen.entry((lock.kind, lock.name.clone())).or_default();
            *count += 1;
            if *count > 1 {
                lock.name += &format!("#{count}");
            }
        }
        Locks { quality, locks, involvement }
    }
}

struct Class<'c, 'a> {
    members: &'c [&'c Instance],
    wrappers: &'c Wrappers,
    tables: &'a Tables,
}

impl<'a> Class<'_, 'a> {
    fn sum_up(&self) -> Lock<'a> {
        let (times, waiters, waiting_spots) = self.waiters();
        let mut holders = self.holders();
        let holding_spots = holding_spots(&holders);
        let unassigned =
            times.wait_ns.saturating_sub(sum(holders.iter().map(|holder| holder.caused_ns)));
        if unassigned > 0 {
            holders.push(Holder {
                site: None,
                spot: None,
                caused_ns: unassigned,
                activity: Vec::new(),
            });
            holders.sort_by_key(|holder| Reverse(holder.caused_ns));
        }
        let futexes = || self.members.iter().filter_map(|member| self.tables.futex(member.futex));
        let by_site = || {
            waiting_spots
                .iter()
                .find_map(|it| Some(format!("lock@{}", it.spot.as_ref()?.frame.label())))
        };
        let by_address =
            || format!("lock@{:#x}", futexes().next().map_or(0, |futex| futex.address));
        let variable = futexes().next().and_then(variable_name);
        // A named object is one for each process, however many words it has.
        let mut objects: Vec<_> =
            futexes().map(|it| (it.pid, if variable.is_some() { 0 } else { it.address })).collect();
        objects.sort_unstable();
        objects.dedup();
        Lock {
            space: "user",
            kind: self.members[0].kind,
            name: variable.or_else(by_site).unwrap_or_else(by_address),
            contention: self.is_contention(),
            instances: objects.len().max(1) as u64,
            addresses: futexes().map(|futex| futex.address).collect(),
            times,
            handover_ns: self
                .total(|it| it.queue.handover_ns.saturating_add(it.runnable_ns))
                .min(unassigned),
            queued_ns: self.total(|it| it.queued_ns),
            acquisitions: None,
            hold_ns: None,
            max_hold_ns: None,
            init_site: None,
            waiters,
            holders,
            threads: self.threads(),
            waiting_spots,
            holding_spots,
        }
    }

    fn total(&self, of: impl Fn(&Instance) -> u64) -> u64 {
        sum(self.members.iter().map(|member| of(member)))
    }

    /// A semaphore or an unknown futex is a lock if those who wait for it also release it, or if
    /// its word follows the usual protocol of a mutex.
    fn is_contention(&self) -> bool {
        let kind = self.members[0].kind;
        let (sleeps, releases) =
            (self.total(|it| it.uses.sleeps), self.total(|it| it.uses.releases));
        let shared_roles = self.total(|it| it.uses.releases_by_waiters) * 10 > releases;
        let like_a_mutex = releases >= 3 && self.total(|it| it.uses.sleeps_expecting_two) == sleeps;
        !kind.is_event() && (!kind.is_ambiguous() || shared_roles || like_a_mutex)
    }

    fn site(&self, stack: Option<StackId>) -> (Vec<Frame<'a>>, Option<Spot<'a>>) {
        let site: Vec<_> = self.tables.frames(stack).collect();
        let spot = self.wrappers.spot(&site);
        (site, spot)
    }

    fn waiters(&self) -> (WaitTimes, Vec<Waiter<'a>>, Vec<WaitingSpot<'a>>) {
        let mut by_stack: BTreeMap<_, Distribution> = BTreeMap::new();
        for (&stack, waits) in self.members.iter().flat_map(|member| &member.waiters) {
            by_stack.entry(stack).or_default().merge(waits);
        }
        let mut by_stack = Vec::from_iter(by_stack);
        by_stack.sort_by_key(|(_, waits)| Reverse(waits.total));
        let (mut all, mut by_spot, mut waiters) =
            (Distribution::default(), BTreeMap::new(), Vec::new());
        for (stack, waits) in by_stack {
            let (site, spot) = self.site(stack);
            all.merge(&waits);
            by_spot
                .entry(spot)
                .or_insert_with(|| (Distribution::default(), site.clone()))
                .0
                .merge(&waits);
            waiters.push(Waiter { site, spot, times: (&waits).into() });
        }
        let spots = by_spot.into_iter().map(|(spot, (waits, site))| WaitingSpot {
            spot,
            times: (&waits).into(),
            site,
        });
        let mut spots: Vec<_> = spots.collect();
        spots.sort_by_key(|spot| Reverse(spot.times.wait_ns));
        ((&all).into(), waiters, spots)
    }

    fn holders(&self) -> Vec<Holder<'a>> {
        let mut by_stack: BTreeMap<_, (u64, BTreeMap<_, u64>)> = BTreeMap::new();
        for (&stack, charge) in self.members.iter().flat_map(|member| &member.holders) {
            let (caused_ns, activity) = by_stack.entry(stack).or_default();
            add(caused_ns, charge.caused_ns);
            charge
                .activity
                .iter()
                .for_each(|(&what, &ns)| add(activity.entry(what).or_default(), ns));
        }
        let holder = |(stack, (caused_ns, activity)): (_, (_, BTreeMap<_, _>))| {
            let describe = |((state, stack), ns): ((_, Option<_>), _)| Activity {
                state,
                ns,
                stack: stack.map(|id| self.tables.frames(Some(id)).collect()),
            };
            let mut activity: Vec<_> =
                activity.into_iter().filter(|(_, ns)| *ns > 0).map(describe).collect();
            activity.sort_by_key(|it| Reverse(it.ns));
            let (site, spot) = self.site(Some(stack));
            (caused_ns > 0 && spot.is_some()).then_some(Holder {
                site: Some(site),
                spot,
                caused_ns,
                activity,
            })
        };
        let mut holders: Vec<_> = by_stack.into_iter().filter_map(holder).collect();
        holders.sort_by_key(|holder| Reverse(holder.caused_ns));
        holders
    }

    fn threads(&self) -> Vec<LockThread<'a>> {
        let mut shares: BTreeMap<ThreadId, Share> = BTreeMap::new();
        for (&thread, share) in
            self.members.iter().flat_map(|it| &it.threads).filter(|(_, it)| it.waits > 0)
        {
            let total = shares.entry(thread).or_default();
            total.waits += share.waits;
            total.wait_ns += share.wait_ns;
            total.max_wait_ns = total.max_wait_ns.max(share.max_wait_ns);
        }
        let describe = |(id, Share { waits, wait_ns, max_wait_ns, .. })| {
            let thread = self.tables.thread(id);
            let (pid, tid, comm) =
                (thread.map(|it| it.pid), thread.map(|it| it.tid), thread.map(|it| &*it.comm));
            LockThread { id, pid, tid, comm, waits, wait_ns, max_wait_ns }
        };
        let mut threads: Vec<_> = shares.into_iter().map(describe).collect();
        threads.sort_by_key(|thread| Reverse(thread.wait_ns));
        threads
    }
}

fn holding_spots<'a>(holders: &[Holder<'a>]) -> Vec<HoldingSpot<'a>> {
    let mut by_spot = BTreeMap::new();
    for (holder, (spot, site)) in
        holders.iter().filter_map(|it| Some((it, it.spot.zip(it.site.as_ref())?)))
    {
        let (caused_ns, _, doing) =
            by_spot.entry(spot).or_insert_with(|| (0, site.clone(), BTreeMap::new()));
        add(caused_ns, holder.caused_ns);
        for activity in &holder.activity {
            let stack = activity.stack.as_ref().filter(|_| activity.state == State::Blocked);
            let call = stack.and_then(|stack| sites::spot_of(stack)).map(|spot| spot.name());
            add(doing.entry((activity.state, call)).or_default(), activity.ns);
        }
    }
    let describe = |(spot, (caused_ns, site, doing)): (_, (_, _, BTreeMap<_, _>))| {
        let mut doing: Vec<_> =
            doing.into_iter().map(|((state, call), ns)| (state, call, ns)).collect();
        doing.sort_by_key(|(.., ns)| Reverse(*ns));
        HoldingSpot { spot, caused_ns, site, doing }
    };
    let mut spots: Vec<_> = by_spot.into_iter().map(describe).collect();
    spots.sort_by_key(|spot| Reverse(spot.caused_ns));
    spots
}
