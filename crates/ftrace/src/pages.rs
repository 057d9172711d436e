//! The records in a page of the kernel's ring buffer, as `events/header_page` and
//! `events/header_event` describe it.

use std::ops::Range;

const HEADER_BYTES: usize = 16;
const LENGTH_MASK: u64 = (1 << 27) - 1;
const FOLLOWS_GAP: u64 = 1 << 31;

/// A record starts with 5 bits of kind, which for most is a length, and 27 bits of time.
const DELTA_BITS: u32 = 27;
const LONG_RECORD: u64 = 0;
const PADDING: u64 = 29;
const LONG_DELTA: u64 = 30;
const ABSOLUTE_TIME: u64 = 31;

#[derive(Default)]
pub struct Cursor {
    at: usize,
    end: usize,
    time: u64,
    /// Records were overwritten before this page was read.
    pub follows_gap: bool,
}

impl Cursor {
    pub fn new(page: &[u8]) -> Self {
        let long = |at| Some(u64::from_le_bytes(*page.get(at..)?.first_chunk()?));
        let (time, commit) = long(0).zip(long(8)).unwrap_or_default();
        let end = page.len().min(HEADER_BYTES + (commit & LENGTH_MASK) as usize);
        Self { at: HEADER_BYTES, end, time, follows_gap: commit & FOLLOWS_GAP != 0 }
    }

    /// A record's time and place.
    pub fn next(&mut self, page: &[u8]) -> Option<(u64, Range<usize>)> {
        let page = page.get(..self.end)?;
        let word = |at| Some(u64::from(u32::from_le_bytes(*page.get(at..)?.first_chunk()?)));
        loop {
            let header = word(self.at)?;
            let (kind, delta) = (header & 31, header >> 5);
            let long_time = || Some(word(self.at + 4)? << DELTA_BITS | delta);
            let (start, length, time) = match kind {
                PADDING if delta == 0 => return None,
                LONG_DELTA => (8, 8, self.time.wrapping_add(long_time()?)),
                ABSOLUTE_TIME => (8, 8, long_time()?),
                LONG_RECORD | PADDING => (8, 4 + word(self.at + 4)?, self.time.wrapping_add(delta)),
                words => (4, 4 + 4 * words, self.time.wrapping_add(delta)),
            };
            let place = self.at + start..self.at + length as usize;
            (self.at, self.time) = (place.end, time);
            if kind < PADDING {
                return page.get(place.clone()).map(|_| (time, place));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn records(page: &[u8]) -> Vec<(u64, &[u8])> {
        let mut cursor = Cursor::new(page);
        std::iter::from_fn(|| cursor.next(page)).map(|(time, place)| (time, &page[place])).collect()
    }

    #[test]
    fn time_adds_up_through_every_kind_of_record() {
        let words: [u32; 17] = [
            1000,
            0,
            48 | 1 << 31,
            0, // the page's time, and its length
            5 << 5 | 1,
            0xa, // a short record
            1 << 5 | 30,
            1, // a long pause
            2 << 5 | 29,
            4, // a discarded record
            7 << 5,
            12,
            0xb,
            0xc, // a long record
            9 << 5 | 31,
            0, // an absolute time
            1, // beyond the length
        ];
        let page = words.map(u32::to_le_bytes).concat();
        let long = [0xb, 0, 0, 0, 0xc, 0, 0, 0];
        assert_eq!(records(&page), [(1005, &[0xa, 0, 0, 0][..]), (1015 + (1 << 27), &long)]);
        assert!(Cursor::new(&page).follows_gap);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn any_page_ends(page in prop::collection::vec(prop_oneof![Just(0), any::<u8>()], 0..200)) {
            prop_assert!(records(&page).len() <= page.len() / 4);
        }
    }
}
