//! What stands under a finding's title, for the terminal and the page alike.

use std::collections::BTreeSet;

use holdup_analyze::locks::{HoldingSpot, Lock, Spot, State, WaitingSpot};
use holdup_analyze::summary::{Evidence, Line, Origin};
use holdup_analyze::units::{counted, duration, percent};
use holdup_analyze::why::{Chain, Root, Stuck};
use holdup_analyze::{Finding, sum};
use holdup_trace::Frame;

use crate::{roles, words};

const MAX_SPOTS: usize = 2;

/// A cause under one part in this many is not worth a line.
const NEGLIGIBLE: u64 = 20;

pub struct Card<'f> {
    /// Remarks that come before the places.
    pub leads: Vec<Row<'f>>,
    pub rows: Vec<Row<'f>>,
    pub remarks: Vec<Row<'f>>,
}

/// A remark has only a heading and a note.
#[derive(Default)]
pub struct Row<'f> {
    /// Empty if the row goes on with the one above.
    pub heading: String,
    pub name: String,
    pub source: String,
    pub note: String,
    pub spot: Option<Spot<'f>>,
    pub stack: &'f [Frame<'f>],
}

impl<'f> Row<'f> {
    fn remark(heading: &str, note: String) -> Self {
        Self { heading: heading.into(), note, ..Self::default() }
    }

    pub fn at(spot: Option<Spot<'f>>, stack: &'f [Frame<'f>], note: String) -> Self {
        let name = spot.as_ref().map(words::function).unwrap_or_default();
        let source = spot.map(|it| words::source(&it.frame)).unwrap_or_default();
        Self { heading: String::new(), name, source, note, spot, stack }
    }

    /// `caused` says how much of the lock's waiting is its doing.
    pub fn holder(it: &'f HoldingSpot, caused: &str) -> Self {
        let note = format!("caused {caused}, {}", words::doing(it));
        Self::at(
            Some(it.spot),
            &it.site,
            note.trim_end_matches(", ").to_owned() + &from(it.program),
        )
    }

    pub fn waiter(it: &'f WaitingSpot, figures: String) -> Self {
        let row = Self::at(it.spot, &it.site, figures + &from(it.program));
        if it.spot.is_some() { row } else { Self { name: "(no stack)".into(), ..row } }
    }
}

fn headed<'f>(heading: &str, rows: impl IntoIterator<Item = Row<'f>>) -> Vec<Row<'f>> {
    let mut rows = Vec::from_iter(rows);
    rows.iter_mut().take(1).for_each(|it| it.heading = heading.into());
    rows
}

impl<'f> Card<'f> {
    pub fn of(finding: &'f Finding, most_stuck: usize) -> Self {
        let rows = match &finding.evidence {
            Evidence::Lock(lock) => lock_rows(lock),
            Evidence::Spots(heading, spots) => spot_rows(heading, spots),
            Evidence::Switches(origins, all) => origin_rows(origins, *all),
            Evidence::Stuck(waits) => stuck_rows(waits, most_stuck),
            Evidence::Waste(spot, waker) => [("waiters", Some(*spot)), ("woken by", *waker)]
                .into_iter()
                .filter(|(_, spot)| spot.is_some())
                .flat_map(|(heading, spot)| headed(heading, [Row::at(spot, &[], String::new())]))
                .collect(),
            Evidence::Lines(lines) => line_rows(lines),
            Evidence::None => Vec::new(),
        };
        let lines = if let Evidence::Lines(lines) = &finding.evidence { &lines[..] } else { &[] };
        let remarks = |are_leads| {
            let own = lines.iter().filter(move |it| it.name.is_empty() && it.is_lead == are_leads);
            own.map(|it| Row::remark(it.heading, it.note.clone()))
        };
        let adds = |chain: &&Chain| match finding.evidence {
            Evidence::Lines(_) => chain.steps.len() > 2,
            _ => finding.lock.is_none() || goes_beyond_holder(chain),
        };
        let clauses = finding.chain.iter().filter(adds).flat_map(|it| &it.clauses);
        let why = headed("why", clauses.map(|it| Row::remark("", it.clone())));
        let last = [
            ("worst", words::worst(finding.object.as_ref())),
            ("limit", finding.limit.clone()),
            ("without", roles::without(&finding.gain)),
        ];
        let last = last.into_iter().filter_map(|(heading, note)| Some(Row::remark(heading, note?)));
        let after = why.into_iter().chain(remarks(false)).chain(last);
        Self { leads: remarks(true).collect(), rows, remarks: after.collect() }
    }
}

