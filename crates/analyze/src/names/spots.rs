//! Where a program is, past the functions that merely wrap a lock.

use std::cell::RefCell;

use holdup_trace::{Frame, StackId, Tables};
use rustc_hash::FxHashMap;

use crate::runtimes::{self, Site, Spot, kernel};

pub struct Spots<'a> {
    tables: &'a Tables,
    /// By function: critical sections that it only opened or closed, less those that were its own.
    votes: FxHashMap<String, i64>,
    known: RefCell<FxHashMap<Site, Option<Spot<'a>>>>,
}

impl<'a> Spots<'a> {
    pub fn new(tables: &'a Tables) -> Self {
        Self { tables, votes: FxHashMap::default(), known: RefCell::default() }
    }

    /// Learns from a thread that took a lock at one stack and released it at another. The
    /// function in which the two part has the critical section, and what it calls are wrappers.
    pub fn learn(&mut self, taken: StackId, released: StackId, times: u64) {
        let own =
            |id| Vec::from_iter(self.tables.frames(Some(id)).filter(|it| !runtimes::is_host(it)));
        let [taken, released] = [taken, released].map(own);
        let same_place = |a: &Frame, b: &Frame| match a.line {
            Some(_) => (a.function, a.line) == (b.function, b.line),
            None => a == b,
        };
        let mut pairs = taken.iter().rev().zip(released.iter().rev()).enumerate();
        let Some((depth, (a, b))) = pairs.find(|(_, (a, b))| !same_place(a, b)) else { return };
        if depth == 0 || (a.function, a.module) != (b.function, b.module) {
            return;
        }
        for stack in [&taken, &released] {
            for (below, frame) in stack.iter().rev().skip(depth).enumerate() {
                self.vote(frame.label(), if below == 0 { -1 } else { 1 } * times as i64);
            }
        }
    }

    pub fn vote(&mut self, wrapper: String, votes: i64) {
        *self.votes.entry(wrapper).or_default() += votes;
        self.known.get_mut().clear();
    }

    /// Whether it is known to be a wrapper, or known not to be.
    pub fn knows(&self, function: &str) -> bool {
        self.votes.get(function).is_some_and(|&votes| votes != 0)
    }

    /// The innermost spot, which is in the kernel if the site has a kernel stack.
    pub fn innermost(&self, site: Site) -> Option<Spot<'a>> {
        *self.known.borrow_mut().entry(site).or_insert_with(|| {
            let frames = self.tables.site(site.0, site.1);
            let past_unlock = frames.iter().rposition(kernel::is_unlock).map_or(0, |at| at + 1);
            let past_unlock = kernel::exit_with_file_lock(&frames).unwrap_or(past_unlock);
            let is_own = |frame: &Frame| self.votes.get(&frame.label()).is_none_or(|&it| it <= 0);
            runtimes::spot_among(&frames[past_unlock..], is_own)
                .or_else(|| runtimes::spot_of(&frames))
        })
    }

    /// In the program, or in the kernel for a thread that has no other side.
    pub fn at(&self, (kernel, user): Site) -> Option<Spot<'a>> {
        let in_kernel = || self.innermost((kernel, None)).map(|it| Spot { call: None, ..it });
        self.innermost((None, user)).or_else(in_kernel)
    }
}
