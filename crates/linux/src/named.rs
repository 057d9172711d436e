//! Finds processes by name.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use anyhow::Result;
use procfs::process::{Process, Stat};

/// The kernel keeps this many bytes of a name.
const COMM_BYTES: usize = 15;

/// After one of these, the first argument that is no option names the program.
const INTERPRETERS: [&str; 10] =
    ["python", "node", "java", "ruby", "perl", "php", "lua", "sh", "bash", "dash"];

pub struct Candidate {
    pub pid: u32,
    pub command: String,
}

pub(crate) fn is_alive(process: &Stat) -> bool {
    process.state != 'Z' || process.num_threads > 1
}

/// All that are alive but holdup itself, by pid.
pub(crate) struct Processes(BTreeMap<i32, Stat>);

impl Processes {
    pub fn list() -> Result<Self> {
        let all = procfs::process::all_processes()?.filter_map(|it| it.ok()?.stat().ok());
        let others = all.filter(|it| it.pid as u32 != std::process::id() && is_alive(it));
        Ok(Self(others.map(|it| (it.pid, it)).collect()))
    }

    pub fn named(&self, name: &str) -> Vec<&Stat> {
        let comm = String::from_utf8_lossy(&name.as_bytes()[..name.len().min(COMM_BYTES)]);
        self.first(|it| it.comm == comm)
    }

    /// Without those below another that fits, such as a server's workers.
    fn first(&self, fits: impl Fn(&Stat) -> bool) -> Vec<&Stat> {
        let fitting = BTreeSet::from_iter(self.0.values().filter(|it| fits(it)).map(|it| it.pid));
        let is_first = |process: &&Stat| {
            let above = successors(Some(process.ppid), |pid| Some(self.0.get(pid)?.ppid));
            !above.take(self.0.len()).any(|pid| fitting.contains(&pid))
        };
        self.0.values().filter(|it| fitting.contains(&it.pid)).filter(is_first).collect()
    }
}

fn program_and_script(words: &[String]) -> impl Iterator<Item = &String> {
    let program = words.first().and_then(|it| it.rsplit('/').next()).unwrap_or_default();
    let has_script =
        INTERPRETERS.contains(&program.trim_end_matches(|it: char| !it.is_alphabetic()));
    let script = words.iter().skip(1).find(|it| has_script && !it.starts_with('-'));
    words.first().into_iter().chain(script)
}

/// The processes of a name or, if there is none, those whose program or script has it in any letter
/// case. Also returns the names of all.
pub fn processes_named(name: &str) -> Result<(Vec<Candidate>, Vec<String>)> {
    let all = Processes::list()?;
    let words = |it: &Stat| Process::new(it.pid).and_then(|it| it.cmdline()).unwrap_or_default();
    let is_it = |word: &String| {
        [word, word.rsplit('/').next().unwrap_or(word)]
            .iter()
            .any(|it| it.eq_ignore_ascii_case(name))
    };
    let mut found = all.named(name);
    if found.is_empty() {
        found = all.first(|it| is_it(&it.comm) || program_and_script(&words(it)).any(is_it));
    }
    let found =
        found.iter().map(|it| Candidate { pid: it.pid as u32, command: words(it).join(" ") });
    Ok((found.collect(), all.0.values().map(|it| it.comm.clone()).collect()))
}
