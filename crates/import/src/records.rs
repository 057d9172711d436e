//! A file's records, in order of time.
//!
//! perf empties each CPU's buffer in turn and then marks the end of a round. A record is never
//! older than the newest of the round before last, so two rounds are enough to sort by.
//!
//! `linux-perf-data` can do this too, but it allocates and copies for each record, which alone
//! takes longer than a whole report may.

use std::io::{self, ErrorKind};
use std::rc::Rc;

use linux_perf_data::AttributeDescription;
use linux_perf_data::linux_perf_event_reader::{
    Endianness, RawData, RawEventRecord, RecordParseInfo, RecordType, SampleFormat as Format,
};
use memmap2::Mmap;
use rustc_hash::FxHashMap;
use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use crate::sample::{count, word};

pub const SAMPLE: u32 = 9;
/// perf's own kinds of record start here. They have no time.
pub const FIRST_USER_RECORD: u32 = 64;
pub const TRACING_DATA: u32 = 66;
const FINISHED_ROUND: u32 = 68;
const AUXTRACE: u32 = 71;
pub const THREAD_MAP: u32 = 73;
const COMPRESSED: u32 = 81;
const COMPRESSED_WITH_SIZE: u32 = 83;

const HEADER_BYTES: usize = 8;
const BLOCK_BYTES: usize = 64 << 10;
const MAX_ROUND_BYTES: usize = 4 << 30;

pub struct Record<'a> {
    pub kind: u32,
    misc: u16,
    pub time: u64,
    /// Which of the file's events it belongs to.
    pub event: usize,
    pub info: &'a RecordParseInfo,
    pub body: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn raw(&self) -> RawEventRecord<'a> {
        RawEventRecord::new(
            RecordType(self.kind),
            self.misc,
            RawData::Single(self.body),
            *self.info,
        )
    }
}

/// In place of an index into the unpacked buffers.
const IN_FILE: u8 = 2;

/// A record's time, and then its offset, buffer and event in one word, for the sort to move.
#[derive(Clone, Copy)]
struct Pending(u64, u64);

impl Pending {
    fn new(time: u64, buffer: u8, offset: usize, event: u16) -> Self {
        Self(time, (offset as u64) << 18 | u64::from(buffer) << 16 | u64::from(event))
    }

    fn place(self) -> (u8, usize, usize) {
        ((self.1 >> 16) as u8 & 3, (self.1 >> 18) as usize, usize::from(self.1 as u16))
    }
}

pub struct Records {
    file: Rc<Mmap>,
    position: usize,
    infos: Vec<RecordParseInfo>,
    events_by_id: FxHashMap<u64, u16>,
    /// What was compressed, for each of two rounds; which is this round's; how far it is indexed.
    unpacked: [Vec<u8>; 2],
    round: u8,
    indexed: usize,
    decoder: Decoder<'static>,
    queue: Vec<Pending>,
    /// The part of the queue that is in its final order and not yet handed out.
    ready: std::ops::Range<usize>,
    newest: u64,
    ended: bool,
    pub is_cut: bool,
}

/// The kind, flags and body of the record that starts `bytes`, if all of it is there.
fn split(bytes: &[u8]) -> Option<(u32, u16, &[u8])> {
    let header = word(bytes, 0)?;
    Some((header as u32, (header >> 32) as u16, bytes.get(HEADER_BYTES..(header >> 48) as usize)?))
}

impl Records {
    pub fn new(file: Rc<Mmap>, events: &[AttributeDescription]) -> io::Result<Self> {
        let infos = events
            .iter()
            .map(|event| RecordParseInfo::new(&event.attr, Endianness::LittleEndian))
            .collect();
        let events_by_id = (0..=u16::MAX)
            .zip(events)
            .flat_map(|(index, event)| event.ids().iter().map(move |&id| (id, index)))
            .collect();
        let (position, unpacked, round, indexed, queue, ready, newest, ended, is_cut) =
            Default::default();
        let decoder = Decoder::new()?;
        Ok(Self {
            file,
            position,
            infos,
            events_by_id,
            unpacked,
            round,
            indexed,
            decoder,
            queue,
            ready,
            newest,
            ended,
            is_cut,
        })
    }

