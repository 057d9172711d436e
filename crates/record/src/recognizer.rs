//! Keeps the kernel side's decision tree equal to ours, and knows what each leaf stands for.

use holdup_stacks::{Check, Evidence, Learned, Tree};
use holdup_trace::StackId;

use crate::probe::{Constants, Probe};

/// A leaf's value is its place in the list from 1 up, then its generation, then the interrupt bit.
const INDEX_BITS: u32 = 20;
const GENERATION_MASK: u32 = 0x3ff;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LeafRef {
    generation: u32,
    index: usize,
    node: u32,
}

impl LeafRef {
    /// What events name it by, without the interrupt bit.
    pub fn value(self) -> u32 {
        (self.generation & GENERATION_MASK) << INDEX_BITS | (self.index as u32 + 1)
    }
}

pub struct Recognizer {
    constants: Constants,
    tree: Tree,
    generation: u32,
    leaves: Vec<StackId>,
    /// The leaves from before the tree was last cleared, which events in the rings still name.
    old_leaves: Vec<StackId>,
}

impl Recognizer {
    pub fn new(constants: Constants) -> Self {
        let tree = Tree::new(constants.limits);
        Self { constants, tree, generation: 0, leaves: Vec::new(), old_leaves: Vec::new() }
    }

    pub fn stack(&self, leaf: u32) -> Option<StackId> {
        let index = (leaf & ((1 << INDEX_BITS) - 1)).checked_sub(1)?;
        let age = self.generation.wrapping_sub(leaf >> INDEX_BITS) & GENERATION_MASK;
        [&self.leaves, &self.old_leaves].get(age as usize)?.get(index as usize).copied()
    }

    /// All that events can name by a leaf.
    pub fn stacks(&self) -> impl Iterator<Item = StackId> {
        self.leaves.iter().chain(&self.old_leaves).copied()
    }

    /// It changes when leaves are dropped.
    pub fn generation(&self) -> u32 {
        self.generation
    }

    pub fn is_interrupt(&self, leaf: u32) -> bool {
        leaf & self.constants.interrupt_bit != 0
    }

    pub fn learn(
        &mut self,
        probe: &Probe,
        bucket: u32,
        recipe: &[Check],
        evidence: &impl Evidence,
        (stack, interrupt): (StackId, bool),
    ) -> Option<LeafRef> {
        let leaf = LeafRef { generation: self.generation, index: self.leaves.len(), node: 0 };
        let flag = if interrupt { self.constants.interrupt_bit } else { 0 };
        match self.tree.learn(bucket, recipe, evidence, flag | leaf.value()) {
            Learned::New(edit) => {
                self.leaves.push(stack);
                probe.shared().grow_tree(&edit);
                Some(LeafRef { node: edit.leaf_node(), ..leaf })
            }
            Learned::Known(_) | Learned::TooCostly => None,
            // Most of a full tree is of processes that are gone. The rest is soon learned again.
            Learned::Full => {
                probe.shared().clear_tree();
                self.tree = Tree::new(self.constants.limits);
                self.generation = self.generation.wrapping_add(1);
                self.old_leaves = std::mem::take(&mut self.leaves);
                None
            }
        }
    }

    /// Whether events can still name this leaf.
    pub fn is_live(&self, leaf: LeafRef) -> bool {
        self.generation.wrapping_sub(leaf.generation) <= 1
    }

    /// Withdraws a leaf if `revise` has another stack for it. Events that name it already get
    /// that stack. Returns whether the leaf still stands.
    pub fn revise(
        &mut self,
        probe: &Probe,
        leaf: LeafRef,
        revise: impl FnOnce(StackId) -> Option<StackId>,
    ) -> bool {
        let age = self.generation.wrapping_sub(leaf.generation);
        let list = [&mut self.leaves, &mut self.old_leaves].into_iter().nth(age as usize);
        let Some(stack) = list.and_then(|list| list.get_mut(leaf.index)) else { return false };
        let Some(revised) = revise(*stack) else { return true };
        *stack = revised;
        self.retire(probe, leaf);
        false
    }

    /// No more events will name the leaf. Those that do already keep its stack.
    pub fn retire(&mut self, probe: &Probe, leaf: LeafRef) {
        if leaf.generation == self.generation {
            self.tree.withdraw(leaf.node);
            probe.shared().withdraw_leaf(leaf.node);
        }
    }
}
