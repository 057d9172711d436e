//! From the tracker's instances to the list of locks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use holdup_trace::{FutexId, Tables};
use rustc_hash::{FxHashMap, FxHashSet};

use super::class::{self, Class};
use super::classes::{self, Member};
use super::instance::{Instance, Object};
use super::results::*;
use super::{LockKind, LockTracker, activity, identity, primitive, runtimes};
use crate::Quality;
use crate::sites::{self, Wrappers};
use crate::threads::{add, sum};

/// Fewer samples of spinning than this, among the locks of one kind and function, are chance.
const MIN_SPINS: u64 = 3;
/// Every busy mutex has some futex calls that fail. Under one part in this many, they are no storm.
const MIN_SPIN_SHARE: u64 = 5;
const LOOP_BYTES: u64 = 64;

impl LockTracker {
    pub fn finish(self, quality: Quality, tables: &Tables) -> Locks<'_> {
        self.finish_as(false, quality, tables)
    }

    /// With `apart`, each lock of a class has an entry of its own.
    pub fn finish_as(mut self, apart: bool, quality: Quality, tables: &Tables) -> Locks<'_> {
        self.close_all();
        settle(&mut self.instances.all, tables);
        let mut wrappers = Wrappers::default();
        for (&(taken, released), &times) in &self.sections {
            wrappers.learn(taken, released, times, tables);
        }
        let (members, buckets) = members(&self.instances.all, tables);
        let classes = classes::group(&members, &mut wrappers, tables);
        let alike = &class::alike(&members, tables);
        let sum_up = |members| {
            Class { members, wrappers: &wrappers, buckets: &buckets, alike, tables }.sum_up()
        };
        let mut named: Vec<_> = classes.iter().map(|members| (sum_up(members), members)).collect();
        named.retain(|(lock, members)| {
            lock.waits > 0
                || members
                    .iter()
                    .any(|it| it.instance.holds.as_ref().is_some_and(|it| it.lives > 0))
        });
        named.sort_by_key(|(lock, _)| Reverse((lock.wait_ns, lock.hold_ns)));
        tell_apart(named.iter_mut().map(|(lock, _)| lock));

        let (mut involvement, mut contended) = (FxHashMap::default(), Contended::default());
        for instance in named
            .iter()
            .filter(|(lock, _)| lock.contention)
            .flat_map(|it| it.1)
            .map(|it| it.instance)
        {
            match instance.object {
                Object::Futex(futex) => _ = contended.futexes.insert(futex),
                Object::Site(_, stack) => _ = contended.sites.insert(stack),
                _ => {}
            }
            for (&thread, share) in &instance.threads {
                add(
                    involvement.entry(thread).or_default(),
                    sum([share.wait_ns, share.spinning_ns, share.caused_ns]),
                );
            }
        }
        let mut names = FxHashMap::default();
        for (lock, members) in &named {
            let (class, kind, contention) =
                (Rc::<str>::from(&*lock.name), lock.kind, lock.contention);
            for Member { index, instance, identity, .. } in members.iter() {
                let own = identity
                    .instance
                    .clone()
                    .map(Ok)
                    .or(instance.address.map(Err))
                    .filter(|_| lock.instances > 1);
                names.insert(*index, Named { class: class.clone(), own, kind, contention });
            }
        }
        let mut locks = Vec::new();
        for (class, members) in named {
            if !apart {
                locks.push(class);
                continue;
            }
            for members in class::each_lock(members) {
                let one = Class {
                    members: &members,
                    wrappers: &wrappers,
                    buckets: &buckets,
                    alike,
                    tables,
                };
                locks.push(one.sum_up_within(&class));
            }
        }
        locks.iter_mut().for_each(|lock| activity::conclude(lock, &names));
        locks.sort_by_key(|lock| Reverse((lock.wait_ns, lock.hold_ns)));
        let kernel_locks = tables.recording().is_some_and(|it| it.kernel_locks);
        Locks {
            quality,
            kernel_locks,
            left_out: 0,
            unseen: runtimes::unseen(tables),
            locks,
            involvement,
            contended,
            names,
            kernel_sites: FxHashMap::default(),
            wrappers,
        }
    }
}

