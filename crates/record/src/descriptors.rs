//! The limit on open files. Each CPU takes three descriptors, and each mapped file one.

use std::sync::OnceLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

static GIVEN: OnceLock<(u64, u64)> = OnceLock::new();

pub fn allow_many() {
    if let Ok(limits @ (_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = GIVEN.set(limits);
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
}

/// For a command, between fork and exec. A program that uses `select` relies on the usual limit.
pub fn restore() -> nix::Result<()> {
    GIVEN.get().map_or(Ok(()), |&(usual, most)| setrlimit(Resource::RLIMIT_NOFILE, usual, most))
}
