//! The figures for each class of locks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use holdup_trace::{Frame, Tables, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::instance::{Holds, Instance, Object, Share, Site};
use super::results::*;
use super::{LockTracker, classes};
use crate::Quality;
use crate::distribution::Distribution;
use crate::sites::{self, Spot, Wrappers};
use crate::threads::{add, sum};

impl LockTracker {
    pub fn finish(mut self, quality: Quality, tables: &Tables) -> Locks<'_> {
        self.close_all();
        let mut wrappers = Wrappers::default();
        for (&(taken, released), &times) in &self.sections {
            wrappers.learn(taken, released, times, tables);
        }
        let (mut locks, mut involvement) = (Vec::new(), FxHashMap::default());
        let mut contended = FxHashSet::default();
        for members in classes::group(&self.instances, tables) {
            let lock = Class { members: &members, wrappers: &wrappers, holds: &self.holds, tables }
                .sum_up();
            for member in members.iter().filter(|_| lock.contention) {
                if let Object::Futex(futex) = member.object {
                    contended.insert(futex);
                }
            }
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
            let count = seen.entry((lock.space, lock.kind, lock.name.clone())).or_default();
            *count += 1;
            if *count > 1 {
                lock.name += &format!("#{count}");
            }
        }
        let kernel_locks = tables.recording().is_some_and(|it| it.kernel_locks);
        Locks { quality, kernel_locks, left_out: 0, locks, involvement, contended }
    }
}

struct Class<'c, 'a> {
    members: &'c [&'c Instance],
    wrappers: &'c Wrappers,
    holds: &'c FxHashMap<Object, Holds>,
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
        let identities: Vec<_> = self
            .members
            .iter()
            .filter_map(|it| classes::identify(it.object, self.tables))
            .collect();
        let space = if let Object::Kernel(_) = self.members[0].object {
            Space::Kernel
        } else {
            Space::User
        };
        let holds = self
            .members
            .iter()
            .filter_map(|it| self.holds.get(&it.object).copied())
            .reduce(Holds::merge);
        let by_site = || {
            waiting_spots
                .iter()
                .find_map(|it| Some(format!("lock@{}", it.spot.as_ref()?.frame.label())))
        };
        let by_address = || format!("lock@{:#x}", identities.first().map_or(0, |it| it.address));
        let variable = identities.first().and_then(|it| it.name.clone());
        // A named object is one for each process, however many words it has.
        let mut objects: Vec<_> = identities
            .iter()
            .map(|it| {
                (it.pid, if variable.is_some() && space == Space::User { 0 } else { it.address })
            })
            .collect();
        objects.sort_unstable();
        objects.dedup();
        Lock {
            space,
            kind: self.members[0].kind,
            name: variable.or_else(by_site).unwrap_or_else(by_address),
            contention: self.is_contention(),
            instances: objects.len().max(1) as u64,
            addresses: identities.iter().map(|it| it.address).collect(),
            times,
            handover_ns: self
                .total(|it| it.queue.handover_ns.saturating_add(it.runnable_ns))
                .min(unassigned),
            queued_ns: self.total(|it| it.queued_ns),
            acquisitions: holds.map(|it| it.count),
            hold_ns: holds.map(|it| it.total_ns),
            max_hold_ns: holds.map(|it| it.max_ns),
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
        let in_kernel = matches!(self.members[0].object, Object::Kernel(_));
        in_kernel || !kind.is_event() && (!kind.is_ambiguous() || shared_roles || like_a_mutex)
    }

    fn site(&self, (kernel, user): Site) -> (Vec<Frame<'a>>, Option<Spot<'a>>) {
        let site: Vec<_> = self.tables.frames(kernel).chain(self.tables.frames(user)).collect();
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
            let (site, spot) = self.site((None, Some(stack)));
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
            add(&mut total.wait_ns, share.wait_ns);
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
