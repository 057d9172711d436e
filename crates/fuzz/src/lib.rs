//! One function for each parser that holdup wrote. It takes any bytes, and must come back.
//!
//! `scripts/fuzz` runs them. What it has found is in `found/`, and the test here replays that.

mod files;
mod runtimes;

pub use files::{ftrace_page, perf_data, trace};
pub use runtimes::Subject;
