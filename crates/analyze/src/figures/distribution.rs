//! Totals and percentiles of durations, in bounded memory.

use hdrhistogram::Histogram;

/// Up to here the values themselves are smaller than a histogram, and exact.
const MAX_EXACT: usize = 2048;

/// The values from one power of two up to the next.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Bucket {
    pub from_ns: u64,
    pub until_ns: u64,
    pub count: u64,
}

#[derive(Clone, Default)]
pub struct Distribution {
    pub count: u64,
    pub total: u64,
    pub max: u64,
    exact: Vec<u64>,
    /// Within 1%.
    rough: Option<Box<Histogram<u64>>>,
}

impl Distribution {
    pub fn add(&mut self, value: u64) {
        self.add_times(value, 1);
    }

    #[inline]
    pub fn add_times(&mut self, value: u64, times: u64) {
        if times > 0 {
            self.add_many(value, times);
            self.count += times;
            self.total = self.total.saturating_add(value.saturating_mul(times));
            self.max = self.max.max(value);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.exact.iter().for_each(|&value| self.add_many(value, 1));
        for bucket in other.rough.iter().flat_map(|rough| rough.iter_recorded()) {
            self.add_many(bucket.value_iterated_to(), bucket.count_at_value());
        }
        self.count += other.count;
        self.total = self.total.saturating_add(other.total);
        self.max = self.max.max(other.max);
    }

    fn add_many(&mut self, value: u64, count: u64) {
        if self.rough.is_none() && self.exact.len() + count as usize <= MAX_EXACT {
            return self.exact.extend((0..count).map(|_| value));
        }
        if self.rough.is_none() {
            self.rough = Histogram::new(2).ok().map(Box::new);
        }
        let Some(rough) = &mut self.rough else { return };
        let earlier = std::mem::take(&mut self.exact).into_iter().map(|value| (value, 1));
        for (value, count) in earlier.chain([(value, count)]) {
            if rough.record_n(value, count).is_err() {
                rough.saturating_record_n(value, count);
            }
        }
    }

    /// Each with its count, in no order.
    pub fn values(&self) -> impl Iterator<Item = (u64, u64)> {
        let rough = self
            .rough
            .iter()
            .flat_map(|it| it.iter_recorded())
            .map(|it| (it.value_iterated_to(), it.count_at_value()));
        self.exact.iter().map(|&value| (value, 1)).chain(rough)
    }

    /// From the shortest value's to the longest's.
    pub fn buckets(&self) -> Vec<Bucket> {
        let mut counts = [0; 64];
        for (value, count) in self.values() {
            counts[value.max(1).ilog2() as usize] += count;
        }
        let used = counts.iter().position(|&it| it > 0).zip(counts.iter().rposition(|&it| it > 0));
        let bucket = |power: usize| Bucket {
            from_ns: 1 << power & !1,
            until_ns: (1u64 << power).saturating_mul(2),
            count: counts[power],
        };
        used.into_iter().flat_map(|(first, last)| first..=last).map(bucket).collect()
    }

    /// The smallest value that at least `percent` of all values do not exceed; 0 if there are none.
    pub fn percentile(&self, percent: u64) -> u64 {
        if let Some(rough) = &self.rough {
            return rough.value_at_percentile(percent as f64).min(self.max);
        }
        let mut sorted = self.exact.clone();
        sorted.sort_unstable();
        let rank = (self.count * percent).div_ceil(100).saturating_sub(1);
        sorted.get(rank as usize).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(values: impl Iterator<Item = u64>) -> Distribution {
        let mut distribution = Distribution::default();
        values.for_each(|value| distribution.add(value));
        distribution
    }

    #[test]
    fn few_values_give_exact_percentiles() {
        let few = of((1..=200).map(|it| it * 1001));
        assert_eq!([50, 99, 100].map(|it| few.percentile(it)), [100_100, 198_198, 200_200]);
    }

    #[test]
    fn buckets_double_and_keep_the_gaps_between() {
        let buckets = of([4, 7, 16].into_iter()).buckets();
        let found: Vec<_> = buckets.iter().map(|it| (it.from_ns, it.until_ns, it.count)).collect();
        assert_eq!(found, [(4, 8, 2), (8, 16, 0), (16, 32, 1)]);
        assert_eq!(of(0..10_000).buckets().iter().map(|it| it.count).sum::<u64>(), 10_000);
    }

    #[test]
    fn many_values_stay_within_one_percent_through_a_merge() {
        let mut all = of(1..=1000);
        all.merge(&of(1001..=100_000));
        assert_eq!((all.count, all.total, all.max), (100_000, 5_000_050_000, 100_000));
        assert!(all.percentile(50).abs_diff(50_000) <= 500);
        assert!(all.percentile(99).abs_diff(99_000) <= 990);
    }
}
