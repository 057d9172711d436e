//! Adds names to a trace's definitions afterwards, from files that have the recorded build ids.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use holdup_trace::{self as trace, Definition, Futex, Location, ModuleId, Symbol};
use object::Object;

use crate::symbols::debug_file::build_id_path;
use crate::{DebugFiles, FrameKind, Module, RawFrame, Symbolizer, open_regular_file};

pub struct LateNamer {
    symbolizer: Symbolizer,
    /// Whether a module is also looked for at the path that the trace gives.
    trusts_paths: bool,
    modules: BTreeMap<ModuleId, Entry>,
}

struct Entry {
    outcome: Outcome,
    /// Set once it has been looked for.
    file: Option<Option<Module>>,
}

/// What has become of one program or library.
pub struct Outcome {
    pub module: trace::Module,
    /// How many of its addresses have gained a name or a line, and how many have no name still.
    pub named: u64,
    pub nameless: u64,
}

impl LateNamer {
    pub fn new(files: DebugFiles, trusts_paths: bool) -> Self {
        Self { symbolizer: Symbolizer::new(files), trusts_paths, modules: BTreeMap::new() }
    }

    /// The definitions to take the place of one, if there is more to say.
    pub fn improve(&mut self, definition: &Definition) -> Option<Vec<Definition>> {
        match definition {
            Definition::Module(id, module) if !module.kernel && module.path.starts_with('/') => {
                let outcome = Outcome { module: module.clone(), named: 0, nameless: 0 };
                self.modules.entry(*id).or_insert(Entry { outcome, file: None });
                None
            }
            Definition::Location(id, location) => {
                let symbols = self.symbols(location)?;
                Some(vec![Definition::Location(*id, Location { symbols, ..location.clone() })])
            }
            Definition::Futex(id, futex @ Futex { unnamed: Some((module, at)), .. }) => {
                let entry = self.modules.get_mut(module)?;
                let file = entry.open(*module, &self.symbolizer.files, self.trusts_paths)?;
                let (variable, field) = self.symbolizer.variable(file, *at);
                let futex = Futex { variable: Some(variable?), unnamed: None, ..futex.clone() };
                entry.outcome.named += 1;
                let field = field.map(|it| Definition::Field(*id, it));
                Some(field.into_iter().chain([Definition::Futex(*id, futex)]).collect())
            }
            _ => None,
        }
    }

    pub fn outcomes(self) -> impl Iterator<Item = Outcome> {
        self.modules.into_values().map(|it| it.outcome).filter(|it| it.named + it.nameless > 0)
    }

    fn symbols(&mut self, location: &Location) -> Option<Vec<Symbol>> {
        let (id, before) = (location.module?, detail(&location.symbols));
        let entry = self.modules.get_mut(&id).filter(|_| before != (true, true))?;
        let file = entry.open(id, &self.symbolizer.files, self.trusts_paths);
        let symbols = file.map(|file| {
            // No call returns there, so it stands for a function that has left by a jump.
            let is_start = self.symbolizer.starts_function(file, location.offset);
            let kind = if is_start { FrameKind::Function } else { FrameKind::Call };
            let frame =
                RawFrame { module: Some(id), offset: location.offset, kind, guessed: false };
            self.symbolizer.symbols(file, frame)
        });
        let symbols = symbols.filter(|it| detail(it) > before);
        entry.outcome.named += u64::from(symbols.is_some());
        entry.outcome.nameless += u64::from(!symbols.as_deref().map_or(before, detail).0);
        symbols
    }
}

/// Whether they have a function, and a line.
fn detail(symbols: &[Symbol]) -> (bool, bool) {
    (symbols.iter().any(|it| it.function.is_some()), symbols.iter().any(|it| it.line.is_some()))
}

impl Entry {
    fn open(&mut self, id: ModuleId, files: &DebugFiles, trusts_paths: bool) -> Option<&Module> {
        let trace::Module { path, build_id, .. } = &self.outcome.module;
        let find = || {
            let (path, by_id) = (Path::new(path), build_id_path(build_id)?);
            let name = Path::new(path.file_name()?);
            let names = [by_id, name.into(), format!("{}.debug", name.display()).into()];
            let offered = files.dirs.iter().flat_map(|dir| names.each_ref().map(|it| dir.join(it)));
            let offered = offered.chain(files.dirs.iter().cloned());
            let open = |path: PathBuf| {
                let file = open_regular_file(&path).ok();
                Some(Module::from_file(id, path, file)).filter(|it| it.build_id == *build_id)
            };
            let found = offered.chain(trusts_paths.then(|| path.into())).filter_map(open);
            found.min_by_key(stripping).or_else(|| open(files.fetched(build_id)?.0))
        };
        self.file.get_or_insert_with(find).as_ref()
    }
}

/// The less, the more it names.
fn stripping(module: &Module) -> Option<(bool, bool)> {
    let elf = module.image()?.elf()?;
    Some((!elf.has_debug_symbols(), elf.symbol_table().is_none()))
}
