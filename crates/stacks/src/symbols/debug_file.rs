//! Finds separate debug files where gdb would, and takes only those that match.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use gimli::Reader;
use nix::fcntl::OFlag;
use object::Object;

use crate::image::Image;
use crate::{Module, open_regular_file};

/// Where distributions put debug files.
pub const DEBUG_DIR: &str = "/usr/lib/debug";

/// Gets the debug file of a build id from elsewhere, and says where it has put it.
pub type Fetch = Box<dyn Fn(&[u8]) -> Option<PathBuf>>;

#[derive(Default)]
pub struct DebugFiles {
    /// What is in these is there for holdup to read.
    pub dirs: Vec<PathBuf>,
    /// It can be slow, so no recording has it.
    pub fetch: Option<Fetch>,
}

impl DebugFiles {
    /// The file with what was stripped from a module.
    pub(crate) fn separate(&self, module: &Module, image: &Image) -> Option<(PathBuf, Image)> {
        let elf = image.elf().filter(|it| !it.has_debug_symbols())?;
        let mut candidates = self.by_build_id(&module.build_id, module);
        let link = elf.gnu_debuglink().ok().flatten();
        if let Some((name, _)) = link
            && let Some(name) = Path::new(OsStr::from_bytes(name)).file_name()
            && let Some(folder) = module.path.parent()
        {
            candidates.extend([folder.join(name), folder.join(".debug").join(name)]);
            let below_root = folder.strip_prefix("/").unwrap_or(folder);
            candidates.extend(self.folders(module).map(|dir| dir.join(below_root).join(name)));
        }
        let matches = |found: &Image| match link {
            Some((_, crc)) if module.build_id.is_empty() => crc32fast::hash(found.bytes()) == crc,
            _ => has_build_id(found, &module.build_id),
        };
        candidates.retain(|path| *path != module.path);
        let local = self.all(candidates, module).find(|it| matches(&it.1));
        local.or_else(|| self.fetched(&module.build_id))
    }

    /// The file of shared DWARF that `dwz` made for the debug file at `path`.
    pub(crate) fn shared(&self, module: &Module, image: &Image, path: &Path) -> Option<Image> {
        let older = image.elf()?.gnu_debugaltlink().ok()?;
        let (name, id) =
            older.map(|it| (it.0.into(), it.1.into())).or_else(|| supplement(image))?;
        let name = Path::new(OsStr::from_bytes(&name));
        let mut candidates = self.by_build_id(&id, module);
        candidates.push(path.parent()?.join(name));
        let moved = name.strip_prefix(DEBUG_DIR).into_iter();
        candidates.extend(moved.flat_map(|rest| self.dirs.iter().map(move |it| it.join(rest))));
        let matches =
            |it: &Image| has_build_id(it, &id) || supplement(it).is_some_and(|it| it.1 == id);
        let local = self.all(candidates, module).find(|it| matches(&it.1));
        Some(local.or_else(|| self.fetched(&id))?.1)
    }

    /// The files that may be the one at `path`, which `-gsplit-dwarf` made for a module.
    pub(crate) fn split(&self, module: &Module, path: &Path) -> impl Iterator<Item = Image> {
        let folders = module.path.parent().into_iter().chain(self.dirs.iter().map(|it| &**it));
        let moved = folders.filter_map(|it| Some(it.join(path.file_name()?)));
        self.all([path.into()].into_iter().chain(moved).collect(), module).map(|it| it.1)
    }

    pub(crate) fn fetched(&self, build_id: &[u8]) -> Option<(PathBuf, Image)> {
        let path = self.fetch.as_ref().filter(|_| !build_id.is_empty())?(build_id)?;
        let image = Image::map(open_regular_file(&path).ok()?)?;
        has_build_id(&image, build_id).then_some((path, image))
    }

    fn folders(&self, module: &Module) -> impl Iterator<Item = &Path> {
        self.dirs.iter().map(|it| &**it).chain(module.root.as_ref().map(|_| Path::new(DEBUG_DIR)))
    }

    fn by_build_id(&self, build_id: &[u8], module: &Module) -> Vec<PathBuf> {
        let name = build_id_path(build_id);
        self.folders(module).filter_map(|dir| Some(dir.join(name.as_ref()?))).collect()
    }

    /// What the paths lead to in the module's container, and outside it.
    fn all(&self, paths: Vec<PathBuf>, module: &Module) -> impl Iterator<Item = (PathBuf, Image)> {
        paths.into_iter().flat_map(move |path| {
            let container = module.mapped_by.zip(module.root.as_ref());
            let inside =
                container.map(|(account, root)| account.open_below(root, &path, OFlag::empty()));
            let is_offered = path.components().all(|part| part != Component::ParentDir)
                && self.dirs.iter().any(|dir| path.starts_with(dir));
            let outside = match module.mapped_by {
                Some(account) if !is_offered => account.open(&path),
                _ => open_regular_file(&path),
            };
            let files = inside.into_iter().chain([outside]);
            files.filter_map(move |file| Some((path.clone(), Image::map(file.ok()?)?)))
        })
    }
}

/// Below a folder of debug files.
pub(crate) fn build_id_path(build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    Some(format!(".build-id/{first:02x}/{}.debug", hex::encode(rest)).into())
}

/// DWARF 5's link to a shared file: its name and its checksum. That file has the checksum too.
fn supplement(image: &Image) -> Option<(Vec<u8>, Vec<u8>)> {
    let (_, mut section) = image.section(".debug_sup")?;
    // A version, and which of the two files this is.
    section.skip(3).ok()?;
    let name = section.read_null_terminated_slice().ok()?;
    let length = section.read_uleb128().ok().filter(|&it| it > 0)?;
    Some((name.to_vec(), section.split(length.try_into().ok()?).ok()?.to_vec()))
}

fn has_build_id(image: &Image, build_id: &[u8]) -> bool {
    image.elf().is_some_and(|elf| elf.build_id().ok().flatten() == Some(build_id))
}
