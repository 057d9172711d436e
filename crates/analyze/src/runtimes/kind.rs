//! The types of locks, and of the other things that threads wait on.

use holdup_trace::{KernelLockKind, LockStyle};
use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LockKind {
    Mutex,
    ReadLock,
    WriteLock,
    Semaphore,
    Once,
    Futex,
    Condvar,
    Barrier,
    Join,
    Spinlock,
    RwsemRead,
    RwsemWrite,
    RtMutex,
    PerCpuRead,
    PerCpuWrite,
    Flock,
    PosixLock,
    OpenFileLock,
    Channel,
    Unknown,
}

use LockKind::*;

/// Each kind's name for `--type` and JSON, and in a sentence.
const NAMES: [(LockKind, &str, &str); 20] = [
    (Mutex, "mutex", "Mutex"),
    (ReadLock, "rwlock:R", "Read lock"),
    (WriteLock, "rwlock:W", "Write lock"),
    (Semaphore, "semaphore", "Semaphore"),
    (Once, "once", "One-time initialiser"),
    (Futex, "futex", "Lock"),
    (Condvar, "condvar", "Condition variable"),
    (Barrier, "barrier", "Barrier"),
    (Join, "join", "Join"),
    (Spinlock, "spinlock", "Spinlock"),
    (RwsemRead, "rwsem:R", "Read semaphore"),
    (RwsemWrite, "rwsem:W", "Write semaphore"),
    (RtMutex, "rtmutex", "Real-time mutex"),
    (PerCpuRead, "pcpu-sem:R", "Per-CPU read semaphore"),
    (PerCpuWrite, "pcpu-sem:W", "Per-CPU write semaphore"),
    (Flock, "flock", "File lock"),
    (PosixLock, "posix", "File lock"),
    (OpenFileLock, "ofd", "File lock"),
    (Channel, "channel", "Channel"),
    (Unknown, "unknown", "Lock"),
];

impl LockKind {
    pub fn all() -> impl Iterator<Item = Self> {
        NAMES.iter().map(|(kind, ..)| *kind)
    }

    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    pub fn noun(self) -> &'static str {
        NAMES[self as usize].2
    }

    /// Waiting for it is waiting for something to happen, and no thread holds it.
    pub fn is_event(self) -> bool {
        matches!(self, Condvar | Barrier | Join)
    }

    pub fn is_on_file(self) -> bool {
        matches!(self, Flock | PosixLock | OpenFileLock)
    }

    /// The same for both sides of a read/write lock.
    pub fn family(self) -> Self {
        match self {
            ReadLock => WriteLock,
            RwsemRead => RwsemWrite,
            PerCpuRead => PerCpuWrite,
            other => other,
        }
    }

    pub(crate) fn spins_in_kernel(self) -> bool {
        matches!(self, Spinlock | ReadLock | WriteLock)
    }

    /// Programs use it both as a lock and as a signal.
    pub fn is_ambiguous(self) -> bool {
        matches!(self, Semaphore | Futex | Channel)
    }
}

impl From<KernelLockKind> for LockKind {
    fn from(kind: KernelLockKind) -> Self {
        match kind {
            KernelLockKind::Spinlock => Spinlock,
            KernelLockKind::RwlockRead => ReadLock,
            KernelLockKind::RwlockWrite => WriteLock,
            KernelLockKind::RwsemRead => RwsemRead,
            KernelLockKind::RwsemWrite => RwsemWrite,
            KernelLockKind::Mutex => Mutex,
            KernelLockKind::RtMutex => RtMutex,
            KernelLockKind::PerCpuRead => PerCpuRead,
            KernelLockKind::PerCpuWrite => PerCpuWrite,
            KernelLockKind::Semaphore => Semaphore,
            KernelLockKind::Unknown => Unknown,
        }
    }
}

impl From<LockStyle> for LockKind {
    fn from(style: LockStyle) -> Self {
        match style {
            LockStyle::Flock => Flock,
            LockStyle::Posix => PosixLock,
            LockStyle::OpenFile => OpenFileLock,
        }
    }
}

impl Serialize for LockKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_are_in_the_order_of_the_kinds() {
        assert!(LockKind::all().enumerate().all(|(index, kind)| kind as usize == index));
    }
}
