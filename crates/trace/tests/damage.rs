//! Whatever happens to a file, the reader gives only events that were written, and owns up.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use holdup_trace::{
    Birth, Damage, End, Event, EventBatch, EventKind, ReadError, Reader, ThreadId, Time, Writer,
};

const CHUNKS: u32 = 4;
const EVENTS_PER_CHUNK: u32 = 10;

fn written() -> (Vec<Event>, Vec<u8>) {
    let birth = |n: u32| EventKind::Birth(Birth { thread: ThreadId(n), parent: None });
    let all = (1..CHUNKS * EVENTS_PER_CHUNK).map(birth).chain([EventKind::End(End::default())]);
    let events: Vec<_> =
        (1..).zip(all).map(|(n, what)| Event { time: Time(n * 1000), what }).collect();
    let mut writer = Writer::new(Vec::new()).unwrap();
    for chunk in events.chunks(EVENTS_PER_CHUNK as usize) {
        let mut batch = EventBatch::default();
        chunk.iter().for_each(|event| batch.push(event).unwrap());
        writer.events(batch).unwrap();
    }
    (events, writer.into_inner())
}

fn read(bytes: &[u8]) -> Result<(Vec<Event>, Damage), ReadError> {
    let mut reader = Reader::new(bytes)?;
    let events = std::iter::from_fn(|| reader.next_event().unwrap());
    Ok((
        events.filter(|event| !matches!(event.what, EventKind::Loss(_))).collect(),
        reader.damage(),
    ))
}

#[test]
fn a_whole_file_gives_back_what_was_written() {
    let (events, bytes) = written();
    assert_eq!(read(&bytes).unwrap(), (events, Damage::default()));
}

#[test]
fn a_cut_anywhere_leaves_a_prefix() {
    let (events, bytes) = written();
    let readable = (0..bytes.len()).filter_map(|length| read(&bytes[..length]).ok());
    let checked =
        readable.inspect(|(found, damage)| assert!(events.starts_with(found) && damage.ends_early));
    assert!(checked.count() > bytes.len() / 2);
}

#[test]
fn a_flipped_byte_anywhere_after_the_version_costs_one_chunk() {
    let (events, bytes) = written();
    for at in 16..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[at] ^= 0x40;
        let (found, damage) = read(&flipped).unwrap();
        assert_eq!(found.len() as u32, (CHUNKS - 1) * EVENTS_PER_CHUNK);
        assert!(damage.any() && found.iter().all(|event| events.contains(event)));
    }
}

#[test]
fn a_newer_format_is_refused() {
    let (_, mut bytes) = written();
    bytes[12] += 1;
    assert!(matches!(read(&bytes), Err(ReadError::TooNew(_))));
}
