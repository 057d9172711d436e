//! Opens the two forms of `perf.data`: a file with its header at both ends, and a pipe's stream.

use std::fs::File;
use std::io::Cursor;

use anyhow::{Context, Result};
use linux_perf_data::{Feature, PerfFile, PerfFileReader};
use memmap2::{Mmap, MmapOptions};

use crate::claims::{self, DATA, word};
use crate::records::TRACING_DATA;

const PIPE_HEADER_BYTES: usize = 16;

const CUT: &str = "it is a perf.data that is cut short or damaged. perf writes its header last, so let it end by itself or with Ctrl-C";

pub struct Container {
    pub header: PerfFile,
    /// The tracepoints' formats.
    pub tracing_data: Vec<u8>,
    pub records: Mmap,
}

pub fn open(file: File) -> Result<Container> {
    let bytes = holdup_stacks::map(&file, &MmapOptions::new())?;
    let is_pipe = word(&bytes, 8).context(CUT)? == PIPE_HEADER_BYTES as u64;
    let stream = is_pipe.then(|| &bytes[PIPE_HEADER_BYTES..]);
    stream.map_or_else(|| claims::check_file(&bytes), claims::check_stream).context(CUT)?;
    let input = Cursor::new(&bytes[..]);
    let reader =
        if is_pipe { PerfFileReader::parse_pipe(input) } else { PerfFileReader::parse_file(input) };
    let header = reader.context("it is a perf.data with a damaged header")?.perf_file;
    let (tracing_data, (start, size)) = match stream {
        Some(stream) => (
            piped_tracing_data(stream).context(CUT)?,
            (PIPE_HEADER_BYTES as u64, stream.len() as u64),
        ),
        None => (
            header.feature_section_data(Feature::TRACING_DATA).unwrap_or_default(),
            word(&bytes, DATA).zip(word(&bytes, DATA + 8)).context(CUT)?,
        ),
    };
    let records = holdup_stacks::map(&file, MmapOptions::new().offset(start).len(size as usize))?;
    Ok(Container { tracing_data: tracing_data.into(), header, records })
}

/// It follows its record, ahead of any that the kernel wrote.
fn piped_tracing_data(stream: &[u8]) -> Option<&[u8]> {
    match claims::leading_records(stream).find(|it| it.0 == TRACING_DATA) {
        Some((_, body, rest)) => rest.get(..u32::from_le_bytes(*body.first_chunk()?) as usize),
        None => Some(&[]),
    }
}
