//! What a finding says.

use serde::Serialize;

use super::pattern::Pattern;
use crate::model::{Chain, Deadlock, Lock, Model, Stuck, ThreadTotals};
use crate::runtimes::{Cause, Spot};
use crate::thresholds::Threshold;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingKind {
    Deadlock,
    Lock,
    Cpu,
    Throttled,
    Disk,
    Memory,
    Switches,
    Barrier,
    Stopped,
}

#[derive(Debug, Serialize)]
pub struct Finding<'a> {
    pub kind: FindingKind,
    pub title: String,
    pub lost_ns: u64,
    pub lock: Option<String>,
    pub pattern: Option<Pattern>,
    /// What usually helps.
    pub advice: Option<&'static str>,
    /// The costliest chain behind it.
    pub chain: Option<Chain<'a>>,
    #[serde(skip)]
    pub evidence: Evidence<'a>,
}

#[derive(Debug)]
pub enum Evidence<'a> {
    Lock(Box<Lock<'a>>),
    Stuck(Vec<Stuck<'a>>),
    /// A heading, and places with their weights, the largest first.
    Spots(&'static str, Vec<(Spot<'a>, u64)>),
    /// The commonest switches, and how many there were in all.
    Switches(Vec<Origin<'a>>, u64),
    /// Where threads wake for nothing, and who wakes them.
    Waste(Spot<'a>, Option<Spot<'a>>),
    None,
}

impl<'a> Finding<'a> {
    pub(super) fn new(
        kind: FindingKind,
        title: String,
        lost_ns: u64,
        evidence: Evidence<'a>,
    ) -> Self {
        Self {
            kind,
            title,
            lost_ns,
            lock: None,
            pattern: None,
            advice: None,
            chain: None,
            evidence,
        }
    }

    pub(super) fn with_pattern(self, pattern: Option<Pattern>) -> Self {
        let Some((name, advice)) = pattern.map(Pattern::words) else { return self };
        Self { title: format!("{}: {name}", self.title), pattern, advice: Some(advice), ..self }
    }
}

#[derive(Debug)]
pub struct Origin<'a> {
    pub cause: Cause,
    pub spot: Option<Spot<'a>>,
    pub switches: u64,
}

/// What the findings are drawn from.
pub(crate) struct Facts<'f, 'a> {
    pub model: &'f Model<'a>,
    pub threads: &'f [ThreadTotals<'a>],
    pub locks: &'f [Lock<'a>],
    pub chains: &'f [Chain<'a>],
    pub deadlocks: &'f [Deadlock<'a>],
    pub stuck: &'f [Stuck<'a>],
    /// The time in which threads ran or were kept from it.
    pub activity_ns: u64,
}

impl Facts<'_, '_> {
    pub(super) fn passes(&self, threshold: &Threshold, ns: u64) -> bool {
        ns >= threshold.ns
            && ns >= self.model.quality.duration_ns / 100 * threshold.percent_of_duration
            && ns >= self.activity_ns / 100 * threshold.percent_of_activity
    }
}
