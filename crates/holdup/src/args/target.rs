//! The options that say what to record.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use holdup_linux::Target;
use holdup_record::Options;
use jiff::SignedDuration;

use super::values::{DEBUG_DIR, List, all, cpus, ids, names, processes};

/// A command that also reads has `--pid`, `--tid` and `-t` for other things, so each command
/// adds those names itself.
#[derive(Args)]
#[command(next_help_heading = "What to record")]
pub struct TargetArgs {
    /// These running processes, with all their threads and descendants
    #[arg(short = 'p', value_name = "PID|NAME,…", value_parser = processes, group = "target")]
    processes: Vec<List<u32>>,
    /// These threads alone
    #[arg(long = "record-tid", value_name = "TID,…", value_parser = ids, group = "target")]
    only_threads: Vec<List<u32>>,
    /// These cgroups and those below them
    #[arg(short = 'G', long, value_name = "PATH,…", value_parser = names, group = "target")]
    cgroup: Vec<List<String>>,
    /// The whole machine
    #[arg(short, long, conflicts_with_all = ["processes", "only_threads"])]
    all_cpus: bool,
    /// Only these CPUs, such as 0-3,8. On its own it means all tasks on them
    #[arg(short = 'C', long, value_name = "CPUS", value_parser = cpus)]
    cpu: Vec<List<u32>>,
    /// No threads or processes that the target starts, and none of its children
    #[arg(long, conflicts_with_all = ["all_cpus", "cgroup"])]
    pub no_inherit: bool,
    /// How long to record, such as 10, 200ms or 1m30s
    #[arg(short, long, value_parser = duration)]
    pub duration: Option<Duration>,
    /// Run the command as the user who ran sudo, not as root
    #[arg(long, requires = "command")]
    as_user: bool,
}

impl TargetArgs {
    pub fn target(&self) -> Target {
        match (all(&self.processes), all(&self.only_threads), all(&self.cgroup)) {
            (pids, ..) if !pids.is_empty() => Target::Processes(pids),
            (_, tids, _) if !tids.is_empty() => Target::Threads(tids),
            (.., paths) if !paths.is_empty() => {
                Target::Cgroups(paths.into_iter().map(PathBuf::from).collect())
            }
            _ if self.all_cpus || !self.cpu.is_empty() => Target::Machine,
            _ => Target::Command,
        }
    }

    pub fn options(&self, command: &[OsString]) -> Options {
        Options {
            target: self.target(),
            command: command.to_vec(),
            inherit: !self.no_inherit,
            cpus: all(&self.cpu),
            duration: self.duration,
            as_user: self.as_user,
            debug_dirs: vec![DEBUG_DIR.into()],
            ..Options::default()
        }
    }
}

/// Gives the targets perf's names, in a command that only records.
pub fn with_perf_names(command: clap::Command) -> clap::Command {
    command
        .mut_arg("processes", |arg| arg.long("pid"))
        .mut_arg("only_threads", |arg| arg.short('t').long("tid"))
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    // A script's floating point has more digits than nanoseconds, and a bare number is seconds.
    let number = number.trim().parse::<f64>().map(|it| (it * 1e9).round() / 1e9);
    let text = number.ok().map(|it| format!("{it}{}", if unit.is_empty() { "s" } else { unit }));
    let duration =
        text.and_then(|it| it.parse::<SignedDuration>().ok()).filter(|it| it.is_positive());
    duration
        .map(|it| it.unsigned_abs())
        .ok_or("give a time above zero, such as 10, 1.5s, 200ms or 1m30s")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_as_people_type_them() {
        for text in ["1.5", "1.5s", " 1500 MS ", "0.025m"] {
            assert_eq!(duration(text), Ok(Duration::from_millis(1500)));
        }
        let seconds = |text| duration(text).unwrap().as_secs_f64();
        assert_eq!(
            ["1m30s", "1 min 30 sec", "10secs", "2mins", "1hr"].map(seconds),
            [90., 90., 10., 120., 3600.]
        );
        assert_eq!(
            [".5s", "0.50000000000000004s", "500000µs", "5."].map(seconds),
            [0.5, 0.5, 0.5, 5.]
        );
        assert!(
            ["", "0", "-1", "1,5", "1,500ms", "1m ago", "nan", "1e99", "3 days"]
                .iter()
                .all(|bad| duration(bad).is_err())
        );
    }
}
