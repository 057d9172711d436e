//! Where the names for a file's addresses come from. perf.data has none of its own.

use std::fs;
use std::path::PathBuf;

use holdup_linux::Kallsyms;
use holdup_stacks::KernelFrame;

/// Where to look for names.
#[derive(Clone, Default)]
pub struct SymbolSources {
    pub debug_dirs: Vec<PathBuf>,
    /// A copy of `/proc/kallsyms` from the recorded machine.
    pub kallsyms: Option<PathBuf>,
}

/// What a file says of its kernel.
#[derive(Default)]
pub struct Kernel {
    pub build_id: Option<Vec<u8>>,
    pub release: String,
    pub host: String,
    /// A symbol, and its address at the time.
    pub anchor: Option<(String, u64)>,
    pub given_list: Option<PathBuf>,
}

/// perf keeps copies of what it recorded here.
pub fn perf_cache() -> Option<PathBuf> {
    Some(PathBuf::from(std::env::var_os("HOME")?).join(".debug"))
}

impl Kernel {
    fn is_running(&self) -> bool {
        let says = |file, text: &str| {
            fs::read_to_string(format!("/proc/sys/kernel/{file}")).is_ok_and(|it| it.trim() == text)
        };
        match &self.build_id {
            Some(id) => fs::read("/sys/kernel/notes")
                .is_ok_and(|notes| memchr::memmem::find(&notes, id).is_some()),
            None => says("osrelease", &self.release) && says("hostname", &self.host),
        }
    }

    /// Empty if no list for this kernel can be read.
    pub fn symbols(&self) -> Kallsyms {
        let cached = self.build_id.as_ref().and_then(|id| {
            Some(perf_cache()?.join("[kernel.kallsyms]").join(hex::encode(id)).join("kallsyms"))
        });
        let lists =
            [self.given_list.clone(), cached, self.is_running().then(|| "/proc/kallsyms".into())];
        let mut parsed =
            lists.into_iter().flatten().filter_map(|path| fs::read(path).ok()).map(|bytes| {
                Kallsyms::parse(String::from_utf8_lossy(&bytes).into_owned(), self.anchor.as_ref())
            });
        parsed.find(|list| !list.is_empty()).unwrap_or_default()
    }
}

pub fn kernel_frame(list: &Kallsyms, return_address: u64) -> KernelFrame {
    match list.caller(return_address) {
        Some((function, offset, module)) => {
            KernelFrame { function: Some(function.into()), offset, module: module.map(Into::into) }
        }
        None => KernelFrame { offset: return_address, ..KernelFrame::default() },
    }
}
