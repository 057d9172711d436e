//! The user stacks of `--call-graph fp,defer`.
//!
//! A sample then has a cookie in place of its user frames. Those follow in a record of their own
//! when the thread returns to user space, which for a sleeper can be at the end of the file.

use std::cell::OnceCell;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::records::Records;
use crate::sample::word;

pub const RECORD: u32 = 22;
/// In a call chain, before the cookie.
pub const CONTEXT: u64 = -640i64 as u64;

#[derive(Default)]
pub struct Deferred {
    /// Of the whole file. It is read only if a sample has a cookie.
    records: Option<Records>,
    chains: OnceCell<FxHashMap<u64, Rc<[u8]>>>,
    /// Samples whose user frames never came.
    pub missing: u64,
}

impl Deferred {
    pub fn new(records: Records) -> Self {
        Self { records: Some(records), ..Self::default() }
    }

    /// Its return addresses, as the file has them.
    pub fn chain(&mut self, cookie: u64) -> Option<&[u8]> {
        let chains = self.chains.get_or_init(|| self.records.take().map(index).unwrap_or_default());
        let chain = chains.get(&cookie);
        self.missing += u64::from(chain.is_none());
        chain.map(|it| &**it)
    }
}

fn index(mut records: Records) -> FxHashMap<u64, Rc<[u8]>> {
    let (mut chains, mut distinct) = (FxHashMap::default(), FxHashSet::<Rc<[u8]>>::default());
    while let Some(record) = records.next() {
        if record.kind == RECORD
            && let Some((cookie, count)) = word(record.body, 0).zip(word(record.body, 1))
            && let Some(chain) = record.body[16..].get(..count.saturating_mul(8) as usize)
        {
            let chain = distinct.get(chain).cloned().unwrap_or_else(|| chain.into());
            distinct.insert(chain.clone());
            chains.insert(cookie, chain);
        }
    }
    chains
}
