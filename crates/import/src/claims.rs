//! Checks the sizes and counts in a perf.data's header against the file. The library that parses it
//! allocates whatever they claim.

use crate::records::FIRST_USER_RECORD;

/// Where the header of a file has these. A section is an offset and a size.
const ATTRIBUTE_SIZE: usize = 16;
const ATTRIBUTES: usize = 24;
pub const DATA: usize = 40;
const EVENT_TYPES: usize = 56;
const FEATURE_BITS: usize = 72;
const SECTION_BYTES: usize = 16;
const ATTRIBUTE_SIZES: std::ops::Range<usize> = 64..4096;

const DESCRIPTIONS: u64 = 12;
const FEATURE_RECORD: u32 = 80;

pub fn word(bytes: &[u8], at: usize) -> Option<u64> {
    bytes.get(at..)?.first_chunk().copied().map(u64::from_le_bytes)
}

/// The section that `within` names at `at`.
fn section<'a>(file: &'a [u8], within: &[u8], at: usize) -> Option<&'a [u8]> {
    file.get(word(within, at)? as usize..)?.get(..word(within, at + 8)? as usize)
}

pub fn check_file(file: &[u8]) -> Option<()> {
    let data = section(file, file, DATA).filter(|it| !it.is_empty())?;
    let table = &file[word(file, DATA)? as usize + data.len()..];
    let bits = file.get(FEATURE_BITS..FEATURE_BITS + 32)?;
    let (features, mut is_described) =
        ((0..256).filter(|it| bits[it / 8] >> (it % 8) & 1 != 0), false);
    for (index, feature) in features.enumerate() {
        let contents = section(file, table, index * SECTION_BYTES)?;
        if feature as u64 == DESCRIPTIONS {
            is_described = check_descriptions(contents).map(|()| true)?;
        }
    }
    let size =
        Some(word(file, ATTRIBUTE_SIZE)? as usize).filter(|it| ATTRIBUTE_SIZES.contains(it))?;
    // Each entry ends in the section of its ids.
    let lists = [(ATTRIBUTES, size), (EVENT_TYPES, size + SECTION_BYTES)];
    lists.into_iter().filter(|_| !is_described).try_for_each(|(at, size)| {
        let mut entries = section(file, file, at)?.chunks_exact(size);
        entries.try_for_each(|it| section(file, it, size - SECTION_BYTES).map(drop))
    })
}

/// The records of perf's own that begin a stream: each one's kind and body, and what follows it.
pub fn leading_records(mut stream: &[u8]) -> impl Iterator<Item = (u32, &[u8], &[u8])> {
    std::iter::from_fn(move || {
        let header = word(stream, 0).filter(|&it| it as u32 >= FIRST_USER_RECORD)?;
        let body = stream.split_off(..(header >> 48) as usize)?.get(8..)?;
        Some((header as u32, body, stream))
    })
}

pub fn check_stream(stream: &[u8]) -> Option<()> {
    let features = leading_records(stream).filter(|it| it.0 == FEATURE_RECORD).map(|it| it.1);
    features
        .filter(|it| word(it, 0).is_some_and(|it| it as u32 == DESCRIPTIONS as u32))
        .try_for_each(|it| check_descriptions(&it[8..]))
}

/// Their count and the size of attributes. Then each one's attributes, count of ids, name and ids.
fn check_descriptions(mut bytes: &[u8]) -> Option<()> {
    let pair = |bytes: &mut &[u8]| {
        word(bytes.split_off(..8)?, 0).map(|it| (it as u32 as usize, (it >> 32) as usize))
    };
    let (count, size) = pair(&mut bytes)?;
    (0..count).try_for_each(|_| {
        bytes.split_off(..size)?;
        let (ids, name) = pair(&mut bytes)?;
        bytes.split_off(..name + 8 * ids).map(drop)
    })
}
