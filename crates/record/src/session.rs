//! One recording, from loading the probe to the closed trace.

use std::ffi::OsString;
use std::fs::File;
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use holdup_trace::{Definition, End, Event, EventBatch, Loss, Recording, Time, What};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::collector::Collector;
use crate::command::{Command, Signals};
use crate::doctor;
use crate::output::Output;
use crate::probe::{Losses, Message, Probe};
use crate::scribe::{Order, Scribe};
use crate::sideband::Sideband;
use crate::stacks::StackStats;

/// The rings are read this often: soon while stacks are being learned, since each is copied
/// whole until it is, and seldom otherwise.
const SHORT_PAUSE: Duration = Duration::from_millis(1);
const LONG_PAUSE: Duration = Duration::from_millis(8);

/// Newer messages wait for the next round, in case another CPU has an older one under way.
const STRAGGLER_NS: u64 = 100_000;

/// The most that `kill -9` takes from a trace, besides what waits for its symbols.
const FLUSH_INTERVAL: Duration = Duration::from_millis(100);

/// How long the recording goes on after an interrupt, to take in the command's last moments.
const GRACE: Duration = Duration::from_millis(500);

/// How long a process must outlive the command to be worth a notice.
const DAEMON_DELAY: Duration = Duration::from_millis(100);

/// All rings together, unless that leaves each less than the minimum.
const RING_BUDGET: u32 = 32 << 20;
const MIN_RING: u32 = 1 << 20;
const MAX_RING: u32 = 16 << 20;

pub struct Options {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub output: PathBuf,
    pub debug_dirs: Vec<PathBuf>,
    /// For each CPU: a power of two of at least a page.
    pub ring_bytes: Option<u32>,
    /// Unwind every stack, recognised or not, and count where the two differ.
    pub verify: bool,
}

/// Something that the user should hear at once.
pub enum Notice {
    /// The command has exited, and the recording goes on for these processes.
    Outlived(Vec<u32>),
}

pub struct Finished {
    /// The trace, or why it could not be written to the end.
    pub trace: Result<File>,
    pub stats: StackStats,
    pub switches: u64,
    pub lost_events: u64,
    /// It can still be running, if the recording was interrupted.
    pub command: Command,
}

pub struct Session<'obj> {
    probe: Probe<'obj>,
    sideband: Sideband,
    collector: Collector,
    scribe: Scribe,
    /// Drained, and too new to be sure of their order.
    backlog: Vec<Message>,
    batch: EventBatch,
    /// Everything before this has been made into events.
    done_until: Time,
    losses: Losses,
    flushed: Instant,
    write_failed: bool,
    switches: u64,
    lost_events: u64,
}

