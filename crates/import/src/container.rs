//! Opens the two forms of `perf.data`: a file with its header at both ends, and a pipe's stream.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use linux_perf_data::{Feature, PerfFileReader};

const PIPE_HEADER_BYTES: u64 = 16;
const BUFFER_BYTES: usize = 256 << 10;

/// perf's own kinds of record start here. In a pipe, the header comes as such records.
const FIRST_USER_RECORD: u32 = 64;
const TRACING_DATA: u32 = 66;
const MAX_HEADER_BYTES: u64 = 64 << 20;

/// The rest of a file, after some bytes that stand in for its start.
pub struct Bytes {
    head: Cursor<Vec<u8>>,
    rest: BufReader<File>,
}

impl Read for Bytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.head.read(buffer)? {
            0 => self.rest.read(buffer),
            count => Ok(count),
        }
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        let count = self.head.read(buffer)?;
        self.rest.read_exact(&mut buffer[count..])
    }
}

/// Only a pipe has a head, and nothing seeks in a pipe.
impl Seek for Bytes {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.rest.seek(position)
    }
}

/// Also returns the tracepoints' formats.
pub fn open(file: File) -> Result<(PerfFileReader<Bytes>, Vec<u8>)> {
    const CUT: &str = "it is a perf.data that is cut short or damaged. perf writes its header last, so let it end by itself or with Ctrl-C";
    let is_pipe = word(&file, 8).context(CUT)? == PIPE_HEADER_BYTES;
    let (head, start, tracing_data) =
        if is_pipe { split_pipe(&file).context(CUT)? } else { Default::default() };
    ensure!(is_pipe || sections_fit(&file).unwrap_or(false), CUT);
    let mut bytes =
        Bytes { head: Cursor::new(head), rest: BufReader::with_capacity(BUFFER_BYTES, file) };
    bytes.seek(SeekFrom::Start(start))?;
    let reader =
        if is_pipe { PerfFileReader::parse_pipe(bytes) } else { PerfFileReader::parse_file(bytes) };
    let reader = reader.context("it is a perf.data with a damaged header")?;
    let in_header =
        reader.perf_file.feature_section_data(Feature::TRACING_DATA).map(<[u8]>::to_vec);
    Ok((reader, in_header.unwrap_or(tracing_data)))
}

fn word(file: &File, at: u64) -> io::Result<u64> {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, at).map(|()| u64::from_le_bytes(bytes))
}

/// The library allocates whatever size a section claims.
fn sections_fit(file: &File) -> io::Result<bool> {
    let length = file.metadata()?.len();
    let end =
        |at: u64| io::Result::Ok(word(file, at)?.saturating_add(word(file, at.saturating_add(8))?));
    let (data_end, mut features) = (end(40)?, 0);
    for at in (72..104).step_by(8) {
        features += u64::from(word(file, at)?.count_ones());
    }
    let mut fits = word(file, 48)? > 0 && end(24)? <= length && data_end <= length;
    for index in 0..features {
        fits = fits && end(data_end + index * 16)? <= length;
    }
    Ok(fits)
}

/// The tracing data follows its record without being a part of it, which the library does not
/// expect. Returns the stream's start without it, where the stream goes on, and the data.
fn split_pipe(file: &File) -> Result<(Vec<u8>, u64, Vec<u8>)> {
    let read = |at, size: u64| {
        ensure!(size <= MAX_HEADER_BYTES, "its header is too large");
        let mut bytes = vec![0; size as usize];
        Ok(file.read_exact_at(&mut bytes, at).map(|()| bytes)?)
    };
    let mut at = PIPE_HEADER_BYTES;
    while let Ok(header) = word(file, at) {
        let (kind, size) = (header as u32, header >> 48);
        if kind == TRACING_DATA {
            let length = u64::from(word(file, at + 8)? as u32);
            return Ok((read(0, at)?, at + size + length, read(at + size, length)?));
        }
        if kind < FIRST_USER_RECORD || size == 0 || at > MAX_HEADER_BYTES {
            break;
        }
        at += size;
    }
    Ok(Default::default())
}
