//! The events that a file recorded.

use linux_perf_data::AttributeDescription;
use linux_perf_data::linux_perf_event_reader::{PerfEventType, SoftwareCounterType};
use tracepoint_decode::PerfEventFormat;

pub type Layout = holdup_linux::Layout<Kind>;

/// In the order of [`TRACEPOINTS`].
pub type Fields<'a> = holdup_linux::Fields<'a, Kind>;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The software event, which has no fields.
    ContextSwitch,
    Switch,
    Waking,
    Wakeup,
    WakeupNew,
    Migration,
    Runtime,
    ContentionBegin,
    ContentionEnd,
    LockAcquire,
    LockContended,
    LockAcquired,
    LockRelease,
}

/// Each tracepoint, with the fields that are read from it.
const TRACEPOINTS: [(&str, Kind, &[&str]); 12] = [
    (
        "sched_switch",
        Kind::Switch,
        &["prev_pid", "prev_comm", "prev_state", "next_pid", "next_comm"],
    ),
    ("sched_waking", Kind::Waking, &["pid", "comm", "common_flags"]),
    ("sched_wakeup", Kind::Wakeup, &["pid", "comm", "common_flags"]),
    ("sched_wakeup_new", Kind::WakeupNew, &["pid", "comm"]),
    ("sched_migrate_task", Kind::Migration, &["pid", "comm", "orig_cpu", "dest_cpu"]),
    ("sched_stat_runtime", Kind::Runtime, &["pid", "comm", "runtime"]),
    ("contention_begin", Kind::ContentionBegin, &["lock_addr", "flags"]),
    ("contention_end", Kind::ContentionEnd, &["lock_addr"]),
    ("lock_acquire", Kind::LockAcquire, &["lockdep_addr", "name"]),
    ("lock_contended", Kind::LockContended, &["lockdep_addr", "name"]),
    ("lock_acquired", Kind::LockAcquired, &["lockdep_addr", "name"]),
    ("lock_release", Kind::LockRelease, &["lockdep_addr", "name"]),
];

/// An event is passed over if the file also has a better one.
const SUPERSEDED: [(Kind, Kind); 4] = [
    (Kind::ContextSwitch, Kind::Switch),
    (Kind::Wakeup, Kind::Waking),
    (Kind::ContentionBegin, Kind::LockContended),
    (Kind::ContentionEnd, Kind::LockContended),
];

/// For each of the file's events; `None` for one that is of no use here.
pub fn layouts(attributes: &[AttributeDescription], tracing_data: &[u8]) -> Vec<Option<Layout>> {
    let formats = formats(tracing_data);
    let layout = |attribute: &AttributeDescription| match attribute.attr.type_ {
        PerfEventType::Software(SoftwareCounterType::ContextSwitches) => {
            Some(Layout::bare(Kind::ContextSwitch))
        }
        PerfEventType::Tracepoint(id) => {
            tracepoint(formats.iter().find(|format| u64::from(format.id()) == id)?)
        }
        _ => None,
    };
    let all: Vec<_> = attributes.iter().map(layout).collect();
    let has = |kind| all.iter().flatten().any(|layout| layout.kind == kind);
    let is_best = |layout: &Layout| {
        !SUPERSEDED.iter().any(|&(worse, better)| layout.kind == worse && has(better))
    };
    all.iter().map(|layout| layout.filter(is_best)).collect()
}

fn tracepoint(format: &PerfEventFormat) -> Option<Layout> {
    let &(_, kind, names) = TRACEPOINTS.iter().find(|(name, ..)| *name == format.name())?;
    Layout::new(kind, format, names)
}

/// The text of each format comes after its length, and starts with its name.
fn formats(tracing_data: &[u8]) -> Vec<PerfEventFormat> {
    let format_at = |start: usize| {
        let length = u64::from_le_bytes(*tracing_data[..start].last_chunk()?);
        let text = tracing_data[start..].get(..usize::try_from(length).ok()?)?;
        let text = str::from_utf8(text).ok()?;
        let fields = text.split_once("print fmt:").map_or(text, |it| it.0);
        // The library panics on some texts that no kernel writes.
        let is_plain =
            fields.is_ascii() && !fields.contains('"') && fields.matches("format:").count() == 1;
        PerfEventFormat::parse(true, "", is_plain.then_some(fields)?)
    };
    memchr::memmem::find_iter(tracing_data, "name: ").filter_map(format_at).collect()
}
