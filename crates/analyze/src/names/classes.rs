//! Groups locks into the classes that a programmer knows, and finds the wrappers that hide them.
//!
//! A class is a connected group: two locks are in one if they share a `Bond`. The sure bonds come
//! first. Their groups show which functions only wrap a lock, and then what is left is bound by
//! the sites behind those.

use std::collections::{BTreeMap, BTreeSet};

use holdup_trace::{Frame, ModuleId, StackId, Tables};

use super::identity::Identity;
use super::member::Member;
use super::spots::Spots;
use crate::runtimes::{self, LockKind, Primitive, Spot};
use crate::thresholds::{MAX_WRAPPERS, WAITS_TO_SETTLE};
use crate::waits::ObjectId;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Bond<'a> {
    Lock(ObjectId),
    /// With its variable.
    Name(String, Option<(ModuleId, u64)>),
    /// The function that takes a kernel lock, and where in it.
    KernelCaller(&'a str, u64),
    /// A stack that takes or initialises it, and the variable that it is somewhere in.
    Stack(StackId, Option<(ModuleId, u64)>),
    /// The program's part of a stack, whichever way its runtime went from there.
    Program(Vec<Frame<'a>>),
    /// A stack that releases it, where its waiters' words say nothing.
    Release(StackId),
    /// Where it is taken, and where it was initialised.
    Spots(Spot<'a>, Option<Spot<'a>>),
}

fn sure_bonds<'a>(member: &Member, tables: &'a Tables) -> Vec<Bond<'a>> {
    let Identity { class, home, within, .. } = &member.identity;
    let mut bonds = vec![Bond::Lock(member.object)];
    bonds.extend(class.clone().map(|name| Bond::Name(name, *home)));
    if class.is_some() && within.is_none() {
        return bonds;
    }
    if member.is_in_kernel {
        let callers = member.sites.iter().filter_map(|(site, _)| runtimes::spot(site.0, tables));
        bonds.extend(
            callers.filter_map(|it| Some(Bond::KernelCaller(it.frame.function?, it.frame.offset))),
        );
    } else if member.is_by_site || member.identity.type_name.is_some() {
        let program = |stack| {
            let frames = tables.frames(Some(stack)).skip_while(runtimes::is_runtime);
            Vec::from_iter(frames.filter(|it| !runtimes::is_host(it)))
        };
        bonds.extend(member.takers().map(program).filter(|it| !it.is_empty()).map(Bond::Program));
        bonds.extend(member.forerunners.iter().copied().map(Bond::Lock));
        bonds.extend(
            member
                .releasers
                .iter()
                .filter(|_| member.is_lock && member.is_by_site)
                .map(|&it| Bond::Release(it)),
        );
    } else if let Some(init) = member.init_site().filter(|_| class.is_none()) {
        bonds.push(Bond::Stack(init, None));
    } else {
        // A stack that was cut short can be all that two different sites have in common.
        let is_telling = |id: &StackId| {
            tables.stack(*id).is_some_and(|it| it.whole)
                || member.origin.is_some_and(|it| it.first_use == Some(*id))
        };
        bonds.extend(member.takers().filter(is_telling).map(|stack| Bond::Stack(stack, *home)));
    }
    bonds
}

/// Locks are in one class only if this is the same.
type Realm = ([bool; 3], Option<String>);

struct Groups<'a> {
    leaders: Vec<usize>,
    first_with: BTreeMap<(LockKind, Realm, Bond<'a>), usize>,
}

impl<'a> Groups<'a> {
    fn bind(&mut self, index: usize, member: &Member, bond: Bond<'a>) {
        // A runtime's own mutexes can be taken at the site of a lock that it hides.
        let realm = (
            [member.is_in_kernel, member.is_by_site, member.is_lock],
            member.identity.type_name.clone(),
        );
        let other =
            *self.first_with.entry((member.primitive.kind.family(), realm, bond)).or_insert(index);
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

    fn list<M>(&mut self, members: impl IntoIterator<Item = M>) -> BTreeMap<usize, Vec<M>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (index, member) in members.into_iter().enumerate() {
            groups.entry(self.leader(index)).or_default().push(member);
        }
        groups
    }
}

