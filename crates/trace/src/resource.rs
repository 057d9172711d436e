//! The files, pipes, sockets and file locks that threads sleep on, and the events about them.
//!
//! The order of fields and variants is the file format: see `record.rs` before changing one.

use serde::{Deserialize, Serialize};

use crate::{Place, ResourceId, ThreadId};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Resource {
    File(FileName),
    /// Any of the files in this folder, which were too many to tell apart.
    InFolder(String),
    Lock(FileLock),
    /// With its inode, and its name if it is a FIFO.
    Pipe(u64, Option<FileName>),
    Socket(Socket),
    Object(LockObject),
}

/// A lock of Java's, whose waiters each sleep on a futex of their own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LockObject {
    pub pid: u32,
    /// Of a monitor, that is not the object's. Any other changes as the collector moves it.
    pub address: u64,
    pub class: String,
}

/// As the thread saw it when it fell asleep.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileName {
    /// It starts with `…` if it does not reach the thread's root.
    pub path: String,
    pub deleted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileLock {
    pub file: FileName,
    /// Its device and inode, since one path can be several files.
    pub identity: (u32, u64),
    pub style: LockStyle,
    /// The first and the last byte, if it has a range and that is known.
    pub range: Option<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LockStyle {
    Flock,
    Posix,
    OpenFile,
}

/// An address is `127.0.0.1:80`, `[::1]:80`, a path, or `@` and an abstract name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Socket {
    pub protocol: Protocol,
    /// `None` for the end that has connected: all its connections to one peer are one resource.
    pub local: Option<String>,
    /// `None` for a listener, a nameless peer, or one of too many to tell apart.
    pub peer: Option<String>,
    /// The peer has connected to it.
    pub accepted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Protocol {
    Tcp,
    Udp,
    Unix,
    /// Any other of the Internet's.
    Ip,
}

impl Resource {
    pub(crate) fn text_bytes(&self) -> usize {
        match self {
            Self::File(file) | Self::Lock(FileLock { file, .. }) => file.path.len(),
            Self::InFolder(folder) => folder.len(),
            Self::Object(it) => it.class.len(),
            Self::Pipe(_, name) => name.as_ref().map_or(0, |it| it.path.len()),
            Self::Socket(it) => it.local.iter().chain(&it.peer).map(String::len).sum(),
        }
    }
}

/// Of a file lock that a thread has asked for without blocking, and has been refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileLocking {
    pub thread: ThreadId,
    pub lock: ResourceId,
    pub act: LockAct,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum LockAct {
    /// With the first thread of the process that took the lock in the way, if that is known.
    Refused(Option<ThreadId>),
    /// The same, but that lock was gone a moment later.
    Missed,
    /// By the thread that was refused.
    Taken,
    /// By the thread that was in the way.
    Freed(Place),
}

/// TCP has held a sleeper up for the first `ns` of its sleep, which ends now.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TcpDelay {
    pub thread: ThreadId,
    pub reason: TcpReason,
    pub ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TcpReason {
    /// Its socket kept a small write back until the peer's delayed ACK.
    OwnNagle,
    /// Data came in answer to its socket's own delayed ACK.
    PeersNagle,
    Retransmission,
}

/// Who could end a long sleep: those with the other end of its pipe or socket, those who hold its
/// file lock, or its children.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OtherEnds {
    pub waiter: ThreadId,
    /// The first thread of each: the waiter's own if it is among them, and the rest by pid.
    pub processes: Vec<ThreadId>,
    /// Nobody else can end it, and no timeout will.
    pub is_sure: bool,
}
