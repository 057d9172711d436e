//! A command that has its pid but does not run yet, so that it can be traced from its start.

use std::ffi::OsString;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::thread::JoinHandle;

use anyhow::{Result, anyhow};

use crate::caller::Caller;
use crate::command::{self, Command, Signals, StartError};

/// If it is dropped, the command never runs.
pub struct Gate {
    pid: u32,
    latch: PipeWriter,
    /// Spawning returns only after the exec.
    spawner: JoinHandle<Result<Command, StartError>>,
}

impl Gate {
    /// `None` for an empty command.
    pub fn spawn(command: &[OsString], as_user: bool, signals: &Signals) -> Result<Option<Self>> {
        let Some((program, arguments)) = command.split_first() else { return Ok(None) };
        let ((mut pid_in, mut pid_out), (mut wait, latch)) = (io::pipe()?, io::pipe()?);
        let (mut prepared, own_latch) =
            (command::prepare(program, arguments, signals), latch.as_raw_fd());
        // SAFETY: between fork and exec this only closes, reads and writes. Nothing else in the
        // child uses its copy of the latch.
        unsafe {
            prepared.pre_exec(move || {
                libc::close(own_latch);
                pid_out.write_all(&std::process::id().to_ne_bytes())?;
                if wait.read_exact(&mut [0]).is_err() {
                    libc::_exit(1);
                }
                Ok(())
            })
        };
        as_user
            .then(Caller::find)
            .transpose()?
            .flatten()
            .into_iter()
            .for_each(|it| it.lend_to(&mut prepared));
        let (spawner, mut pid) =
            (std::thread::Builder::new().spawn(|| Command::start(prepared, None))?, [0; 4]);
        let gate = pid_in.read_exact(&mut pid).map(|()| u32::from_ne_bytes(pid));
        match gate {
            Ok(pid) => Ok(Some(Self { pid, latch, spawner })),
            Err(error) => Err(join(spawner).err().unwrap_or(error.into())),
        }
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn open(mut self) -> Result<Command> {
        // If a signal has ended it meanwhile, its exit status says so.
        let _ = self.latch.write_all(&[1]);
        join(self.spawner)
    }
}

fn join(spawner: JoinHandle<Result<Command, StartError>>) -> Result<Command> {
    Ok(spawner.join().map_err(|_| anyhow!("the command could not be started"))??)
}
