//! Durations in buckets that double, as bars.

use std::io::{self, Write};

use holdup_analyze::Bucket;
use holdup_analyze::units::{count, duration};

use crate::table::Table;

const WIDTH: u128 = 40;

pub fn histogram(out: &mut dyn Write, buckets: &[Bucket], noun: &str) -> io::Result<()> {
    let Some(most) = buckets.iter().map(|bucket| bucket.count).max() else { return Ok(()) };
    let mut table = Table::new("rrrl");
    table.row(["from", "to", noun]);
    for bucket in buckets {
        let bar =
            "█".repeat((u128::from(bucket.count) * WIDTH).div_ceil(most.max(1).into()) as usize);
        table.row([duration(bucket.from_ns), duration(bucket.until_ns), count(bucket.count), bar]);
    }
    table.write(out, 2)
}
