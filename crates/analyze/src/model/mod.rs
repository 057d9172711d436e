//! What a finished pass says: locks, chains, deadlocks and threads, each with its names.

mod base;
mod chain;
mod chains;
mod deadlocks;
mod holders;
mod lock;
mod locks;
mod sentence;
mod threads;

pub use base::Model;
pub use chain::{Chain, Deadlock, Root, Stall, Step, Stuck};
pub use lock::{
    Activity, Holder, HoldingSpot, Lock, LockThread, Space, WaitTimes, Waiter, WaitingSpot,
};
pub use threads::{Busy, Idle, ThreadTotals};
