//! Keeps the number of a metric's series bounded, whatever names a service has.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use prometheus::core::{MetricVec, MetricVecBuilder};

/// What stands for the names that have no room.
const OTHER: &str = "other";
const MAX_NAME_CHARS: usize = 200;
/// A series that has not changed for this long gives up its room.
const LIFE: Duration = Duration::from_secs(3600);

pub struct Series<Family> {
    family: Family,
    /// The labels before this one have few values.
    first_open: usize,
    room: usize,
    changed: HashMap<Vec<String>, Instant>,
}

impl<T: MetricVecBuilder> Series<MetricVec<T>> {
    pub fn new(family: MetricVec<T>, first_open: usize, room: usize) -> Self {
        Self { family, first_open, room, changed: HashMap::new() }
    }

    /// A new one gets a series of its own only if it `is_worth_it`.
    pub fn get(&mut self, labels: &[&str], is_worth_it: bool) -> T::M {
        let shown = |it: &&str| holdup_render::plain(it).chars().take(MAX_NAME_CHARS).collect();
        let mut labels: Vec<String> = labels.iter().map(shown).collect();
        if self.changed.contains_key(&labels) || is_worth_it && self.changed.len() < self.room {
            self.changed.insert(labels.clone(), Instant::now());
        } else {
            labels[self.first_open..].fill(OTHER.into());
        }
        self.family.with_label_values(&labels)
    }

    pub fn expire(&mut self, now: Instant) {
        for (labels, _) in self.changed.extract_if(|_, changed| now - *changed > LIFE) {
            let _ = self.family.remove_label_values(&labels);
        }
    }
}

#[cfg(test)]
mod tests {
    use prometheus::core::Collector;
    use prometheus::{CounterVec, Opts};

    use super::*;

    #[test]
    fn names_without_room_are_summed_until_old_ones_expire() {
        let family = CounterVec::new(Opts::new("waits", "-"), &["cause", "site"]).unwrap();
        let mut series = Series::new(family.clone(), 1, 3);
        (0..1000).for_each(|site| series.get(&["lock", &site.to_string()], true).inc());
        let count = || family.collect()[0].get_metric().len();
        assert_eq!((count(), family.with_label_values(&["lock", OTHER]).get()), (4, 997.0));
        series.expire(Instant::now() + 2 * LIFE);
        series.get(&["lock", "brief"], false).inc();
        assert_eq!(count(), 1);
        series.get(&["lock", "long"], true).inc();
        assert_eq!(count(), 2);
    }
}
