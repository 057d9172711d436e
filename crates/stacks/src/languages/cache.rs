//! What has been read from a runtime, which can make code without end.

use std::hash::Hash;

use rustc_hash::FxHashMap;

const MAX_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 256;

/// It starts anew when it is full.
pub struct Cache<K, V> {
    entries: FxHashMap<K, V>,
    bytes: usize,
}

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self { entries: FxHashMap::default(), bytes: 0 }
    }
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        self.entries.get(key).cloned()
    }

    /// `bytes` is what the value has on the heap.
    pub fn keep(&mut self, key: K, value: V, bytes: usize) -> V {
        if self.bytes > MAX_BYTES {
            *self = Self::default();
        }
        self.bytes += ENTRY_BYTES + bytes;
        self.entries.insert(key, value.clone());
        value
    }
}
