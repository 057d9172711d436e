//! What a file, a pipe or a socket is called, alone and with its like.

use std::collections::BTreeSet;

use holdup_trace::{FileLock, FileName, Protocol, Resource, Socket};

use crate::figures::units::counted;

/// The last byte of a lock that reaches to the end of its file, however that grows.
const LAST_BYTE: u64 = i64::MAX as u64;

pub fn file_name(file: &FileName) -> String {
    format!("{}{}", file.path, if file.deleted { " (deleted)" } else { "" })
}

pub fn folder(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |it| it.0)
}

/// With its bytes, unless it has all.
pub fn lock_name(lock: &FileLock) -> String {
    file_name(&lock.file)
        + &match lock.range {
            None | Some((0, LAST_BYTE)) => String::new(),
            Some((first, LAST_BYTE)) => format!(" from byte {first}"),
            Some((first, last)) if first == last => format!(" byte {first}"),
            Some((first, last)) => format!(" bytes {first} to {last}"),
        }
}

pub fn resource_name(resource: &Resource) -> String {
    match resource {
        Resource::File(file) | Resource::Pipe(_, Some(file)) => file_name(file),
        Resource::InFolder(folder) => format!("{folder}/*"),
        Resource::Lock(lock) => lock_name(lock),
        Resource::Pipe(inode, None) => format!("pipe:[{inode}]"),
        Resource::Socket(socket) => socket_name(socket),
        Resource::Object(it) => it.class.clone(),
    }
}

fn socket_name(Socket { protocol, local, peer, accepted }: &Socket) -> String {
    let name = match (peer, local) {
        (Some(peer), Some(local)) => format!("{peer}, a client of {local}"),
        (Some(peer), None) => peer.clone(),
        (None, Some(local)) if *accepted => format!("a client of {local}"),
        (None, Some(local)) => format!("anyone at {local}"),
        (None, None) => "a nameless socket".into(),
    };
    if *protocol == Protocol::Udp { name + " (UDP)" } else { name }
}

/// "1,000 clients of 127.0.0.1:80", "214 files in /tmp/sort", "3 peers".
pub fn group_name(all: &[&Resource]) -> String {
    let homes: BTreeSet<_> = all.iter().map(|it| home(it)).collect();
    let noun = homes.first().map_or("object", |it| it.0);
    let is_open = all.iter().any(|it| {
        matches!(
            it,
            Resource::InFolder(_) | Resource::Socket(Socket { peer: None, accepted: true, .. })
        )
    });
    let many =
        |noun| format!("{}{}", if is_open { "over " } else { "" }, counted(all.len() as u64, noun));
    match homes.first().filter(|_| homes.len() == 1) {
        Some((_, Some((word, home)))) => format!("{} {word} {home}", many(noun)),
        _ if homes.iter().all(|it| it.0 == noun) => many(noun),
        _ => many("object"),
    }
}

/// What it is, and the folder or the listener that it has in common with its like.
fn home(resource: &Resource) -> (&'static str, Option<(&'static str, &str)>) {
    match resource {
        Resource::File(file) | Resource::Lock(FileLock { file, .. }) => {
            ("file", Some(("in", folder(&file.path))).filter(|it| !it.1.is_empty()))
        }
        Resource::InFolder(folder) => ("file", Some(("in", folder))),
        Resource::Pipe(..) => ("pipe", None),
        Resource::Socket(Socket { accepted: true, local, .. }) => {
            ("client", local.as_deref().map(|it| ("of", it)))
        }
        Resource::Socket(_) => ("peer", None),
        Resource::Object(_) => ("lock", None),
    }
}
