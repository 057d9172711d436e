//! Who waited for which lock, and who held it meanwhile.
//!
//! The `tracker` joins futex sleeps into waits for a `primitive`, and `blame` charges them to
//! releases. `spinning` adds what samples show, and `kernel` the kernel's own locks. At the end
//! `classes` groups the locks, `identity` names them, `class` sums each group up, and `report` lists them.

mod activity;
mod blame;
mod class;
mod classes;
mod figures;
mod identity;
mod instance;
mod kernel;
mod kind;
mod primitive;
mod query;
mod report;
mod results;
mod runtimes;
mod spinning;
#[cfg(test)]
mod tests;
mod tracker;

pub(crate) use blame::Doing;
pub(crate) use identity::variable_name;
pub(crate) use instance::Site;
pub use kind::LockKind;
pub(crate) use primitive::Primitives;
pub use query::{Query, SortKey};
pub(crate) use results::Contended;
pub(crate) use results::Named;
pub use results::{
    Activity, Holder, HoldingSpot, Lock, LockThread, Locks, Space, State, WaitTimes, Waiter,
    WaitingSpot,
};
pub use runtimes::Unseen;
pub use tracker::LockTracker;
pub(crate) use tracker::{Release, Sleep};

pub use crate::sites::Spot;
