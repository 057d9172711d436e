//! Groups locks into the classes that a programmer knows, and finds the wrappers that hide them.
//!
//! A class is a connected group: two locks are in one if they share a `Bond`. The sure bonds come
//! first. Their groups show which functions only wrap a lock, and then what is left is bound by
//! the sites behind those.

use std::collections::{BTreeMap, BTreeSet};

use holdup_trace::{Frame, ModuleId, Origin, StackId, Tables};
use rustc_hash::FxHashMap;

use super::LockKind;
use super::identity::Identity;
use super::instance::{Instance, Object};
use super::primitive::PYTHON_LOCK;
use crate::sites::{self, Spot, Wrappers};

/// A guard's constructor calls a method that calls a function, and so on.
const MAX_WRAPPERS: usize = 5;
/// With this many waits for each of its locks, a group has had the chance to show all its sites.
const WAITS_TO_SETTLE: u64 = 4;

pub(super) struct Member<'i> {
    pub index: usize,
    pub instance: &'i Instance,
    pub identity: Identity,
    pub origin: Option<Origin>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Bond<'a> {
    Lock(usize),
    /// With its variable, and for Python whether it is used as a lock.
    Name(String, Option<(ModuleId, u64)>, bool),
    /// The function that takes a kernel lock, and where in it.
    KernelCaller(&'a str, u64),
    /// A stack that takes or initialises it, and the variable that it is somewhere in.
    Stack(StackId, Option<(ModuleId, u64)>),
    /// The program's part of a stack, whichever way its runtime went from there.
    Program(Vec<Frame<'a>>),
    /// Where it is taken, and where it was initialised.
    Spots(Spot<'a>, Option<Spot<'a>>),
}

impl Member<'_> {
    /// The user stacks that take it.
    pub fn takers(&self) -> impl Iterator<Item = StackId> {
        self.instance
            .waiters
            .keys()
            .filter_map(|site| site.1)
            .chain(self.origin.and_then(|it| it.first_use))
    }

    pub fn init_site(&self) -> Option<StackId> {
        self.origin?.init_site
    }

    fn sure_bonds<'a>(&self, tables: &'a Tables) -> Vec<Bond<'a>> {
        let (Identity { class, home, within, .. }, uses) = (&self.identity, self.instance.uses);
        // All of Python's locks have one stack, those behind its events and joins too.
        let is_signal =
            class.as_deref() == Some(PYTHON_LOCK) && uses.releases_by_waiters * 10 <= uses.releases;
        let mut bonds = vec![Bond::Lock(self.instance.lock)];
        bonds.extend(class.clone().map(|name| Bond::Name(name, *home, is_signal)));
        if class.is_some() && within.is_none() {
            return bonds;
        }
        if self.instance.is_in_kernel() {
            let callers =
                self.instance.waiters.keys().filter_map(|site| sites::spot(site.0, tables));
            bonds
                .extend(callers.filter_map(|it| {
                    Some(Bond::KernelCaller(it.frame.function?, it.frame.offset))
                }));
        } else if let Object::Site(_, stack) = self.instance.object {
            let program: Vec<_> =
                tables.frames(Some(stack)).skip_while(sites::is_runtime).collect();
            bonds.extend((!program.is_empty()).then_some(Bond::Program(program)));
        } else if let Some(init) = self.init_site().filter(|_| class.is_none()) {
            bonds.push(Bond::Stack(init, None));
        } else {
            // A stack that was cut short can be all that two different sites have in common.
            let is_telling = |id: &StackId| {
                tables.stack(*id).is_some_and(|it| it.whole)
                    || self.origin.is_some_and(|it| it.first_use == Some(*id))
            };
            bonds.extend(self.takers().filter(is_telling).map(|stack| Bond::Stack(stack, *home)));
        }
        bonds
    }
}

struct Groups<'a> {
    leaders: Vec<usize>,
    first_with: BTreeMap<(LockKind, [bool; 2], Bond<'a>), usize>,
}

impl<'a> Groups<'a> {
    fn bind(&mut self, index: usize, instance: &Instance, bond: Bond<'a>) {
        // A runtime's own mutexes can be taken at the site of a lock that it hides.
        let realm = [instance.is_in_kernel(), matches!(instance.object, Object::Site(..))];
        let other = *self.first_with.entry((instance.primitive.kind, realm, bond)).or_insert(index);
        let (a, b) = (self.leader(index), self.leader(other));
        self.leaders[a.max(b)] = a.min(b);
    }

    fn leader(&mut self, mut index: usize) -> usize {
        while self.leaders[index] != index {
            self.leaders[index] = self.leaders[self.leaders[index]];
            index = self.leaders[index];
        }
        index
    }

    fn list<'m, 'i>(&mut self, members: &'m [Member<'i>]) -> Vec<(usize, Vec<&'m Member<'i>>)> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        members
            .iter()
            .enumerate()
            .for_each(|(index, it)| groups.entry(self.leader(index)).or_default().push(it));
        groups.into_iter().collect()
    }
}

