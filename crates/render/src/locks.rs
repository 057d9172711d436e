//! The lock report: a table for each type, then who waited for and held the costliest locks.

use std::io::{self, Write};

use holdup_analyze::locks::{Lock, Locks, Space, Spot, WaitTimes};
use holdup_analyze::units::{count, counted, duration, percent};
use holdup_trace::Frame;

use crate::table::Table;
use crate::words::{self, caveats, plain};

const TIMES: [&str; 6] = ["waits", "total", "average", "median", "p99", "longest"];

const HOLDS: [&str; 4] = ["acquired", "contended", "average hold", "longest hold"];

/// How much is said of each lock.
#[derive(Clone, Copy, PartialEq)]
pub enum LockDetail {
    /// The main sites of the first few.
    Sites,
    /// Every site with its stack.
    Stacks,
    Threads,
}

const MAX_LOCKS: usize = 3;
const MAX_SPOTS: usize = 5;
const MAX_CALLERS: usize = 2;

pub fn locks(out: &mut dyn Write, report: &Locks, detail: LockDetail) -> io::Result<()> {
    caveats(&report.quality).iter().try_for_each(|caveat| writeln!(out, "{caveat}"))?;
    if report.locks.is_empty() && report.left_out > 0 {
        return writeln!(
            out,
            "The options leave out every lock. Without them, this lists {}.",
            counted(report.left_out, "contended lock")
        );
    }
    if report.locks.is_empty() {
        let (switches, time) =
            (counted(report.quality.switches, "switch"), duration(report.quality.duration_ns));
        let unseen = if report.kernel_locks {
            ""
        } else {
            " Spinning is not seen; for file and kernel locks, see `holdup report`."
        };
        return writeln!(out, "No contended lock shows in {switches} over {time}.{unseen}");
    }
    let mut types = Vec::new();
    for lock in &report.locks {
        types.extend(Some((lock.space, lock.kind)).filter(|it| !types.contains(it)));
    }
    for (index, (space, kind)) in types.into_iter().enumerate() {
        let locks = || report.locks.iter().filter(|lock| (lock.space, lock.kind) == (space, kind));
        let heading =
            format!("{}{}", if space == Space::Kernel { "kernel " } else { "" }, kind.name());
        let measured = if locks().any(|lock| lock.hold_ns.is_some()) { &HOLDS[..] } else { &[] };
        let mut table = Table::new("lrrrrrrrrrrr");
        table.row(
            [&*heading]
                .into_iter()
                .chain(TIMES)
                .chain(["instances"])
                .chain(measured.iter().copied()),
        );
        for lock in locks() {
            table.row(
                [lock.name.clone()]
                    .into_iter()
                    .chain(times(&lock.times))
                    .chain([count(lock.instances)])
                    .chain(holds(lock).into_iter().flatten()),
            );
        }
        write!(out, "{}", if index > 0 { "\n" } else { "" })?;
        table.write(out, 0)?;
    }
    let shown = if detail == LockDetail::Sites { MAX_LOCKS } else { usize::MAX };
    for lock in report.locks.iter().take(shown) {
        writeln!(out, "\n{}", plain(&lock.title()))?;
        match detail {
            LockDetail::Threads => threads(out, lock)?,
            _ => sites(out, lock, detail == LockDetail::Stacks)?,
        }
    }
    if detail == LockDetail::Sites {
        writeln!(
            out,
            "\nAdd -L NAME for all of one lock's sites and stacks, or -t for its threads."
        )?;
    }
    Ok(())
}

fn times(times: &WaitTimes) -> [String; 6] {
    let WaitTimes { waits, wait_ns, median_wait_ns, p99_wait_ns, max_wait_ns } = *times;
    let [total, average, median, p99, longest] =
        [wait_ns, wait_ns / waits.max(1), median_wait_ns, p99_wait_ns, max_wait_ns].map(duration);
    [count(waits), total, average, median, p99, longest]
}

fn holds(lock: &Lock) -> Option<[String; 4]> {
    let acquisitions = lock.acquisitions?;
    let (average, longest) = (lock.hold_ns? / acquisitions.max(1), lock.max_hold_ns?);
    Some([
        count(acquisitions),
        percent(lock.waits.min(acquisitions), acquisitions),
        duration(average),
        duration(longest),
    ])
}

fn sites(out: &mut dyn Write, lock: &Lock, with_stacks: bool) -> io::Result<()> {
    let (shown, callers) =
        if with_stacks { (usize::MAX, usize::MAX) } else { (MAX_SPOTS, MAX_CALLERS) };
    let mut table = Table::new("rrl");
    table.row(["caused", "", if lock.contention { "held by" } else { "ended by" }]);
    for holder in lock.holding_spots.iter().take(shown) {
        let mut lines = site(Some(&holder.spot), &holder.site, callers);
        lines[0] +=
            &if lock.contention { format!("  {}", words::doing(holder)) } else { String::new() };
        add_lines(
            &mut table,
            [duration(holder.caused_ns), percent(holder.caused_ns, lock.wait_ns)],
            lines,
        );
    }
    add_lines(&mut table, <[String; 2]>::default(), rest(lock.holding_spots.len(), shown));
    for (label, meaning, ns) in words::unassigned(lock).into_iter().filter(|(.., ns)| *ns > 0) {
        table.row([duration(ns), percent(ns, lock.wait_ns), format!("{label}  {meaning}")]);
    }
    table.write(out, 2)?;

    let mut table = Table::new("rrrrrrl");
    table.row(TIMES.into_iter().chain(["waiting in"]));
    for waiter in lock.waiting_spots.iter().take(shown) {
        add_lines(
            &mut table,
            times(&waiter.times),
            site(waiter.spot.as_ref(), &waiter.site, callers),
        );
    }
    add_lines(&mut table, <[String; 6]>::default(), rest(lock.waiting_spots.len(), shown));
    table.write(out, 2)
}

/// A line for the spot, and one for each of its callers.
fn site(spot: Option<&Spot>, stack: &[Frame], callers: usize) -> Vec<String> {
    let Some(spot) = spot else { return vec!["(no stack)".into()] };
    let above = stack.iter().skip_while(|frame| spot.frame != **frame).skip(1).take(callers);
    let above = above.map(|frame| format!("  ← {}  {}", frame.label(), words::source(frame)));
    [format!("{}  {}", words::function(spot), words::source(&spot.frame))]
        .into_iter()
        .chain(above)
        .collect()
}

fn add_lines<const N: usize>(
    table: &mut Table,
    mut figures: [String; N],
    lines: impl IntoIterator<Item = String>,
) {
    for line in lines {
        table.row(figures.iter_mut().map(std::mem::take).chain([line]));
    }
}

fn rest(all: usize, shown: usize) -> Option<String> {
    (all > shown).then(|| format!("({})", counted((all - shown) as u64, "more site")))
}

fn threads(out: &mut dyn Write, lock: &Lock) -> io::Result<()> {
    let mut table = Table::new("lrrrr");
    table.row(["thread", "tid", "waits", "total", "longest"]);
    for thread in &lock.threads {
        let (comm, tid) = (
            thread.comm.unwrap_or("?").into(),
            thread.tid.map_or("?".into(), |tid| tid.to_string()),
        );
        table.row([
            comm,
            tid,
            count(thread.waits),
            duration(thread.wait_ns),
            duration(thread.max_wait_ns),
        ]);
    }
    table.write(out, 2)
}
