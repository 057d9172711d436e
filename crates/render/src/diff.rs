//! What got better and worse between two recordings.

use std::io::{self, Write};

use holdup_analyze::diff::{Change, Diff, Row, SiteRow, Verdict};
use holdup_analyze::locks::Space;
use holdup_analyze::units::{counted, duration};

use crate::table::Table;
use crate::words::caveats;

const MAX_SITES: usize = 2;

pub fn diff(out: &mut dyn Write, diff: &Diff) -> io::Result<()> {
    for (side, quality) in [("Before", &diff.before), ("After", &diff.after)] {
        caveats(quality).iter().try_for_each(|caveat| writeln!(out, "{side}: {caveat}"))?;
    }
    writeln!(
        out,
        "Waiting in each second, over {} before and {} after",
        duration(diff.before.duration_ns),
        duration(diff.after.duration_ns)
    )?;
    let mut table = Table::new("lrrrl");
    table.row(["", "before", "after", "change"]);
    add(&mut table, &diff.total, "all of it".into(), true);
    let (same, changed): (Vec<_>, Vec<_>) = diff
        .changes
        .iter()
        .partition(|it| it.change.verdict == Verdict::Same && !diff.failed.contains(&it.name));
    for row in changed {
        add(&mut table, &row.change, title(row), true);
        for (role, sites) in [("held by", &row.holders), ("waiting in", &row.waiters)] {
            let changed = sites.iter().filter(|it| it.change.verdict != Verdict::Same);
            changed.take(MAX_SITES).for_each(|SiteRow { function, change }| {
                add(&mut table, change, format!("  {role} {function}"), false)
            });
        }
    }
    table.write(out, 0)?;
    if !same.is_empty() {
        writeln!(
            out,
            "{} changed by under 10%, or under 10 ms a second.",
            counted(same.len() as u64, "other cause")
        )?;
    }
    Ok(())
}

fn title(row: &Row) -> String {
    let space = if row.space == Some(Space::Kernel) { "kernel " } else { "" };
    row.lock_kind.map_or(row.name.clone(), |kind| format!("{space}{} {}", kind.name(), row.name))
}

fn add(table: &mut Table, change: &Change, name: String, with_verdict: bool) {
    let verdict = match change.verdict {
        _ if !with_verdict => "",
        Verdict::Better => "better",
        Verdict::Worse => "worse",
        Verdict::Same => "same",
    };
    let percent = match (change.change_percent, change.after_ns_per_s) {
        (None, 0) => "-".into(),
        (None, _) => "new".into(),
        (Some(_), 0) => "gone".into(),
        (Some(percent @ 900.0..), _) => format!("{:.0}×", percent / 100.0 + 1.0),
        (Some(percent), _) => format!("{:+.0}%", percent.max(-99.0)),
    };
    let amount = |ns| if ns == 0 { "-".into() } else { duration(ns) };
    table.row([
        verdict.into(),
        amount(change.before_ns_per_s),
        amount(change.after_ns_per_s),
        percent,
        name,
    ]);
}