/// Applies what is known only at the end: Java's names, and which spinning was chance.
fn settle(instances: &mut [Instance], tables: &Tables) {
    let function = |instance: &Instance| {
        let (site, _) =
            instance.waiters.iter().max_by_key(|(site, waits)| (waits.total_ns(), site.1))?;
        let frame = sites::spot(site.1, tables).map(|it| it.frame);
        Some((
            instance.primitive.kind,
            frame.map(|it| it.function.ok_or((it.module, it.offset / LOOP_BYTES))),
        ))
    };
    // Sure samples, spinning and sleeping.
    let mut sums: BTreeMap<_, [u64; 3]> = BTreeMap::new();
    let spins = |instance: &Instance| instance.waiters.values().any(|it| it.spinning_ns > 0);
    let kinds: BTreeSet<_> =
        instances.iter().filter(|it| spins(it)).map(|it| it.primitive.kind).collect();
    for instance in instances.iter().filter(|it| kinds.contains(&it.primitive.kind)) {
        let [samples, spinning_ns, asleep_ns] = sums.entry(function(instance)).or_default();
        add(samples, instance.uses.spins);
        add(spinning_ns, sum(instance.waiters.values().map(|it| it.spinning_ns)));
        add(asleep_ns, sum(instance.waiters.values().map(|it| it.measured.total)));
    }
    for instance in instances {
        let is_chance = |[samples, spinning_ns, asleep_ns]: [u64; 3]| {
            samples < MIN_SPINS || spinning_ns < asleep_ns / MIN_SPIN_SHARE
        };
        if spins(instance) && is_chance(sums[&function(instance)]) {
            instance.waiters.retain(|_, waits| {
                (waits.spells, waits.spinning_ns) = (0, 0);
                waits.count() > 0
            });
            instance
                .threads
                .values_mut()
                .for_each(|share| (share.spells, share.spinning_ns) = (0, 0));
        }
        if let (Object::Site(_, stack), LockKind::Futex) =
            (instance.object, instance.primitive.kind)
        {
            instance.primitive.kind =
                primitive::java_park(stack, tables).unwrap_or(LockKind::Futex);
        }
    }
}

/// The instances to list. The futex hash lock is not one where it was taken for a user lock,
/// since a wait for that can include it. Its waits come by futex, with their time.
fn members<'i>(
    instances: &'i [Instance],
    tables: &Tables,
) -> (Vec<Member<'i>>, FxHashMap<FutexId, (u64, u64)>) {
    let is_used = |it: &&Instance| !it.waiters.is_empty() || it.holds.is_some();
    let is_lock = |it: &&Instance| !it.waiters.is_empty() && it.seems_a_lock();
    let user_locks: FxHashSet<_> =
        instances.iter().filter(is_lock).filter_map(Instance::futex).collect();
    let (mut members, mut buckets) = (Vec::new(), FxHashMap::default());
    for (index, instance) in instances.iter().enumerate().filter(|(_, it)| is_used(it)) {
        match instance.object {
            Object::Bucket(_, futex) if user_locks.contains(&futex) => {
                let (waits, ns) = buckets.entry(futex).or_default();
                add(waits, instance.waits());
                add(ns, sum(instance.waiters.values().map(|it| it.total_ns())));
            }
            _ => {
                let origin = instance.futex().and_then(|it| tables.origin(it)).copied();
                members.push(Member {
                    index,
                    instance,
                    identity: identity::identify(instance, tables),
                    origin,
                });
            }
        }
    }
    (members, buckets)
}

/// The costliest keeps a name that several would have. Another adds the caller that is its own.
fn tell_apart<'l, 'a: 'l>(locks: impl Iterator<Item = &'l mut Lock<'a>>) {
    let mut first_sites = FxHashMap::default();
    let mut seen: FxHashMap<_, u32> = FxHashMap::default();
    for lock in locks {
        let site = lock.waiters.first().map(|it| it.site.clone()).unwrap_or_default();
        let first = first_sites
            .entry((lock.space, lock.kind, lock.name.clone()))
            .or_insert_with(|| site.clone());
        let is_own = |frame: &&holdup_trace::Frame| {
            !sites::is_runtime(frame)
                && frame.function.is_some()
                && first.iter().all(|it| it.function != frame.function)
        };
        let mut number = |name: &str| {
            let count = seen.entry((lock.space, lock.kind, name.to_owned())).or_default();
            *count += 1;
            if *count > 1 { format!("{name}#{count}") } else { name.to_owned() }
        };
        let numbered = number(&lock.name);
        lock.name = match site.iter().find(is_own).filter(|_| lock.name.starts_with("lock@")) {
            Some(caller) => number(&format!("{} from {}", lock.name, caller.label())),
            None => numbered.clone(),
        };
        lock.aliases.push(numbered);
        lock.class = lock.name.clone();
    }
}
