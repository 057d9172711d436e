//! Columns that line up.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use crate::plain;

/// A longer cell pushes the rest of its own row along, and leaves the other rows alone.
const MAX_WIDTH: usize = 60;

pub struct Table {
    /// One letter a column: `l` or `r`.
    alignment: &'static str,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(alignment: &'static str) -> Self {
        Self { alignment, rows: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.push(cells.into_iter().map(|cell| plain(cell.as_ref()).into_owned()).collect());
    }

    pub fn write(&self, out: &mut dyn Write, indent: usize) -> io::Result<()> {
        self.lines().try_for_each(|line| writeln!(out, "{:indent$}{line}", ""))
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        let width = |column: usize| {
            let widths = self.rows.iter().filter_map(|row| Some(row.get(column)?.width()));
            widths.filter(|&width| width <= MAX_WIDTH).max().unwrap_or(0)
        };
        let widths: Vec<_> = (0..self.alignment.len()).map(width).collect();
        self.rows.iter().map(move |row| {
            let mut line = String::new();
            for ((cell, width), side) in row.iter().zip(&widths).zip(self.alignment.chars()) {
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                let parts =
                    if side == 'r' { [&*padding, cell, "  "] } else { [cell, &*padding, "  "] };
                line.extend(parts.into_iter().filter(|_| *width > 0 || !cell.is_empty()));
            }
            line.trim_end().to_owned()
        })
    }
}
