//! The rows of `sched timehist`. There are millions, so they are put together without `format!`.

use std::io::{self, Write};

use holdup_analyze::Task;
use holdup_analyze::sched::{Row, RowKind};
use holdup_trace::StackId;
use rustc_hash::FxHashMap;

use crate::{Style, plain, shorten};

const NAME_WIDTH: usize = 30;
const LEAST_NAME_WIDTH: usize = 12;
/// A row without its name.
const FIGURES_WIDTH: usize = 57;

/// The optional columns of `timehist`.
#[derive(Clone, Copy)]
pub struct Columns {
    pub state: bool,
    pub next: bool,
    /// How many CPUs to draw.
    pub visual: Option<u32>,
}

pub struct TimehistPrinter {
    columns: Columns,
    /// Of the names, on a terminal that is too narrow for perf's layout. Stacks then go below.
    narrow: Option<usize>,
    line: Vec<u8>,
    /// By tid: the pid and name that it had, and its padded column.
    names: FxHashMap<u32, (u32, String, String)>,
    stacks: FxHashMap<(Option<StackId>, Option<StackId>), String>,
}

pub(crate) fn name(task: Task) -> String {
    match task {
        Task::IDLE => "<idle>".into(),
        Task { pid, tid, comm, .. } if pid == tid => format!("{}[{tid}]", plain(comm)),
        Task { pid, tid, comm, .. } => format!("{}[{tid}/{pid}]", plain(comm)),
    }
}

impl TimehistPrinter {
    pub fn new(columns: Columns) -> Self {
        let (line, names, stacks) = Default::default();
        let figures = FIGURES_WIDTH
            + 7 * usize::from(columns.state)
            + columns.visual.map_or(0, |it| it as usize + 2);
        let room = Style::current().width.map(|width| width.saturating_sub(figures));
        let narrow = room
            .filter(|&room| room < 3 * NAME_WIDTH)
            .map(|room| room.clamp(LEAST_NAME_WIDTH, NAME_WIDTH));
        Self { columns, narrow, line, names, stacks }
    }

    /// The first comes with the heading.
    pub fn print(&mut self, out: &mut dyn Write, row: &Row) -> io::Result<()> {
        let (columns, line) = (self.columns, &mut self.line);
        let (width, is_narrow) = (self.narrow.unwrap_or(NAME_WIDTH), self.narrow.is_some());
        if line.is_empty() {
            heading(out, columns, width)?;
        }
        line.clear();
        decimal::<15, 6>(line, row.time_ns / 1000);
        match row.cpu {
            Some(cpu @ ..10_000) => {
                let digit = |unit| b'0' + (cpu / unit % 10) as u8;
                line.extend([b' ', b'[', digit(1000), digit(100), digit(10), digit(1), b']', b' ']);
            }
            _ => line.extend(b" [   ?] "),
        }
        if let Some(cpus) = columns.visual {
            let mark = match row.kind {
                RowKind::Switch { .. } if row.task == Some(Task::IDLE) => b'i',
                RowKind::Switch { .. } => b's',
                RowKind::Migration { .. } => b'm',
                RowKind::Wakeup { .. } => b' ',
            };
            line.push(b' ');
            line.extend(
                (0..=cpus).map(|cpu| {
                    if row.cpu.map(|it| it.min(cpus)) == Some(cpu) { mark } else { b' ' }
                }),
            );
        }
        if let Some(task) = row.task {
            let (pid, comm, column) = self.names.entry(task.tid).or_default();
            if column.is_empty() || (*pid, &**comm) != (task.pid, task.comm) {
                (*pid, *comm, *column) = (
                    task.pid,
                    task.comm.into(),
                    format!(" {:width$}", shorten(&name(task), self.narrow.unwrap_or(usize::MAX))),
                );
            }
            line.extend(column.as_bytes());
        } else {
            write!(line, " {:width$}", "<interrupt>")?;
        }
        let gap = if is_narrow {
            2
        } else if columns.state {
            42
        } else {
            35
        };
        match &row.kind {
            RowKind::Wakeup { woken } => write!(line, "{:gap$}awakened: {}", "", name(*woken))?,
            RowKind::Migration { moved, from, to } => {
                write!(line, "{:gap$}migrated: {} cpu {from} => {to}", "", name(*moved))?
            }
            RowKind::Switch { times, state, next, stack } => {
                for ns in [times.wait_ns, times.delay_ns, times.run_ns] {
                    line.extend(b"  ");
                    decimal::<9, 3>(line, ns.unwrap_or(0) / 1000);
                }
                if columns.state {
                    write!(line, "  {:>5}", state.unwrap_or('?'))?;
                }
                if columns.next {
                    write!(
                        line,
                        "  {:NAME_WIDTH$}",
                        format!("next: {}[{}]", plain(next.comm), next.tid)
                    )?;
                }
                let frames = self.stacks.entry(stack.ids).or_insert_with(|| {
                    let labels: Vec<_> = stack.frames().map(|frame| frame.label()).collect();
                    if labels.is_empty() {
                        String::new()
                    } else {
                        format!(
                            "{}    {}",
                            if is_narrow { "\n" } else { "" },
                            plain(&labels.join(" <- "))
                        )
                    }
                });
                line.extend(frames.as_bytes());
            }
        }
        line.push(b'\n');
        out.write_all(line)
    }
}

/// Writes `number` with a point before its last digits, to the right of at least `WIDTH` columns.
fn decimal<const WIDTH: usize, const DECIMALS: usize>(line: &mut Vec<u8>, mut number: u64) {
    const ROOM: usize = 24;
    let (mut text, mut at) = ([b' '; ROOM], ROOM);
    while number > 0 || at > ROOM - DECIMALS - 2 {
        at -= 1;
        if at == ROOM - DECIMALS - 1 {
            text[at] = b'.';
        } else {
            (text[at], number) = (b'0' + (number % 10) as u8, number / 10);
        }
    }
    if at < ROOM - WIDTH {
        line.extend_from_slice(&text[at..ROOM - WIDTH]);
    }
    line.extend_from_slice(&text[ROOM - WIDTH..]);
}

fn heading(out: &mut dyn Write, columns: Columns, width: usize) -> io::Result<()> {
    let digits: String =
        (0..columns.visual.unwrap_or(0)).filter_map(|cpu| char::from_digit(cpu % 16, 16)).collect();
    let lines = [
        ["time", "cpu", &digits, "task name", "wait time", "sch delay", "run time", "state"],
        ["", "", "", "[tid/pid]", "(msec)", "(msec)", "(msec)", ""],
        [
            "---------------",
            "------",
            &"-".repeat(digits.len()),
            &"-".repeat(width),
            "---------",
            "---------",
            "---------",
            "-----",
        ],
    ];
    for [time, cpu, visual, task, wait, delay, run, state] in lines {
        let visual =
            if digits.is_empty() { String::new() } else { format!(" {visual:0$} ", digits.len()) };
        let state = if columns.state { state } else { "" };
        let line = format!(
            "{time:>15} {cpu:>6} {visual} {task:<width$}  {wait:>9}  {delay:>9}  {run:>9}  {state}"
        );
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_number_is_padded_and_never_cut() {
        let mut line = Vec::new();
        [0, 12_345, u64::MAX]
            .into_iter()
            .for_each(|number| super::decimal::<7, 3>(&mut line, number));
        assert_eq!(line, b"  0.000 12.34518446744073709551.615");
    }
}
