//! The recorder: BPF hooks in the scheduler, and the threads that turn their messages into a trace.
//!
//! `session` runs the loop. On each round the `collector` drains the `probe`'s rings and the
//! `sideband`, merges them by time and makes events, while the `scribe` names frames and writes.

mod collector;
mod command;
pub mod doctor;
mod files;
mod futex;
mod output;
mod probe;
mod scribe;
mod session;
mod sideband;
mod stacks;
mod tasks;

pub use command::{Command, StartError};
pub use session::{Finished, Notice, Options, Session};
pub use stacks::{StackCounts, StackStats};
