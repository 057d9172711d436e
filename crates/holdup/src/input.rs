//! A trace to read, as often as a command needs to.

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use holdup_analyze::units::seconds;
use holdup_analyze::{Observer, Quality, Scope, Timeline};
use holdup_trace::{Reader, Tables};

use crate::args::ReadArgs;

pub struct Input {
    file: File,
    pub path: PathBuf,
}

pub struct Pass<O> {
    pub observer: O,
    pub quality: Quality,
    pub tables: Tables,
}

impl Input {
    pub fn new(file: File, path: PathBuf) -> Self {
        Self { file, path }
    }

    pub fn open(path: &Path) -> Result<Self> {
        let file = open_seekable(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                anyhow!("there is no such file. Record one with `sudo holdup -- COMMAND`")
            }
            io::ErrorKind::PermissionDenied => {
                anyhow!("permission denied. Read it as its owner, or with sudo")
            }
            io::ErrorKind::IsADirectory => anyhow!("it is a directory"),
            _ => error.into(),
        });
        Ok(Self::new(file.with_context(|| cannot_read(path))?, path.into()))
    }

    /// Threads are chosen by their last names, which takes a pass of its own.
    pub fn scope(&self, args: &ReadArgs) -> Result<Scope> {
        let (mut scope, filter) = (Scope::default(), args.filter());
        if filter.is_empty() && args.time.is_none() {
            return Ok(scope);
        }
        let Pass { quality, tables, .. } = self.read(Scope::default(), ())?;
        if !filter.is_empty() && !scope.select(&filter, &tables) {
            bail!(
                "no thread in {} matches; `holdup summary --json` lists them",
                self.path.display()
            );
        }
        if let Some((from, until)) = args.time {
            let (start, end) = (quality.start_ns, quality.start_ns + quality.duration_ns);
            if until.0 < start || from.0 > end {
                bail!(
                    "--time is outside the recording, which runs from {} to {}",
                    seconds(start),
                    seconds(end)
                );
            }
            (scope.from, scope.until) = (from, until);
        }
        Ok(scope)
    }

    pub fn read<O: Observer>(&self, scope: Scope, observer: O) -> Result<Pass<O>> {
        self.stream(scope, observer, |_| Ok(()))
    }

    /// Calls `step` after each event, and once more at the end.
    pub fn stream<O: Observer>(
        &self,
        scope: Scope,
        observer: O,
        mut step: impl FnMut(&mut O) -> Result<()>,
    ) -> Result<Pass<O>> {
        let context = || cannot_read(&self.path);
        (&self.file).rewind().with_context(context)?;
        let mut reader = Reader::new(BufReader::new(&self.file)).with_context(context)?;
        let mut timeline = Timeline::new(scope, observer);
        while let Some(event) = reader.next_event().with_context(context)? {
            timeline.feed(&event, reader.tables());
            step(&mut timeline.observer)?;
        }
        let (mut observer, quality) = timeline.finish(reader.tables());
        step(&mut observer)?;
        Ok(Pass {
            observer,
            quality: quality.with_damage(reader.damage()),
            tables: reader.into_tables(),
        })
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// A pipe is copied to a temporary file. `-` is standard input.
fn open_seekable(path: &Path) -> io::Result<File> {
    let mut file = File::open(if path == Path::new("-") { Path::new("/dev/stdin") } else { path })?;
    if file.metadata()?.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    if file.rewind().is_ok() {
        return Ok(file);
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut file, &mut copy)?;
    Ok(copy)
}
