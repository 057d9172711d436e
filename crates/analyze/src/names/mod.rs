//! Gives each lock its one name, and each stack its one spot. Both hold whatever the scope.
//!
//! `member` describes each lock, `identity` finds its variable, `classes` groups those that a
//! programmer knows as one, and `spots` looks through the functions that only wrap a lock.

mod classes;
mod identity;
mod member;
mod naming;
mod spots;

pub use identity::variable_name;
pub use member::{Member, each_lock};
pub use naming::{Class, Naming};
