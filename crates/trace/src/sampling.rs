//! What a recording with a budget says in place of the short waits that it leaves out.

use serde::{Deserialize, Serialize};

use crate::ThreadId;

/// How the waits that end from now on are recorded.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    /// How many a short one stands for. With 0, most are left out, and the rest do not count.
    pub weight: u32,
    /// A sleep or a wait for a CPU that lasts this long is always there, and stands for itself.
    pub long_ns: u64,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { weight: 1, long_ns: 0 }
    }
}

/// A stretch in which a thread's switches were only added up. It ends with the thread on a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub thread: ThreadId,
    pub span_ns: u64,
    pub voluntary: u32,
    pub involuntary: u32,
    pub blocked_ns: u64,
    pub runnable_ns: u64,
}

impl Gap {
    pub fn switches(&self) -> u64 {
        u64::from(self.voluntary) + u64::from(self.involuntary)
    }

    /// On a CPU or waiting for one.
    pub fn ready_ns(&self) -> u64 {
        self.span_ns.saturating_sub(self.blocked_ns)
    }

    pub fn running_ns(&self) -> u64 {
        self.ready_ns().saturating_sub(self.runnable_ns)
    }
}
