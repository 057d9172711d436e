//! Names for frames and variables.

mod debug_file;
mod dwarf;
mod fields;
mod jit;
mod linkage;
mod streams;
mod table;
mod tail_calls;

use std::path::PathBuf;
use std::sync::Arc;

use holdup_trace::{Field, ModuleId, Symbol, Variable};
use rustc_hash::FxHashMap;

use self::dwarf::Dwarf;
pub use self::jit::JitMap;
use self::jit::JitNames;
use self::table::SymbolTable;
use self::tail_calls::TailCalls;
use crate::module::Image;
use crate::{FrameKind, Module, RawFrame};

#[derive(Default)]
pub struct Symbolizer {
    debug_dirs: Vec<PathBuf>,
    modules: FxHashMap<ModuleId, Names>,
    jits: FxHashMap<ModuleId, JitNames>,
    tail_calls: TailCalls,
}

struct Names {
    table: SymbolTable,
    dwarf: Option<Dwarf>,
    /// The separate files that `dwarf` reads from.
    debug_files: Vec<Image>,
}

impl Symbolizer {
    /// `debug_dirs` are where separate debug files are kept, such as `/usr/lib/debug`.
    pub fn new(debug_dirs: Vec<PathBuf>) -> Self {
        Self { debug_dirs, ..Self::default() }
    }

    /// Adds the functions that ended in a jump and so left no frame. `modules` are those of the
    /// process.
    pub fn restore_tail_calls(
        &mut self,
        frames: &[RawFrame],
        modules: &[Arc<Module>],
    ) -> Vec<RawFrame> {
        self.tail_calls.restore(frames, modules)
    }

    /// The functions at a frame, inlined ones first. Empty if nothing names it.
    pub fn symbols(&mut self, module: &Module, frame: RawFrame) -> Vec<Symbol> {
        if let Some(map) = module.jit_map() {
            let names = self.jits.entry(module.id).or_default();
            names.refresh(map);
            let function = names.function(frame.offset).map(str::to_owned);
            return Vec::from_iter(
                function.is_some().then(|| Symbol { function, ..Symbol::default() }),
            );
        }
        let Some(names) = self.names(module) else { return Vec::new() };
        let mut symbols =
            names.dwarf.as_ref().map(|it| it.symbols(frame.offset)).unwrap_or_default();
        if frame.kind == FrameKind::Function {
            let function = symbols.pop().map(|symbol| Symbol { line: None, ..symbol });
            symbols = function.into_iter().collect();
        }
        // The symbol table has the name that programs call, where DWARF has an internal alias.
        if let Some(name) = names.table.function(frame.offset) {
            let outermost = symbols.pop().unwrap_or_default();
            symbols.push(Symbol { function: Some(name), ..outermost });
        }
        symbols
    }

    /// The variable at an address, and the lock within it.
    pub fn variable(&mut self, module: &Module, address: u64) -> (Option<Variable>, Option<Field>) {
        let Some(names) = self.names(module) else { return (None, None) };
        let variable = names.table.variable(address).map(|(name, range)| {
            let (start, size) = (range.start, range.end - range.start);
            Variable { module: module.id, name, start, size, offset: address - start }
        });
        let stream =
            module.image().and_then(|image| streams::with_lock_at(address, &names.table, image));
        let field = match stream {
            Some(name) => Some(Field { class: name.into(), instance: name.into() }),
            None => variable.as_ref().and_then(|it| names.dwarf.as_mut()?.layouts.field(it)),
        };
        (variable, field)
    }

    fn names(&mut self, module: &Module) -> Option<&mut Names> {
        let image = module.image().filter(|image| image.is_intact())?;
        let names = self.modules.entry(module.id).or_insert_with(|| {
            let separate = debug_file::find(module, image, &self.debug_dirs);
            let (path, with_dwarf) =
                separate.as_ref().map_or((&module.path, image), |(path, it)| (path, it));
            let shared = debug_file::find_shared(module, with_dwarf, path, &self.debug_dirs);
            let dwarf = Dwarf::load(with_dwarf, shared.as_ref());
            let table = SymbolTable::load(image, separate.as_ref().map(|(_, image)| image));
            let debug_files = separate.map(|(_, image)| image).into_iter().chain(shared).collect();
            Names { table, dwarf, debug_files }
        });
        names.debug_files.iter().all(Image::is_intact).then_some(names)
    }
}

/// A C++ or Rust name as its author wrote it, less parameters and the compiler's suffixes.
fn demangle(name: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}");
    }
    // `.cold`, `.isra.0` and `@GLIBC_2.34` are variants of the same function.
    let name = name
        .split(['.', '@'])
        .next()
        .filter(|stem| !stem.is_empty() && !has_own_dots(name))
        .unwrap_or(name);
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let cpp = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()).flatten();
    cpp.and_then(|it| it.demangle_with_options(&options).ok()).unwrap_or_else(|| name.to_owned())
}

/// Whether the dots are part of the name, as in Go's `main.run`, and no compiler's suffix.
fn has_own_dots(name: &str) -> bool {
    const SUFFIXES: [&str; 7] =
        ["cold", "isra", "constprop", "part", "lto_priv", "llvm", "localalias"];
    let after_dot = name.split('@').next().and_then(|name| name.split('.').nth(1));
    after_dot.is_some_and(|it| !SUFFIXES.contains(&it) && it.parse::<u32>().is_err())
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names_come_out_as_their_authors_wrote_them() {
        for (symbol, name) in [
            (
                "_ZN7rocksdb13LRUCacheShard7ReleaseEPNS_5Cache6HandleEb",
                "rocksdb::LRUCacheShard::Release",
            ),
            ("_ZN4shop4Till4openEv.cold", "shop::Till::open"),
            ("_ZN3std6thread5sleep17h0123456789abcdefE", "std::thread::sleep"),
            ("_RNvNtCs1234_4shop4till4open", "shop::till::open"),
            ("rebuild.constprop.0.isra.0", "rebuild"),
            ("lock.2", "lock"),
            ("sem_wait@GLIBC_2.2.5", "sem_wait"),
            ("main.run", "main.run"),
            ("f", "f"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }
}
