//! Columns that line up, and that narrow to fit a terminal.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use crate::style::{self, Style};
use crate::{plain, shorten};

/// In a pipe, a longer cell pushes the rest of its own row along, and leaves the other rows alone.
const MAX_WIDTH: usize = 60;

/// A column of names is not made narrower than this. The last one is wrapped, and needs more.
const LEAST_WIDTH: usize = 14;
const LAST_WIDTH: usize = 30;

pub struct Table {
    /// One letter a column: `l` or `r`.
    alignment: &'static str,
    has_heading: bool,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(alignment: &'static str) -> Self {
        Self { alignment, has_heading: false, rows: Vec::new() }
    }

    /// The first row.
    pub fn heading(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.has_heading = true;
        self.row(cells);
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.push(cells.into_iter().map(|cell| plain(cell.as_ref()).into_owned()).collect());
    }

    pub fn write(&self, out: &mut dyn Write, indent: usize) -> io::Result<()> {
        self.lines(indent).try_for_each(|line| writeln!(out, "{line}"))
    }

    fn widths(&self, room: Option<usize>) -> Vec<usize> {
        let width = |column: usize| {
            let widths = self.rows.iter().filter_map(|row| Some(row.get(column)?.width()));
            widths.filter(|&width| width <= MAX_WIDTH || room.is_some()).max().unwrap_or(0)
        };
        let mut widths: Vec<_> = (0..self.alignment.len()).map(width).collect();
        let (Some(room), Some(last)) = (room, widths.iter().rposition(|&it| it > 0)) else {
            return widths;
        };
        let is_text = |column: &usize| self.alignment.as_bytes()[*column] == b'l';
        widths.iter_mut().for_each(|width| *width = room.min(*width));
        if is_text(&last) {
            widths[last] = widths[last].min(LAST_WIDTH);
        }
        while widths.iter().filter(|&&it| it > 0).map(|it| it + 2).sum::<usize>() > room + 2 {
            let widest = (0..last).filter(is_text).max_by_key(|&it| widths[it]);
            let Some(column) = widest.filter(|&it| widths[it] > LEAST_WIDTH) else { break };
            widths[column] -= 1;
        }
        widths
    }

    pub fn lines(&self, indent: usize) -> impl Iterator<Item = String> {
        let room = Style::current().width.map(|width| width.saturating_sub(indent));
        let widths = self.widths(room);
        let last = widths.iter().rposition(|&it| it > 0);
        self.rows.iter().enumerate().map(move |(number, row)| {
            let mut line = " ".repeat(indent);
            for (column, ((cell, &width), side)) in
                row.iter().zip(&widths).zip(self.alignment.chars()).enumerate()
            {
                // What a row is about keeps its whole name, on a line of its own.
                let stands_alone = column == 0
                    && side == 'l'
                    && room.is_some()
                    && cell.width() > width
                    && last > Some(0);
                if stands_alone {
                    line += &format!("{cell}\n{:indent$}", "");
                }
                let cell = if stands_alone {
                    "".into()
                } else if room.is_some() && Some(column) < last {
                    shorten(cell, width)
                } else {
                    cell.into()
                };
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                let parts =
                    if side == 'r' { [&*padding, &cell, "  "] } else { [&cell, &*padding, "  "] };
                line.extend(parts.into_iter().filter(|_| width > 0 || !cell.is_empty()));
            }
            if number == 0 && self.has_heading {
                style::strong(line.trim_end())
            } else {
                line.trim_end().into()
            }
        })
    }
}
