//! How many of a Go process's waits can be followed. Each hook that it passes traps to the kernel.

use holdup_stacks::go::Tier;
use holdup_trace::Time;

/// What one hook costs the process and the recorder together.
const HOOK_NS: u64 = 2000;
/// The hooks may take one part in so many of its running, or of one CPU if that is more.
const SHARE: u64 = 64;
/// What a burst may cost. The last tier gets more, so that a report has something to show.
const BURST_NS: u64 = 10_000_000;
const LAST_BURST_NS: u64 = 100_000_000;
/// Long enough for several samples.
const PERIOD_NS: u64 = 100_000_000;

pub struct Budget {
    /// The last that is followed.
    pub tier: Option<Tier>,
    spent_ns: u64,
    ran_ns: u64,
    since: Time,
}

impl Budget {
    pub fn new(now: Time) -> Self {
        Self { tier: Some(Tier::Network), spent_ns: 0, ran_ns: 0, since: now }
    }

    pub fn ran(&mut self, ns: u64) {
        self.ran_ns += ns;
    }

    /// Pays for one hook. True if that has cost a tier.
    pub fn spend(&mut self, now: Time) -> bool {
        if now.since(self.since) >= PERIOD_NS {
            let earned = std::mem::take(&mut self.ran_ns).max(now.since(self.since)) / SHARE;
            (self.spent_ns, self.since) = (self.spent_ns.saturating_sub(earned), now);
        }
        self.spent_ns += HOOK_NS;
        let (burst_ns, next) = match self.tier {
            Some(Tier::Network) => (BURST_NS, Some(Tier::Channels)),
            Some(Tier::Channels) => (BURST_NS, Some(Tier::Locks)),
            Some(Tier::Locks) | None => (LAST_BURST_NS, None),
        };
        let is_over = self.spent_ns > burst_ns + self.ran_ns / SHARE;
        if is_over {
            (self.tier, self.spent_ns) = (next, 0);
        }
        is_over
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tier_after_ten_seconds(hooks_a_second: u64, cpus: u64) -> Option<Tier> {
        let (mut budget, step_ns) = (Budget::new(Time(0)), 1_000_000_000 / hooks_a_second);
        for hook in 0..10 * hooks_a_second {
            budget.ran(cpus * step_ns);
            budget.spend(Time(hook * step_ns));
        }
        budget.tier
    }

    #[test]
    fn hooks_may_take_a_share_of_what_the_process_runs() {
        assert_eq!(tier_after_ten_seconds(7000, 0), Some(Tier::Network));
        assert_eq!(tier_after_ten_seconds(50_000, 1), None);
        assert_eq!(tier_after_ten_seconds(50_000, 8), Some(Tier::Network));
    }
}
