//! One line on the terminal that is rewritten in place, and is gone afterwards.

use std::io::{self, Write};
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{getpgrp, tcgetpgrp};

pub struct StatusLine {
    /// Another program writes to the terminal too. The line then has the last row, and the rest scrolls.
    is_shared: bool,
    /// How many rows the terminal had when it was drawn.
    drawn: Option<usize>,
}

impl StatusLine {
    pub fn new(is_shared: bool) -> Self {
        Self { is_shared, drawn: None }
    }

    /// It never waits for a stopped terminal, and a job in the background stays quiet.
    pub fn show(&mut self, text: &str) {
        let stderr = io::stderr();
        let is_ready =
            poll(&mut [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO)
                == Ok(1);
        let is_wanted =
            super::is_capable(&stderr) && tcgetpgrp(&stderr).ok().is_none_or(|it| it == getpgrp());
        let Some((columns, rows @ 3..)) = super::size(&stderr).filter(|_| is_ready && is_wanted)
        else {
            return;
        };
        let text: String = format!("holdup: {text}").chars().take(columns - 1).collect();
        let drawing = match (self.is_shared, self.drawn.replace(rows) == Some(rows)) {
            (false, _) => format!("\r{text}\x1b[K"),
            (true, true) => format!("\x1b7\x1b[{rows}H{text}\x1b[K\x1b8"),
            // Going down and up again makes room if the cursor is on the last row.
            (true, false) => {
                format!("\x1bD\x1b[A\x1b7\x1b[1;{}r\x1b[{rows}H{text}\x1b[K\x1b8", rows - 1)
            }
        };
        let _ = io::stderr().write_all(drawing.as_bytes());
    }

    pub fn clear(&mut self) {
        let erasing = match self.drawn.take() {
            None => return,
            Some(rows) if self.is_shared => format!("\x1b7\x1b[r\x1b[{rows}H\x1b[K\x1b8"),
            Some(_) => "\r\x1b[K".into(),
        };
        let _ = io::stderr().write_all(erasing.as_bytes());
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.clear();
    }
}
