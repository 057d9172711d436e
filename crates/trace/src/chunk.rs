//! A chunk: a run of records, compressed and checksummed, that reads without its neighbours.

use std::io::{self, Read, Write};

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::Time;

const MARK: [u8; 4] = *b"HUck";

/// No chunk is larger, packed or unpacked, so a bad length cannot make a reader allocate more.
const MAX_BYTES: usize = 16 << 20;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    mark: [u8; 4],
    /// Counts from 0, so that a chunk cut cleanly out of the file is noticed.
    sequence: U32,
    first: U64,
    last: U64,
    packed_len: U32,
    unpacked_len: U32,
    body_crc: U32,
    /// Of the bytes before it. It lets a reader find the next chunk after damage.
    header_crc: U32,
}

impl Header {
    fn crc(&self) -> u32 {
        crc32fast::hash(&self.as_bytes()[..std::mem::offset_of!(Header, header_crc)])
    }

    fn is_valid(&self) -> bool {
        self.mark == MARK
            && self.header_crc == self.crc()
            && self.packed_len.get().max(self.unpacked_len.get()) as usize <= MAX_BYTES
    }
}

pub struct Chunk {
    pub sequence: u32,
    /// What the first record's time delta counts from.
    pub first: Time,
    pub last: Time,
    pub records: Vec<u8>,
}

impl Chunk {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let body = zstd::bulk::compress(&self.records, 3)?;
        if body.len().max(self.records.len()) > MAX_BYTES {
            return Err(io::Error::other("a chunk of the trace is over 16 MiB"));
        }
        let mut header = Header {
            mark: MARK,
            sequence: self.sequence.into(),
            first: self.first.0.into(),
            last: self.last.0.into(),
            packed_len: (body.len() as u32).into(),
            unpacked_len: (self.records.len() as u32).into(),
            body_crc: crc32fast::hash(&body).into(),
            header_crc: 0.into(),
        };
        header.header_crc = header.crc().into();
        out.write_all(&[header.as_bytes(), &body].concat())
    }

    /// Reads the next whole chunk, passing over whatever is not one and adding its size to
    /// `skipped`. `None` at the end of the input.
    pub fn read(input: &mut impl Read, skipped: &mut u64) -> io::Result<Option<Chunk>> {
        while let Some(header) = find_header(input, skipped)? {
            let mut body = Vec::new();
            input.take(header.packed_len.get().into()).read_to_end(&mut body)?;
            if header.body_crc == crc32fast::hash(&body)
                && let Ok(records) =
                    zstd::bulk::decompress(&body, header.unpacked_len.get() as usize)
            {
                let (first, last) = (Time(header.first.get()), Time(header.last.get()));
                return Ok(Some(Chunk { sequence: header.sequence.get(), first, last, records }));
            }
            *skipped += (size_of::<Header>() + body.len()) as u64;
        }
        Ok(None)
    }
}

fn find_header(input: &mut impl Read, skipped: &mut u64) -> io::Result<Option<Header>> {
    let mut header = Header::new_zeroed();
    let mut kept = 0;
    loop {
        let bytes = header.as_mut_bytes();
        let wanted = bytes.len() - kept;
        let got = io::copy(&mut input.take(wanted as u64), &mut &mut bytes[kept..])? as usize;
        if got < wanted {
            *skipped += (kept + got) as u64;
            return Ok(None);
        }
        if header.is_valid() {
            return Ok(Some(header));
        }
        let bytes = header.as_mut_bytes();
        let next = (1..bytes.len()).find(|&at| bytes[at] == MARK[0]).unwrap_or(bytes.len());
        bytes.copy_within(next.., 0);
        kept = bytes.len() - next;
        *skipped += next as u64;
    }
}
