//! Which locks to list, and in what order.

use std::cmp::Reverse;

use super::{Lock, LockKind, Locks};

#[derive(Clone, Copy, Debug, Default)]
pub enum SortKey {
    #[default]
    Total,
    Waits,
    Average,
    Longest,
}

#[derive(Default)]
pub struct Query {
    /// Empty for whatever is contention.
    pub kinds: Vec<LockKind>,
    /// Names or addresses. Empty for all.
    pub locks: Vec<String>,
    pub key: SortKey,
    pub limit: Option<usize>,
}

/// A futex word lies this close after the start of its lock.
const LOCK_BYTES: u64 = 56;

impl Query {
    fn matches(&self, lock: &Lock) -> bool {
        let is_meant = |wanted: &String| {
            let address =
                u64::from_str_radix(wanted.trim_start_matches("0x").trim_start_matches("0X"), 16);
            let is_at = |start: u64| {
                lock.addresses.iter().any(|word| word.wrapping_sub(start) < LOCK_BYTES)
            };
            *wanted == lock.name
                || lock.name.strip_prefix("lock@") == Some(wanted)
                || address.is_ok_and(is_at)
        };
        let kind_fits =
            if self.kinds.is_empty() { lock.contention } else { self.kinds.contains(&lock.kind) };
        kind_fits && (self.locks.is_empty() || self.locks.iter().any(is_meant))
    }
}

impl Locks<'_> {
    pub fn select(&mut self, query: &Query) {
        let contended = |locks: &[Lock]| locks.iter().filter(|lock| lock.contention).count() as u64;
        let before = contended(&self.locks);
        self.locks.retain(|lock| query.matches(lock));
        self.locks.sort_by_key(|lock| {
            Reverse(match query.key {
                SortKey::Total => lock.wait_ns,
                SortKey::Waits => lock.waits,
                SortKey::Average => lock.wait_ns / lock.waits.max(1),
                SortKey::Longest => lock.max_wait_ns,
            })
        });
        self.locks.truncate(query.limit.unwrap_or(usize::MAX));
        self.left_out = before - contended(&self.locks);
    }
}
