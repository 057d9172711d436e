//! Gives each futex word one id, even where several processes map it at different addresses.

use std::time::Instant;

use holdup_stacks::{Order, Orders};
use holdup_trace::{FutexCall, FutexId, futex};
use rustc_hash::FxHashMap;

use crate::files;
use crate::probe::RawPlace;
use crate::sideband::{FileKey, Region};
use crate::tasks::{Memory, Task};

/// Every `pthread_join` asks for a shared futex, and a process with many threads has long maps.
/// So they are read again only after this many times as long as the last reading took.
const PATIENCE: u32 = 10;
const ALWAYS_CHEAP_US: u128 = 1000;

/// A process's shared mappings, as last read.
#[derive(Clone, Default)]
pub struct SharedRegions {
    regions: Vec<Region>,
    fresh_until: Option<Instant>,
}

impl SharedRegions {
    fn locate(&mut self, tid: u32, address: u64) -> Option<(FileKey, u64)> {
        let start = Instant::now();
        if self.fresh_until.is_none_or(|until| start >= until)
            && let Some(regions) = files::shared_regions(tid)
        {
            let took = start.elapsed();
            *self = Self {
                regions,
                fresh_until: (took.as_micros() > ALWAYS_CHEAP_US).then(|| start + took * PATIENCE),
            };
        }
        let region = self.regions.iter().find(|region| region.range.contains(&address))?;
        Some((region.file.clone(), region.file_offset.wrapping_add(address - region.range.start)))
    }
}

#[derive(Default)]
pub struct Futexes {
    /// By file and offset, as the kernel knows them.
    shared: FxHashMap<(FileKey, u64), FutexId>,
}

impl Futexes {
    pub fn call(
        &mut self,
        raw: &RawPlace,
        task: Task,
        memory: &mut Memory,
        orders: &mut Orders,
    ) -> Option<FutexCall> {
        let futex::Call { op, shared, expects_two } =
            futex::decode(raw.syscall.try_into().ok()?, raw.arguments)?;
        let address = raw.address;
        let futex = *memory.futexes.entry(address).or_insert_with(|| {
            let mut define = || {
                let id = orders.new_futex_id();
                orders.push(Order::Futex {
                    id,
                    pid: task.pid,
                    address,
                    data: memory.code.data_at(address),
                });
                id
            };
            match shared.then(|| memory.shared.locate(task.tid, address)).flatten() {
                Some(key) => *self.shared.entry(key).or_insert_with(define),
                None => define(),
            }
        });
        Some(FutexCall { futex, op, shared, expects_two })
    }
}
