//! The functions that the kernel can trace, and patterns for them.

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::Tracer;
use crate::tracefs::Tracefs;

const LIST: &str = "available_filter_functions";
const SUGGESTIONS: usize = 5;
const LEAST_LIKENESS: f64 = 0.5;

/// Why this kernel cannot run a tracer, if it cannot.
pub fn obstacle(tracefs: &Tracefs, tracer: Tracer) -> Option<String> {
    if !offers(tracefs, ".", tracer) {
        return Some(format!("this kernel was built without the {} tracer", tracer.name()));
    }
    if let Err(error) = std::fs::File::open(tracefs.path(LIST)) {
        return Some(format!("this kernel refuses function tracing ({})", error.kind()));
    }
    let is_off = std::fs::read("/proc/sys/kernel/ftrace_enabled").is_ok_and(|it| it == b"0\n");
    is_off.then(|| "function tracing is off (sysctl kernel.ftrace_enabled=1 turns it on)".into())
}

pub fn offers(tracefs: &Tracefs, buffer: &str, tracer: Tracer) -> bool {
    let tracers = tracefs.read(&format!("{buffer}/available_tracers")).unwrap_or_default();
    tracers.split_whitespace().any(|name| name == tracer.name())
}

/// The kernel would take more: commands such as `schedule:traceoff`, and functions by number.
pub fn check_pattern(pattern: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.$*?[]-".contains(c);
    ensure!(
        pattern.replacen(":mod:", "", 1).chars().all(is_allowed)
            && !pattern.starts_with(|c: char| c.is_ascii_digit()),
        "{pattern} is not a function's name, or a pattern such as vfs_* or *:mod:xfs"
    );
    Ok(())
}

/// Adds to one of the kernel's lists of functions.
pub fn add(tracefs: &Tracefs, file: &str, patterns: &[String]) -> Result<()> {
    patterns.iter().try_for_each(|pattern| match tracefs.append(file, pattern) {
        Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => {
            Err(no_match(pattern, &tracefs.read(LIST)?))
        }
        outcome => outcome.with_context(|| format!("cannot add {pattern} to tracefs's {file}")),
    })
}

/// The lines of the kernel's list that match.
pub fn list_functions(pattern: &str) -> Result<Vec<String>> {
    let tracefs = Tracefs::open()?;
    if let Some(reason) = obstacle(&tracefs, Tracer::Function) {
        bail!("there are no functions to list: {reason}");
    }
    let (function, module) = pattern.split_once(":mod:").unwrap_or((pattern, "*"));
    let [function, module] = [function, module].map(|it| if it.is_empty() { "*" } else { it });
    let (function, module) = (glob::Pattern::new(function)?, glob::Pattern::new(module)?);
    let all = tracefs.read(LIST)?;
    let matches = |line: &&str| {
        let (name, owner) = line.split_once(" [").unwrap_or((line, ""));
        function.matches(name) && module.matches(owner.trim_end_matches(']'))
    };
    match all.lines().filter(matches).map(str::to_owned).collect::<Vec<_>>() {
        found if found.is_empty() => Err(no_match(pattern, &all)),
        found => Ok(found),
    }
}

fn no_match(pattern: &str, list: &str) -> anyhow::Error {
    let wanted = pattern.replace(['*', '?'], "").to_lowercase();
    let likeness = |name: &str| {
        let near = strsim::normalized_damerau_levenshtein(&wanted, name);
        if name.contains(&wanted) { LEAST_LIKENESS + near / 2.0 } else { near }
    };
    let names = list.lines().filter_map(|line| line.split_whitespace().next());
    let mut near: Vec<_> =
        names.map(|name| (likeness(name), name)).filter(|it| it.0 >= LEAST_LIKENESS).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    near.dedup();
    let names: Vec<_> = near.iter().take(SUGGESTIONS).map(|it| it.1).collect();
    let advice = match names.is_empty() {
        true => "`holdup ftrace -F` lists them".into(),
        false => format!("near names are {}", names.join(", ")),
    };
    anyhow!("no kernel function that can be traced matches {pattern}; {advice}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_or_a_part_leads_to_the_name() {
        let list = "vfs_read\nvfs_write\n__x64_sys_clock_nanosleep\nxfs_sync [xfs]\n";
        let advice = |pattern| no_match(pattern, list).to_string();
        assert!(advice("VFS_raed*").contains("near names are vfs_read"));
        assert!(advice("nanosleep").ends_with("are __x64_sys_clock_nanosleep"));
        assert!(advice("qqq").ends_with("lists them"));
    }

    #[test]
    fn a_pattern_is_never_a_command() {
        assert!(["vfs_*", "*:mod:xfs", "a.isra.0"].iter().all(|it| check_pattern(it).is_ok()));
        assert!(["a:traceoff", "!a", "12", "a b"].iter().all(|it| check_pattern(it).is_err()));
    }
}
