//! Groups futexes into the locks that a programmer knows.

use holdup_trace::{Futex, StackId, Tables};
use rustc_hash::FxHashMap;

use super::LockKind;
use super::tracker::Instance;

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

/// What two futexes of one kind must share to be in one class.
#[derive(PartialEq, Eq, Hash)]
enum Bond {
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
    let mut first_with: FxHashMap<(LockKind, Bond), usize> = FxHashMap::default();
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

fn bonds(instance: &Instance, tables: &Tables) -> Vec<Bond> {
    let named = tables
        .futex(instance.futex)
        .and_then(|futex| futex.variable.as_ref().zip(variable_name(futex)));
    if let Some((variable, name)) = named {
        return vec![Bond::Variable { module: variable.module.0, start: variable.start, name }];
    }
    // A stack that was cut short can be all that two different sites have in common.
    let is_whole = |id: &StackId| tables.stack(*id).is_some_and(|stack| stack.whole);
    instance.waiters.keys().flatten().copied().filter(is_whole).map(Bond::Site).collect()
}

fn leader(leaders: &mut [usize], mut index: usize) -> usize {
    while leaders[index] != index {
        leaders[index] = leaders[leaders[index]];
        index = leaders[index];
    }
    index
}
