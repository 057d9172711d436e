//! The files of tracefs, by paths from its root.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

const USUAL_PLACE: &str = "/sys/kernel/tracing";

pub struct Tracefs {
    root: PathBuf,
    /// A mount that is attached nowhere, and ends with the process.
    _mount: Option<OwnedFd>,
}

impl Tracefs {
    pub fn open() -> Result<Self> {
        let usual = Self { root: USUAL_PLACE.into(), _mount: None };
        if usual.append("tracing_on", "").is_ok() {
            return Ok(usual);
        }
        let mount = || {
            let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
            fsconfig_create(&context)?;
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
        };
        let mount = mount().map_err(|error| match io::Error::from(error) {
            error if error.kind() == io::ErrorKind::PermissionDenied => {
                anyhow!("ftrace needs root: run holdup with sudo, or the container privileged")
            }
            error => anyhow!("cannot mount tracefs ({error}): boot a kernel with CONFIG_FTRACE"),
        })?;
        Ok(Self {
            root: format!("/proc/self/fd/{}", mount.as_raw_fd()).into(),
            _mount: Some(mount),
        })
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.root.join(file)
    }

    pub fn read(&self, file: &str) -> Result<String> {
        fs::read_to_string(self.path(file)).with_context(|| format!("cannot read tracefs's {file}"))
    }

    /// A setting, as it would have to be written to get the same again.
    pub fn setting(&self, file: &str) -> Result<String> {
        Ok(writable_form(file, &self.read(file)?))
    }

    /// Replaces a setting. An empty one clears a list.
    pub fn write(&self, file: &str, text: &str) -> Result<()> {
        put(OpenOptions::new().write(true).truncate(true).open(self.path(file)), text)
            .with_context(|| format!("cannot set tracefs's {file} to \"{text}\""))
    }

    pub fn append(&self, file: &str, text: &str) -> io::Result<()> {
        put(OpenOptions::new().append(true).open(self.path(file)), text)
    }

    /// The names in a folder.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().to_string_lossy().into()).collect()
    }

    /// One of a buffer's counters, summed over the CPUs.
    pub fn counter(&self, buffer: &str, name: &str) -> u64 {
        let of_cpu = |cpu: String| {
            let stats = self.read(&format!("{buffer}/per_cpu/{cpu}/stats")).ok()?;
            stats
                .lines()
                .find_map(|it| it.strip_prefix(name)?.strip_prefix(": ")?.parse::<u64>().ok())
        };
        self.list(&format!("{buffer}/per_cpu")).into_iter().filter_map(of_cpu).sum()
    }
}

/// Without the newline, a list would take its last word only at `close`, and hide the error.
fn put(file: io::Result<File>, text: &str) -> io::Result<()> {
    let mut file = file?;
    if text.is_empty() { Ok(()) } else { file.write_all(format!("{text}\n").as_bytes()) }
}

fn writable_form(file: &str, text: &str) -> String {
    let between = |start, end| Some(text.split_once(start)?.1.split_once(end)?.0.to_owned());
    match file.rsplit('/').next() {
        Some("trace_clock") => between("[", "]").unwrap_or_default(),
        // A buffer is only allocated at its first use, and there is no way back to before that.
        Some("buffer_size_kb") => between("expanded: ", ")").unwrap_or(text.trim().into()),
        _ => {
            let lines = text.lines().filter(|line| !line.starts_with('#') && *line != "no pid");
            // A function is listed with its module after it.
            lines.filter_map(|it| it.split_whitespace().next()).collect::<Vec<_>>().join(" ")
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn settings_are_not_written_as_they_are_read() {
        for (file, read, written) in [
            ("./trace_clock", "local [global] mono\n", "global"),
            ("buffer_size_kb", "7 (expanded: 1408)\n", "1408"),
            ("buffer_size_kb", "96\n", "96"),
            ("set_ftrace_pid", "no pid\n", ""),
            ("set_graph_function", "#### all functions enabled ####\n", ""),
            ("set_graph_function", "schedule\nxfs_sync [xfs]\n", "schedule xfs_sync"),
        ] {
            assert_eq!(super::writable_form(file, read), written);
        }
    }
}
