//! Reads a recording as it is made, and keeps its latest stretch.

use std::io::{self, BufReader, PipeReader};
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Result, anyhow};
use holdup_analyze::summary::Summary;
use holdup_analyze::{Analysis, Model, Overrides, Scope, Timeline};
use holdup_record::{Finished, Notice, Options, Signals};
use holdup_trace::{Event, EventKind, ReadError, Reader, Tables, Time, Window};

pub struct Live {
    reader: Reader<BufReader<PipeReader>>,
    pub window: Window,
}

impl Live {
    /// The next event, which is in the window too. One comes at least ten times a second.
    pub fn next(&mut self) -> io::Result<Option<Event>> {
        let event = self.reader.next_event()?;
        event.iter().try_for_each(|event| self.window.push(event))?;
        if event.as_ref().is_some_and(|it| it.what == EventKind::Pulse) {
            self.reader.keep_only(&mut self.window);
        }
        Ok(event)
    }

    pub fn parts(&mut self) -> (&mut Window, &Tables) {
        (&mut self.window, self.reader.tables())
    }
}

/// Of what a window has from `since` on.
pub fn summarise<'a>(
    (window, tables): (&mut Window, &'a Tables),
    since: Time,
    overrides: Overrides,
) -> io::Result<Summary<'a>> {
    let mut scope = Scope::with(overrides);
    scope.from = window.trim()?.max(since);
    let mut play = |pass| {
        let mut timeline = Timeline::new(scope.clone(), pass);
        window.replay(|event| timeline.feed(&event, tables)).map(|()| timeline.finish(tables))
    };
    let first = play(Analysis::default())?;
    let (observer, mut quality) = first.0.again().map_or(Ok(first), play)?;
    quality.limits.extend(window.shortfall());
    Ok(Summary::new(Model::new(observer, quality, tables)))
}

/// Runs `follow` on a thread of its own. If that returns early, the recording ends.
pub fn record<T: Send>(
    options: &Options,
    signals: &Signals,
    notify: impl FnMut(Notice),
    window: Window,
    follow: impl FnOnce(Live) -> Result<T> + Send,
) -> Result<(Finished<()>, Result<T>)> {
    let ((input, output), kept) = (io::pipe()?, Duration::from_nanos(window.span_ns()));
    std::thread::scope(|threads| {
        let follower = std::thread::Builder::new().spawn_scoped(threads, || {
            holdup_linux::run_in_background();
            match Reader::new(BufReader::new(input)) {
                Ok(reader) => follow(Live { reader: reader.without_limit(), window }),
                Err(ReadError::Io(error)) => Err(error.into()),
                Err(_) => Err(anyhow!("the recording did not start")),
            }
        })?;
        let finished =
            holdup_record::stream(options, (OwnedFd::from(output).into(), kept), signals, notify);
        let followed = follower.join().unwrap_or_else(|_| Err(anyhow!("the analysis crashed")));
        Ok((finished?, followed))
    })
}
