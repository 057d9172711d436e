//! Follows each measured request from its arrival to its answer, and divides that time.
//!
//! The sockets say when a request comes and goes. Each thread's `desk` says which request it is
//! working on between two of its reads or writes, and its track says what it did meanwhile.

mod desk;
mod explain;
mod line;
mod lineage;
mod open;
mod shelf;
mod tracker;

pub use self::desk::{Rest, Worker};
pub use self::explain::Tracks;
pub use self::lineage::Lineage;
pub use self::shelf::{Ended, KindBook, KindKey};
pub use self::tracker::Tracker;
