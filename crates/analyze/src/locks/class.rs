//! The figures for one class of locks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use holdup_trace::{Frame, FutexId, Tables, ThreadId};
use rustc_hash::FxHashMap;

use super::blame::Charge;
use super::classes::Member;
use super::figures::{Holds, Share, Waits};
use super::instance::{Instance, Object, Site};
use super::results::*;
use super::{LockKind, activity, kernel};
use crate::sites::{self, Spot, Wrappers};
use crate::threads::{add, part_of, sum};

pub(super) struct Class<'c, 'a> {
    pub members: &'c [&'c Member<'c>],
    pub wrappers: &'c Wrappers,
    /// Waits for the futex hash lock, and their time.
    pub buckets: &'c FxHashMap<FutexId, (u64, u64)>,
    pub alike: &'c FxHashMap<Site, Site>,
    pub tables: &'a Tables,
}

/// For each site, the first that reads the same. An unrolled loop has many calls on one line.
pub(super) fn alike(members: &[Member], tables: &Tables) -> FxHashMap<Site, Site> {
    let all =
        members.iter().flat_map(|it| it.instance.waiters.keys().chain(it.instance.holders.keys()));
    let mut first = FxHashMap::default();
    let mut first_like = |site: Site| {
        let is_blurred =
            |frame: &Frame| frame.line.is_some() || !frame.kernel && sites::is_runtime(frame);
        let frames = tables.site(site.0, site.1).into_iter();
        *first
            .entry(
                frames
                    .map(|it| Frame { offset: if is_blurred(&it) { 0 } else { it.offset }, ..it })
                    .collect::<Vec<_>>(),
            )
            .or_insert(site)
    };
    all.copied().collect::<BTreeSet<_>>().into_iter().map(|site| (site, first_like(site))).collect()
}

/// A class's members, by the lock that they are parts of.
pub(super) fn each_lock<'c>(members: &[&'c Member<'c>]) -> Vec<Vec<&'c Member<'c>>> {
    let mut locks: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &member in members {
        let (pid, instance) = (member.identity.pid, member.instance);
        let key = match (instance.object, &member.identity.instance) {
            (Object::Site(..), _) => (pid, None, 0),
            (Object::Kernel(id) | Object::Bucket(id, _), _) => (0, None, id.0 as usize),
            // A named object is one for each process, however many words it has.
            (_, Some(name)) if member.origin.is_none() => (pid, Some(name), 0),
            _ => (pid, None, instance.lock),
        };
        locks.entry(key).or_default().push(member);
    }
    locks.into_values().collect()
}

