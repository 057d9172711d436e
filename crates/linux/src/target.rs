//! What the user pointed holdup at, checked before anything is loaded.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use procfs::process::Process;

use crate::status::{status, status_field};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Target {
    /// The command. With any other target, a command only sets how long to record.
    #[default]
    Command,
    /// With all their threads and descendants.
    Processes(Vec<u32>),
    Threads(Vec<u32>),
    /// With those below them. A path is absolute, or from the root of the cgroup v2 tree.
    Cgroups(Vec<PathBuf>),
    Machine,
}

pub struct Resolved {
    /// Of processes, threads or cgroups.
    pub ids: Vec<u64>,
    /// `None` for the command.
    pub description: Option<String>,
}

const MAX_NAMED: usize = 3;

impl Target {
    pub fn resolve(&self) -> Result<Resolved> {
        let found: Vec<(u64, String)> = match self {
            Self::Command => return Ok(Resolved { ids: Vec::new(), description: None }),
            Self::Machine => {
                return Ok(Resolved { ids: Vec::new(), description: Some("whole machine".into()) });
            }
            Self::Processes(pids) => pids
                .iter()
                .map(|&pid| task(pid, "process"))
                .map(|it| it.map(|(pid, name)| (pid.into(), format!("{name} (pid {pid})"))))
                .collect::<Result<_>>()?,
            Self::Threads(tids) => tids
                .iter()
                .map(|&tid| {
                    task(tid, "thread").map(|(_, name)| (tid.into(), format!("{name} (tid {tid})")))
                })
                .collect::<Result<_>>()?,
            Self::Cgroups(paths) => paths
                .iter()
                .map(|path| Ok((cgroup(path)?.1, format!("cgroup {}", path.display()))))
                .collect::<Result<_>>()?,
        };
        let (ids, mut names): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        if names.len() > MAX_NAMED {
            names.splice(MAX_NAMED.., [format!("and {} more", ids.len() - MAX_NAMED)]);
        }
        Ok(Resolved { ids, description: Some(names.join(", ")) })
    }

    /// Whether there is nothing left to record once all recorded threads have ended.
    pub fn can_end(&self) -> bool {
        !matches!(self, Self::Cgroups(_) | Self::Machine)
    }
}

/// The pid of the process that a task belongs to, and the task's name.
fn task(id: u32, noun: &str) -> Result<(u32, String)> {
    let missing = || format!("there is no {noun} {id}");
    let status = status(id).with_context(missing)?;
    let pid =
        status_field(&status, "Tgid").and_then(|pid| pid.parse().ok()).with_context(missing)?;
    ensure!(pid != std::process::id(), "{noun} {id} is holdup itself");
    if noun == "process" && pid != id {
        return task(pid, noun);
    }
    Ok((pid, status_field(&status, "Name").unwrap_or_default().into()))
}

/// A cgroup's folder, and its id, which is that folder's inode number.
pub(crate) fn cgroup(path: &Path) -> Result<(PathBuf, u64)> {
    let root = cgroup_root()?;
    let device = root.metadata()?.dev();
    let candidates = [root.join(path.strip_prefix("/").unwrap_or(path)), path.to_owned()];
    let is_cgroup = |it: &Metadata| it.is_dir() && it.dev() == device;
    let id = |folder: &Path| folder.metadata().ok().filter(is_cgroup).map(|it| it.ino());
    match candidates.into_iter().find_map(|it| id(&it).map(|id| (it, id))) {
        Some(found) => Ok(found),
        None => bail!("there is no cgroup {} under {}", path.display(), root.display()),
    }
}

pub(crate) fn cgroup_root() -> Result<PathBuf> {
    let mounts = Process::myself()?.mountinfo()?;
    let root = mounts.into_iter().find(|mount| mount.fs_type == "cgroup2");
    Ok(root.context("-G needs cgroup v2, which is not mounted: use -p")?.mount_point)
}
