//! Who waited for which lock, and who held it meanwhile.
//!
//! The `tracker` joins futex sleeps into waits, and `blame` charges them to releases. At the end
//! `classes` groups and names the futexes, and `report` sums each group up.

mod blame;
mod classes;
mod instance;
mod kind;
mod query;
mod report;
mod results;
#[cfg(test)]
mod tests;
mod tracker;

pub(crate) use classes::variable_name;
pub use kind::LockKind;
pub use query::{Query, SortKey};
pub use results::{
    Activity, Holder, HoldingSpot, Lock, LockThread, Locks, Space, State, WaitTimes, Waiter,
    WaitingSpot,
};
pub use tracker::LockTracker;

pub use crate::sites::Spot;
