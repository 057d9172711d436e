//! Recipes for kernel stacks, whose unwind tables user space cannot read.
//!
//! The kernel's unwinder gives the return addresses but not the slots that they came from, and
//! a stack also holds stale copies of return addresses. So a recipe checks *every* slot that
//! could be a frame's own. The true slots are among them, and each true return address fixes
//! where the next one is, so a match is the same stack. A stale copy can only cause a miss.

use super::{Check, Source};

/// The checks that recognise `frames`, given the stack's `words` from the base upwards.
/// `None` if the frames are not all there in order.
pub fn kernel_recipe(frames: &[u64], words: &[u64]) -> Option<Vec<Check>> {
    let mut upwards = words.iter().enumerate();
    let mut downwards = words.iter().enumerate().rev();
    let mut lowest = Vec::new();
    let mut checks = Vec::new();
    for frame in frames {
        lowest.push(upwards.find(|(_, word)| *word == frame)?.0);
    }
    for (&value, lowest) in frames.iter().zip(lowest).rev() {
        let (highest, _) = downwards.find(|(_, word)| **word == value)?;
        let slots = (lowest..=highest).filter(|&slot| words[slot] == value);
        checks.extend(slots.map(|slot| Check {
            source: Source::Slot(slot as u32 * 8),
            relative: false,
            value,
        }));
    }
    Some(checks)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slots(frames: &[u64], words: &[u64]) -> Option<Vec<Source>> {
        let mut slots: Vec<_> = kernel_recipe(frames, words)?.iter().map(|it| it.source).collect();
        slots.sort();
        Some(slots)
    }

    #[test]
    fn a_stale_copy_that_could_be_the_frame_is_checked_too() {
        assert_eq!(slots(&[1, 2, 3], &[1, 2, 0, 2, 3]).unwrap(), [0, 8, 24, 32].map(Source::Slot));
    }

    #[test]
    fn a_stale_copy_out_of_order_is_not_checked() {
        assert_eq!(slots(&[1, 2, 3], &[3, 1, 0, 2, 3, 1]).unwrap(), [8, 24, 32].map(Source::Slot));
    }

    #[test]
    fn frames_on_another_stack_give_no_recipe() {
        assert_eq!(slots(&[1, 2, 3], &[1, 2, 0]), None);
    }
}
