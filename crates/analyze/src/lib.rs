//! From a stream of events to answers. It does no I/O, and its memory grows with threads, stacks
//! and locks, not with events.
//!
//! The [`Timeline`] joins switches and wakeups into [`Absence`]s from the CPU. Each analysis is an
//! [`Observer`] of those, and ends in plain values that text and JSON both show.

mod absence;
pub mod alarm;
pub mod breakdown;
pub mod calls;
mod causes;
pub mod diff;
mod distribution;
mod findings;
mod habits;
pub mod locks;
mod observer;
mod pool;
mod quality;
pub mod report;
pub mod sched;
mod scope;
pub mod script;
mod sites;
pub mod sketch;
#[cfg(test)]
mod story;
pub mod summary;
mod tally;
mod tasks;
mod threads;
mod timeline;
pub mod units;
pub mod waits;
pub mod why;

pub use absence::{Absence, Ending, Exit, Run, Wake};
pub use causes::{Cause, Causes};
pub use distribution::Bucket;
pub use findings::{Finding, FindingKind, Pattern};
pub use observer::Observer;
pub use quality::Quality;
pub use scope::{Scope, ThreadFilter};
pub use sites::bare;
pub use tasks::Task;
pub use threads::{Idle, ThreadTotals};
pub use timeline::Timeline;