impl<'a> Class<'_, 'a> {
    pub fn sum_up(&self) -> Lock<'a> {
        let (first, locks) = (self.members[0].instance, each_lock(self.members));
        let (all, waiters, waiting_spots) = self.waiters();
        let mut holds: Option<Holds> = None;
        self.instances()
            .filter_map(|it| it.holds.as_ref())
            .for_each(|it| holds.get_or_insert_default().merge(it));
        let contended = holds.as_ref().and_then(|it| it.contended);
        let mut times = all.times();
        if let (LockKind::Spinlock, Some(contended)) = (first.primitive.kind, contended) {
            times.waits = contended.max(times.waits.min(1));
        }

        let mut holders = self.holders(holds.as_ref(), times.estimated_ns);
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
        let lives = |parts: &Vec<&Member>| {
            parts
                .iter()
                .filter_map(|it| Some(it.instance.holds.as_ref()?.lives))
                .max()
                .unwrap_or(1)
                .max(1)
        };
        let buckets = || self.instances().filter_map(|it| self.buckets.get(&it.futex()?));
        let name = self.name(&waiting_spots);
        Lock {
            space: if first.is_in_kernel() { Space::Kernel } else { Space::User },
            kind: first.primitive.kind,
            class: name.clone(),
            name,
            aliases: self
                .members
                .iter()
                .flat_map(|it| [&it.identity.symbol, &it.identity.instance])
                .flatten()
                .cloned()
                .collect(),
            contention: self.is_contention(&times),
            instances: sum(locks.iter().map(lives)),
            by_site: matches!(first.object, Object::Site(..)),
            address: first.address.filter(|_| locks.len() == 1),
            addresses: self.instances().filter_map(|it| it.address).collect(),
            times,
            handover_ns: self
                .total(|it| it.queue.handover_ns.saturating_add(it.runnable_ns))
                .min(unassigned),
            queued_ns: self.total(|it| it.queued_ns),
            futex_hash_waits: sum(buckets().map(|it| it.0)),
            futex_hash_ns: sum(buckets().map(|it| it.1)),
            acquisitions: holds.as_ref().map(|it| it.count),
            contended,
            hold_ns: holds.as_ref().map(|it| it.total_ns),
            max_hold_ns: holds.as_ref().map(|it| it.max_ns),
            init_site: self.init_site(),
            waiters,
            holders,
            threads: self.threads(|it| &it.threads),
            owners: self.threads(|it| &it.owners),
            histogram: all.measured.buckets(),
            waiting_spots,
            holding_spots: Vec::new(),
        }
    }

    /// For one lock of a class.
    pub fn sum_up_within(&self, class: &Lock) -> Lock<'a> {
        let lock = self.sum_up();
        let name = match (&self.members[0].identity.instance, lock.address) {
            (Some(name), _)
                if self.members[0].instance.primitive.name.is_none() || class.instances > 1 =>
            {
                name.clone()
            }
            (_, Some(address)) if class.instances > 1 || class.name.starts_with("lock@") => {
                format!("{} {address:#x}", class.name)
            }
            _ => class.name.clone(),
        };
        Lock { name, class: class.name.clone(), contention: class.contention, ..lock }
    }

    fn instances(&self) -> impl Iterator<Item = &Instance> {
        self.members.iter().map(|member| member.instance)
    }

    fn total(&self, of: impl Fn(&Instance) -> u64) -> u64 {
        sum(self.instances().map(of))
    }

    fn name(&self, waiting: &[WaitingSpot]) -> String {
        let identity = &self.members[0].identity;
        let is_array =
            |_: &&String| self.members.iter().any(|it| it.identity.class != identity.class);
        let array =
            identity.within.as_ref().filter(is_array).map(|variable| format!("{variable}[]"));
        let waited_at = || waiting.iter().find_map(|it| it.spot);
        let used_at =
            || self.members.iter().find_map(|it| self.site((None, it.origin?.first_use)).1);
        let by_site =
            || waited_at().or_else(used_at).map(|spot| format!("lock@{}", spot.frame.label()));
        let by_address = || format!("lock@{:#x}", self.members[0].instance.address.unwrap_or(0));
        array.or(identity.class.clone()).or_else(by_site).unwrap_or_else(by_address)
    }

    /// The commonest.
    fn init_site(&self) -> Option<Vec<Frame<'a>>> {
        let mut counts: BTreeMap<_, u64> = BTreeMap::new();
        self.members
            .iter()
            .filter_map(|it| it.init_site())
            .for_each(|it| *counts.entry(it).or_default() += 1);
        let (stack, _) = counts.into_iter().max_by_key(|(_, count)| *count)?;
        Some(self.tables.frames(Some(stack)).skip_while(sites::is_preloaded).collect())
    }

    /// A semaphore or an unknown futex is a lock if those who wait for it also release it, if its
    /// word follows the usual protocol of a mutex, or if threads spin on it.
    fn is_contention(&self, times: &WaitTimes) -> bool {
        let first = self.members[0].instance;
        let (sleeps, releases) =
            (self.total(|it| it.uses.sleeps), self.total(|it| it.uses.releases));
        let shared_roles = match first.object {
            // Its sites are parts of one lock. The workers of a Java pool also wake each other at times.
            Object::Site(..) => {
                let shares = || self.instances().flat_map(|it| &it.threads);
                let sleepers: BTreeSet<_> =
                    shares().filter(|(_, it)| it.sleeps > 0).map(|it| it.0).collect();
                sum(shares()
                    .filter(|(thread, _)| sleepers.contains(thread))
                    .map(|(_, it)| it.releases))
                    * 3
                    > releases
            }
            _ => self.total(|it| it.uses.releases_by_waiters) * 10 > releases,
        };
        let like_a_mutex = releases >= 3
            && first.futex().is_some()
            && self.total(|it| it.uses.sleeps_expecting_two) == sleeps;
        let (kind, is_storm) = (first.primitive.kind, times.estimated_ns > times.wait_ns / 2);
        first.is_in_kernel()
            || !kind.is_event()
                && (!kind.is_ambiguous() || shared_roles || like_a_mutex || is_storm)
    }

    fn site(&self, (kernel, user): Site) -> (Vec<Frame<'a>>, Option<Spot<'a>>) {
        let site = self.tables.site(kernel, user);
        let past_unlock = site.iter().rposition(kernel::is_unlock).map_or(0, |at| at + 1);
        // A runtime's own lock is taken in its inner functions, whose addresses tell a user nothing.
        let is_runtimes = self.members[0].instance.primitive.name.is_some();
        let shown: Vec<_> = site[past_unlock..]
            .iter()
            .filter(|it| !is_runtimes || it.function.is_some())
            .copied()
            .collect();
        let spot = self.wrappers.spot(&shown).or_else(|| self.wrappers.spot(&site));
        (site, spot)
    }

    fn waiters(&self) -> (Waits, Vec<Waiter<'a>>, Vec<WaitingSpot<'a>>) {
        let mut by_stack: BTreeMap<_, Waits> = BTreeMap::new();
        for (&stack, waits) in self.instances().flat_map(|it| &it.waiters) {
            by_stack
                .entry(self.alike.get(&stack).copied().unwrap_or(stack))
                .or_default()
                .merge(waits);
        }
        let mut by_stack = Vec::from_iter(by_stack);
        by_stack.sort_by_key(|(_, waits)| Reverse(waits.total_ns()));

        let (mut all, mut by_spot, mut waiters) = (Waits::default(), BTreeMap::new(), Vec::new());
        for (stack, waits) in by_stack {
            let (site, spot) = self.site(stack);
            all.merge(&waits);
            by_spot.entry(spot).or_insert_with(|| (Waits::default(), site.clone())).0.merge(&waits);
            waiters.push(Waiter { site, spot, times: waits.times() });
        }
        let describe = |(spot, (waits, site)): (_, (Waits, Vec<_>))| WaitingSpot {
            spot,
            times: waits.times(),
            program: program(&site),
            site,
        };
        let mut spots: Vec<_> = by_spot.into_iter().map(describe).collect();
        spots.sort_by_key(|spot| Reverse(spot.times.wait_ns));
        (all, waiters, spots)
    }

    fn holders(&self, holds: Option<&Holds>, spinning_ns: u64) -> Vec<Holder<'a>> {
        let mut by_stack: BTreeMap<_, Charge> = BTreeMap::new();
        for (&site, charge) in self.instances().flat_map(|it| &it.holders) {
            let total = by_stack.entry(self.alike.get(&site).copied().unwrap_or(site)).or_default();
            add(&mut total.caused_ns, charge.caused_ns);
            charge
                .activity
                .iter()
                .for_each(|(&what, &ns)| add(total.activity.entry(what).or_default(), ns));
            charge
                .samples
                .iter()
                .for_each(|(&stack, &count)| add(total.samples.entry(stack).or_default(), count));
        }
        let weights = holds.map_or(&[][..], |it| &it.holders);
        let all_weights = sum(weights.iter().map(|it| it.1));
        for &(stack, weight) in weights {
            add(
                &mut by_stack.entry((None, Some(stack))).or_default().caused_ns,
                part_of(spinning_ns, weight, all_weights),
            );
        }
        let holder = |(site, charge): (_, Charge)| {
            let ((site, spot), caused_ns) = (self.site(site), charge.caused_ns);
            (caused_ns > 0 && spot.is_some()).then(|| Holder {
                site: Some(site),
                spot,
                caused_ns,
                activity: activity::of(&charge, self.tables),
            })
        };
        let mut holders: Vec<_> = by_stack.into_iter().filter_map(holder).collect();
        holders.sort_by_key(|holder| Reverse(holder.caused_ns));
        holders
    }

    fn threads(
        &self,
        of: impl Fn(&Instance) -> &FxHashMap<ThreadId, Share>,
    ) -> Vec<LockThread<'a>> {
        let mut shares: BTreeMap<ThreadId, Share> = BTreeMap::new();
        for (&thread, &share) in
            self.instances().flat_map(of).filter(|(_, it)| it.waits > 0 || it.spells > 0)
        {
            shares.entry(thread).or_default().merge(share);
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

/// Where the program is, in a stack that begins in the kernel.
pub(super) fn program<'a>(site: &[Frame<'a>]) -> Option<Spot<'a>> {
    site.iter()
        .position(|frame| !frame.kernel)
        .filter(|&at| at > 0)
        .and_then(|at| sites::spot_of(&site[at..]))
}
