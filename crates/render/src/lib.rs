//! Results as text for a terminal. It computes nothing that JSON would lack.

mod locks;
mod script;
mod summary;
mod table;
mod words;

pub use locks::{LockDetail, locks};
pub use script::script_line;
pub use summary::summary;
pub use words::{caveats, plain};
