//! Waits as paths from a thread's name to what it waits for, and the folded format for them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use holdup_analyze::report::Weight;
use holdup_analyze::sketch::Shade;
use holdup_analyze::waits::{Catalog, Pile, Piles};

use crate::{Options, comm, text};

const QUEUED: &str = "[waiting for a CPU]";

pub struct Path {
    /// Outermost first: the thread, its functions and the cause.
    pub names: Vec<String>,
    pub weight: u64,
    pub shade: Shade,
}

/// In the order of their names.
pub fn paths(piles: &Piles, catalog: &Catalog, options: Options) -> Vec<Path> {
    let mut by_name = BTreeMap::<_, Pile>::new();
    for (thread, kind, pile) in piles.sorted() {
        let pile = options.narrow(pile, catalog.kinds[kind].idle);
        by_name.entry((comm(thread, catalog), kind)).or_default().add(pile);
    }
    let mut paths = BTreeMap::new();
    for ((comm, number), pile) in by_name {
        let kind = &catalog.kinds[number];
        let weight = if options.weight == Weight::Count { pile.switches } else { pile.ns() };
        let (leaf, shade) = match kind.idle && !options.with_idle {
            true => (QUEUED.into(), Shade::Runnable),
            false => (format!("[{}]", text(&kind.label())), Shade::of(kind)),
        };
        let frames = catalog.frames(number, options.with_kernel);
        let functions = frames.iter().rev().map(|frame| text(&frame.label()));
        let names: Vec<_> = [comm].into_iter().chain(functions).chain([leaf]).collect();
        let (total, _) = paths.entry(names).or_insert((0u64, shade));
        *total = total.saturating_add(weight);
    }
    let paths = paths.into_iter().map(|(names, (weight, shade))| Path { names, weight, shade });
    paths.filter(|path| path.weight > 0).collect()
}

pub fn write_folded(
    out: &mut dyn Write,
    piles: &Piles,
    catalog: &Catalog,
    options: Options,
) -> io::Result<()> {
    paths(piles, catalog, options).into_iter().try_for_each(|Path { names, weight, .. }| {
        // The format has no escapes, and its readers skip a line that starts with #.
        let line = names.iter().map(|name| name.replace(';', ":")).collect::<Vec<_>>().join(";");
        writeln!(out, "{}{line} {weight}", if line.starts_with(['#', ' ']) { "_" } else { "" })
    })
}
