//! Finds separate debug files where gdb would, and takes only those that match.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use object::Object;

use crate::image::Image;
use crate::{Module, open_regular_file};

pub fn find(module: &Module, image: &Image, debug_dirs: &[PathBuf]) -> Option<(PathBuf, Image)> {
    let elf = image.elf()?;
    if elf.has_debug_symbols() {
        return None;
    }
    let mut candidates = by_build_id(&module.build_id, debug_dirs);
    let link = elf.gnu_debuglink().ok().flatten();
    if let Some((name, _)) = link
        && let Some(name) = Path::new(OsStr::from_bytes(name)).file_name()
        && let Some(folder) = module.path.parent()
    {
        candidates.extend([folder.join(name), folder.join(".debug").join(name)]);
        let below_root = folder.strip_prefix("/").unwrap_or(folder);
        candidates.extend(debug_dirs.iter().map(|dir| dir.join(below_root).join(name)));
    }
    candidates.into_iter().filter(|path| *path != module.path).find_map(|path| {
        let found = open(&path, module, debug_dirs)?;
        let matches = match link {
            Some((_, crc)) if module.build_id.is_empty() => crc32fast::hash(found.bytes()) == crc,
            _ => has_build_id(&found, &module.build_id),
        };
        matches.then_some((path, found))
    })
}

/// The file of shared DWARF that `dwz` made for the debug file at `path`.
pub fn find_shared(
    module: &Module,
    image: &Image,
    path: &Path,
    debug_dirs: &[PathBuf],
) -> Option<Image> {
    let (name, build_id) = image.elf()?.gnu_debugaltlink().ok()??;
    let mut candidates = by_build_id(build_id, debug_dirs);
    candidates.push(path.parent()?.join(OsStr::from_bytes(name)));
    candidates
        .iter()
        .filter_map(|path| open(path, module, debug_dirs))
        .find(|found| has_build_id(found, build_id))
}

fn by_build_id(build_id: &[u8], debug_dirs: &[PathBuf]) -> Vec<PathBuf> {
    let Some((first, rest)) = build_id.split_first() else { return Vec::new() };
    let name = format!(".build-id/{first:02x}/{}.debug", hex::encode(rest));
    debug_dirs.iter().map(|dir| dir.join(&name)).collect()
}

/// What is in `debug_dirs` is there for holdup to read.
fn open(path: &Path, module: &Module, debug_dirs: &[PathBuf]) -> Option<Image> {
    let stays_inside = path.components().all(|part| part != Component::ParentDir);
    let file = match module.mapped_by {
        Some(account) if !(stays_inside && debug_dirs.iter().any(|dir| path.starts_with(dir))) => {
            account.open(path)
        }
        _ => open_regular_file(path),
    };
    Image::map(file.ok()?)
}

fn has_build_id(image: &Image, build_id: &[u8]) -> bool {
    image.elf().is_some_and(|elf| elf.build_id().ok().flatten() == Some(build_id))
}
