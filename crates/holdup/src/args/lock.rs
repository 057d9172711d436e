//! The options of `holdup lock`.

use clap::{Args, Subcommand};
use holdup_analyze::locks::{LockKind, Query, SortKey};
use holdup_render::LockDetail;

use super::values::{List, all, choice, list};
use super::{RecordArgs, SourceArgs};

/// perf's names.
const KEYS: [(&str, SortKey); 4] = [
    ("wait_total", SortKey::Total),
    ("contended", SortKey::Waits),
    ("avg_wait", SortKey::Average),
    ("wait_max", SortKey::Longest),
];

#[derive(Subcommand)]
pub enum LockAction {
    /// The same as `holdup lock`
    #[command(visible_aliases = ["prof", "contention"])]
    Report(Box<LockArgs>),
    /// The same as `holdup record`
    Record(Box<RecordArgs>),
}

#[derive(Args)]
pub struct LockArgs {
    /// Only these types. Waits for events (condvar, barrier, join) are listed only if named
    #[arg(short = 'Y', long = "type", alias = "type-filter", value_name = "TYPE,…", value_parser = kinds)]
    kinds: Vec<List<Vec<LockKind>>>,
    /// Only this lock, with all its sites and stacks
    #[arg(short = 'L', long, alias = "lock-filter", value_name = "NAME|ADDR")]
    lock: Vec<String>,
    /// Sort by wait_total, contended, avg_wait or wait_max
    #[arg(short, long, default_value = "wait_total", value_parser = |text: &str| choice(text, &KEYS))]
    key: SortKey,
    /// List at most this many locks
    #[arg(short = 'E', long, value_name = "N")]
    entries: Option<usize>,
    /// Show each lock's waiting by thread
    #[arg(short, long)]
    threads: bool,
    /// List locks one by one, also those of one array or one place in the code
    #[arg(long)]
    pub instances: bool,
    #[command(flatten)]
    pub source: SourceArgs,
}

impl LockArgs {
    pub fn query(&self) -> Query {
        // A C++ name can hold a comma, so each is tried both whole and as a list.
        let names = self.lock.iter().flat_map(|text| text.split(',').chain([text.as_str()]));
        let locks = names.map(|name| name.trim().to_owned()).collect();
        Query { kinds: all(&self.kinds).concat(), locks, key: self.key, limit: self.entries }
    }

    /// The user has said which locks, or how many.
    pub fn is_specific(&self) -> bool {
        !self.kinds.is_empty() || !self.lock.is_empty() || self.entries.is_some()
    }

    pub fn detail(&self) -> LockDetail {
        match (self.threads, self.lock.is_empty()) {
            (true, _) => LockDetail::Threads,
            (false, true) => LockDetail::Sites,
            (false, false) if self.instances => LockDetail::Sites,
            (false, false) => LockDetail::Stacks,
        }
    }
}

fn kinds(text: &str) -> Result<List<Vec<LockKind>>, String> {
    list(&text.replace(char::is_whitespace, ""), |wanted| {
        let wanted = if wanted.eq_ignore_ascii_case("spin") { "spinlock" } else { wanted };
        let fits = |name: &str| {
            [Some(name), name.split(':').next()]
                .iter()
                .flatten()
                .any(|it| it.eq_ignore_ascii_case(wanted))
        };
        let kinds: Vec<_> = LockKind::all().filter(|kind| fits(kind.name())).collect();
        let known = || LockKind::all().map(LockKind::name).collect::<Vec<_>>().join(", ");
        if kinds.is_empty() {
            Err(format!("{wanted} is not a type of lock; the types are {}", known()))
        } else {
            Ok(kinds)
        }
    })
}
