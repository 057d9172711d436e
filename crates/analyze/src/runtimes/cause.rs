//! Why a thread left its CPU, in plain words.

use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    Preempted,
    Yielded,
    Lock,
    Condition,
    Sleep,
    Poll,
    Pipe,
    Socket,
    Disk,
    PageFault,
    Child,
    Signal,
    /// By `SIGSTOP`, a debugger or the freezer.
    Stopped,
    Terminal,
    /// A kernel thread has nothing to do.
    NoWork,
    Exit,
    /// The idle task gave way.
    Idle,
    Other,
}

use Cause::*;

impl Cause {
    /// The thread has work, and is kept from it.
    pub fn is_harmful(self) -> bool {
        matches!(self, Preempted | Yielded | Lock | Disk | PageFault | Stopped)
    }

    pub fn name(self) -> &'static str {
        match self {
            Preempted => "preempted",
            Yielded => "yielded",
            Lock => "lock",
            Condition => "condition",
            Sleep => "sleep",
            Poll => "poll",
            Pipe => "pipe",
            Socket => "socket",
            Disk => "disk",
            PageFault => "page fault",
            Child => "child",
            Signal => "signal",
            Stopped => "stopped",
            Terminal => "terminal",
            NoWork => "no work",
            Exit => "exit",
            Idle => "idle",
            Other => "other",
        }
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
