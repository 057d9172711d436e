//! The user who ran sudo.

use std::ffi::CString;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use nix::unistd::{Gid, Uid, User, geteuid, getgrouplist, setgid, setgroups, setuid};

fn ids() -> Option<(u32, u32)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    id("SUDO_UID").zip(id("SUDO_GID"))
}

/// Some file systems have no owners. The file is still worth having.
pub fn give_to_caller(file: &File) {
    let (uid, gid) = ids().unzip();
    let _ = std::os::unix::fs::fchown(file, uid, gid);
}

pub(crate) struct Caller {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
    account: Option<User>,
}

impl Caller {
    /// `None` if holdup runs as that user already.
    pub fn find() -> Result<Option<Self>> {
        if !geteuid().is_root() {
            return Ok(None);
        }
        let (uid, gid) = ids().context(
            "--as-user needs sudo to say who the user is (SUDO_UID and SUDO_GID are not set)",
        )?;
        let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
        let account = User::from_uid(uid)?;
        let groups = match &account {
            Some(user) => getgrouplist(&CString::new(&*user.name)?, gid)?,
            None => vec![gid],
        };
        Ok(Some(Self { uid, gid, groups, account }))
    }

    pub fn lend_to(self, command: &mut Command) {
        let Self { uid, gid, groups, account } = self;
        if let Some(user) = account {
            command.env("HOME", user.dir).env("USER", &user.name).env("LOGNAME", user.name);
        }
        for variable in ["SUDO_UID", "SUDO_GID", "SUDO_USER", "SUDO_COMMAND"] {
            command.env_remove(variable);
        }
        // SAFETY: between fork and exec this makes three system calls, and allocates nothing.
        unsafe {
            command.pre_exec(move || {
                Ok(setgroups(&groups).and_then(|()| setgid(gid)).and_then(|()| setuid(uid))?)
            })
        };
    }
}
