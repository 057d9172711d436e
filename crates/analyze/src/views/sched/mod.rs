//! The scheduler's view, with the meanings that `perf sched` gives its columns.
//!
//! These work from the events, as perf does, and hand each row on as it is made.

mod latency;
mod map;
mod run_totals;
mod timehist;

pub use latency::{Latencies, Latency, LatencyKey, LatencyTracker};
pub use map::{CpuMap, MapRow, Occupant};
pub use run_totals::{RunSummary, RunTotals, TaskRuns};
pub use timehist::{Row, RowKind, SwitchTimes, Timehist, TimehistOptions};
