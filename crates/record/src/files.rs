//! Opens the files that recorded processes map, each once, and makes sure they are the right ones.
//!
//! A process is reached through one of its threads, since its leader may have exited.

use std::collections::hash_map::Entry;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use holdup_linux::{status, status_field};
use holdup_stacks::{Account, JitMap, Module, Order, Orders, open_regular_file};
use rustc_hash::FxHashMap;

use crate::sideband::{FileKey, Region};

const VDSO: &str = "[vdso]";

#[derive(Default)]
pub struct Files {
    modules: FxHashMap<(FileKey, PathBuf), Arc<Module>>,
    /// By whether it is the one for 32-bit programs.
    vdsos: FxHashMap<bool, Arc<Module>>,
}

impl Files {
    /// The module behind a region; `None` if no file is.
    pub fn module(
        &mut self,
        (tid, account): (u32, Account),
        region: &Region,
        orders: &mut Orders,
    ) -> Option<Arc<Module>> {
        if region.path == Path::new(VDSO) {
            return self.vdso(tid, region, orders);
        }
        if matches!(region.file, FileKey::Inode { number: 0, .. }) {
            return None;
        }
        let key = (region.file.clone(), region.path.clone());
        if let Some(module) = self.modules.get(&key).filter(|module| module.is_readable()) {
            return Some(module.clone());
        }
        let id = orders.new_module_id();
        let path = region.path.as_os_str().as_bytes();
        let path = Path::new(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)));
        let account = present_account(tid).unwrap_or(account);
        let opened = candidates(tid, region).iter().enumerate().find_map(|(rank, candidate)| {
            // The first is the mapping itself. The others are names, which can lead anywhere by now.
            let file =
                if rank == 0 { open_regular_file(candidate) } else { account.open(candidate) }
                    .ok()?;
            let inode = file.metadata().ok()?.ino();
            let mut module = Module::from_file(id, path.into(), Some(file));
            module.mapped_by = Some(account);
            let matches = match &region.file {
                FileKey::BuildId(build_id) => module.build_id == *build_id,
                // An overlay file system can give one file two numbers.
                FileKey::Inode { number, .. } => {
                    inode == *number
                        || rank == 0 && fs::read_link(candidate).is_ok_and(|it| it == region.path)
                }
            };
            matches.then_some(module)
        });
        let module =
            announce(opened.unwrap_or_else(|| Module::from_file(id, path.into(), None)), orders);
        self.modules.insert(key, module.clone());
        Some(module)
    }

    /// The kernel maps the same vDSO into every process of one width.
    fn vdso(&mut self, tid: u32, region: &Region, orders: &mut Orders) -> Option<Arc<Module>> {
        let is_32_bit = region.range.end <= 1 << 32;
        if let Entry::Vacant(slot) = self.vdsos.entry(is_32_bit) {
            let own = || {
                current_regions(std::process::id())
                    .into_iter()
                    .find(|it| it.path == Path::new(VDSO))
            };
            let (tid, range) = if is_32_bit {
                (tid, region.range.clone())
            } else {
                (std::process::id(), own()?.range)
            };
            let mut bytes = vec![0; (range.end - range.start) as usize];
            File::open(format!("/proc/{tid}/mem"))
                .ok()?
                .read_exact_at(&mut bytes, range.start)
                .ok()?;
            let module = Module::from_bytes(orders.new_module_id(), VDSO.into(), bytes);
            slot.insert(announce(module, orders));
        }
        self.vdsos.get(&is_32_bit).cloned()
    }
}

/// What stands for all code in a process that no file backs; `None` if the process is gone.
pub fn jit_module(tid: u32, orders: &mut Orders) -> Option<Arc<Module>> {
    let status = status(tid)?;
    let root = File::open(format!("/proc/{tid}/root")).ok()?;
    let map = JitMap { root, pid: last_number(&status, "NStgid")?, owner: account_of(&status)? };
    Some(announce(Module::for_jit(orders.new_module_id(), map), orders))
}

fn last_number(status: &str, field: &str) -> Option<u32> {
    status_field(status, field)?.rsplit('\t').next()?.parse().ok()
}

/// `None` if the thread is gone.
pub fn present_account(tid: u32) -> Option<Account> {
    account_of(&status(tid)?)
}

fn account_of(status: &str) -> Option<Account> {
    Some(Account { uid: last_number(status, "Uid")?, gid: last_number(status, "Gid")? })
}

fn announce(module: Module, orders: &mut Orders) -> Arc<Module> {
    let module = Arc::new(module);
    orders.push(Order::Module(module.clone()));
    module
}

/// The mapping itself reaches even a deleted file, but only while the process lives.
fn candidates(tid: u32, region: &Region) -> [PathBuf; 3] {
    let below_root = region.path.strip_prefix("/").unwrap_or(&region.path);
    [
        format!("/proc/{tid}/map_files/{:x}-{:x}", region.range.start, region.range.end).into(),
        Path::new(&format!("/proc/{tid}/root")).join(below_root),
        region.path.clone(),
    ]
}

/// A process's executable regions as they are now; none if it is gone.
pub fn current_regions(tid: u32) -> Vec<Region> {
    regions(tid, 'x').unwrap_or_default()
}

/// `None` if the process is gone.
pub fn shared_regions(tid: u32) -> Option<Vec<Region>> {
    regions(tid, 's')
}

fn regions(tid: u32, permission: char) -> Option<Vec<Region>> {
    let maps = fs::read(format!("/proc/{tid}/maps")).ok().filter(|maps| !maps.is_empty())?;
    Some(maps.split(|&byte| byte == b'\n').filter_map(|line| region(line, permission)).collect())
}

/// Reads a line of `/proc/PID/maps`. Its path is any bytes, which the `procfs` crate cannot take.
fn region(line: &[u8], permission: char) -> Option<Region> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let (range, permissions, offset, device, inode) = (text()?, text()?, text()?, text()?, text()?);
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
    let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start());
    (permissions.contains(permission) && path != "[vsyscall]").then_some(Region {
        range: hex(start)?..hex(end)?,
        file_offset: hex(offset)?,
        file: FileKey::Inode {
            device: (hex(major)? as u32, hex(minor)? as u32),
            number: inode.parse().ok()?,
        },
        path: path.into(),
    })
}
