//! Hands output to a pager once it is longer than the screen.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{SigSet, Signal};

pub struct Pager {
    out: BufWriter<Box<dyn Write>>,
    /// Output so far, and how many more lines fit. `None` once it is decided where it goes.
    held: Option<(Vec<u8>, usize)>,
    child: Option<Child>,
}

impl Pager {
    pub fn new(terminal: File, rows: usize) -> Self {
        Self {
            out: BufWriter::new(Box::new(terminal)),
            held: Some((Vec::new(), rows)),
            child: None,
        }
    }

    fn release(&mut self) -> io::Result<()> {
        self.held.take().map_or(Ok(()), |(bytes, _)| self.out.write_all(&bytes))
    }
}

fn start() -> Option<Child> {
    let line = ["HOLDUP_PAGER", "PAGER"].iter().find_map(|it| std::env::var(it).ok());
    let words = shlex::split(line.as_deref().unwrap_or("less"))?;
    let mut command = Command::new(words.first()?);
    command.args(&words[1..]).stdin(Stdio::piped());
    command.env(
        "LESS",
        std::env::var_os("LESS").unwrap_or_default().to_string_lossy().into_owned() + " -FRX",
    );
    // Whoever may run holdup through sudo must not get a root shell from its pager.
    command.envs(nix::unistd::geteuid().is_root().then_some(("LESSSECURE", "1")));
    let child = command.spawn().ok()?;
    // Ctrl-C is now the pager's. Were holdup to end first, the shell and the pager would both read keys.
    let _ = SigSet::from(Signal::SIGINT).thread_block();
    Some(child)
}

impl Write for Pager {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some((held, room)) = &mut self.held else { return self.out.write(bytes) };
        held.extend(bytes);
        *room = room.saturating_sub(bytes.iter().filter(|&&byte| byte == b'\n').count());
        if *room == 0 {
            self.child = start();
            if let Some(pipe) = self.child.as_mut().and_then(|child| child.stdin.take()) {
                self.out = BufWriter::new(Box::new(pipe));
            }
            self.release()?;
        }
        Ok(bytes.len())
    }

    /// With nothing written yet, it stays undecided.
    fn flush(&mut self) -> io::Result<()> {
        if self.held.as_ref().is_some_and(|(bytes, _)| !bytes.is_empty()) {
            self.release()?;
        }
        self.out.flush()
    }
}

impl Drop for Pager {
    fn drop(&mut self) {
        let _ = self.flush();
        self.out = BufWriter::new(Box::new(io::sink()));
        let _ = self.child.as_mut().map(Child::wait);
    }
}
