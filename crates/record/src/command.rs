//! The recorded command, and the signals that reach holdup while it runs.
//!
//! Signals are blocked and read from a descriptor, not handled. A handler would turn a signal
//! that the command should inherit as ignored, as under nohup, back into a deadly one.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, kill, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd::Pid;

use crate::hold::Preload;

const ENDING: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];
const PASSED_ON: [Signal; 2] = [Signal::SIGUSR1, Signal::SIGUSR2];

/// Rust ignores SIGPIPE before `main` and resets it for children, whatever was inherited.
static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

// SAFETY: the loader calls it once before `main`, and it needs nothing of Rust's runtime.
#[unsafe(link_section = ".init_array")]
#[used]
static NOTE_PIPE_HANDLER: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: no handler is installed, and the runtime is about to do the same.
        let inherited = unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
        PIPE_WAS_IGNORED.store(inherited == libc::SIG_IGN, Ordering::Relaxed);
    }
    note
};

#[derive(Debug, thiserror::Error)]
#[error("cannot run {}: {}", program.display(), describe(program, cause))]
pub struct StartError {
    program: OsString,
    cause: io::Error,
}

fn describe(program: &OsString, cause: &io::Error) -> String {
    match cause.kind() {
        io::ErrorKind::NotFound if program.as_encoded_bytes().contains(&b' ') => {
            "command not found. Leave the quotes out or, for a line of shell, put `sh -c` before it"
                .into()
        }
        io::ErrorKind::NotFound => "command not found".into(),
        _ => cause.to_string(),
    }
}

impl StartError {
    /// As a shell would give it.
    pub fn exit_status(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

pub struct Signals {
    descriptor: SignalFd,
    inherited_mask: SigSet,
    inherited_child_handler: SigHandler,
    /// Set by SIGUSR1, if that is for holdup and not for the command.
    usr1: Option<Arc<AtomicBool>>,
    ended: AtomicBool,
}

impl Signals {
    /// Must come before any thread is started, since each inherits the mask.
    pub fn block() -> nix::Result<Self> {
        let status = procfs::process::Process::myself().and_then(|process| process.status());
        let under_nohup = status.is_ok_and(|it| it.sigign & 1 << (Signal::SIGHUP as u32 - 1) != 0);
        let ending = ENDING.into_iter().filter(|&it| !(it == Signal::SIGHUP && under_nohup));
        let set: SigSet =
            ending.chain(PASSED_ON).chain([Signal::SIGCHLD, Signal::SIGXFSZ]).collect();
        let inherited_mask = set.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: no handler is installed. Were SIGCHLD ignored, the exit status would be lost.
        let inherited_child_handler = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let descriptor =
            SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        Ok(Self {
            descriptor,
            inherited_mask,
            inherited_child_handler,
            usr1: None,
            ended: false.into(),
        })
    }

    pub fn claim_usr1(&mut self) -> Arc<AtomicBool> {
        self.usr1.get_or_insert_default().clone()
    }

    /// Sleeps until `timeout` or a signal, and passes on those that are meant for the command.
    /// Returns a signal that asks holdup to end.
    pub fn pause(&self, timeout: Duration, command: Option<&mut Command>) -> Option<Signal> {
        self.pause_beside(None, timeout, command)
    }

    /// The same, but also until `other` can be read.
    pub(crate) fn pause_beside(
        &self,
        other: Option<BorrowedFd>,
        timeout: Duration,
        mut command: Option<&mut Command>,
    ) -> Option<Signal> {
        let watched = other.into_iter().chain([self.descriptor.as_fd()]);
        let mut watched = Vec::from_iter(watched.map(|it| PollFd::new(it, PollFlags::POLLIN)));
        if ppoll(&mut watched, Some(timeout.into()), None).unwrap_or(0) == 0 {
            return None;
        }
        let mut ending = None;
        while let Ok(Some(info)) = self.descriptor.read_signal() {
            let Ok(signal) = Signal::try_from(info.ssi_signo as i32) else { continue };
            if let (Signal::SIGUSR1, Some(flag)) = (signal, &self.usr1) {
                flag.store(true, Ordering::Relaxed);
            } else if let Some(command) = &mut command {
                command.hear(signal, &info);
            }
            ending = ending.or(ENDING.contains(&signal).then_some(signal));
        }
        self.ended.fetch_or(ending.is_some(), Ordering::Relaxed);
        ending
    }

    /// Whether a pause has ever ended so.
    pub fn have_asked_to_end(&self) -> bool {
        self.ended.load(Ordering::Relaxed)
    }
}

/// A command that will have the signals that holdup was given.
pub(crate) fn prepare(
    program: &OsString,
    arguments: &[OsString],
    signals: &Signals,
) -> std::process::Command {
    let (mask, child_handler) = (signals.inherited_mask, signals.inherited_child_handler);
    let mut command = std::process::Command::new(program);
    // SAFETY: between fork and exec this makes only system calls that are async-signal-safe,
    // and the handlers that it restores are "default" or "ignore".
    unsafe {
        command.args(arguments).pre_exec(move || {
            signal(Signal::SIGCHLD, child_handler)?;
            if PIPE_WAS_IGNORED.load(Ordering::Relaxed) {
                signal(Signal::SIGPIPE, SigHandler::SigIgn)?;
            }
            crate::descriptors::restore()?;
            Ok(mask.thread_set_mask()?)
        })
    };
    command
}

pub struct Command {
    child: Child,
    status: Option<u8>,
    /// The terminal's signals do not reach it, and others are for its whole group.
    leads_group: bool,
    /// Whatever the command starts needs its file.
    _preload: Option<Preload>,
}

impl Command {
    pub(crate) fn start(
        mut command: std::process::Command,
        preload: Option<Preload>,
    ) -> Result<Self, StartError> {
        command.envs(preload.iter().flat_map(Preload::environment));
        let child = command
            .spawn()
            .map_err(|cause| StartError { program: command.get_program().into(), cause })?;
        Ok(Self { child, status: None, leads_group: false, _preload: preload })
    }

    pub(crate) fn leading_a_group(self, leads_group: bool) -> Self {
        Self { leads_group, ..self }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The exit status as a shell would give it, once the command has ended.
    pub fn status(&self) -> Option<u8> {
        self.status
    }

    /// Waits for the command's end. A signal is the command's to act on, but at a second one
    /// holdup gives up on it.
    pub fn wait(mut self, signals: &Signals) -> u8 {
        let mut signalled = false;
        loop {
            if let Some(status) = self.status {
                return status;
            }
            if let Some(signal) = signals.pause(Duration::from_secs(1), Some(&mut self))
                && std::mem::replace(&mut signalled, true)
            {
                return self.status.unwrap_or(128 + signal as u8);
            }
        }
    }

    fn hear(&mut self, signal: Signal, info: &siginfo) {
        if let Ok(Some(status)) = self.child.try_wait() {
            self.status = status.code().or(status.signal().map(|it| 128 + it)).map(|it| it as u8);
        }
        // The terminal signals the whole foreground group, so the command has it already.
        let for_command =
            (self.leads_group || info.ssi_code != libc::SI_KERNEL) && info.ssi_pid != self.pid();
        if for_command
            && self.status.is_none()
            && (ENDING.contains(&signal) || PASSED_ON.contains(&signal))
        {
            let pid = self.pid() as i32;
            let _ = kill(Pid::from_raw(if self.leads_group { -pid } else { pid }), signal);
        }
    }
}
