//! The trace's file. The previous trace stays where it is until the new recording has started.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::TempPath;

pub struct Output {
    /// The file's name for now, and its name once the recording has started.
    names: Option<(TempPath, PathBuf)>,
}

impl Output {
    /// Makes the file, readable by its owner alone: the user who ran sudo, if one did.
    pub fn create(path: &Path) -> Result<(Self, File)> {
        Self::try_create(path).with_context(|| {
            format!("cannot write the trace to {} (choose another file with -o)", path.display())
        })
    }

    fn try_create(path: &Path) -> Result<(Self, File)> {
        if path == Path::new("/dev/null") {
            return Ok((Self { names: None }, tempfile::tempfile()?));
        }
        if fs::symlink_metadata(path).is_ok_and(|it| !it.is_file()) || path == Path::new("-") {
            bail!("it is not a regular file");
        }
        let path = std::path::absolute(path)?;
        let folder = path.parent().context("it names no file")?;
        folder.metadata()?;
        let created = tempfile::Builder::new().prefix(".holdup-").tempfile_in(folder);
        // Without the temporary name, which would only puzzle.
        let (file, temporary) =
            created.map_err(|error| std::io::Error::from(error.kind()))?.into_parts();
        crate::give_to_caller(&file);
        Ok((Self { names: Some((temporary, path)) }, file))
    }

    /// Gives the file its name, in place of the previous one.
    pub fn replace(self) -> Result<()> {
        let Some((temporary, path)) = self.names else { return Ok(()) };
        temporary
            .persist(&path)
            .map_err(|it| it.error)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Gives the file its name, and keeps the previous one as `.old`.
    pub fn commit(self) -> Result<()> {
        let Some((_, path)) = &self.names else { return Ok(()) };
        let mut old = path.clone().into_os_string();
        old.push(".old");
        match fs::rename(path, &old) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(error).with_context(|| {
                    format!("cannot keep the previous trace as {}", old.display())
                });
            }
            _ => {}
        }
        self.replace()
    }
}