impl Session<'_> {
    /// Records a command and its descendants until all have ended or a signal interrupts.
    /// After an error the command has not run, and the previous trace is untouched.
    pub fn record(options: &Options, notify: impl FnMut(Notice)) -> Result<Finished> {
        doctor::require_ready()?;
        let signals = Signals::block()?;
        let (output, file) = Output::create(&options.output)?;
        let cpus = doctor::online_cpus()?;
        let share = (RING_BUDGET / cpus.len().next_power_of_two() as u32).clamp(MIN_RING, MAX_RING);
        let mut storage = MaybeUninit::uninit();
        let probe =
            Probe::load(&mut storage, &cpus, options.ring_bytes.unwrap_or(share), options.verify)
                .map_err(doctor::explain_refusal)?;
        let sideband = Sideband::open(&cpus).map_err(doctor::explain_refusal)?;
        let cannot_write = || format!("cannot write the trace to {}", options.output.display());
        let scribe = Scribe::start(file, options.debug_dirs.clone()).with_context(cannot_write)?;

        let mut collector = Collector::new(&probe);
        let recording = describe(options, probe.now(), cpus.len())?;
        let done_until = recording.start;
        collector.orders.push(Order::Define(Definition::Recording(recording)));
        let mut command =
            probe.launch(|| Command::spawn(&options.program, &options.arguments, signals))?;
        let named = output.commit();
        claim_resources();

        let (backlog, batch, losses, switches, lost_events) = Default::default();
        let (flushed, write_failed) = (Instant::now(), named.is_err());
        let mut session = Session {
            probe,
            sideband,
            collector,
            scribe,
            backlog,
            batch,
            done_until,
            losses,
            flushed,
            write_failed,
            switches,
            lost_events,
        };
        session.flush();
        session.follow(&mut command, notify);
        session.close();
        let trace = named.and(session.scribe.finish().with_context(cannot_write));
        let Session { switches, lost_events, .. } = session;
        Ok(Finished { trace, stats: session.collector.stats(), switches, lost_events, command })
    }

    fn follow(&mut self, command: &mut Command, mut notify: impl FnMut(Notice)) {
        let mut pause = SHORT_PAUSE;
        let (mut interrupted, mut exited, mut told) = (None, None, false);
        let waited = |since: Option<Instant>, time| since.is_some_and(|it| it.elapsed() >= time);
        while !self.write_failed && !waited(interrupted, GRACE) {
            if command.pause(pause).is_some() {
                interrupted.get_or_insert_with(Instant::now);
            }
            if command.status().is_some() {
                exited.get_or_insert_with(Instant::now);
                if self.probe.shared().live_threads() == 0 {
                    return;
                }
            }
            let busy = self.round(Time(self.probe.now().0 - STRAGGLER_NS), false);
            pause = if busy { SHORT_PAUSE } else { LONG_PAUSE.min(pause * 2) };
            if !told && interrupted.is_none() && waited(exited, DAEMON_DELAY) {
                told = true;
                notify(Notice::Outlived(self.collector.pids()));
            }
        }
    }

    fn close(&mut self) {
        let survivors = self.probe.shared().live_threads();
        let end = self.probe.now();
        self.round(end, true);
        self.probe.detach();
        self.emit(Event { time: end, what: What::End(End { survivors }) });
        self.flush();
    }

    /// Makes events of everything older than `until`. Returns whether a stack had to be unwound.
    fn round(&mut self, until: Time, last: bool) -> bool {
        let mut messages = std::mem::take(&mut self.backlog);
        self.probe.drain(until, &mut messages);
        self.sideband.drain(until, &mut messages);
        // Each ring is in order already, and this sort merges such runs.
        messages.sort_by_key(|message| message.time);

        let flush_due = self.flushed.elapsed() >= FLUSH_INTERVAL;
        self.report_losses(last || flush_due);
        let unwound =
            |stats: StackStats| stats.user.unwound + stats.kernel.unwound + stats.user.checked;
        let before = unwound(self.collector.stats());
        for message in messages.drain(..messages.partition_point(|message| message.time <= until)) {
            let time = message.time;
            if let Some(what) = self.collector.take(&self.probe, message) {
                self.emit(Event { time, what });
            }
        }
        (self.backlog, self.done_until) = (messages, until);
        if flush_due {
            self.flush();
        }
        unwound(self.collector.stats()) != before
    }

    /// Goes ahead of the round's events, so that a reader is warned before it meets the gap.
    fn report_losses(&mut self, thorough: bool) {
        let counted = self.probe.losses(thorough);
        let switches = counted.switches.saturating_sub(self.losses.switches);
        let others = counted.others.saturating_sub(self.losses.others);
        if switches + others > 0 {
            self.losses.switches += switches;
            self.losses.others += others;
            let span_ns = self.probe.now().since(self.done_until);
            let loss = Loss { span_ns, events: switches + others, switches };
            self.emit(Event { time: self.done_until, what: What::Loss(loss) });
        }
    }

    fn emit(&mut self, event: Event) {
        match &event.what {
            What::Switch(switch) => self.switches += u64::from(switch.departure.is_some()),
            What::Loss(loss) => self.lost_events += loss.events,
            _ => {}
        }
        self.write_failed |= self.batch.push(&event).is_err();
        if self.batch.is_full() {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let batch = std::mem::take(&mut self.batch);
        self.write_failed |= !self.scribe.submit(&mut self.collector.orders, batch);
        self.flushed = Instant::now();
    }
}

fn describe(options: &Options, start: Time, cpus: usize) -> Result<Recording> {
    let system = nix::sys::utsname::uname()?;
    Ok(Recording {
        start,
        unix_start_ns: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
        host: system.nodename().to_string_lossy().into(),
        kernel: system.release().to_string_lossy().into(),
        cpus: cpus as u32,
        target: options.program.to_string_lossy().into(),
    })
}

/// Takes a descriptor for each mapped file, and the CPU ahead of a busy target. This comes after
/// the command has started, so that it inherits neither. The recorder works without them too.
fn claim_resources() {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
    // SAFETY: it takes only integers. On Linux it affects the calling thread alone.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, -15) };
}
