//! Reads the table of `preload/table.h`. The process can write anything there, or cut it short.

use std::fs::File;
use std::os::unix::fs::FileExt;

use holdup_trace::FutexId;
use nix::fcntl::{FcntlArg, fcntl};
use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, IntoBytes};

const BUCKET_BITS: u32 = 18;
pub const MAX_ENTRIES: u64 = 1 << 19;
const BUCKETS_AT: u64 = size_of::<Header>() as u64;
const ENTRIES_AT: u64 = BUCKETS_AT + (4 << BUCKET_BITS);
/// The locks that have shared one bucket and are searched, newest first.
const MAX_CHAIN: usize = 1024;
/// Where a lock's futex words can be, in glibc and musl: for a mutex, then a read/write lock.
const WORDS: [(u64, &[u32]); 4] =
    [(0, &[MUTEX, RWLOCK, SPINLOCK]), (4, &[MUTEX]), (8, &[RWLOCK]), (12, &[RWLOCK])];

pub const MUTEX: u32 = 0;
pub const RWLOCK: u32 = 1;
pub const SPINLOCK: u32 = 2;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Header {
    created: u64,
    last_entry: u64,
    uncounted: u64,
    unused: [u64; 5],
}

#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Totals {
    pub acquisitions: u64,
    pub contended: u64,
    pub given_up: u64,
    pub hold_ns: u64,
    pub max_hold_ns: u64,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Entry {
    pub address: u64,
    next: u32,
    pub kind: u32,
    born: u64,
    died: u64,
    pub lives: u64,
    held: [u64; 3],
    pub exclusive: Totals,
    pub shared: Totals,
    pub init_site: [u64; 7],
    pub first_use: [u64; 7],
    /// A return address and a weight.
    pub holders: [[u64; 2]; 4],
}

pub struct CountedLock {
    pub index: u32,
    pub entry: Entry,
}

pub struct HoldTable {
    file: File,
    /// On the process's clock.
    pub created: u64,
    /// The entries that the trace knows.
    pub ids: FxHashMap<u32, FutexId>,
}

impl HoldTable {
    /// Only a file in memory has seals, and reading any other could hang.
    pub fn new(file: File) -> Option<Self> {
        fcntl(&file, FcntlArg::F_GET_SEALS).ok()?;
        let table = Self { file, created: 0, ids: FxHashMap::default() };
        Some(Self { created: table.read::<Header>(0)?.created, ..table })
    }

    /// The lock that had this word at that time.
    pub fn lock_at(&self, word: u64, time: u64) -> Option<CountedLock> {
        WORDS.iter().find_map(|(offset, kinds)| {
            let address = word.wrapping_sub(*offset);
            let bucket = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKET_BITS);
            let first = self.lock(self.read(BUCKETS_AT + 4 * bucket)?);
            std::iter::successors(first, |lock| self.lock(lock.entry.next)).take(MAX_CHAIN).find(
                |CountedLock { entry, .. }| {
                    entry.address == address
                        && kinds.contains(&entry.kind)
                        && entry.born <= time
                        && (entry.died == 0 || time < entry.died)
                },
            )
        })
    }

    pub fn locks(&self) -> impl Iterator<Item = CountedLock> + use<> {
        let last = self.read::<Header>(0).map_or(0, |it| it.last_entry.min(MAX_ENTRIES));
        let copy = self.file.try_clone().ok().map(|file| Self {
            file,
            created: 0,
            ids: FxHashMap::default(),
        });
        (1..=last as u32).map_while(move |index| copy.as_ref()?.lock(index))
    }

    pub fn has_overflowed(&self) -> bool {
        self.read::<Header>(0).is_some_and(|it| it.uncounted > 0)
    }

    fn lock(&self, index: u32) -> Option<CountedLock> {
        let at = ENTRIES_AT + u64::from(index) * size_of::<Entry>() as u64;
        (index != 0).then(|| Some(CountedLock { index, entry: self.read(at)? }))?
    }

    fn read<T: FromBytes + IntoBytes>(&self, at: u64) -> Option<T> {
        let mut value = T::new_zeroed();
        self.file.read_exact_at(value.as_mut_bytes(), at).ok().map(|()| value)
    }
}
