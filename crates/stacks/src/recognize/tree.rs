//! All recipes as one decision tree, which the kernel side walks.
//!
//! The tree only grows, and each addition is hooked in by one last store, so the kernel side
//! never sees half of one. Its invariant: the checks *passed* on the way to a leaf include that
//! leaf's whole recipe.
//!
//! Code that comes and goes leaves dead branches. So a bucket that has had to refuse many recipes
//! starts anew.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Check, Evidence, Source};

/// Slots further apart than this are read separately: a read costs about as much as copying
/// this many bytes more.
const MAX_GAP: u32 = 512;

/// What the kernel side has room and time for.
#[derive(Clone, Copy)]
pub struct Limits {
    pub nodes: u32,
    /// Nodes visited in one walk.
    pub steps: u32,
    /// Failed checks in one walk. Past this, unwinding is no dearer than searching.
    pub detours: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Test {
    /// Go to the next node if the check holds. `window` is how many bytes are worth reading
    /// from its slot, to serve the checks that follow.
    Check {
        check: Check,
        window: u32,
    },
    Leaf(u32),
    /// A leaf that was withdrawn.
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node {
    pub test: Test,
    /// Where to go when the test fails; 0 for nowhere.
    pub otherwise: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Bucket(u32),
    Otherwise(u32),
}

/// What the kernel side's copy needs: write `tests` from node `first` on, then point `link` at it.
#[derive(Debug)]
pub struct Edit {
    pub first: u32,
    pub tests: Vec<Test>,
    pub link: Link,
}

impl Edit {
    pub fn leaf_node(&self) -> u32 {
        self.first + self.tests.len() as u32 - 1
    }
}

#[derive(Debug)]
pub enum Learned {
    New(Edit),
    /// The tree already leads this sample to a leaf with this value.
    Known(u32),
    TooCostly,
    Full,
}

pub struct Tree {
    limits: Limits,
    buckets: FxHashMap<u32, u32>,
    /// By bucket: the recipes that had too many detours.
    refusals: FxHashMap<u32, u32>,
    nodes: Vec<Node>,
}

impl Tree {
    pub fn new(limits: Limits) -> Self {
        let nowhere = Node { test: Test::Never, otherwise: 0 };
        let (buckets, refusals) = Default::default();
        Self { limits, buckets, refusals, nodes: vec![nowhere] }
    }

    /// Makes the tree lead `evidence`, and whatever else passes `recipe` the same way, to `value`.
    pub fn learn(
        &mut self,
        bucket: u32,
        recipe: &[Check],
        evidence: &impl Evidence,
        value: u32,
    ) -> Learned {
        let mut link = Link::Bucket(bucket);
        let mut at = self.buckets.get(&bucket).copied().unwrap_or(0);
        let mut passed = FxHashSet::default();
        let (mut steps, mut detours) = (0, 0);
        while at != 0 {
            steps += 1;
            let node = self.nodes[at as usize];
            match node.test {
                Test::Leaf(known) => return Learned::Known(known),
                Test::Check { check, .. } if check.holds(evidence) => {
                    passed.insert(check);
                    at += 1;
                }
                _ => (link, at, detours) = (Link::Otherwise(at), node.otherwise, detours + 1),
            }
        }
        if detours > self.limits.detours {
            let refusals = self.refusals.entry(bucket).or_default();
            *refusals += 1;
            if *refusals <= self.limits.detours {
                return Learned::TooCostly;
            }
            (link, steps, *refusals) = (Link::Bucket(bucket), 0, 0);
            passed.clear();
        }
        let mut tests =
            plan_reads(recipe.iter().copied().filter(|check| passed.insert(*check)).collect());
        tests.push(Test::Leaf(value));
        if steps + tests.len() > self.limits.steps as usize {
            return Learned::TooCostly;
        }
        if self.nodes.len() + tests.len() > self.limits.nodes as usize {
            return Learned::Full;
        }
        let first = self.nodes.len() as u32;
        self.nodes.extend(tests.iter().map(|&test| Node { test, otherwise: 0 }));
        match link {
            Link::Bucket(bucket) => drop(self.buckets.insert(bucket, first)),
            Link::Otherwise(node) => self.nodes[node as usize].otherwise = first,
        }
        Learned::New(Edit { first, tests, link })
    }

    pub fn withdraw(&mut self, leaf_node: u32) {
        if let Some(node) = self.nodes.get_mut(leaf_node as usize) {
            node.test = Test::Never;
        }
    }
}

/// Orders checks so that the stack is read once, upwards, in few pieces. Other memory comes last.
fn plan_reads(mut checks: Vec<Check>) -> Vec<Test> {
    checks.sort_by_key(|check| match check.source {
        Source::Input(_) => None,
        Source::Slot(offset) => Some(offset.into()),
        Source::Memory(_) => Some(u64::MAX),
    });
    let (mut above, mut end) = (u32::MAX, 0);
    let mut tests: Vec<Test> = (checks.into_iter().rev())
        .map(|check| {
            let Source::Slot(offset) = check.source else {
                return Test::Check { check, window: 0 };
            };
            if above - offset > MAX_GAP {
                end = offset + 8;
            }
            above = offset;
            Test::Check { check, window: end - offset }
        })
        .collect();
    tests.reverse();
    tests
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const ROOMY: Limits = Limits { nodes: 10_000, steps: 1000, detours: 1000 };

    #[derive(Debug)]
    struct Words(Vec<u64>);

    impl Evidence for Words {
        fn base(&self) -> u64 {
            0
        }

        fn read(&self, source: Source) -> Option<u64> {
            let Source::Slot(offset) = source else { return None };
            self.0.get(offset as usize / 8).copied()
        }
    }

    fn slot(index: u32, value: u64) -> Check {
        Check { source: Source::Slot(index * 8), relative: false, value }
    }

    #[test]
    fn slots_far_apart_are_read_separately() {
        let tests = plan_reads(vec![slot(100, 0), slot(0, 0), slot(2, 0)]);
        let window = |test: &Test| if let Test::Check { window, .. } = test { *window } else { 0 };
        assert_eq!(tests.iter().map(window).collect::<Vec<_>>(), [24, 8, 8]);
    }

    #[test]
    fn a_withdrawn_stack_can_be_learned_anew() {
        let (mut tree, words) = (Tree::new(ROOMY), Words(vec![7]));
        let Learned::New(edit) = tree.learn(0, &[slot(0, 7)], &words, 1) else { panic!() };
        tree.withdraw(edit.leaf_node());
        assert!(matches!(tree.learn(0, &[slot(0, 7)], &words, 2), Learned::New(_)));
        assert!(matches!(tree.learn(0, &[slot(0, 7)], &words, 3), Learned::Known(2)));
    }

    #[test]
    fn a_bucket_full_of_dead_branches_starts_anew() {
        let mut tree = Tree::new(Limits { detours: 3, ..ROOMY });
        let mut learn = |word| tree.learn(0, &[slot(0, word)], &Words(vec![word]), word as u32);
        assert!((0..4).all(|it| matches!(learn(it), Learned::New(_))));
        assert!((0..3).all(|_| matches!(learn(9), Learned::TooCostly)));
        assert!(matches!(learn(9), Learned::New(Edit { link: Link::Bucket(0), .. })));
        assert!(matches!([learn(9), learn(0)], [Learned::Known(9), Learned::New(_)]));
    }

    #[test]
    fn limits_are_kept() {
        let (recipe, words) = ([slot(0, 1), slot(1, 2)], Words(vec![1, 2]));
        let learn = |limits| Tree::new(limits).learn(0, &recipe, &words, 1);
        assert!(matches!(learn(Limits { nodes: 3, ..ROOMY }), Learned::Full));
        assert!(matches!(learn(Limits { steps: 2, ..ROOMY }), Learned::TooCostly));
        assert!(matches!(learn(Limits { nodes: 4, steps: 3, detours: 0 }), Learned::New(_)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_leaf_is_reached_only_by_samples_that_pass_its_recipe(
            samples in prop::collection::vec((prop::collection::vec(0..3u64, 6), 1..64u32), 1..60),
            detours in 0..20u32,
        ) {
            let mut tree = Tree::new(Limits { detours, ..ROOMY });
            let mut recipes: Vec<Vec<Check>> = Vec::new();
            for (words, chosen) in samples {
                let slots = (0..6).filter(|index| chosen >> index & 1 == 1);
                recipes.push(slots.map(|index| slot(index, words[index as usize])).collect());
                let (words, value) = (Words(words), recipes.len() as u32 - 1);
                while matches!(tree.learn(0, &recipes[value as usize], &words, value), Learned::TooCostly) {}
                let Learned::Known(found) = tree.learn(0, &recipes[value as usize], &words, value) else {
                    panic!("a sample that was just learned is not recognised");
                };
                prop_assert!(recipes[found as usize].iter().all(|check| check.holds(&words)));
            }
        }
    }
}
