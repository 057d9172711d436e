//! Unwind once, recognise afterwards.
//!
//! A *recipe* is the list of [`Check`]s on which one unwind depended. A sample that passes all
//! of them has the same stack, so the kernel side need only compare a few words.

mod kernel;
mod tree;

pub use kernel::kernel_recipe;
pub use tree::{Edit, Learned, Limits, Link, Node, Test, Tree};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    /// A word that is at hand without a read, such as a register.
    Input(u32),
    /// The word on the stack at this offset from the base.
    Slot(u32),
    /// Four bytes of the process's memory.
    Memory(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Check {
    pub source: Source,
    /// The base is subtracted from the word before it is compared.
    pub relative: bool,
    pub value: u64,
}

/// What the kernel side could see when it took a sample.
pub trait Evidence {
    fn base(&self) -> u64;
    fn read(&self, source: Source) -> Option<u64>;
}

impl Check {
    pub fn holds(&self, evidence: &impl Evidence) -> bool {
        let base = if self.relative { evidence.base() } else { 0 };
        evidence.read(self.source).is_some_and(|word| word.wrapping_sub(base) == self.value)
    }
}
