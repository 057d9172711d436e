//! Follows each wait to its root cause.
//!
//! Every thread has a `track` of what it did lately, and every lock one of what its holders did.
//! Each entry is a chain of `nodes` that already leads to a root. When a wait ends, the `follower`
//! copies the entries that it spans from the lock's track or the waker's, puts the waiter's own step
//! in front, and adds them to the waiter's track. So chains grow a step at a time, nothing is
//! searched, and cycles cannot arise. `hangs` deals with the waits that never end, and `report`
//! merges and names the chains.

mod blame;
mod follower;
mod hangs;
mod holding;
mod nodes;
mod report;
mod results;
mod sentence;
mod settle;
mod stalls;
#[cfg(test)]
mod tests;
mod track;

pub use blame::Blame;
pub use follower::Follower;
pub use results::{Chain, Deadlock, DeadlockKind, Root, Stall, Step, Stuck, Why};
