//! Reads a `perf.data` file as the events that holdup would have recorded, as far as it has them.

mod claims;
mod container;
mod convert;
mod deferred;
mod describe;
mod events;
mod locks;
mod records;
mod sample;
mod stacks;
mod switch_records;
mod symbols;
mod tasks;

use std::fs::File;
use std::rc::Rc;

use anyhow::Result;
use holdup_trace::{Damage, Event, Tables};

use crate::container::Container;
use crate::convert::Converter;
use crate::deferred::Deferred;
use crate::records::Records;
pub use crate::symbols::SymbolSources;

/// The first bytes of a `perf.data` file.
pub const MAGIC: [u8; 8] = *b"PERFILE2";

pub struct Importer {
    records: Records,
    layouts: Vec<Option<events::Layout>>,
    converter: Converter,
    holes: u64,
}

impl Importer {
    pub fn new(file: File, sources: &SymbolSources) -> Result<Self> {
        let Container { header, tracing_data, records } = container::open(file)?;
        let layouts = events::layouts(header.event_attributes(), &tracing_data);
        let bytes = Rc::new(records);
        let records = || Records::new(bytes.clone(), header.event_attributes());
        let converter = Converter::new(&header, &layouts, sources, Deferred::new(records()?))?;
        Ok(Self { records: records()?, layouts, converter, holes: 0 })
    }

    pub fn skip_runtime_events(&mut self) {
        for layout in &mut self.layouts {
            layout.take_if(|it| it.kind == events::Kind::Runtime);
        }
    }

    /// Everything that the event refers to is in [`Self::tables`].
    pub fn next_event(&mut self) -> Option<Event> {
        while let Some(record) = self.records.next() {
            match self.converter.take(&record, &self.layouts) {
                Ok(None) => {}
                Ok(event) => return event,
                Err(_) => self.holes += 1,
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
        Damage { ends_early: self.records.is_cut, holes: self.holes }
    }
}
