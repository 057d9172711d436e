//! One line on the terminal that is rewritten in place, and is gone afterwards.

use std::io::{self, Write};
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use nix::unistd::{getpgrp, tcgetpgrp};

/// Erases the last row, and lets it scroll again.
const RELEASE: &str = "\x1b7\x1b[r\x1b[9999H\x1b[K\x1b8";

pub struct StatusLine {
    /// Another program writes to the terminal too. The line then has the last row, and the rest scrolls.
    is_shared: bool,
    is_drawn: bool,
}

impl StatusLine {
    pub fn new(is_shared: bool) -> Self {
        Self { is_shared, is_drawn: false }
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
        self.is_drawn = true;
        let drawing = if self.is_shared {
            release_at_stop();
            // Going down and up again makes room if the cursor is on the last row.
            format!("\x1bD\x1b[A\x1b7\x1b[1;{}r\x1b[{rows}H{text}\x1b[K\x1b8", rows - 1)
        } else {
            format!("\r{text}\x1b[K")
        };
        let _ = io::stderr().write_all(drawing.as_bytes());
    }

    pub fn clear(&mut self) {
        let erasing = match std::mem::take(&mut self.is_drawn) {
            false => return,
            true if self.is_shared => RELEASE,
            true => "\r\x1b[K",
        };
        let _ = io::stderr().write_all(erasing.as_bytes());
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.clear();
    }
}

/// At the next Ctrl-Z, the shell gets the whole terminal back.
fn release_at_stop() {
    extern "C" fn release(_: i32) {
        let _ = nix::unistd::write(io::stderr(), RELEASE.as_bytes());
        let _ = raise(Signal::SIGTSTP);
    }
    let action = SigAction::new(
        SigHandler::Handler(release),
        SaFlags::SA_RESETHAND | SaFlags::SA_RESTART,
        SigSet::empty(),
    );
    // SAFETY: the handler makes only system calls.
    let _ = unsafe { sigaction(Signal::SIGTSTP, &action) };
}
