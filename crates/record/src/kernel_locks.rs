//! Names the kernel's locks, and pairs the start of each wait for one with its end.

use holdup_stacks::{KernelFrame, Order, Orders};
use holdup_trace::{
    Definition, HoldTotals, KernelLock, KernelLockId, KernelLockKind, KernelSpins, KernelWait,
    MeasuredLock, Place, ThreadId, Time,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::probe::{BRIEF_SPIN_NS, LockRole, Probe, RawLock};
use crate::recent::Recent;

const ROLES: [(LockRole, &str); 9] = [
    (LockRole::ROLE_MMAP_LOCK, "mmap_lock"),
    (LockRole::ROLE_PAGE_TABLE_LOCK, "page_table_lock"),
    (LockRole::ROLE_SIGLOCK, "siglock"),
    (LockRole::ROLE_FILE_TABLE_LOCK, "files.file_lock"),
    (LockRole::ROLE_INODE_RWSEM, "inode.i_rwsem"),
    (LockRole::ROLE_INODE_LOCK, "inode.i_lock"),
    (LockRole::ROLE_INODE_PAGES, "inode.i_pages"),
    (LockRole::ROLE_INODE_INVALIDATE, "inode.invalidate_lock"),
    (LockRole::ROLE_INODE_MMAP_RWSEM, "inode.i_mmap_rwsem"),
];
/// A lock's slow path takes others, and interrupts take more. Past this, an end has been lost.
const MAX_NESTED: usize = 8;
/// Brief spins are rounded to less than it takes to time one.
const SPIN_UNIT_NS: u64 = 100;

#[derive(Default)]
pub struct KernelLocks {
    /// By address and role.
    ids: Recent<(u64, u32), KernelLockId>,
    defined: u32,
    named: FxHashSet<KernelLockId>,
    waited_for: FxHashSet<KernelLockId>,
    waiting: FxHashMap<ThreadId, Vec<Open>>,
    /// The latest of each thread's waits that the kernel side only counts when they come again.
    repeatable: FxHashMap<ThreadId, KernelWait>,
    spins: FxHashMap<(ThreadId, KernelLockId, KernelLockKind, Place), Vec<u16>>,
}

struct Open {
    address: u64,
    since: Time,
    wait: KernelWait,
}

impl KernelLocks {
    pub fn id(&mut self, probe: &Probe, lock: RawLock, orders: &mut Orders) -> KernelLockId {
        *self.ids.get_or_make((lock.address, lock.role.0), |_| {
            let id = KernelLockId(self.defined);
            self.defined = id.0.wrapping_add(1);
            let role = ROLES.iter().find(|(role, _)| *role == lock.role);
            let name =
                role.map(|(_, name)| (*name).to_owned()).or_else(|| variable(probe, lock.address));
            self.named.extend(name.is_some().then_some(id));
            orders.push(Order::Define(Definition::KernelLock(
                id,
                KernelLock { address: lock.address, name },
            )));
            id
        })
    }

    /// A mutex begins twice, to spin and then to sleep. That is one wait.
    pub fn begin(&mut self, address: u64, since: Time, wait: KernelWait, may_repeat: bool) {
        self.repeatable.extend(may_repeat.then(|| (wait.thread, wait.clone())));
        let open = self.waiting.entry(wait.thread).or_default();
        if wait.kind == KernelLockKind::Mutex && open.iter().any(|it| it.address == address) {
            return;
        }
        open.retain(|it| it.address != address);
        if open.len() == MAX_NESTED {
            open.remove(0);
        }
        self.waited_for.insert(wait.lock);
        open.push(Open { address, since, wait });
    }

    pub fn end(&mut self, thread: ThreadId, address: u64, now: Time) -> Option<KernelWait> {
        let open = self.waiting.get_mut(&thread)?;
        let index = open.iter().rposition(|it| it.address == address)?;
        // What began later has ended too.
        let Open { since, wait, .. } = open.drain(index..).next()?;
        let wait_ns = now.since(since);
        if !wait.kind.spins() || wait_ns > BRIEF_SPIN_NS {
            return Some(KernelWait { wait_ns, ..wait });
        }
        let units = ((wait_ns + SPIN_UNIT_NS / 2) / SPIN_UNIT_NS) as u16;
        self.spins.entry((thread, wait.lock, wait.kind, wait.place)).or_default().push(units);
        None
    }

    /// They took `ns` in all, which is shared out evenly.
    pub fn repeat(&mut self, thread: ThreadId, count: u64, ns: u64) -> Option<KernelWait> {
        let wait = self.repeatable.get(&thread)?;
        if count == 1 && ns > BRIEF_SPIN_NS {
            return Some(KernelWait { wait_ns: ns, ..*wait });
        }
        let units = (ns + SPIN_UNIT_NS / 2) / SPIN_UNIT_NS;
        let shares = (0..count).map(|it| ((units + it) / count).try_into().unwrap_or(u16::MAX));
        self.spins.entry((thread, wait.lock, wait.kind, wait.place)).or_default().extend(shares);
        None
    }

    pub fn take_spins(&mut self) -> Vec<KernelSpins> {
        let pack = |((thread, lock, kind, place), mut units): (_, Vec<u16>)| {
            units.sort_unstable();
            let steps = units
                .iter()
                .scan(0, |last, &next| Some(next - std::mem::replace(last, next)))
                .collect();
            KernelSpins {
                wait: KernelWait { thread, lock, kind, wait_ns: SPIN_UNIT_NS, place, owner: None },
                steps,
            }
        };
        let mut spins: Vec<_> = self.spins.drain().map(pack).collect();
        // Like beside like compresses better.
        spins.sort_by_key(|it| (it.wait.lock, it.wait.place.user_stack, it.wait.thread));
        spins
    }

    /// Those that later events can be made of.
    pub fn under_way(&self) -> impl Iterator<Item = &KernelWait> {
        self.waiting.values().flatten().map(|it| &it.wait).chain(self.repeatable.values())
    }

    /// Forgets the locks that nobody has waited for since the last call.
    pub fn sweep(&mut self) -> Vec<KernelLockId> {
        let awaited = FxHashSet::from_iter(self.under_way().map(|it| it.lock));
        let swept = self.ids.sweep(|it| awaited.contains(it));
        for id in &swept {
            self.named.remove(id);
            self.waited_for.remove(id);
        }
        swept
    }

    /// Drops the open waits, whose ends may be among events that were lost.
    pub fn forget_all(&mut self) {
        self.waiting.clear();
    }

    pub fn forget(&mut self, thread: ThreadId) {
        self.waiting.remove(&thread);
        self.repeatable.remove(&thread);
    }

    /// The waits that are still open, as long as they have lasted.
    pub fn clip(&mut self, now: Time) -> impl Iterator<Item = KernelWait> {
        let open = self.waiting.drain().flat_map(|(_, open)| open);
        let asleep = open.filter(|it| !it.wait.kind.spins());
        asleep.map(move |it| KernelWait { wait_ns: now.since(it.since), ..it.wait })
    }

    /// Of the locks that have a name or a waiter. Nothing could be said of the rest.
    pub fn totals(&mut self, probe: &Probe, orders: &mut Orders) -> Vec<HoldTotals> {
        let mut all = Vec::new();
        for (lock, totals) in probe.kernel_holds() {
            let id = self.id(probe, lock, orders);
            all.extend((self.named.contains(&id) || self.waited_for.contains(&id)).then(|| {
                HoldTotals {
                    lock: MeasuredLock::Kernel(id, KernelLockKind::from_flags(lock.flags)),
                    lives: 1,
                    acquisitions: totals.acquisitions,
                    contended: None,
                    hold_ns: totals.hold_ns,
                    max_hold_ns: totals.max_hold_ns,
                    holders: Vec::new(),
                }
            }));
        }
        all
    }
}

/// Only a kernel built with `CONFIG_KALLSYMS_ALL` knows its variables.
fn variable(probe: &Probe, address: u64) -> Option<String> {
    // It is looked up as a return address, which means the byte before.
    let symbol = KernelFrame::parse(&probe.kernel_symbol(address.checked_add(1)?)?)?;
    Some(match symbol.offset.checked_sub(1)? {
        0 => symbol.function?,
        offset => format!("{}+{offset:#x}", symbol.function?),
    })
}
