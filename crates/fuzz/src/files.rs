//! Traces, perf.data files and the kernel's trace pages.

use std::io::{Seek, Write};

use anyhow::Result;
use holdup_analyze::summary::Summary;
use holdup_analyze::{Analysis, Model, Scope, Timeline};
use holdup_ftrace::PageCursor;
use holdup_import::{Importer, SymbolSources};
use holdup_trace::{FORMAT_VERSION, MAGIC, Reader};

/// Checksums would keep a fuzzer out. So bytes that are no trace are taken for the records of one.
pub fn trace(bytes: &[u8]) -> Result<()> {
    let file = if bytes.starts_with(&MAGIC) { bytes.into() } else { packed(bytes)? };
    let mut reader = Reader::new(&file[..])?;
    let mut timeline = Timeline::new(Scope::default(), Analysis::default());
    while let Some(event) = reader.next_event()? {
        timeline.feed(&event, reader.tables());
    }
    let (analysis, quality) = timeline.finish(reader.tables());
    Summary::new(Model::new(analysis, quality, reader.tables()));
    Ok(holdup_trace::revise(&file[..], std::io::sink(), |it| Some(vec![it.clone()]))?)
}

/// As `docs/trace-format.md` has it.
fn packed(records: &[u8]) -> Result<Vec<u8>> {
    let body = zstd::bulk::compress(records, -5)?;
    let figures = [body.len() as u32, records.len() as u32, crc32fast::hash(&body)];
    let header = [&b"HUck"[..], &[0; 20], figures.map(u32::to_le_bytes).as_flattened()].concat();
    let sum = crc32fast::hash(&header).to_le_bytes();
    Ok([&MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &header, &sum, &body].concat())
}

pub fn perf_data(bytes: &[u8]) -> Result<()> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    file.rewind()?;
    let kallsyms = concat!(env!("CARGO_MANIFEST_DIR"), "/../holdup/tests/traces/sched.kallsyms");
    let sources = SymbolSources { debug_dirs: Vec::new(), kallsyms: Some(kallsyms.into()) };
    let mut importer = Importer::new(file, &sources)?;
    while importer.next_event().is_some() {}
    Ok(())
}

pub fn ftrace_page(page: &[u8]) -> Result<()> {
    let mut cursor = PageCursor::new(page);
    while let Some((_, place)) = cursor.next(page) {
        std::hint::black_box(&page[place]);
    }
    Ok(())
}
