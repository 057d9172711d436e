//! Looks through the functions that only wrap a wait, to the one that says what it is for.

use holdup_trace::{Frame, StackId, Tables};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::pass::Analysis;
use crate::roles::Verdict;
use crate::runtimes::{self, Spot, loops, vocabulary};
use crate::thresholds::MAX_WRAPPERS;

/// Functions that several callers wait in, and for different things or by their own account.
pub struct Wrappers<'a>(FxHashSet<&'a str>);

fn own_frames(stack: Option<StackId>, tables: &Tables) -> impl Iterator<Item = Frame<'_>> {
    tables.frames(stack).filter(|it| !runtimes::is_runtime(it))
}

impl<'a> Wrappers<'a> {
    pub fn new(pass: &Analysis, tables: &'a Tables) -> Self {
        let mut uses = FxHashMap::<_, (FxHashSet<_>, FxHashSet<_>)>::default();
        for (site, verdict) in pass.turns.evidence.sites.all.iter().zip(&pass.turns.plan.by_site) {
            let frames = own_frames(pass.places[site.point].place.user_stack, tables);
            for pair in
                Vec::from_iter(frames.take(MAX_WRAPPERS + 1)).windows(2).filter(|_| site.is_exact)
            {
                let (callers, verdicts) =
                    uses.entry((pair[0].function, pair[0].offset, pair[0].line)).or_default();
                callers.insert(pair[1].function.ok_or(pair[1].offset));
                verdicts.insert(*verdict == Some(Verdict::Idle));
            }
        }
        uses.retain(|key, it| it.0.len() > 1 && (it.1.len() > 1 || vocabulary::says_wait(key.0)));
        Self(uses.into_keys().filter_map(|it| it.0).collect())
    }

    /// Where a thread waits. A lone function with a name like `wait_for_stock` says enough.
    pub fn waiting(&self, spot: Spot<'a>, stack: Option<StackId>, tables: &'a Tables) -> Spot<'a> {
        let is_known = |it: &Frame| it.function.is_some_and(|it| self.0.contains(it));
        let (past, named) =
            past(spot, stack, tables, |it| is_known(it) || vocabulary::says_wait(it.function));
        if named > 1 || is_known(&spot.frame) { past } else { spot }
    }

    /// The function of the loop that an idle site is in.
    pub fn looping(&self, spot: Spot<'a>, stack: Option<StackId>, tables: &'a Tables) -> Spot<'a> {
        let is_inner = |it: &Frame| {
            it.function.is_none_or(|it| self.0.contains(it)) || vocabulary::says_fetch(it.function)
        };
        let outside_libc = || tables.frames(stack).find(|it| it.module != spot.frame.module);
        match outside_libc().filter(|_| runtimes::is_runtime(&spot.frame)) {
            Some(frame) => {
                let call = spot.frame.function.filter(|_| spot.frame.language.is_hosted());
                Spot { frame: Frame { function: None, ..frame }, call }
            }
            None => past(spot, stack, tables, is_inner).0,
        }
    }
}

/// The first named frame past those that wrap, and how many of those have names.
fn past<'a>(
    spot: Spot<'a>,
    stack: Option<StackId>,
    tables: &'a Tables,
    wraps: impl Fn(&Frame) -> bool,
) -> (Spot<'a>, usize) {
    if !wraps(&spot.frame) {
        return (spot, 0);
    }
    let outwards = own_frames(stack, tables).skip_while(|it| *it != spot.frame);
    let (mut call, mut named) = (spot.call, 0);
    for frame in outwards.take_while(|it| !loops::is_opaque(it)).filter(|it| it.function.is_some())
    {
        if !wraps(&frame) {
            let is_entry = matches!(frame.function, Some("_start" | "clone" | "start_thread"));
            return if is_entry { (spot, 0) } else { (Spot { frame, call }, named) };
        }
        (call, named) = (frame.function, named + 1);
    }
    (spot, 0)
}
