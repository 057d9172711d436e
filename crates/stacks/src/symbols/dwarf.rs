//! Files, lines and inlined functions, from DWARF.

use std::sync::Arc;

use gimli::SectionId;
use holdup_trace::Symbol;

use super::demangle::demangle;
use super::fields::Layouts;
use crate::bytes::{Bytes, Section};
use crate::image::Image;

/// Large sections that say nothing of functions or lines, and are often compressed.
const UNUSED: [SectionId; 4] =
    [SectionId::DebugLoc, SectionId::DebugLocLists, SectionId::DebugMacro, SectionId::DebugMacinfo];

pub struct Dwarf {
    lines: addr2line::Context<Section>,
    pub layouts: Layouts,
}

impl Dwarf {
    /// `shared` holds what `dwz` moved out of several debug files.
    pub fn load(image: &Image, shared: Option<&Image>) -> Option<Self> {
        let mut dwarf = sections(image);
        if let Some(shared) = shared {
            dwarf.set_sup(sections(shared));
        }
        let dwarf = Arc::new(dwarf);
        Some(Self {
            lines: addr2line::Context::from_arc_dwarf(dwarf.clone()).ok()?,
            layouts: Layouts::new(dwarf),
        })
    }

    pub fn symbols(&self, address: u64) -> Vec<Symbol> {
        let Ok(mut frames) = self.lines.find_frames(address).skip_all_loads() else {
            return Vec::new();
        };
        let mut symbols = Vec::new();
        while let Ok(Some(frame)) = frames.next() {
            let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            symbols.push(Symbol {
                function: name.map(|name| demangle(&name)),
                file: frame.location.as_ref().and_then(|it| it.file).map(str::to_owned),
                line: frame.location.as_ref().and_then(|it| it.line).filter(|&line| line != 0),
            });
        }
        symbols
    }
}

fn sections(image: &Image) -> gimli::Dwarf<Section> {
    let Ok(dwarf) = gimli::Dwarf::load::<_, std::convert::Infallible>(|id| {
        let section = (!UNUSED.contains(&id)).then(|| image.section(id.name())).flatten();
        Ok(section
            .map_or_else(|| Bytes::owned(Vec::new()).into_section(), |(_, contents)| contents))
    });
    dwarf
}
