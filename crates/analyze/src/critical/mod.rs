//! A command's critical path: the stretches of its threads' lives that its end had to wait for.
//!
//! From the end, the path leads back along a thread, and over to the waker wherever another
//! thread ended a wait. The `walker` finds it forwards: each thread has the `trail` that has led
//! to it, and takes over its waker's. `savings` replays the same with one process left out.

mod savings;
mod trail;
mod walker;

pub use savings::Saving;
pub use trail::{Cost, Doing, Mark};
pub use walker::{Walk, Walker};
