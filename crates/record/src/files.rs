//! Opens the files that recorded processes map, each once, and makes sure they are the right ones.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use holdup_stacks::{Module, open_regular_file};
use procfs::process::{MMPermissions, MMapPath, Process};
use rustc_hash::FxHashMap;

use crate::scribe::{Order, Orders};
use crate::sideband::{FileKey, Region};

const VDSO: &str = "[vdso]";

#[derive(Default)]
pub struct Files {
    modules: FxHashMap<(FileKey, PathBuf), Arc<Module>>,
}

impl Files {
    /// The module behind a region; `None` if no file is.
    pub fn module(
        &mut self,
        pid: u32,
        region: &Region,
        orders: &mut Orders,
    ) -> Option<Arc<Module>> {
        let is_vdso = region.path == Path::new(VDSO);
        if region.file == FileKey::Inode(0) && !is_vdso {
            return None;
        }
        let key = (region.file.clone(), region.path.clone());
        let known = self.modules.get(&key);
        if let Some(module) = known.filter(|module| module.is_readable()) {
            return Some(module.clone());
        }
        let id = orders.new_module_id();
        let opened = if is_vdso {
            own_vdso().map(|bytes| Module::from_bytes(id, VDSO.into(), bytes))
        } else {
            candidates(pid, region).iter().find_map(|path| {
                let file = open_regular_file(path).ok()?;
                let inode = file.metadata().ok()?.ino();
                let module = Module::from_file(id, region.path.clone(), Some(file));
                let matches = match &region.file {
                    FileKey::BuildId(build_id) => module.build_id == *build_id,
                    FileKey::Inode(number) => inode == *number,
                };
                matches.then_some(module)
            })
        };
        let module =
            Arc::new(opened.unwrap_or_else(|| Module::from_file(id, region.path.clone(), None)));
        orders.push(Order::Module(module.clone()));
        self.modules.insert(key, module.clone());
        Some(module)
    }
}

/// The mapping itself reaches even a deleted file, but only while the process lives.
fn candidates(pid: u32, region: &Region) -> [PathBuf; 3] {
    let below_root = region.path.strip_prefix("/").unwrap_or(&region.path);
    [
        format!("/proc/{pid}/map_files/{:x}-{:x}", region.range.start, region.range.end).into(),
        Path::new(&format!("/proc/{pid}/root")).join(below_root),
        region.path.clone(),
    ]
}

/// A process's executable regions as they are now; none if it is gone.
pub fn current_regions(pid: u32) -> Vec<Region> {
    let maps = Process::new(pid as i32).and_then(|process| process.maps());
    let executable =
        maps.into_iter().flatten().filter(|map| map.perms.contains(MMPermissions::EXECUTE));
    executable
        .map(|map| Region {
            range: map.address.0..map.address.1,
            file_offset: map.offset,
            file: FileKey::Inode(map.inode),
            path: match map.pathname {
                MMapPath::Path(path) => path,
                MMapPath::Vdso => VDSO.into(),
                _ => PathBuf::new(),
            },
        })
        .collect()
}

/// The kernel maps the same vDSO into every 64-bit process.
fn own_vdso() -> Option<Vec<u8>> {
    let maps = Process::myself().ok()?.maps().ok()?;
    let (start, end) = maps.into_iter().find(|map| map.pathname == MMapPath::Vdso)?.address;
    let mut bytes = vec![0; (end - start) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, start).ok()?;
    Some(bytes)
}
