//! Results as text for a terminal. It computes nothing that JSON would lack.

pub mod calls;
mod diff;
mod histogram;
mod locks;
mod report;
pub mod sched;
mod script;
mod summary;
mod table;
mod timehist;
mod why;
mod words;

pub use diff::diff;
pub use locks::{LockDetail, locks};
pub use report::{CallGraph, report};
pub use script::script_line;
pub use summary::summary;
pub use timehist::{Columns, TimehistPrinter};
pub use why::why;
pub use words::{caveats, plain};