    pub fn next(&mut self) -> Option<Record<'_>> {
        while self.ready.is_empty() && !self.ended {
            self.next_round();
        }
        let pending = self.queue[self.ready.next()?];
        let (buffer, offset, event) = pending.place();
        let (kind, misc, body) = split(&self.bytes(buffer)[offset..])?;
        Some(Record { kind, misc, time: pending.0, event, info: self.infos.get(event)?, body })
    }

    fn bytes(&self, buffer: u8) -> &[u8] {
        self.unpacked.get(usize::from(buffer)).map_or(&self.file, |bytes| bytes)
    }

    fn next_round(&mut self) {
        self.queue.drain(..self.ready.end);
        let (limit, rest) = (self.newest, self.bytes(self.round)[self.indexed..].to_vec());
        (self.round, self.indexed) = (self.round ^ 1, 0);
        self.unpacked[usize::from(self.round)].splice(.., rest);
        match self.read_round() {
            Ok(more) => self.ended = !more,
            Err(_) => (self.ended, self.is_cut) = (true, true),
        }
        // Each CPU's records are in order already, and this sort merges such runs.
        self.queue.sort_by_key(|pending| pending.0);
        self.ready = 0..self.queue.partition_point(|pending| pending.0 <= limit || self.ended);
    }

    /// Returns whether another round can follow.
    fn read_round(&mut self) -> io::Result<bool> {
        while self.position != self.file.len() {
            let (kind, _, body) =
                self.file.get(self.position..).and_then(split).ok_or(ErrorKind::InvalidData)?;
            let (start, first) =
                (self.position + HEADER_BYTES, word(body, 0).unwrap_or(0) as usize);
            let short_first =
                body.first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes) as usize);
            self.position = start + body.len();
            match kind {
                FINISHED_ROUND => return Ok(true),
                // These two are followed by data that is no part of them.
                TRACING_DATA => self.position += short_first,
                AUXTRACE => self.position = self.position.saturating_add(first),
                COMPRESSED => self.unpack(start..self.position)?,
                COMPRESSED_WITH_SIZE => {
                    self.unpack(start + 8..first.saturating_add(start + 8).min(self.position))?
                }
                _ => self.enqueue(IN_FILE, start - HEADER_BYTES).ok_or(ErrorKind::InvalidData)?,
            }
        }
        Ok(false)
    }

    /// The compressed records are one stream, and a record can span two of them.
    fn unpack(&mut self, range: std::ops::Range<usize>) -> io::Result<()> {
        let unpacked = &mut self.unpacked[usize::from(self.round)];
        let mut input = InBuffer::around(self.file.get(range).ok_or(ErrorKind::InvalidData)?);
        while input.pos() < input.src.len() || unpacked.len() == unpacked.capacity() {
            let length = Some(unpacked.len())
                .filter(|&it| it < MAX_ROUND_BYTES)
                .ok_or(ErrorKind::OutOfMemory)?;
            unpacked.try_reserve(BLOCK_BYTES)?;
            self.decoder.run(&mut input, &mut OutBuffer::around_pos(unpacked, length))?;
        }
        while let Some(size) =
            split(&self.bytes(self.round)[self.indexed..]).map(|(.., body)| body.len())
        {
            self.enqueue(self.round, self.indexed).ok_or(ErrorKind::InvalidData)?;
            self.indexed += HEADER_BYTES + size;
        }
        Ok(())
    }

    fn enqueue(&mut self, buffer: u8, offset: usize) -> Option<()> {
        let ((kind, misc, body), info) =
            (split(&self.bytes(buffer)[offset..])?, self.infos.first()?);
        let (record, format) =
            (Record { kind, misc, time: 0, event: 0, info, body }, info.sample_format);
        let id = match (kind, format.contains(Format::IDENTIFIER)) {
            _ if kind >= FIRST_USER_RECORD || self.infos.len() == 1 => None,
            (SAMPLE, true) => word(body, 0),
            (SAMPLE, false) => {
                word(body, count(format, Format::IP | Format::TID | Format::TIME | Format::ADDR))
            }
            (_, true) => body.last_chunk().copied().map(u64::from_le_bytes),
            (_, false) => record.raw().id(),
        };
        let event = id.and_then(|id| self.events_by_id.get(&id).copied()).unwrap_or(0);
        let info = &self.infos[usize::from(event)];
        let time = match kind {
            SAMPLE if info.sample_format.contains(Format::TIME) => {
                word(body, count(info.sample_format, Format::IDENTIFIER | Format::IP | Format::TID))
            }
            SAMPLE | FIRST_USER_RECORD.. => None,
            _ => Record { info, ..record }.raw().timestamp(),
        };
        self.newest = self.newest.max(time.unwrap_or(0));
        self.queue.push(Pending::new(time.unwrap_or(0), buffer, offset, event));
        Some(())
    }
}
