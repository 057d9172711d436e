//! The options of every command that reads a trace.

use std::path::{Path, PathBuf};

use clap::Args;
use holdup_analyze::ThreadFilter;
use holdup_analyze::units::seconds;
use holdup_import::SymbolSources;
use holdup_trace::Time;

use super::idle::IdleArgs;
use super::values::{DEBUG_DIR, DEFAULT_TRACE, List, all, ids, names};

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Reading")]
pub struct ReadArgs {
    /// The trace or perf.data to read; - for standard input [default: holdup.trace]
    #[arg(value_name = "FILE", help_heading = "Arguments")]
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_TRACE, conflicts_with = "file", hide_default_value = true)]
    input: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Only these processes
    #[arg(long, value_name = "PID,…", value_parser = ids)]
    pid: Vec<List<u32>>,
    /// Only these threads
    #[arg(long, value_name = "TID,…", value_parser = ids)]
    tid: Vec<List<u32>>,
    /// Only threads with these names
    #[arg(long, alias = "comms", value_name = "NAME,…", value_parser = names)]
    comm: Vec<List<String>>,
    /// Only this time, in seconds as `script` prints them. Either end can be left out
    #[arg(long, value_name = "START,END", value_parser = time_range)]
    pub time: Option<(Time, Time)>,
    #[command(flatten)]
    pub idle: IdleArgs,
    /// For a perf.data: a copy of /proc/kallsyms from the machine that recorded it
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,
}

impl ReadArgs {
    pub fn all(json: bool, idle: &IdleArgs) -> Self {
        Self { json, idle: idle.clone(), ..Self::default() }
    }

    pub fn of(input: &Path, comm: &[List<String>], idle: &IdleArgs) -> Self {
        Self { input: input.into(), comm: comm.to_vec(), idle: idle.clone(), ..Self::default() }
    }

    /// For a command that goes by the name that a thread had at each event.
    pub fn without_names(&self) -> Self {
        Self { comm: Vec::new(), ..self.clone() }
    }

    pub fn input(&self) -> &Path {
        self.file.as_ref().unwrap_or(&self.input)
    }

    pub fn symbol_sources(&self) -> SymbolSources {
        SymbolSources { debug_dirs: vec![DEBUG_DIR.into()], kallsyms: self.kallsyms.clone() }
    }

    /// The options that leave a part of the recording out, if there are any.
    pub fn narrowing(&self) -> Option<String> {
        fn option(name: &str, items: Vec<impl ToString>) -> Option<String> {
            let items = Vec::from_iter(items.iter().map(ToString::to_string));
            (!items.is_empty()).then(|| format!("--{name} {}", items.join(",")))
        }
        let ThreadFilter { pids, tids, comms } = self.filter();
        let end =
            |it: Time| if [0, u64::MAX].contains(&it.0) { String::new() } else { seconds(it.0) };
        let time = self.time.map(|(from, until)| format!("--time {},{}", end(from), end(until)));
        let all = [option("pid", pids), option("tid", tids), option("comm", comms), time];
        all.into_iter().flatten().reduce(|all, it| all + " " + &it)
    }

    pub fn filter(&self) -> ThreadFilter {
        ThreadFilter { pids: all(&self.pid), tids: all(&self.tid), comms: all(&self.comm) }
    }
}

fn time_range(text: &str) -> Result<(Time, Time), String> {
    let (start, end) = text.split_once(',').unwrap_or((text, ""));
    let time = |text: &str, open| match text.trim() {
        "" => Ok(Time(open)),
        text => nanoseconds(text)
            .map(Time)
            .ok_or(format!("{text} is not a time in seconds, such as 1234.567")),
    };
    match (time(start, 0)?, time(end, u64::MAX)?) {
        (start, end) if start > end => Err("it ends before it starts".into()),
        range => Ok(range),
    }
}

/// Exact, which a float is not after some weeks of uptime.
fn nanoseconds(seconds: &str) -> Option<u64> {
    let (whole, fraction) = seconds.split_once('.').unwrap_or((seconds, ""));
    // A script's floating point has more digits than nanoseconds.
    let is_number = fraction.bytes().all(|it| it.is_ascii_digit());
    is_number.then(|| format!("{whole}{fraction:0<9.9}").parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_range_is_exact_and_may_be_open() {
        assert_eq!(
            time_range(" 99999999.000000001 , "),
            Ok((Time(99_999_999_000_000_001), Time(u64::MAX)))
        );
        assert_eq!(time_range(",2.5"), Ok((Time(0), Time(2_500_000_000))));
        assert!(["2,1", "1;2", "1,2,3", "-1,", "10%/1"].iter().all(|bad| time_range(bad).is_err()));
    }
}
