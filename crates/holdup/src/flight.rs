//! The flight recorder: keeps the latest stretch, and writes it when asked or alarmed.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdup_analyze::alarm::{Alarm, LongWait};
use holdup_analyze::units::duration;
use holdup_analyze::{Cause, Overrides};
use holdup_record::{Finished, Notice, Options, Output, Signals};
use holdup_trace::{EventKind, Tables, Time, Window};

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
    pub overrides: Overrides,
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
        ensure!(self.path != Path::new("/dev/null"), "--last needs a file to write to");
        let ((output, file), asked) = (Output::create(self.path)?, signals.claim_usr1());
        let window = Window::new(ns(self.last), MAX_BYTES);
        let (finished, trace) = live::record(options, signals, notify, window, |mut live| {
            let mut snapshots = VecDeque::new();
            self.follow(&mut live, &asked, &mut snapshots)?;
            self.write(&mut live, output, &file, snapshots.is_empty()).map(|()| file)
        })?;
        Ok(Finished { trace, totals: finished.totals, command: finished.command })
    }

    fn follow(
        &self,
        live: &mut Live,
        asked: &AtomicBool,
        snapshots: &mut VecDeque<PathBuf>,
    ) -> Result<()> {
        let mut alarm = self.trigger.map(|limit| Alarm::new(ns(limit), self.overrides.clone()));
        let (mut pending, mut calm_until) = (None::<Pending>, Time(0));
        let quarter = ns(self.last) / 4;
        while let Some(event) = live.next()? {
            let (now, tables) = (event.time, live.parts().1);
            alarm.iter_mut().for_each(|alarm| alarm.feed(&event, tables));
            if !matches!(event.what, EventKind::Pulse | EventKind::End(_)) {
                continue;
            }
            let wait = alarm.as_mut().and_then(|it| it.check(quarter, tables));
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
            match self.snapshot(live, snapshots) {
                Ok(path) => say(format_args!("wrote {}: {reason}", path.display())),
                Err(error) => say(format_args!("{error:#}; the recording goes on")),
            }
        }
        pending.into_iter().for_each(|it| say(format_args!("just before the end, {}", it.reason)));
        Ok(())
    }

    /// What the first replaces is another run's, and is kept.
    fn write(&self, live: &mut Live, output: Output, file: &File, is_first: bool) -> Result<()> {
        let (window, tables) = live.parts();
        window
            .write(file, tables)
            .with_context(|| format!("cannot write the trace to {}", self.path.display()))?;
        if is_first { output.commit() } else { output.replace() }
    }

    /// It gets a name of its own, and the usual one until the next.
    fn snapshot(&self, live: &mut Live, snapshots: &mut VecDeque<PathBuf>) -> Result<PathBuf> {
        let (output, file) = Output::create(self.path)?;
        self.write(live, output, &file, snapshots.is_empty())?;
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

fn describe(wait: LongWait, tables: &Tables) -> String {
    let thread = tables
        .thread(wait.thread)
        .map_or("a thread".into(), |it| holdup_analyze::Task::from(&**it).label());
    let Some(cause) = wait.cause else {
        return format!("a request in {thread} took {}", duration(wait.ns));
    };
    let what = match cause {
        Cause::Lock => "for a lock",
        Cause::Disk => "for the disk",
        Cause::PageFault => "for a page of memory",
        Cause::Preempted | Cause::Yielded => "for a CPU",
        Cause::Stopped => "to be continued",
        _ => "for a thread that was held up",
    };
    format!("{thread} waited {} {what}", duration(wait.ns))
}
