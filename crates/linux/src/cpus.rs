//! Lists of CPUs, and the size of the buffer that each gets.

use anyhow::{Context, Result, bail, ensure};

/// All rings together, unless that leaves each less than the minimum.
const RING_BUDGET: u32 = 32 << 20;
/// One busy CPU fills its ring however many others there are. So each gets this, within a larger budget.
const ROOMY_RING: u32 = 4 << 20;
const LARGE_BUDGET: u32 = 256 << 20;
const MIN_RING: u32 = 1 << 20;
const MAX_RING: u32 = 16 << 20;

pub fn default_ring_bytes(cpus: usize) -> u32 {
    let share = |total: u32| total / cpus.next_power_of_two() as u32;
    share(RING_BUDGET).max(share(LARGE_BUDGET).min(ROOMY_RING)).clamp(MIN_RING, MAX_RING)
}

pub fn require_online(cpus: &[u32]) -> Result<()> {
    let online = online_cpus()?;
    let missing = cpus.iter().find(|cpu| !online.contains(cpu));
    missing.map_or(Ok(()), |cpu| bail!("there is no CPU {cpu} online"))
}

pub fn online_cpus() -> Result<Vec<u32>> {
    const LIST: &str = "/sys/devices/system/cpu/online";
    let list = std::fs::read_to_string(LIST).with_context(|| format!("cannot read {LIST}"))?;
    parse_cpus(&list)
}

/// Reads a list such as `0-3,8`.
pub fn parse_cpus(list: &str) -> Result<Vec<u32>> {
    const MAX_CPU: u32 = 8191;
    let mut cpus = Vec::new();
    for range in list.split(',').map(str::trim).filter(|range| !range.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first), Ok(last @ 0..=MAX_CPU)) if first <= last => cpus.extend(first..=last),
            _ => bail!("{range} is not a CPU or a range of CPUs, such as 0-3"),
        }
    }
    ensure!(!cpus.is_empty(), "the list of CPUs is empty");
    Ok(cpus)
}
