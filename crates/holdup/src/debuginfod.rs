//! Debug files from the servers in `DEBUGINFOD_URLS`. elfutils' own client does the fetching, so its
//! settings hold and its cache is shared with gdb.

use std::cell::Cell;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use holdup_stacks::Fetch;
use nix::sys::signal::SigSet;

use crate::say;

const CLIENT: &str = "debuginfod-find";

/// `None` unless the user has named a server. After one failure it asks no more.
pub fn client() -> Option<Fetch> {
    std::env::var_os("DEBUGINFOD_URLS").filter(|it| !it.as_bytes().trim_ascii().is_empty())?;
    let (has_begun, has_failed) = (Cell::new(false), Cell::new(false));
    Some(Box::new(move |build_id| {
        if !has_begun.replace(true) {
            say("asking DEBUGINFOD_URLS for names; Ctrl-C skips that");
        }
        let found = (!has_failed.get()).then(|| find(build_id))?;
        found.unwrap_or_else(|cause| {
            has_failed.set(true);
            say(format_args!(
                "no names from DEBUGINFOD_URLS: {cause}. `holdup symbolize` tries again"
            ));
            None
        })
    }))
}

/// `None` if no server has it.
fn find(build_id: &[u8]) -> Result<Option<PathBuf>, String> {
    let mut command = Command::new(CLIENT);
    command.args(["debuginfo", &hex::encode(build_id)]).env("LC_ALL", "C");
    // SAFETY: this makes one system call. It lets Ctrl-C through, which a recorder has blocked.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
    let output = command.output().map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            format!("that takes {CLIENT}, which is in Debian's package debuginfod")
        }
        _ => format!("cannot run {CLIENT}: {error}"),
    })?;
    if output.status.success() {
        return Ok(Some(OsStr::from_bytes(output.stdout.trim_ascii_end()).into()));
    }
    match String::from_utf8_lossy(&output.stderr).lines().last() {
        Some(words) if words.ends_with("No such file or directory") => Ok(None),
        words => Err(words.unwrap_or("it was interrupted").into()),
    }
}
