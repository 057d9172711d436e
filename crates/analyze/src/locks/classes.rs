//! Groups futexes into the locks that a programmer knows.

use holdup_trace::{Futex, StackId, Tables};
use rustc_hash::FxHashMap;

use super::LockKind;
use super::instance::{Instance, Object};
use crate::sites;

/// The sizes of the pthread objects whose futex word is not their first: semaphore and barrier,
/// musl's mutex, condition variable, and read/write lock.
const OBJECT_SIZES: [u64; 4] = [32, 40, 48, 56];

/// The variable that holds a futex, with the offset unless the variable is one pthread object.
pub fn variable_name(futex: &Futex) -> Option<String> {
    let variable = futex.variable.as_ref()?;
    Some(match variable.offset {
        offset if offset == 0 || OBJECT_SIZES.contains(&variable.size) => variable.name.clone(),
        offset => format!("{}+{offset:#x}", variable.name),
    })
}

/// What the trace says of the object behind an instance.
pub(super) struct Identity {
    pub pid: u32,
    pub address: u64,
    pub name: Option<String>,
}

pub(super) fn identify(object: Object, tables: &Tables) -> Option<Identity> {
    match object {
        Object::Futex(id) => tables.futex(id).map(|it| Identity {
            pid: it.pid,
            address: it.address,
            name: variable_name(it),
        }),
        Object::Kernel(id) => tables.kernel_lock(id).map(|it| Identity {
            pid: 0,
            address: it.address,
            name: it.name.clone(),
        }),
    }
}

/// What two futexes of one kind must share to be in one class.
#[derive(PartialEq, Eq, Hash)]
enum Bond<'a> {
    KernelName(&'a str),
    /// The function that takes a kernel lock, and where in it.
    KernelCaller(&'a str, u64),
    Variable {
        module: u32,
        start: u64,
        name: String,
    },
    /// A lock without a symbol is known by where it is taken.
    Site(StackId),
}

/// The instances that were waited for, in classes.
pub(super) fn group<'i>(instances: &'i [Instance], tables: &Tables) -> Vec<Vec<&'i Instance>> {
    let mut leaders: Vec<usize> = (0..instances.len()).collect();
    let mut first_with: FxHashMap<(LockKind, Bond<'_>), usize> = FxHashMap::default();
    for (index, instance) in instances.iter().enumerate() {
        for bond in bonds(instance, tables) {
            let other = *first_with.entry((instance.kind, bond)).or_insert(index);
            let (a, b) = (leader(&mut leaders, index), leader(&mut leaders, other));
            leaders[a.max(b)] = a.min(b);
        }
    }
    let mut classes = vec![Vec::new(); instances.len()];
    for (index, instance) in instances.iter().enumerate().filter(|(_, it)| !it.waiters.is_empty()) {
        classes[leader(&mut leaders, index)].push(instance);
    }
    classes.retain(|class| !class.is_empty());
    classes
}

fn bonds<'a>(instance: &Instance, tables: &'a Tables) -> Vec<Bond<'a>> {
    let futex = match instance.object {
        Object::Futex(futex) => futex,
        Object::Kernel(id) => {
            let callers =
                instance.waiters.keys().filter_map(|(stack, _)| sites::spot(*stack, tables));
            return match tables.kernel_lock(id).and_then(|lock| lock.name.as_deref()) {
                Some(name) => vec![Bond::KernelName(name)],
                None => callers
                    .filter_map(|it| Some(Bond::KernelCaller(it.frame.function?, it.frame.offset)))
                    .collect(),
            };
        }
    };
    let named =
        tables.futex(futex).and_then(|futex| futex.variable.as_ref().zip(variable_name(futex)));
    if let Some((variable, name)) = named {
        return vec![Bond::Variable { module: variable.module.0, start: variable.start, name }];
    }
    // A stack that was cut short can be all that two different sites have in common.
    let is_whole = |id: &StackId| tables.stack(*id).is_some_and(|stack| stack.whole);
    instance.waiters.keys().filter_map(|(_, user)| *user).filter(is_whole).map(Bond::Site).collect()
}

fn leader(leaders: &mut [usize], mut index: usize) -> usize {
    while leaders[index] != index {
        leaders[index] = leaders[leaders[index]];
        index = leaders[index];
    }
    index
}
