//! Takes the terminal over for `top`, and gives it back.

use std::io;
use std::mem::ManuallyDrop;
use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError, channel};
use std::time::Duration;

use holdup_render::Board;
use nix::sys::signal::{Signal, kill};
use nix::unistd::getpid;
use ratatui::crossterm::event::{self, Event};
use ratatui::crossterm::{cursor, execute};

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
        let _ = execute!(io::stdout(), cursor::Show);
        if self.is_recording {
            let _ = kill(getpid(), Signal::SIGINT);
        }
    }
}

pub fn run(boards: &Receiver<Board>) -> io::Result<()> {
    let mut takeover = Takeover { is_recording: true };
    // Its own clean-up panics if the terminal has gone.
    let mut terminal = ManuallyDrop::new(ratatui::try_init()?);
    let (mut view, inputs) = (View::new(terminal::has_colour(io::stdout())), listen()?);
    let mut has_changed = true;
    loop {
        if std::mem::take(&mut has_changed) {
            terminal.draw(|frame| view.draw(frame))?;
        }
        match inputs.recv_timeout(PAUSE) {
            Ok(Some(Event::Key(key))) if !view.press(key) => return Ok(()),
            Ok(input) => has_changed = input.is_some(),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        match boards.try_recv() {
            Ok(board) => has_changed |= view.update(board),
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => {
                takeover.is_recording = false;
                drop(takeover);
                return view
                    .leave_behind(&mut terminal::open(io::stdout(), terminal::Manner::Fitted)?);
            }
        }
    }
}

/// On a thread that nobody waits for, since the library's read never returns once the terminal has gone.
fn listen() -> io::Result<Receiver<Option<Event>>> {
    let (sender, inputs) = channel();
    let next = || event::poll(PAUSE).and_then(|is_ready| is_ready.then(event::read).transpose());
    std::thread::Builder::new()
        .spawn(move || while next().is_ok_and(|it| sender.send(it).is_ok()) {})?;
    Ok(inputs)
}