/// Whether a lock's chain says more than the rows of its holders do.
fn goes_beyond_holder(chain: &Chain) -> bool {
    match (&chain.steps[..], chain.root) {
        ([_], _) | ([_, _], Root::Handover) => false,
        ([_, holder], _) => holder.release.is_none_or(|it| {
            holder.state == State::Blocked
                && holder.spot.is_some_and(|spot| spot.frame.function != it.frame.function)
        }),
        _ => true,
    }
}

/// The first of a list whatever its share, and the next few if they matter.
fn main<T>(all: &[T], most: usize, matters: impl Fn(&T) -> bool) -> impl Iterator<Item = &T> {
    all.iter()
        .take(most)
        .enumerate()
        .filter(move |(rank, it)| *rank == 0 || matters(it))
        .map(|(_, it)| it)
}

fn lock_rows<'f>(lock: &'f Lock) -> Vec<Row<'f>> {
    let matters = |ns: u64| ns > lock.wait_ns / NEGLIGIBLE;
    let holders = main(&lock.holding_spots, MAX_SPOTS, |it| matters(it.caused_ns))
        .map(|it| Row::holder(it, &percent(it.caused_ns, lock.wait_ns)));
    let unassigned = words::unassigned(lock).into_iter().filter(|(.., ns)| matters(*ns));
    let unassigned = unassigned.map(|(label, meaning, ns)| Row {
        name: label.into(),
        note: format!("{}: {meaning}", percent(ns, lock.wait_ns)),
        ..Row::default()
    });
    let processes =
        words::holding_processes(lock).map(|(name, note)| Row { name, note, ..Row::default() });
    let waiters = main(&lock.waiting_spots, MAX_SPOTS, |it| matters(it.times.wait_ns)).map(|it| {
        let figures = match it.times.median_wait_ns.zip(it.times.max_wait_ns) {
            Some((median, longest)) => format!(
                "{}, median {}, longest {}",
                counted(it.times.waits, "wait"),
                duration(median),
                duration(longest)
            ),
            None => format!("{} of the spinning", percent(it.times.wait_ns, lock.wait_ns)),
        };
        Row::waiter(it, figures)
    });
    let held = headed("held by", holders.chain(unassigned));
    [held, headed("process", processes), headed("waiters", waiters)].into_iter().flatten().collect()
}

/// Where the program was, for a site in the kernel.
fn from(program: Option<Spot>) -> String {
    program
        .map(|it| format!(", from {} {}", words::function(&it), words::source(&it.frame)))
        .unwrap_or_default()
}

fn line_rows<'f>(lines: &'f [Line]) -> Vec<Row<'f>> {
    let mut above = "";
    let row = |it: &'f Line| {
        let is_new = std::mem::replace(&mut above, it.heading) != it.heading;
        let heading = if is_new { it.heading.into() } else { String::new() };
        Row { heading, name: it.name.clone(), ..Row::at(it.spot, &it.stack, it.note.clone()) }
    };
    lines.iter().filter(|it| !it.name.is_empty()).map(row).collect()
}

fn spot_rows<'f>(heading: &str, spots: &'f [(Spot, u64)]) -> Vec<Row<'f>> {
    let total = sum(spots.iter().map(|&(_, ns)| ns));
    let main = spots.iter().take(MAX_SPOTS).filter(|(_, ns)| *ns > total / NEGLIGIBLE);
    headed(heading, main.map(|&(spot, ns)| Row::at(Some(spot), &[], percent(ns, total))))
}

fn origin_rows<'f>(origins: &'f [Origin], all: u64) -> Vec<Row<'f>> {
    let row = |Origin { cause, spot, switches }: &'f Origin| {
        let call = spot.and_then(|it| it.call).map(|it| format!(", in {it}")).unwrap_or_default();
        let name = spot.map(|it| it.frame.label()).unwrap_or_default();
        let note = format!("{}{call}", percent(*switches, all));
        Row { heading: cause.name().into(), name, ..Row::at(*spot, &[], note) }
    };
    main(origins, MAX_SPOTS + 1, |it| it.switches > all / NEGLIGIBLE).map(row).collect()
}

/// The first at each place come first, so that a crowd hides none.
pub fn stuck_rows<'f>(waits: &'f [Stuck], most: usize) -> Vec<Row<'f>> {
    let (mut shown, mut places) = (Vec::from_iter(waits), BTreeSet::new());
    if waits.len() > most {
        shown.sort_by_cached_key(|it| !places.insert(it.spot));
    }
    let row = |it: &'f Stuck| Row {
        heading: it.task.label(),
        ..Row::at(it.spot, &it.stack, words::waits_for(it))
    };
    let more = waits.len().checked_sub(most).filter(|&it| it > 0);
    let more = more.map(|it| Row::remark(&format!("({it} more)"), String::new()));
    shown.into_iter().take(most).map(row).chain(more).collect()
}
