//! Makes names and lines narrower, giving up the least telling parts first.

use std::borrow::Cow;

use textwrap::core::display_width;
use textwrap::{Options, WordSeparator, WordSplitter, WrapAlgorithm};

/// A wrapped line keeps at least this much room after its indent.
const LEAST_ROOM: usize = 16;

/// In less, a scrap of a name's start tells nothing.
const LEAST_FOR_HEAD: usize = 40;

/// Template arguments go first, then parameters, then outer namespaces, and last the middle.
pub fn shorten(name: &str, width: usize) -> Cow<'_, str> {
    let name = abridge(name, width);
    if display_width(&name) <= width {
        return name;
    }
    let take = |letters: &mut dyn Iterator<Item = char>, mut room: usize| -> Vec<char> {
        let fits = |letter: &char| {
            let wide = unicode_width::UnicodeWidthChar::width(*letter).unwrap_or(0);
            room.checked_sub(wide).map(|left| room = left).is_some()
        };
        letters.take_while(fits).collect()
    };
    let head_width = if width < LEAST_FOR_HEAD { 0 } else { width / 4 };
    let head = take(&mut name.chars(), head_width);
    let tail = take(&mut name.chars().rev(), (width - head_width).saturating_sub(1));
    head.into_iter().chain(['…']).chain(tail.into_iter().rev()).collect::<String>().into()
}

/// Shortens the C++ and Rust names in a text until it fits, or as far as they stay names.
fn abridge(text: &str, width: usize) -> Cow<'_, str> {
    let steps: [fn(&str) -> String; 4] = [
        |it| empty_brackets(it, ['<', '>'], 1),
        |it| empty_brackets(it, ['<', '>'], 0),
        |it| empty_brackets(it, ['(', ')'], 0),
        last_two_names,
    ];
    let mut text = Cow::Borrowed(text);
    for step in steps {
        if display_width(&text) > width {
            text = step(&text).into();
        }
    }
    text
}

/// Empties the brackets that follow a name and are inside `kept` others like them.
fn empty_brackets(text: &str, [open, close]: [char; 2], kept: usize) -> String {
    // For each open bracket: where its content starts, if it follows a name.
    let (mut out, mut starts) = (String::new(), Vec::new());
    let (mut depth, mut before) = (0, ' ');
    for letter in text.chars() {
        if letter == close
            && before != '-'
            && let Some(Some(start)) = starts.pop()
        {
            depth -= 1;
            if depth >= kept && out.len() - start > '…'.len_utf8() {
                out.replace_range(start.., "…");
            }
        }
        out.push(letter);
        if letter == open {
            let follows_name = before.is_alphanumeric() || "_>".contains(before);
            starts.push(follows_name.then_some(out.len()));
            depth += usize::from(follows_name);
        }
        before = letter;
    }
    out
}

/// `rocksdb::lru_cache::Shard::Lookup` becomes `…Shard::Lookup`.
fn last_two_names(text: &str) -> String {
    let is_in_path = |c: char| c.is_alphanumeric() || "_:…".contains(c);
    let shorter = |path: &str| match path.rmatch_indices("::").nth(1) {
        Some((at, _)) if !path.starts_with(':') => format!("…{}", &path[at + 2..]),
        _ => path.into(),
    };
    text.replace("(anonymous namespace)::", "")
        .split_inclusive(|c| !is_in_path(c))
        .map(shorter)
        .collect()
}

/// One line as lines that fit. Those after the first start under its last column.
pub fn wrap(line: &str, width: usize) -> String {
    let line = abridge(line, width);
    if display_width(&line) <= width {
        return line.into();
    }
    if line.trim().bytes().all(|byte| byte == b'-') {
        return line.chars().take(width).collect();
    }
    let columns = line.match_indices("  ").filter(|(at, _)| !line[at + 2..].starts_with(' '));
    let starts = columns.map(|(at, _)| display_width(&line[..at + 2]));
    let indent =
        " ".repeat(starts.take_while(|start| start + LEAST_ROOM <= width).last().unwrap_or(3));
    let options = Options::new(width)
        .subsequent_indent(&indent)
        .word_separator(WordSeparator::AsciiSpace)
        .word_splitter(WordSplitter::NoHyphenation)
        .wrap_algorithm(WrapAlgorithm::FirstFit);
    textwrap::fill(&line.replace('\t', " "), options)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_class_and_the_function_go_last() {
        let name =
            "rocksdb::cache::Sharded<rocksdb::Shard<int, long>>::Lookup(rocksdb::Slice const&)";
        assert_eq!(
            [90, 75, 60, 40, 25].map(|width| shorten(name, width)),
            [
                name,
                "rocksdb::cache::Sharded<rocksdb::Shard<…>>::Lookup(rocksdb::Slice const&)",
                "rocksdb::cache::Sharded<…>::Lookup(rocksdb::Slice const&)",
                "rocksdb::cache::Sharded<…>::Lookup(…)",
                "…e::Sharded<…>::Lookup(…)",
            ]
        );
        let name = "<app::store::Table<u64> as core::ops::drop::Drop>::drop";
        assert_eq!(shorten(name, 42), "<…store::Table<u64> as …drop::Drop>::drop");
    }

    #[test]
    fn a_line_goes_on_under_its_last_column() {
        let line = "   try      do the slow part before taking the lock, or after";
        assert_eq!(
            wrap(line, 50),
            "   try      do the slow part before taking the\n            lock, or after"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn everything_fits(text in "[a<>():, 語-]{0,120}", width in 10..80usize) {
            prop_assert!(display_width(&shorten(&text, width)) <= width);
            prop_assert!(wrap(&text, width).lines().all(|line| display_width(line) <= width));
        }
    }
}
