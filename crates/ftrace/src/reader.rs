//! Merges the CPUs' buffers by time, holding one page of each.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result};
use nix::fcntl::OFlag;

use crate::pages::Cursor;
use crate::tracefs::Tracefs;

/// A read gives one page, and this is the largest that the kernel can be set to.
const MAX_PAGE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub time: u64,
    pub cpu: u32,
    pub bytes: &'a [u8],
    pub follows_gap: bool,
}

struct Stream {
    file: File,
    cpu: u32,
    page: Vec<u8>,
    cursor: Cursor,
    /// The record that is next in turn.
    head: Option<(u64, Range<usize>)>,
}

impl Stream {
    fn advance(&mut self) -> Option<u64> {
        self.head = self.cursor.next(&self.page);
        while self.head.is_none() {
            let length = self.file.read(&mut self.page).ok().filter(|&length| length > 0)?;
            self.cursor = Cursor::new(&self.page[..length]);
            self.head = self.cursor.next(&self.page);
        }
        self.head.as_ref().map(|head| head.0)
    }
}

#[derive(Default)]
pub struct Reader {
    streams: Vec<Stream>,
    turns: BinaryHeap<Reverse<(u64, usize)>>,
}

impl Reader {
    pub fn add(&mut self, tracefs: &Tracefs, buffer: &str) -> Result<()> {
        for cpu in holdup_linux::online_cpus()? {
            let name = format!("{buffer}/per_cpu/cpu{cpu}/trace_pipe_raw");
            let file = File::options()
                .read(true)
                .custom_flags(OFlag::O_NONBLOCK.bits())
                .open(tracefs.path(&name))
                .with_context(|| format!("cannot read tracefs's {name}"))?;
            let page = vec![0; MAX_PAGE_BYTES];
            self.streams.push(Stream { file, cpu, page, cursor: Cursor::default(), head: None });
        }
        Ok(())
    }

    /// Gives at most `limit` records from before `until`. Returns whether there are more of them.
    pub fn read(&mut self, until: u64, limit: usize, mut take: impl FnMut(Record)) -> bool {
        for (index, stream) in self.streams.iter_mut().enumerate() {
            if stream.head.is_none() {
                self.turns.extend(stream.advance().map(|time| Reverse((time, index))));
            }
        }
        for _ in 0..limit {
            let Some(&Reverse((time, index))) = self.turns.peek().filter(|it| it.0.0 < until)
            else {
                return false;
            };
            self.turns.pop();
            let stream = &mut self.streams[index];
            if let Some((_, place)) = stream.head.take() {
                let follows_gap = std::mem::take(&mut stream.cursor.follows_gap);
                take(Record { time, cpu: stream.cpu, bytes: &stream.page[place], follows_gap });
            }
            self.turns.extend(stream.advance().map(|time| Reverse((time, index))));
        }
        true
    }
}
