//! How to undo each change to tracefs, written down before the change is made.
//!
//! A journal's file is locked while its holdup lives, so an unlocked one was left by `kill -9`.

use std::fs::{self, DirBuilder, File};
use std::io::{BufReader, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use nix::fcntl::{Flock, FlockArg};
use serde::{Deserialize, Serialize};

use crate::tracefs::Tracefs;

const FOLDER: &str = "/run/holdup-ftrace";

#[derive(Serialize, Deserialize)]
enum Undo {
    Write { file: String, text: String },
    Remove { instance: String },
}

pub struct Journal {
    tracefs: Rc<Tracefs>,
    path: PathBuf,
    file: Flock<File>,
    steps: Vec<Undo>,
}

/// Keeps two holdups from both finding the global tracer free.
pub fn take_turn() -> Result<Flock<File>> {
    let lock = || {
        DirBuilder::new().recursive(true).mode(0o700).create(FOLDER)?;
        anyhow::Ok(Flock::lock(File::open(FOLDER)?, FlockArg::LockExclusive).map_err(|it| it.1)?)
    };
    lock().with_context(|| format!("cannot keep notes in {FOLDER}, which needs root"))
}

/// Undoes what killed holdups left, and returns how many there were. It needs the turn.
pub fn recover(tracefs: &Rc<Tracefs>) -> usize {
    let paths = fs::read_dir(FOLDER).into_iter().flatten().flatten().map(|it| it.path());
    paths.filter_map(|path| Journal::left_behind(tracefs, &path)).map(drop).count()
}

impl Journal {
    pub fn start(tracefs: Rc<Tracefs>) -> Result<Self> {
        let path = Path::new(FOLDER).join(std::process::id().to_string());
        let file = Flock::lock(File::create(&path)?, FlockArg::LockExclusive).map_err(|it| it.1)?;
        Ok(Self { tracefs, path, file, steps: Vec::new() })
    }

    fn left_behind(tracefs: &Rc<Tracefs>, path: &Path) -> Option<Self> {
        let file = Flock::lock(File::open(path).ok()?, FlockArg::LockExclusiveNonblock).ok()?;
        let steps = serde_json::Deserializer::from_reader(BufReader::new(&*file)).into_iter();
        let mut steps: Vec<_> = steps.map_while(Result::ok).collect();
        // The kernel switched ours off. If it is on again, the settings are now someone else's.
        let is = |file, text| tracefs.setting(file).is_ok_and(|it| it == text);
        if is("tracing_on", "1") && !(is("current_tracer", "nop") && is("set_event", "")) {
            steps.retain(|step| matches!(step, Undo::Remove { .. }));
        }
        Some(Self { tracefs: tracefs.clone(), path: path.into(), file, steps })
    }

    fn note(&mut self, step: Undo) -> Result<()> {
        self.file.write_all(&serde_json::to_vec(&step)?)?;
        self.steps.push(step);
        Ok(())
    }

    /// Makes a private buffer, which is off, and returns its folder.
    pub fn instance(&mut self, purpose: &str) -> Result<String> {
        let instance = format!("instances/holdup-{}-{purpose}", std::process::id());
        self.note(Undo::Remove { instance: instance.clone() })?;
        fs::create_dir(self.tracefs.path(&instance)).context("cannot make a tracefs instance")?;
        self.tracefs.write(&format!("{instance}/tracing_on"), "0")?;
        Ok(instance)
    }

    /// Has a setting put back at the end, whoever changes it.
    pub fn keep(&mut self, file: &str) -> Result<()> {
        self.note(Undo::Write { file: file.into(), text: self.tracefs.setting(file)? })
    }

    pub fn set(&mut self, file: &str, text: &str) -> Result<()> {
        if self.tracefs.setting(file)? == text {
            return Ok(());
        }
        self.keep(file)?;
        self.tracefs.write(file, text)
    }

    /// Goes on after a step that fails, and returns the first failure.
    pub fn undo(&mut self) -> Result<()> {
        let undo = |step| match step {
            Undo::Write { file, .. } if !self.tracefs.path(&file).exists() => Ok(()),
            Undo::Remove { instance } if !self.tracefs.path(&instance).exists() => Ok(()),
            Undo::Write { file, text } => self.tracefs.write(&file, &text),
            Undo::Remove { instance } => fs::remove_dir(self.tracefs.path(&instance))
                .with_context(|| format!("cannot remove tracefs's {instance}")),
        };
        let outcomes: Vec<_> =
            std::mem::take(&mut self.steps).into_iter().rev().map(undo).collect();
        outcomes.into_iter().collect()
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        let _ = self.undo();
        let _ = fs::remove_file(&self.path);
    }
}
