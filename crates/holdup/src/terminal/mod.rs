//! Output as a terminal wants it. A pipe or a file gets it as it is.

mod pager;
mod status;

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;

use holdup_render::Style;
use terminal_size::{Height, Width, terminal_size_of};

use self::pager::Pager;
pub use self::status::StatusLine;

const LEAST_WIDTH: usize = 40;

/// Columns and rows. `None` unless it is a terminal that knows them.
pub fn size(stream: impl AsFd) -> Option<(usize, usize)> {
    terminal_size_of(stream).map(|(Width(columns), Height(rows))| (columns.into(), rows.into()))
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

/// It understands escape sequences.
pub fn is_capable(stream: impl AsFd) -> bool {
    stream.as_fd().is_terminal() && std::env::var_os("TERM").is_none_or(|it| it != "dumb")
}

pub fn has_colour(stream: impl AsFd) -> bool {
    is_capable(stream) && !is_set("NO_COLOR")
}

#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    /// For programs to read, wherever it goes.
    Raw,
    Fitted,
    Paged,
}

/// Where a report goes. It also sets this thread's style to suit.
pub fn open(stream: impl AsFd, manner: Manner) -> io::Result<Box<dyn Write>> {
    let file = File::from(stream.as_fd().try_clone_to_owned()?);
    let asked = std::env::var("COLUMNS").ok().and_then(|it| it.trim().parse().ok());
    let width = size(&file)
        .map(|it| it.0)
        .or(asked)
        .filter(|_| manner != Manner::Raw)
        .map(|it| it.max(LEAST_WIDTH));
    Style { width, colour: has_colour(&file) }.apply();
    let out: Box<dyn Write> =
        match size(&file).filter(|_| manner == Manner::Paged && is_capable(&file)) {
            Some((_, rows)) => Box::new(Pager::new(file, rows)),
            None => Box::new(BufWriter::with_capacity(1 << 16, file)),
        };
    Ok(match width {
        Some(width) => Box::new(Fitted { out, width, line: Vec::new() }),
        None => out,
    })
}

struct Fitted {
    out: Box<dyn Write>,
    width: usize,
    line: Vec<u8>,
}

impl Write for Fitted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(piece);
            if let Some(line) = self.line.strip_suffix(b"\n") {
                let lines = holdup_render::wrap(&String::from_utf8_lossy(line), self.width);
                self.line.clear();
                self.out.write_all((lines + "\n").as_bytes())?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