/// Also teaches `spots` the wrappers that the classes show.
pub(super) fn group<'a>(
    members: Vec<Member>,
    spots: &mut Spots<'a>,
    tables: &'a Tables,
) -> Vec<Vec<Member>> {
    let mut groups = Groups { leaders: (0..members.len()).collect(), first_with: BTreeMap::new() };
    for (index, member) in members.iter().enumerate() {
        sure_bonds(member, tables).into_iter().for_each(|bond| groups.bind(index, member, bond));
    }
    let mut sure = groups.list(&members);
    sure.retain(|_, group| !group[0].is_in_kernel && group[0].primitive.name.is_none());
    let settled: Vec<_> = sure.values().map(|it| &it[..]).filter(|it| is_settled(it)).collect();
    (0..MAX_WRAPPERS).all(|_| find_wrappers(&settled, spots));

    let mut users: BTreeMap<_, BTreeMap<usize, (bool, &Member)>> = BTreeMap::new();
    for (leader, group) in sure.iter().filter(|(_, group)| group[0].identity.class.is_none()) {
        let is_settled = is_settled(group)
            && group.iter().any(|it| it.waits > 0)
            && group[0].init_site().is_none();
        for (&member, stack) in
            group.iter().flat_map(|member| member.takers().map(move |it| (member, it)))
        {
            let Some(taken) = own_spot(stack, spots) else { continue };
            let key = (
                member.primitive.kind.family(),
                taken,
                member.init_site().and_then(|it| own_spot(it, spots)),
            );
            let user = users.entry(key).or_default().entry(*leader).or_insert((false, member));
            user.0 |= is_settled && tables.stack(stack).is_some_and(|it| it.whole);
        }
    }
    for ((_, taken, init), users) in users {
        // Two settled groups at one site are two classes that one function serves.
        let is_shared = users.values().filter(|(is_settled, _)| *is_settled).count() > 1;
        for (leader, (_, member)) in users.into_iter().filter(|(_, it)| !(is_shared && it.0)) {
            groups.bind(leader, member, Bond::Spots(taken, init));
        }
    }
    groups.list(members).into_values().collect()
}

fn own_spot<'a>(stack: StackId, spots: &Spots<'a>) -> Option<Spot<'a>> {
    let is_own =
        |it: &Spot| !runtimes::is_runtime(&it.frame) && !runtimes::is_anonymous_code(&it.frame);
    spots.innermost((None, Some(stack))).filter(is_own).map(|it| Spot { call: None, ..it })
}

/// Whether it is surely apart from the other groups, and not just unseen at their sites.
fn is_settled(group: &[&Member]) -> bool {
    let waits: u64 = group.iter().map(|it| it.waits).sum();
    !group[0].is_by_site
        && (group[0].identity.class.is_some()
            || group[0].init_site().is_some()
            || waits >= WAITS_TO_SETTLE * group.len() as u64)
}

/// A function is a wrapper if one place in it serves different locks for different callers, and
/// it does not both take and release them. Returns whether it found any.
fn find_wrappers(groups: &[&[&Member]], spots: &mut Spots) -> bool {
    let mut served: BTreeMap<_, Vec<(ObjectId, BTreeSet<StackId>)>> = BTreeMap::new();
    let (mut taking, mut releasing) = (BTreeSet::new(), BTreeSet::new());
    let is_telling = |it: &Primitive| !it.kind.is_event() && it.is_programs_own();
    for group in groups.iter().filter(|group| is_telling(&group[0].primitive)) {
        let takers: BTreeSet<_> = group.iter().flat_map(|it| it.takers()).collect();
        let releasers: BTreeSet<_> = group.iter().flat_map(|it| it.releasers.clone()).collect();
        let mut own: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (stacks, functions) in [(takers, &mut taking), (releasers, &mut releasing)] {
            for (stack, spot) in
                stacks.into_iter().filter_map(|it| Some((it, own_spot(it, spots)?)))
            {
                functions.insert(spot.frame.label());
                own.entry(spot).or_default().insert(stack);
            }
        }
        own.into_iter().for_each(|(spot, stacks)| {
            served.entry(spot).or_default().push((group[0].object, stacks))
        });
    }
    let differ = |users: &[(ObjectId, BTreeSet<StackId>)]| {
        users.iter().any(|(lock, stacks)| *lock != users[0].0 && stacks.is_disjoint(&users[0].1))
    };
    let is_wrapper =
        |it: &String| !(spots.knows(it) || taking.contains(it) && releasing.contains(it));
    let found =
        served.iter().filter(|(_, users)| differ(users)).map(|(spot, _)| spot.frame.label());
    let found: BTreeSet<_> = found.filter(is_wrapper).collect();
    found.iter().for_each(|function| spots.vote(function.clone(), 1));
    !found.is_empty()
}
