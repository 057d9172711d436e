//! What a finished pass says: locks, chains, deadlocks, threads and roles, each with its names.

mod base;
mod chain;
mod chains;
mod deadlocks;
mod delays;
mod holders;
mod lock;
mod locks;
mod parts;
mod role;
mod roles;
mod sentence;
mod threads;

pub use base::Model;
pub use chain::{Chain, Deadlock, Root, Stall, Step, Stuck};
pub(crate) use delays::{Delay, Source};
pub use lock::{
    Activity, Holder, HoldingSpot, Lock, LockThread, Space, WaitTimes, Waiter, WaitingSpot,
};
pub use role::{Doubt, Gain, Object, ObjectKind, Part, Role, SlowTurn};
pub(crate) use sentence::deed;
pub use threads::{Busy, Idle, ThreadTotals};