/// Also teaches `wrappers` what the classes show.
pub(super) fn group<'m, 'i>(
    members: &'m [Member<'i>],
    wrappers: &mut Wrappers,
    tables: &Tables,
) -> Vec<Vec<&'m Member<'i>>> {
    let mut groups = Groups { leaders: (0..members.len()).collect(), first_with: BTreeMap::new() };
    for (index, member) in members.iter().enumerate() {
        member
            .sure_bonds(tables)
            .into_iter()
            .for_each(|bond| groups.bind(index, member.instance, bond));
    }
    let mut sure = groups.list(members);
    sure.retain(|(_, group)| {
        !group[0].instance.is_in_kernel() && group[0].instance.primitive.name.is_none()
    });
    let settled: Vec<_> =
        sure.iter().map(|(_, group)| &group[..]).filter(|it| is_settled(it)).collect();
    (0..MAX_WRAPPERS).all(|_| find_wrappers(&settled, wrappers, tables));

    let mut spots = FxHashMap::default();
    let mut spot = |stack| *spots.entry(stack).or_insert_with(|| own_spot(stack, wrappers, tables));
    let mut users: BTreeMap<_, BTreeMap<usize, (bool, &Instance)>> = BTreeMap::new();
    for (leader, group) in sure.iter().filter(|(_, group)| group[0].identity.class.is_none()) {
        let is_settled = is_settled(group)
            && group.iter().any(|it| it.instance.waits() > 0)
            && group[0].init_site().is_none();
        for (member, stack) in
            group.iter().flat_map(|member| member.takers().map(move |it| (member, it)))
        {
            let key = spot(stack).map(|taken| {
                (member.instance.primitive.kind, taken, member.init_site().and_then(&mut spot))
            });
            let is_settled = is_settled
                && member.instance.futex().is_some()
                && tables.stack(stack).is_some_and(|it| it.whole);
            key.into_iter().for_each(|key| {
                users
                    .entry(key)
                    .or_default()
                    .entry(*leader)
                    .or_insert((false, member.instance))
                    .0 |= is_settled
            });
        }
    }
    for ((_, taken, init), users) in users {
        // Two settled groups at one site are two classes that one function serves.
        let is_shared = users.values().filter(|(is_settled, _)| *is_settled).count() > 1;
        for (leader, (_, instance)) in
            users.into_iter().filter(|(_, (is_settled, _))| !(is_shared && *is_settled))
        {
            groups.bind(leader, instance, Bond::Spots(taken, init));
        }
    }
    groups.list(members).into_iter().map(|(_, class)| class).collect()
}

fn own_spot<'a>(stack: StackId, wrappers: &Wrappers, tables: &'a Tables) -> Option<Spot<'a>> {
    wrappers
        .spot(&tables.site(None, Some(stack)))
        .filter(|it| !sites::is_runtime(&it.frame) && !sites::is_anonymous_code(&it.frame))
        .map(|it| Spot { call: None, ..it })
}

/// Whether it is surely apart from the other groups, and not just unseen at their sites.
fn is_settled(group: &[&Member]) -> bool {
    let waits: u64 = group.iter().map(|it| it.instance.waits()).sum();
    let is_by_site = matches!(group[0].instance.object, Object::Site(..));
    !is_by_site
        && (group[0].identity.class.is_some()
            || group[0].init_site().is_some()
            || waits >= WAITS_TO_SETTLE * group.len() as u64)
}

/// A function is a wrapper if one place in it serves different locks for different callers, and
/// it does not both take and release them. Returns whether it found any.
fn find_wrappers(groups: &[&[&Member]], wrappers: &mut Wrappers, tables: &Tables) -> bool {
    let mut served: BTreeMap<_, Vec<(usize, BTreeSet<StackId>)>> = BTreeMap::new();
    let mut spots = FxHashMap::default();
    let mut spot = |stack| *spots.entry(stack).or_insert_with(|| own_spot(stack, wrappers, tables));
    let (mut taking, mut releasing) = (BTreeSet::new(), BTreeSet::new());
    for group in groups.iter().filter(|group| !group[0].instance.primitive.kind.is_event()) {
        let takers: BTreeSet<_> = group.iter().flat_map(|it| it.takers()).collect();
        let releasers: BTreeSet<_> = group
            .iter()
            .flat_map(|it| it.instance.holders.keys().filter_map(|site| site.1))
            .collect();
        let mut own: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (stacks, functions) in [(takers, &mut taking), (releasers, &mut releasing)] {
            for (stack, spot) in stacks.into_iter().filter_map(|it| Some((it, spot(it)?))) {
                functions.insert(spot.frame.label());
                own.entry(spot).or_default().insert(stack);
            }
        }
        own.into_iter().for_each(|(spot, stacks)| {
            served.entry(spot).or_default().push((group[0].instance.lock, stacks))
        });
    }
    let with_section: BTreeSet<_> = taking.intersection(&releasing).collect();
    let differ = |users: &[(usize, BTreeSet<StackId>)]| {
        users.iter().any(|(lock, stacks)| *lock != users[0].0 && stacks.is_disjoint(&users[0].1))
    };
    let is_wrapper =
        |function: &String| !with_section.contains(function) && !wrappers.knows(function);
    let found: Vec<_> = served
        .iter()
        .filter(|(_, users)| differ(users))
        .map(|(spot, _)| spot.frame.label())
        .filter(is_wrapper)
        .collect();
    found.iter().for_each(|function| wrappers.add(function.clone()));
    !found.is_empty()
}
