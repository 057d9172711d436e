//! How the requests of two recordings compare. Roles are matched by name.

use serde::Serialize;

use super::Verdict;
use crate::model::Role;
use crate::thresholds::{MIN_TURNS, NOISE_PERCENT, REQUEST_NOISE};
use crate::views::summary::Summary;

#[derive(Debug, Serialize)]
pub struct RequestRow {
    pub role: String,
    pub before: Requests,
    pub after: Requests,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Requests {
    pub turns: u64,
    pub per_s: f64,
    pub mean_ns: u64,
    pub median_ns: u64,
    pub p99_ns: u64,
}

impl RequestRow {
    /// Whether far fewer were served in a second, or far more. Counts vary by their square root.
    fn rate(&self) -> Verdict {
        let (before, after) = (self.before.per_s, self.after.per_s);
        let turns = self.before.turns.max(self.after.turns) as f64;
        match before.max(after) * (NOISE_PERCENT / 100.0).max(3.0 / turns.sqrt()).min(0.9) {
            noise if after < before - noise => Verdict::Worse,
            noise if after > before + noise => Verdict::Better,
            _ => Verdict::Same,
        }
    }

    pub fn has_less_work(&self) -> bool {
        self.rate() == Verdict::Worse
    }

    /// The mean, the median and the p99, each with how it has changed.
    fn times(&self) -> [(Verdict, [u64; 2]); 3] {
        let [before, after] =
            [self.before, self.after].map(|it| [it.mean_ns, it.median_ns, it.p99_ns]);
        std::array::from_fn(|at| {
            let (before, after, (floor_ns, percent)) =
                (before[at], after[at], REQUEST_NOISE[at / 2]);
            let verdict = match before.abs_diff(after) {
                _ if self.before.turns == 0 || self.after.turns == 0 => Verdict::Same,
                change if change < floor_ns.max(before.max(after) / 100 * percent) => Verdict::Same,
                _ if after < before => Verdict::Better,
                _ => Verdict::Worse,
            };
            (verdict, [before, after])
        })
    }

    pub(super) fn is_slower_by(&self, percent: f64) -> bool {
        let has_grown =
            |[before, after]: [u64; 2]| after as f64 > before as f64 * (1.0 + percent / 100.0);
        self.times().into_iter().any(|it| it.0 == Verdict::Worse && has_grown(it.1))
    }

    fn judge(&mut self) {
        self.verdict = overall(self.times().map(|it| it.0).into_iter().chain([self.rate()]));
    }
}

/// Nothing makes up for what is worse.
pub(super) fn overall(verdicts: impl Iterator<Item = Verdict> + Clone) -> Verdict {
    let first = [Verdict::Worse, Verdict::Better]
        .into_iter()
        .find(|&it| verdicts.clone().any(|one| one == it));
    first.unwrap_or(Verdict::Same)
}

pub(super) fn compare(sides: [&Summary; 2]) -> Vec<RequestRow> {
    let matters =
        |it: &&Role| it.requests && (it.turns >= MIN_TURNS || it.busy_ns >= REQUEST_NOISE[1].0);
    let mut rows = Vec::<RequestRow>::new();
    for role in sides.iter().flat_map(|it| &it.roles).filter(matters) {
        let [before, after] = sides.map(|side| {
            let same = side.roles.iter().find(|it| it.requests && it.name == role.name);
            same.map_or(
                Requests::default(),
                |&Role { turns, busy_ns, median_ns, p99_ns, .. }| Requests {
                    turns,
                    per_s: turns as f64 * 1e9 / side.quality.duration_ns.max(1) as f64,
                    mean_ns: busy_ns / turns.max(1),
                    median_ns,
                    p99_ns,
                },
            )
        });
        if rows.iter().all(|it| it.role != role.name) {
            rows.push(RequestRow {
                role: role.name.clone(),
                before,
                after,
                verdict: Verdict::Same,
            });
        }
    }
    rows.iter_mut().for_each(RequestRow::judge);
    rows
}
