//! Files, lines and inlined functions, from DWARF.

use std::cell::OnceCell;
use std::convert::Infallible;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{DwarfPackage, SectionId};
use holdup_trace::Symbol;

use super::debug_file::DebugFiles;
use super::demangle::demangle;
use super::fields::Layouts;
use crate::Module;
use crate::bytes::{Bytes, Section};
use crate::image::Image;

/// Large sections that say nothing of functions or lines, and are often compressed.
const UNUSED: [SectionId; 4] =
    [SectionId::DebugLoc, SectionId::DebugLocLists, SectionId::DebugMacro, SectionId::DebugMacinfo];

pub struct Dwarf {
    lines: addr2line::Context<Section>,
    pub layouts: Layouts,
    /// The `.dwp` file, in which all of a program's `.dwo` files can be.
    package: OnceCell<Option<DwarfPackage<Section>>>,
}

impl Dwarf {
    /// `shared` holds what `dwz` moved out of several debug files.
    pub fn load(image: &Image, shared: Option<&Image>) -> Option<Self> {
        let whole = |image| sections(image, |id| (!UNUSED.contains(&id)).then(|| id.name()));
        let mut dwarf = whole(image);
        if let Some(shared) = shared {
            dwarf.set_sup(whole(shared));
        }
        let dwarf = Arc::new(dwarf);
        Some(Self {
            lines: addr2line::Context::from_arc_dwarf(dwarf.clone()).ok()?,
            layouts: Layouts::new(dwarf),
            package: OnceCell::new(),
        })
    }

    pub fn symbols(&self, address: u64, (module, files): (&Module, &DebugFiles)) -> Vec<Symbol> {
        let mut lookup = self.lines.find_frames(address);
        let mut frames = loop {
            lookup = match lookup {
                LookupResult::Output(Ok(frames)) => break frames,
                LookupResult::Output(Err(_)) => return Vec::new(),
                LookupResult::Load { load, continuation } => {
                    continuation.resume(self.split_unit(&load, module, files).map(Arc::new))
                }
            };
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

    /// What `-gsplit-dwarf` has moved out of one unit.
    fn split_unit(
        &self,
        load: &SplitDwarfLoad<Section>,
        module: &Module,
        files: &DebugFiles,
    ) -> Option<gimli::Dwarf<Section>> {
        let package = self.package.get_or_init(|| {
            let mut path = module.path.clone();
            path.as_mut_os_string().push(".dwp");
            files.split(module, &path).find_map(|image| {
                let section = |id| Ok::<_, gimli::Error>(section(&image, id, SectionId::dwo_name));
                DwarfPackage::load(section, empty()).ok()
            })
        });
        let packed = package.as_ref().and_then(|it| it.find_cu(load.dwo_id, &load.parent).ok()?);
        packed.or_else(|| {
            let parts = [load.comp_dir.as_ref(), Some(load.path.as_ref()?)].into_iter().flatten();
            let path = PathBuf::from_iter(parts.map(|it| Path::new(OsStr::from_bytes(it))));
            files.split(module, &path).find_map(|image| {
                // A copy, since the next build writes over the file.
                let mut dwarf = sections(&Image::owned(image.bytes().into()), SectionId::dwo_name);
                dwarf.make_dwo(&load.parent);
                let mut headers = dwarf.units();
                let is_it = std::iter::from_fn(|| headers.next().ok()?)
                    .any(|it| dwarf.unit(it).is_ok_and(|it| it.dwo_id == Some(load.dwo_id)));
                is_it.then_some(dwarf)
            })
        })
    }
}

type Naming = fn(SectionId) -> Option<&'static str>;

fn sections(image: &Image, name: Naming) -> gimli::Dwarf<Section> {
    let Ok(dwarf) = gimli::Dwarf::load::<_, Infallible>(|id| Ok(section(image, id, name)));
    dwarf
}

fn section(image: &Image, id: SectionId, name: Naming) -> Section {
    let found = name(id).and_then(|it| image.section(it));
    found.map_or_else(empty, |(_, contents)| contents)
}

fn empty() -> Section {
    Bytes::owned(Vec::new()).into_section()
}
