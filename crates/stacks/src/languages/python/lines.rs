//! The three formats of a code object's table of lines.

/// `position` counts instructions in 3.10, and bytes in the others.
pub fn line(minor: u32, table: &[u8], first: u32, position: u32) -> Option<u32> {
    let (first, position) = (first.into(), u64::from(position));
    let line = match minor {
        9 => Some(by_starts(table, first, position)),
        10 => by_ends(table, first, 2 * position),
        _ => by_locations(table, first, position),
    };
    line?.try_into().ok().filter(|&it| it > 0)
}

/// Pairs of bytes: how much later a line starts, and how much higher its number is.
fn by_starts(table: &[u8], mut line: i64, position: u64) -> i64 {
    let mut start = 0;
    for &[bytes, lines] in table.as_chunks().0 {
        start += u64::from(bytes);
        if start > position {
            break;
        }
        line += i64::from(lines as i8);
    }
    line
}

/// Pairs of bytes: how long a run is, and the change of line, which is -128 if it has none.
fn by_ends(table: &[u8], mut line: i64, position: u64) -> Option<i64> {
    let mut end = 0;
    for &[bytes, lines] in table.as_chunks().0 {
        let change = Some(lines as i8).filter(|&it| it != i8::MIN);
        (end, line) = (end + u64::from(bytes), line + i64::from(change.unwrap_or(0)));
        if position < end {
            return change.map(|_| line);
        }
    }
    None
}

/// Only an entry's first byte has the top bit. It also has the entry's form and its run's length.
fn by_locations(table: &[u8], mut line: i64, position: u64) -> Option<i64> {
    let mut end = 0;
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        end += 2 * (u64::from(entry[0] & 7) + 1);
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed(&entry[1..]),
            _ => 0,
        };
        if position < end {
            return (form != 15).then_some(line);
        }
    }
    None
}

/// Six bits to a byte, the lowest first. The number's own lowest bit is its sign.
fn signed(bytes: &[u8]) -> i64 {
    let digits = bytes.split_inclusive(|it| it & 0x40 == 0).next().unwrap_or_default();
    let number = digits.iter().take(6).rev().fold(0, |all, it| all << 6 | i64::from(it & 0x3f));
    if number & 1 == 0 { number >> 1 } else { -(number >> 1) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_bytes_give_a_line_or_none(minor in 9..12u32, table: Vec<u8>, first: u32, position in 0..300u32) {
            prop_assert_ne!(line(minor, &table, first, position), Some(0));
        }
    }
}
