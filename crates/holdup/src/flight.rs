//! The flight recorder: keeps the latest stretch, and writes it when asked or alarmed.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use holdup_analyze::alarm::{Alarm, LongWait};
use holdup_analyze::units::duration;
use holdup_analyze::{Cause, Scope, Timeline};
use holdup_record::{Finished, Notice, Options, Output, Signals};
use holdup_trace::{Tables, Time, What, Window};

use crate::live::{self, Live};
use crate::say;

/// Of packed events: some ten million switches.
const MAX_BYTES: usize = 64 << 20;

/// Older ones of the same run are removed, so that it cannot fill a disk.
const MAX_SNAPSHOTS: usize = 20;

/// An alarm's trace waits this long, for the other threads that the same stall has held up.
const LINGER_NS: u64 = 200_000_000;

pub struct Flight<'a> {
    pub path: &'a Path,
    pub last: Duration,
    pub trigger: Option<Duration>,
}

struct Pending {
    due: Time,
    wait: LongWait,
    reason: String,
}

impl Flight<'_> {
    pub fn record(
        &self,
        options: &Options,
        signals: &mut Signals,
        notify: impl FnMut(Notice),
    ) -> Result<Finished<File>> {
        let ((output, file), asked) = (Output::create(self.path)?, signals.claim_usr1());
        let window = Window::new(ns(self.last), MAX_BYTES);
        let (finished, trace) = live::record(options, signals, notify, window, |mut live| {
            self.follow(&mut live, &asked)?;
            write(&mut live, output, &file, self.path).map(|()| file)
        })?;
        Ok(Finished { trace, totals: finished.totals, command: finished.command })
    }

    fn follow(&self, live: &mut Live, asked: &AtomicBool) -> Result<()> {
        let mut alarm =
            self.trigger.map(|limit| Timeline::new(Scope::default(), Alarm::new(ns(limit))));
        let (mut snapshots, mut pending, mut calm_until) =
            (VecDeque::new(), None::<Pending>, Time(0));
        let quarter = ns(self.last) / 4;
        while let Some(event) = live.next()? {
            let (now, tables) = (event.time, live.parts().1);
            alarm.iter_mut().for_each(|alarm| alarm.feed(&event, tables));
            if event.what != What::Pulse {
                continue;
            }
            let wait = alarm.as_mut().and_then(|it| it.observer.check(now, quarter, tables));
            if let Some(wait) =
                wait.filter(|it| pending.as_ref().is_none_or(|old| it.ns > old.wait.ns))
            {
                let due = pending
                    .map_or(Time(now.0 + LINGER_NS.min(quarter)).max(calm_until), |it| it.due);
                pending = Some(Pending { due, wait, reason: describe(wait, tables) });
            }
            let reason = match pending.take_if(|it| now >= it.due) {
                Some(Pending { reason, .. }) => {
                    // Whatever happens meanwhile is still in the stretch afterwards.
                    calm_until = Time(now.0.saturating_add(2 * quarter));
                    reason
                }
                None if asked.swap(false, Ordering::Relaxed) => "on SIGUSR1".into(),
                None => continue,
            };
            match self.snapshot(live, &mut snapshots) {
                Ok(path) => say(format_args!("wrote {}: {reason}", path.display())),
                Err(error) => say(format_args!("{error:#}; the recording goes on")),
            }
        }
        pending.into_iter().for_each(|it| say(format_args!("just before the end, {}", it.reason)));
        Ok(())
    }

    /// It gets a name of its own, and the usual one until the next.
    fn snapshot(&self, live: &mut Live, snapshots: &mut VecDeque<PathBuf>) -> Result<PathBuf> {
        let (output, file) = Output::create(self.path)?;
        write(live, output, &file, self.path)?;
        let stamp = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
        let mut path = self.path.to_owned();
        path.as_mut_os_string().push(format!(".{stamp}"));
        fs::hard_link(self.path, &path).with_context(|| {
            format!("cannot keep {} as {}", self.path.display(), path.display())
        })?;
        snapshots.push_back(path.clone());
        if snapshots.len() > MAX_SNAPSHOTS {
            let _ = snapshots.pop_front().map(fs::remove_file);
        }
        Ok(path)
    }
}

fn ns(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

fn write(live: &mut Live, output: Output, file: &File, path: &Path) -> Result<()> {
    let ((window, tables), mut out) = (live.parts(), BufWriter::new(file));
    let written = window.write(&mut out, tables).and_then(|()| std::io::Write::flush(&mut out));
    written.with_context(|| format!("cannot write the trace to {}", path.display()))?;
    output.commit()
}

fn describe(wait: LongWait, tables: &Tables) -> String {
    let thread = tables
        .thread(wait.thread)
        .map_or("a thread".into(), |it| format!("{} ({})", it.comm, it.tid));
    let what = match wait.cause {
        Cause::Lock => "a lock",
        Cause::Disk => "the disk",
        Cause::PageFault => "a page of memory",
        _ => "a CPU",
    };
    format!("{thread} waited {} for {what}", duration(wait.ns))
}
