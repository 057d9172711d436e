//! The library, in a file that the command and its descendants can load.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::TableReceiver;

const NAME: &str = "libholdup-hold.so";
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libholdup-hold.so"));

/// The file is removed when this is dropped.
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
    pub fn environment(&self) -> [(&'static str, OsString); 2] {
        let mut libraries = std::env::var_os("LD_PRELOAD").unwrap_or_default();
        libraries.push(if libraries.is_empty() { "" } else { ":" });
        libraries.push(self.folder.path().join(NAME));
        [("LD_PRELOAD", libraries), ("HOLDUP_HOLD", self.socket_name.clone().into())]
    }
}
