//! Gives each event its stack ids: from a leaf if the kernel side recognised the stack, else by
//! unwinding the sample and teaching the kernel side the result.

mod kernel;
mod user;

use holdup_stacks::Orders;
use serde::Serialize;

pub use self::kernel::KernelStacks;
pub use self::user::{UserStacks, switches_if_asleep};
use crate::probe::Probe;
use crate::recognizer::Recognizer;

/// What resolving a stack needs from the rest of the recorder.
pub struct Context<'a, 'obj> {
    pub probe: &'a Probe<'obj>,
    pub recognizer: &'a mut Recognizer,
    pub orders: &'a mut Orders,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct StackStats {
    pub user: StackCounts,
    pub kernel: StackCounts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct StackCounts {
    pub recognised: u64,
    pub unwound: u64,
    /// Neither, because the ring was too full for a sample.
    pub given_up: u64,
    /// Recognised and unwound too, and the two compared.
    pub checked: u64,
    pub disagreements: u64,
}

impl StackCounts {
    /// Counts one stack and picks its id. Where there are two, the unwound one is the truth.
    fn settle<T: PartialEq>(&mut self, recognised: Option<T>, unwound: Option<T>) -> Option<T> {
        match (&recognised, &unwound) {
            (None, None) => self.given_up += 1,
            (None, Some(_)) => self.unwound += 1,
            (Some(_), None) => self.recognised += 1,
            (Some(recognised), Some(unwound)) => {
                self.recognised += 1;
                self.checked += 1;
                self.disagreements += u64::from(recognised != unwound);
            }
        }
        unwound.or(recognised)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_differential_check_counts_a_wrong_recognition_and_overrules_it() {
        let mut counts = StackCounts::default();
        assert_eq!(counts.settle(Some(1), Some(1)), Some(1));
        assert_eq!(counts.settle(Some(1), Some(2)), Some(2));
        assert_eq!(counts.settle(Some(1), None), Some(1));
        assert_eq!(counts.settle(None::<u32>, None), None);
        let expected =
            StackCounts { recognised: 3, unwound: 0, given_up: 1, checked: 2, disagreements: 1 };
        assert_eq!(counts, expected);
    }
}
