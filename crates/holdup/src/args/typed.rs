//! What people type that clap cannot take as it is.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::{FileExt, FileTypeExt, PermissionsExt};
use std::path::Path;

use clap::ArgMatches;
use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::messages::did_you_mean;

const LISTS_OF_IDS: [&str; 4] = ["-p", "--pid", "-t", "--tid"];

/// How many of the last words are a command to run.
fn command_length(words: &[OsString]) -> usize {
    fn length(matches: &ArgMatches) -> usize {
        match matches.subcommand() {
            Some((_, inner)) => length(inner),
            None => matches.try_get_raw("command").ok().flatten().map_or(0, |it| it.len()),
        }
    }
    super::command().ignore_errors(true).try_get_matches_from(words).map_or(0, |it| length(&it))
}

/// Makes one word of an unquoted `-p $(pidof server)`, and puts `-i` before a trace that stands where
/// a command could.
pub fn tidy(mut words: Vec<OsString>) -> Vec<OsString> {
    let is_id = |it: &&OsString| it.to_str().is_some_and(|it| it.parse::<u32>().is_ok());
    let mut at = 1;
    while words.get(at).is_some_and(|it| it != "--") {
        let is_list = LISTS_OF_IDS.iter().any(|it| words[at] == *it);
        let ids = if is_list { words[at + 1..].iter().take_while(is_id).count() } else { 0 };
        if ids > 1 && command_length(&words[..at]) == 0 {
            let list = words[at + 1..=at + ids].join(",".as_ref());
            words.splice(at + 1..=at + ids, [list]);
        }
        at += 1;
    }
    if words.iter().skip(1).take(2).any(|it| it == "lock" || it == "path") {
        let start = words.len() - command_length(&words);
        let is_reader = words[..start].iter().skip(1).take(2).all(|it| it != "record");
        if is_reader && start < at && words.get(start).is_some_and(|it| is_trace(it.as_ref())) {
            words.insert(start, "-i".into());
        }
    }
    words
}

/// One that is missing or damaged is known by its name.
fn is_trace(path: &Path) -> bool {
    let (facts, mut start) = (path.metadata().ok(), [0; 8]);
    if facts.as_ref().is_some_and(|it| it.is_file())
        && File::open(path).and_then(|it| it.read_exact_at(&mut start, 0)).is_ok()
        && (holdup_trace::MAGIC.starts_with(&start) || start == holdup_import::MAGIC)
    {
        return true;
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_named_so =
        name == "-" || name.split('.').skip(1).any(|it| it == "trace" || it == "data");
    facts.map_or(is_named_so, |it| {
        it.file_type().is_fifo() || is_named_so && it.permissions().mode() & 0o111 == 0
    })
}

/// clap would advise passing a flag of perf's on as the command.
pub fn advise(error: &mut clap::Error) {
    let (ErrorKind::UnknownArgument, Some(word)) =
        (error.kind(), error.get(ContextKind::InvalidArg))
    else {
        return;
    };
    let (word, top) = (word.to_string(), super::command());
    let near = did_you_mean(&word, top.get_subcommands().map(|it| it.get_name()));
    let tip = match &*word {
        "-i" | "--input" => "name a command that reads, as in `holdup summary FILE`".into(),
        flag if flag.starts_with('-') => "--help lists the options of each command".into(),
        _ if word.parse::<u32>().is_ok() => format!("to record that process, give -p {word}"),
        _ if is_trace(word.as_ref()) => "a trace goes after a command that reads, as in `holdup summary FILE`".into(),
        _ if top.find_subcommand(&word).is_some() => format!("the command comes first, as in `holdup {word} OPTIONS`"),
        _ if !near.is_empty() => format!("there is no such command{near}"),
        _ => "--help lists the commands; a program to record goes after --, as in `holdup -- ./server`".into(),
    };
    error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_holdups_own_words_are_tidied() {
        for (typed, meant) in [
            ("-p 11 22 33 -d 5", "-p 11,22,33 -d 5"),
            ("record --pid 11 22 sleep 5", "record --pid 11,22 sleep 5"),
            ("record serve -p 11 22", "record serve -p 11 22"),
            ("-- serve -p 11 22", "-- serve -p 11 22"),
            ("lock -t old.trace -L guard", "lock -t -i old.trace -L guard"),
            ("lock report perf.data", "lock report -i perf.data"),
            ("path -", "path -i -"),
            ("lock -- old.trace", "lock -- old.trace"),
            ("lock cat old.trace", "lock cat old.trace"),
            ("lock -i old.trace", "lock -i old.trace"),
        ] {
            let words = |line| format!("holdup {line}").split(' ').map(Into::into).collect();
            assert_eq!(super::tidy(words(typed)), words(meant));
        }
    }
}
