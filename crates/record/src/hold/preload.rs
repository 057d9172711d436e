//! The library, in a file that the command and its descendants can load.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, ensure};
use procfs::process::Process;
use tempfile::TempDir;

use super::TableReceiver;

const NAME: &str = "libholdup-hold.so";
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libholdup-hold.so"));

/// AddressSanitizer ends a program in which its own library is not the first.
const SANITIZER_OPTION: &str = "verify_asan_link_order=0";

/// The file is removed when this is dropped, unless a process would miss it.
pub struct Preload {
    folder: TempDir,
    socket_name: String,
}

impl Preload {
    pub fn prepare() -> Result<(Self, TableReceiver)> {
        let write = || {
            let folder = TempDir::with_prefix("holdup-")?;
            fs::write(folder.path().join(NAME), LIBRARY)?;
            // A server's workers run as other users.
            for path in [folder.path(), &folder.path().join(NAME)] {
                fs::set_permissions(path, Permissions::from_mode(0o755))?;
            }
            std::io::Result::Ok(folder)
        };
        let folder = write()
            .context("cannot write the library for --hold: set TMPDIR to a writable folder")?;
        ensure!(
            !folder.path().to_string_lossy().contains([' ', ':']),
            "--hold needs a TMPDIR without spaces and colons, which LD_PRELOAD takes for separators"
        );
        let socket_name =
            folder.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let receiver =
            TableReceiver::listen(&socket_name).context("cannot open a socket for --hold")?;
        Ok((Self { folder, socket_name }, receiver))
    }

    /// It goes after the user's own libraries, some of which insist on being first.
    pub fn environment(&self) -> [(&'static str, OsString); 3] {
        let extended = |variable, more: &OsStr| {
            let mut list = std::env::var_os(variable).unwrap_or_default();
            list.push(if list.is_empty() { "" } else { ":" });
            list.push(more);
            (variable, list)
        };
        [
            extended("LD_PRELOAD", self.folder.path().join(NAME).as_os_str()),
            extended("ASAN_OPTIONS", SANITIZER_OPTION.as_ref()),
            ("HOLDUP_HOLD", self.socket_name.clone().into()),
        ]
    }

    /// A static program has it only in its environment, and a server may have written over that.
    fn is_in_use(&self) -> procfs::ProcResult<bool> {
        let born = Process::myself()?.stat()?.starttime;
        let library = self.folder.path().join(NAME);
        let names_it = |pid: i32, file: &str| {
            let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
            String::from_utf8_lossy(&bytes).contains(&*library.to_string_lossy())
        };
        let all = procfs::process::all_processes()?.filter_map(|it| it.ok()?.stat().ok());
        let mut younger = all.filter(|it| it.starttime >= born);
        Ok(younger.any(|it| names_it(it.pid, "environ") || names_it(it.pid, "maps")))
    }
}

impl Drop for Preload {
    /// Without the file, the loader would complain in every program that a daemon starts.
    fn drop(&mut self) {
        let is_in_use = self.is_in_use().unwrap_or(true);
        self.folder.disable_cleanup(is_in_use);
    }
}
