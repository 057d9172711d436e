//! The programs that time the kernel's sleeping locks. They are loaded only for `--hold`.

use anyhow::Result;
use libbpf_rs::skel::{OpenSkel, Skel};
use libbpf_rs::{Link, MapCore, MapFlags};

use super::message::parse;
use super::skeleton::types::{hold_totals, kernel_lock};
use super::skeleton::{OpenRecorderSkel, RecorderSkel};

const PREFIX: &[u8] = b"hold_";
/// A read/write semaphore takes two.
const MAX_LOCKS: u32 = 1 << 17;

pub(super) fn configure(open: &mut OpenRecorderSkel, wanted: bool) -> Result<()> {
    open.maps.lock_totals.set_max_entries(if wanted { MAX_LOCKS } else { 1 })?;
    for mut program in open.open_object_mut().progs_mut() {
        if program.name().as_encoded_bytes().starts_with(PREFIX) {
            program.set_autoload(wanted);
        }
    }
    Ok(())
}

pub(super) fn attach(skeleton: &RecorderSkel) -> Result<Vec<Link>> {
    let mut programs: Vec<_> = skeleton
        .object()
        .progs_mut()
        .filter(|it| it.name().as_encoded_bytes().starts_with(PREFIX))
        .collect();
    // Releases first, so that no hold begins whose end cannot be seen.
    programs.sort_by_key(|it| !it.section().as_encoded_bytes().starts_with(b"fentry"));
    Ok(programs.iter().map(|program| program.attach()).collect::<Result<_, _>>()?)
}

pub(super) fn totals(skeleton: &RecorderSkel) -> Vec<(kernel_lock, hold_totals)> {
    let map = &skeleton.maps.lock_totals;
    let read =
        |key: Vec<u8>| Some((parse(&key)?.0, parse(&map.lookup(&key, MapFlags::ANY).ok()??)?.0));
    map.keys().filter_map(read).collect()
}
