//! ELF symbol tables. A symbol names only the bytes that it covers, never what follows them.

use std::ops::Range;

use object::{Object, ObjectSymbol, SymbolKind};

use super::demangle::demangle;
use crate::image::Image;

struct Entry {
    range: Range<u64>,
    name: Box<str>,
    local: bool,
}

#[derive(Default)]
pub struct SymbolTable {
    functions: Vec<Entry>,
    variables: Vec<Entry>,
}

impl SymbolTable {
    pub fn load(image: &Image, debug_file: Option<&Image>) -> Self {
        let mut table = Self::default();
        for elf in [image].into_iter().chain(debug_file).filter_map(Image::elf) {
            for symbol in elf.dynamic_symbols().chain(elf.symbols()).filter(|it| !it.is_undefined())
            {
                let entries = match symbol.kind() {
                    SymbolKind::Text => &mut table.functions,
                    SymbolKind::Data => &mut table.variables,
                    _ => continue,
                };
                let Ok(name @ [_, ..]) = symbol.name_bytes() else { continue };
                let range = symbol.address()..symbol.address().saturating_add(symbol.size().max(1));
                let name = String::from_utf8_lossy(name).into();
                entries.push(Entry { range, name, local: symbol.is_local() });
            }
        }
        for entries in [&mut table.functions, &mut table.variables] {
            // Of several names for one address, keep the one that a programmer would call.
            entries.sort_by_key(|entry| {
                let underscores = entry.name.bytes().take_while(|&byte| byte == b'_').count();
                let sizeless = entry.range.end - entry.range.start == 1;
                (entry.range.start, sizeless, entry.local, underscores, entry.name.len())
            });
            entries.dedup_by_key(|entry| entry.range.start);
        }
        table
    }

    pub fn function(&self, address: u64) -> Option<String> {
        covering(&self.functions, address).map(|entry| demangle(&entry.name))
    }

    pub fn starts_function(&self, address: u64) -> bool {
        covering(&self.functions, address).is_some_and(|entry| entry.range.start == address)
    }

    pub fn variable_named(&self, name: &str) -> Option<u64> {
        self.variables.iter().find(|entry| *entry.name == *name).map(|entry| entry.range.start)
    }

    pub fn variable(&self, address: u64) -> Option<(String, Range<u64>)> {
        covering(&self.variables, address).map(|entry| (demangle(&entry.name), entry.range.clone()))
    }
}

fn covering(entries: &[Entry], address: u64) -> Option<&Entry> {
    let below = &entries[..entries.partition_point(|entry| entry.range.start <= address)];
    below.last().filter(|entry| entry.range.contains(&address))
}
