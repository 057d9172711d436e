//! Takes the terminal over for `top`, and gives it back.

use std::io;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Duration;

use holdup_render::Board;
use nix::sys::signal::{Signal, kill};
use nix::unistd::getpid;
use ratatui::crossterm::event::{self, Event};

use super::view::View;
use crate::terminal;

const PAUSE: Duration = Duration::from_millis(50);

/// However the screen ends, the terminal is restored, and the recording hears a Ctrl-C.
struct Takeover {
    is_recording: bool,
}

impl Drop for Takeover {
    fn drop(&mut self) {
        let _ = ratatui::try_restore();
        if self.is_recording {
            let _ = kill(getpid(), Signal::SIGINT);
        }
    }
}

pub fn run(boards: &Receiver<Board>) -> io::Result<()> {
    let mut takeover = Takeover { is_recording: true };
    let (mut terminal, mut view) =
        (ratatui::try_init()?, View::new(terminal::has_colour(io::stdout())));
    let mut has_changed = true;
    loop {
        if std::mem::take(&mut has_changed) {
            terminal.draw(|frame| view.draw(frame))?;
        }
        if event::poll(PAUSE)? {
            has_changed = true;
            if let Event::Key(key) = event::read()?
                && !view.press(key)
            {
                return Ok(());
            }
        }
        match boards.try_recv() {
            Ok(board) => has_changed |= view.update(board),
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => {
                takeover.is_recording = false;
                drop((terminal, takeover));
                return view
                    .leave_behind(&mut terminal::open(io::stdout(), terminal::Manner::Fitted)?);
            }
        }
    }
}
