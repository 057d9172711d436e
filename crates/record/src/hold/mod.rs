//! `--hold` for a command's pthread locks.
//!
//! The command gets a `preload`ed library, which counts in a table in each process and sends that
//! to the `receiver`. When a process has ended, `totals` turns its table into events.

mod preload;
mod receiver;
mod totals;

pub use preload::Preload;
pub use receiver::TableReceiver;
pub use totals::TotalsReader;

pub const NOT_LAUNCHED: &str = "--hold cannot count the locks of a program that is already running: start it with `holdup --hold -- COMMAND`.";

pub fn untimed(holds: u64) -> Option<String> {
    (holds > 0).then(|| format!("--hold found no room to time {holds} holds of kernel locks."))
}
