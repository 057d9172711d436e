//! The options of `holdup symbolize`.

use std::path::{Path, PathBuf};

use clap::Args;

use super::values::{DEBUG_DIR, DEFAULT_TRACE};

#[derive(Args)]
pub struct SymbolizeArgs {
    /// The trace, which gets the names [default: holdup.trace]
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_TRACE, conflicts_with = "file", hide_default_value = true)]
    input: PathBuf,
    /// A debug file or an unstripped program, or a folder of them. /usr/lib/debug and the servers in
    /// DEBUGINFOD_URLS are always tried
    #[arg(long, value_name = "PATH")]
    pub debug_dir: Vec<PathBuf>,
}

impl SymbolizeArgs {
    pub fn trace(&self) -> &Path {
        self.file.as_ref().unwrap_or(&self.input)
    }

    pub fn folders(&self) -> Vec<PathBuf> {
        [&self.debug_dir[..], &[DEBUG_DIR.into()]].concat()
    }
}
