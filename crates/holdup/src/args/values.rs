//! What the options of several commands share: defaults, lists and choices.

pub const DEFAULT_TRACE: &str = "holdup.trace";

pub const DEBUG_DIR: &str = "/usr/lib/debug";

/// A wrong use that only shows after parsing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// A comma-separated list. Spaces around its items, and empty items, are ignored.
#[derive(Clone)]
pub struct List<T>(pub Vec<T>);

pub fn list<T>(text: &str, item: impl Fn(&str) -> Result<T, String>) -> Result<List<T>, String> {
    let items = text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(item);
    match items.collect::<Result<Vec<_>, _>>()? {
        items if items.is_empty() => Err("the list is empty".into()),
        items => Ok(List(items)),
    }
}

pub fn ids(text: &str) -> Result<List<u32>, String> {
    list(&text.replace(char::is_whitespace, ","), |id| {
        id.parse().map_err(|_| format!("{id} is not a process or thread id"))
    })
}

pub fn names(text: &str) -> Result<List<String>, String> {
    list(text, |name| Ok(name.into()))
}

pub fn cpus(text: &str) -> Result<List<u32>, String> {
    holdup_linux::parse_cpus(text).map(List).map_err(|error| error.to_string())
}

/// One of some words, in any letter case.
pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    found.map(|(_, value)| *value).ok_or_else(|| format!("{} is none of {}", text.trim(), names()))
}

/// The items of an option that can be given several times.
pub fn all<T: Clone>(lists: &[List<T>]) -> Vec<T> {
    lists.iter().flat_map(|list| list.0.clone()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn ids_are_taken_as_pidof_and_pgrep_print_them() {
        for text in ["1,22", "1 22", " 1, 22,", "1\n22\n", "1\r\n22"] {
            assert_eq!(super::ids(text).unwrap().0, [1, 22]);
        }
    }
}
