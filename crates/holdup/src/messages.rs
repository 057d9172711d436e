//! holdup's own words on stderr, and the failure that is not worth any.

use std::fmt::Display;
use std::io::{self, Write};

/// One line on stderr, which may be closed.
pub fn say(message: impl Display) {
    let line = format!("holdup: {}\n", holdup_render::plain(&message.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// ". Did you mean a or b?", or nothing if no name is like the word.
pub fn did_you_mean(word: &str, names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const MOST: usize = 3;
    const LEAST_LIKENESS: f64 = 0.8;
    let word = word.to_lowercase();
    let rate = |name: &str| {
        let plain = name.to_lowercase();
        let as_part = if word.len() > 2 && plain.contains(&word) { LEAST_LIKENESS } else { 0.0 };
        (strsim::jaro_winkler(&word, &plain).max(as_part), holdup_render::plain(name).into_owned())
    };
    let rated = names.into_iter().map(|it| rate(it.as_ref()));
    let mut near = Vec::from_iter(rated.filter(|it| it.0 >= LEAST_LIKENESS));
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    near.dedup();
    let near = Vec::from_iter(near.into_iter().take(MOST).map(|it| it.1));
    if near.is_empty() { String::new() } else { format!(". Did you mean {}?", near.join(" or ")) }
}
