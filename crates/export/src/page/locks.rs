//! The page's locks, as `holdup lock` lists them.

use holdup_analyze::locks::{self as model, HoldingSpot, WaitingSpot};
use holdup_analyze::summary::Summary;
use holdup_analyze::units::{counted, duration};
use holdup_render::{card, locks, words};
use rustc_hash::FxHashMap;

use super::data::{Bucket, Lock, Locks, Row};
use super::findings::stuck;
use super::names::{Names, brief, texts};

const MAX_LOCKS: usize = 200;
const MAX_SITES: usize = 10;

pub struct Listing<'s, 'a> {
    /// Each with its id.
    shown: Vec<(String, &'s model::Lock<'a>)>,
    notes: Vec<String>,
}

impl<'s, 'a> Listing<'s, 'a> {
    pub fn new(summary: &'s Summary<'a>) -> Self {
        let (slight, mut listed): (Vec<_>, Vec<_>) =
            summary.locks.iter().partition(|it| it.is_slight(summary.quality.duration_ns));
        let more = listed.drain(listed.len().min(MAX_LOCKS)..).count() as u64;
        let notes = [
            (more > 0).then(|| format!("{} not shown.", counted(more, "smaller lock"))),
            words::slight(&slight),
            (listed.iter().any(|it| it.estimated)).then(|| locks::SPINNING_NOTE.into()),
        ];
        let mut namesakes = FxHashMap::<_, usize>::default();
        let with_id = |lock: &'s model::Lock<'a>| {
            let id = brief(&format!("{} {}", locks::type_name(lock), lock.name));
            match *namesakes.entry(id.clone()).and_modify(|it| *it += 1).or_insert(1) {
                1 => (id, lock),
                rank => (format!("{id} ({rank})"), lock),
            }
        };
        Self {
            shown: listed.into_iter().map(with_id).collect(),
            notes: notes.into_iter().flatten().collect(),
        }
    }

    pub fn ids_of(&self, is_wanted: impl Fn(&model::Lock) -> bool) -> Vec<String> {
        self.shown.iter().filter(|(_, lock)| is_wanted(lock)).map(|(id, _)| id.clone()).collect()
    }

    pub fn finish(self, summary: &Summary, names: &mut Names) -> Locks {
        Locks {
            shown: self.shown.into_iter().map(|(id, it)| lock(id, it, summary, names)).collect(),
            headings: texts(locks::TIMES.into_iter().chain(["instances"])),
            hold_headings: texts(locks::HOLDS),
            notes: self.notes,
        }
    }
}

fn lock(id: String, lock: &model::Lock, summary: &Summary, names: &mut Names) -> Lock {
    let times = locks::times(&lock.times, lock.contended.is_some());
    let error =
        lock.error_ns.map(|it| format!("the total is within {}, 19 times in 20", duration(it)));
    let bucket = |it: &holdup_analyze::Bucket| Bucket {
        from: duration(it.from_ns),
        until: duration(it.until_ns),
        count: it.count,
    };
    Lock {
        id,
        name: brief(&lock.name),
        title: brief(&lock.title()),
        type_name: locks::type_name(lock),
        figures: times.into_iter().chain([locks::instances(lock)]).collect(),
        holds: locks::holds(lock).into_iter().flatten().collect(),
        facts: texts(locks::facts(lock).into_iter().chain(error)),
        histogram: lock.histogram.iter().map(bucket).collect(),
        waiters: waiters(lock, names),
        holders: holders(lock, summary, names),
    }
}

fn more_sites(all: usize) -> Option<Row> {
    let more = all.checked_sub(MAX_SITES).filter(|&it| it > 0)?;
    Some(Row::remark("", &counted(more as u64, "more site")))
}

fn waiters(lock: &model::Lock, names: &mut Names) -> Vec<Row> {
    let waiter = |it: &WaitingSpot| {
        let [waits, total, ..] = locks::times(&it.times, false);
        let noun = if it.times.waits == 1 { "wait" } else { "waits" };
        Row::of(card::Row::waiter(it, format!("{total} in {waits} {noun}")), names)
            .with_share(it.times.wait_ns, lock.wait_ns)
    };
    let all = &lock.waiting_spots;
    all.iter().take(MAX_SITES).map(waiter).chain(more_sites(all.len())).collect()
}

fn holders(lock: &model::Lock, summary: &Summary, names: &mut Names) -> Vec<Row> {
    let holder = |it: &HoldingSpot| {
        Row::of(card::Row::holder(it, &duration(it.caused_ns)), names)
            .with_share(it.caused_ns, lock.wait_ns)
    };
    let mut rows = Vec::from_iter(lock.holding_spots.iter().take(MAX_SITES).map(holder));
    rows.extend(more_sites(lock.holding_spots.len()));
    let named = |name: &str, note: &str| Row { name: brief(name), ..Row::remark("", note) };
    rows.extend(
        words::holding_processes(lock).map(|(name, note)| named(&format!("process {name}"), &note)),
    );
    rows.extend(last_holders(lock, summary, names));
    let has_owners = lock.space == model::Space::Kernel && !lock.kind.is_on_file();
    for owner in lock.owners.iter().filter(|_| has_owners).take(MAX_SITES) {
        let name = format!("{} ({})", owner.comm.unwrap_or("?"), owner.tid.unwrap_or(0));
        let waits = format!("{} in {}", duration(owner.wait_ns), counted(owner.waits, "wait"));
        rows.push(named(&name, &format!("{}: {waits}", locks::owners_heading(lock))));
    }
    for (label, meaning, ns) in words::unassigned(lock).into_iter().filter(|(.., ns)| *ns > 0) {
        rows.push(
            named(label, &format!("{}: {meaning}", duration(ns))).with_share(ns, lock.wait_ns),
        );
    }
    rows
}

/// Who still had a lock at the end, and where those were stuck themselves.
fn last_holders(lock: &model::Lock, summary: &Summary, names: &mut Names) -> Vec<Row> {
    let waits = || summary.findings.iter().flat_map(stuck).chain(&summary.stuck);
    let own = waits().filter(|it| it.lock_id == Some(lock.id) && it.kind == lock.kind);
    let mut owners = Vec::new();
    for owner in own.filter_map(|it| it.owner) {
        owners.extend((owners.len() < MAX_SITES && !owners.contains(&owner)).then_some(owner));
    }
    let row = |owner: holdup_analyze::Task| {
        let note = format!("{} still held it at the end", owner.label());
        match waits().find(|it| it.task == owner) {
            Some(it) => {
                let note = format!("{note}, and {}", words::waits_for(it));
                Row::of(card::Row::at(it.spot, &it.stack, note), names)
            }
            None => Row::remark("", &note),
        }
    };
    owners.into_iter().map(row).collect()
}
