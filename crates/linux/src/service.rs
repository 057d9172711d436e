//! A target that can end and start again.

use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::Result;
use procfs::process::Process;

use crate::named::{Processes, is_alive};
use crate::target::{self, Target};

pub enum Service {
    Process(u32),
    /// Every process of this name.
    Named(String),
    Cgroup(PathBuf),
    Machine,
}

/// One run of a service.
pub struct Instance {
    pub target: Target,
    /// Each process with its start time.
    processes: Vec<(i32, u64)>,
    cgroup: Option<(PathBuf, u64)>,
}

impl Service {
    /// `None` while it is not running.
    pub fn find(&self) -> Result<Option<Instance>> {
        let plain = |target| Instance { target, processes: Vec::new(), cgroup: None };
        Ok(match self {
            Self::Process(pid) => Some(plain(Target::Processes(vec![*pid]))),
            Self::Machine => Some(plain(Target::Machine)),
            Self::Cgroup(path) => target::cgroup_root().map(|_| {
                let cgroup = Some(target::cgroup(path).ok()?);
                Some(Instance { cgroup, ..plain(Target::Cgroups(vec![path.clone()])) })
            })?,
            Self::Named(name) => {
                let all = Processes::list()?;
                let processes =
                    Vec::from_iter(all.named(name).iter().map(|it| (it.pid, it.starttime)));
                let target = Target::Processes(processes.iter().map(|it| it.0 as u32).collect());
                (!processes.is_empty()).then_some(Instance { target, processes, cgroup: None })
            }
        })
    }

    pub fn can_restart(&self) -> bool {
        matches!(self, Self::Named(_) | Self::Cgroup(_))
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Process(pid) => write!(f, "process {pid}"),
            Self::Named(name) => write!(f, "a process named {name}"),
            Self::Cgroup(path) => write!(f, "cgroup {}", path.display()),
            Self::Machine => f.write_str("the whole machine"),
        }
    }
}

impl Instance {
    /// One of its first processes has ended, or its cgroup has gone. Their descendants may live on.
    pub fn is_outdated(&self) -> bool {
        let lives = |&(pid, start): &(i32, u64)| {
            let stat = Process::new(pid).and_then(|it| it.stat());
            stat.is_ok_and(|it| it.starttime == start && is_alive(&it))
        };
        let is_gone =
            |(folder, id): &(PathBuf, u64)| !folder.metadata().is_ok_and(|it| it.ino() == *id);
        self.cgroup.iter().any(is_gone) || !self.processes.iter().all(lives)
    }
}
