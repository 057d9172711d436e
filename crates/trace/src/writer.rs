//! Writes a trace, a chunk at a time, so that a recorder's death loses only the last moment.

use std::io::{self, Write};

use crate::chunk::Chunk;
use crate::record::Encoder;
use crate::{Definition, Event, FORMAT_VERSION, MAGIC, Time};

/// Small enough that one damaged byte loses little, large enough to compress well.
const CHUNK_BYTES: usize = 256 << 10;

/// Events encoded for one chunk. It is apart from the [`Writer`] so that one thread can encode
/// while another looks up symbols and waits for the disk.
#[derive(Default)]
pub struct EventBatch {
    pub(crate) records: Encoder,
    pub(crate) span: Option<(Time, Time)>,
}

impl EventBatch {
    /// Adds an event. One that is older than the last gets the last one's time.
    pub fn push(&mut self, event: &Event) -> io::Result<()> {
        let (_, last) = self.span.get_or_insert((event.time, event.time));
        let delta = event.time.since(*last);
        *last = event.time.max(*last);
        self.records.event(delta, &event.what).map_err(io::Error::other)
    }

    pub fn is_full(&self) -> bool {
        self.records.bytes.len() >= CHUNK_BYTES
    }
}

pub struct Writer<W> {
    out: W,
    definitions: Encoder,
    chunks: u32,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&[&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat())?;
        Ok(Self { out, definitions: Encoder::default(), chunks: 0 })
    }

    /// Adds a definition, which reaches the file before the next events do.
    pub fn define(&mut self, definition: &Definition) -> io::Result<()> {
        self.definitions.definition(definition).map_err(io::Error::other)?;
        if self.definitions.bytes.len() >= CHUNK_BYTES {
            self.flush_definitions()?;
        }
        Ok(())
    }

    pub fn events(&mut self, batch: EventBatch) -> io::Result<()> {
        self.flush_definitions()?;
        match batch.span {
            Some(span) => self.chunk(span, batch.records.bytes),
            None => Ok(()),
        }
    }

    pub fn into_inner(self) -> W {
        self.out
    }

    /// Definitions get chunks of their own: most of a file is events, so most damage then
    /// spares the names that the rest of it needs.
    fn flush_definitions(&mut self) -> io::Result<()> {
        let records = std::mem::take(&mut self.definitions.bytes);
        if records.is_empty() { Ok(()) } else { self.chunk(Default::default(), records) }
    }

    fn chunk(&mut self, (first, last): (Time, Time), records: Vec<u8>) -> io::Result<()> {
        Chunk { sequence: self.chunks, first, last, records }.write(&mut self.out)?;
        self.chunks = self.chunks.wrapping_add(1);
        Ok(())
    }
}
