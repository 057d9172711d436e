//! Reads a `perf.data` file as the events that holdup would have recorded, as far as it has them.

mod container;
mod convert;
mod describe;
mod events;
mod kallsyms;
mod locks;
mod stacks;
mod tasks;

use std::fs::File;
use std::path::PathBuf;

use anyhow::Result;
use holdup_trace::{Damage, Event, Tables};
use linux_perf_data::{PerfFile, PerfRecordIter};

use crate::container::Bytes;
use crate::convert::Converter;

/// The first bytes of a `perf.data` file.
pub const MAGIC: [u8; 8] = *b"PERFILE2";

/// Where to look for names.
#[derive(Clone, Default)]
pub struct SymbolSources {
    pub debug_dirs: Vec<PathBuf>,
    /// A copy of `/proc/kallsyms` from the recorded machine.
    pub kallsyms: Option<PathBuf>,
}

pub struct Importer {
    file: PerfFile,
    records: PerfRecordIter<Bytes>,
    converter: Converter,
    damage: Damage,
}

impl Importer {
    pub fn new(file: File, sources: &SymbolSources) -> Result<Self> {
        let (reader, tracing_data) = container::open(file)?;
        let converter = Converter::new(&reader.perf_file, &tracing_data, sources)?;
        Ok(Self {
            file: reader.perf_file,
            records: reader.record_iter,
            converter,
            damage: Damage::default(),
        })
    }

    /// Everything that the event refers to is in [`Self::tables`].
    pub fn next_event(&mut self) -> Option<Event> {
        while !self.damage.ends_early {
            match self.records.next_record(&mut self.file) {
                Ok(Some(record)) => match self.converter.take(record) {
                    Ok(None) => {}
                    Ok(event) => return event,
                    Err(_) => self.damage.holes += 1,
                },
                Ok(None) => break,
                Err(_) => self.damage.ends_early = true,
            }
        }
        self.converter.finish();
        None
    }

    pub fn tables(&self) -> &Tables {
        &self.converter.tables
    }

    pub fn into_tables(self) -> Tables {
        self.converter.tables
    }

    pub fn damage(&self) -> Damage {
        self.damage
    }
}
