//! Results as text for a terminal. It computes nothing that JSON would lack.

mod histogram;
mod locks;
mod report;
pub mod sched;
mod script;
mod summary;
mod table;
mod timehist;
mod words;

pub use locks::{LockDetail, locks};
pub use report::{CallGraph, report};
pub use script::script_line;
pub use summary::summary;
pub use timehist::{Columns, TimehistPrinter};
pub use words::{caveats, plain};
