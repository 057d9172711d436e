//! Unpacks and decodes a trace's records, a batch at a time.

use std::io::{self, BufRead};
use std::sync::mpsc::{Receiver, sync_channel};

use crate::Time;
use crate::chunk::Chunk;
use crate::record::{self, Record};

/// Together they bound what is decoded and not yet used, at about a megabyte.
const BATCH: usize = 1024;
const BATCHES_AHEAD: usize = 8;

#[derive(Default)]
pub struct Batch {
    /// Something could not be read just before these records.
    pub after_hole: bool,
    /// It is empty, and stands for unreadable bytes at the very end.
    pub is_broken_tail: bool,
    pub records: Vec<Record>,
}

pub struct Batches<R> {
    input: R,
    chunk: Chunk,
    position: usize,
    time: Time,
    after_hole: bool,
}

impl<R: BufRead> Batches<R> {
    pub fn new(input: R) -> Self {
        let time = Time::default();
        let chunk = Chunk { sequence: u32::MAX, first: time, last: time, records: Vec::new() };
        Self { input, chunk, position: 0, time, after_hole: false }
    }

    /// A batch ends with its chunk, so a live recording is never waited for while there are events.
    pub fn next(&mut self) -> io::Result<Option<Batch>> {
        let mut batch =
            Batch { after_hole: std::mem::take(&mut self.after_hole), ..Batch::default() };
        if self.position == self.chunk.records.len() && !batch.after_hole {
            let mut skipped = 0;
            let Some(chunk) = Chunk::read(&mut self.input, &mut skipped)? else {
                return Ok((skipped > 0).then_some(Batch { is_broken_tail: true, ..batch }));
            };
            batch.after_hole = skipped > 0 || chunk.sequence != self.chunk.sequence.wrapping_add(1);
            (self.position, self.time, self.chunk) = (0, chunk.first, chunk);
        }
        let mut bytes = &self.chunk.records[self.position..];
        batch.records.reserve_exact(BATCH.min(bytes.len()));
        while !bytes.is_empty() && batch.records.len() < BATCH {
            match record::decode(bytes, &mut self.time) {
                Ok((record, rest)) => {
                    batch.records.push(record);
                    bytes = rest;
                }
                Err(_) => (bytes, self.after_hole) = (&[], true),
            }
        }
        self.position = self.chunk.records.len() - bytes.len();
        Ok(Some(batch))
    }

    /// Leaves the decoding to a thread, which ends with the input or with the receiver.
    pub fn on_thread(mut self) -> io::Result<Receiver<io::Result<Batch>>>
    where
        R: Send + 'static,
    {
        let (sender, receiver) = sync_channel(BATCHES_AHEAD);
        std::thread::Builder::new().name("decode".into()).spawn(move || {
            std::iter::from_fn(|| self.next().transpose())
                .try_for_each(|it| sender.send(it))
                .is_ok()
        })?;
        Ok(receiver)
    }
}
