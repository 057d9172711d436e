//! Opens the two forms of `perf.data`: a file with its header at both ends, and a pipe's stream.

use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use linux_perf_data::{Feature, PerfFile, PerfFileReader};

use memmap2::{Mmap, MmapOptions};

use crate::records::{FIRST_USER_RECORD, TRACING_DATA};

const PIPE_HEADER_BYTES: u64 = 16;
const MAX_TRACING_DATA: u64 = 64 << 20;

/// Where the header of a file has these sections' offsets, each followed by its size.
const ATTRIBUTES: u64 = 24;
const DATA: u64 = 40;
const FEATURE_BITS: std::ops::Range<u64> = 72..104;

const CUT: &str = "it is a perf.data that is cut short or damaged. perf writes its header last, so let it end by itself or with Ctrl-C";

pub struct Container {
    pub header: PerfFile,
    /// The tracepoints' formats.
    pub tracing_data: Vec<u8>,
    pub records: Mmap,
}

pub fn open(file: File) -> Result<Container> {
    let is_pipe = word(&file, 8).context(CUT)? == PIPE_HEADER_BYTES;
    ensure!(is_pipe || sections_fit(&file).unwrap_or(false), CUT);
    let bytes = BufReader::new(&file);
    let reader =
        if is_pipe { PerfFileReader::parse_pipe(bytes) } else { PerfFileReader::parse_file(bytes) };
    let header = reader.context("it is a perf.data with a damaged header")?.perf_file;
    let (tracing_data, start, size) = match header.feature_section_data(Feature::TRACING_DATA) {
        _ if is_pipe => (
            piped_tracing_data(&file).context(CUT)?,
            PIPE_HEADER_BYTES,
            file.metadata()?.len() - PIPE_HEADER_BYTES,
        ),
        data => (data.unwrap_or_default().to_vec(), word(&file, DATA)?, word(&file, DATA + 8)?),
    };
    let records = holdup_stacks::map(&file, MmapOptions::new().offset(start).len(size as usize))?;
    Ok(Container { header, tracing_data, records })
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
    let (data_end, mut features) = (end(DATA)?, 0);
    for at in FEATURE_BITS.step_by(8) {
        features += u64::from(word(file, at)?.count_ones());
    }
    let mut fits = word(file, DATA + 8)? > 0 && end(ATTRIBUTES)? <= length && data_end <= length;
    for index in 0..features {
        fits = fits && end(data_end + index * 16)? <= length;
    }
    Ok(fits)
}

/// It follows its record, ahead of any that the kernel wrote.
fn piped_tracing_data(file: &File) -> Result<Vec<u8>> {
    let mut at = PIPE_HEADER_BYTES;
    while let Ok(header) = word(file, at) {
        let (kind, size) = (header as u32, header >> 48);
        if kind == TRACING_DATA {
            let mut bytes =
                vec![0; u64::from(word(file, at + 8)? as u32).min(MAX_TRACING_DATA) as usize];
            return Ok(file.read_exact_at(&mut bytes, at + size).map(|()| bytes)?);
        }
        if kind < FIRST_USER_RECORD || size == 0 {
            break;
        }
        at += size;
    }
    Ok(Vec::new())
}
