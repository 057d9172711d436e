//! A timer on each CPU that samples the recorded thread running there.
//!
//! It ticks seldom, which is enough to notice spinning, and often while threads spin, which makes
//! the estimate close. Each sample says how much time it stands for.

use std::collections::BTreeMap;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use holdup_trace::Sample;
use perf_event::events::Software;
use perf_event::{Builder, Counter};

use crate::probe::Probe;

/// Neither divides the periods that programs use.
const SLOW_NS: u64 = 10_301_000;
const FAST_NS: u64 = 503_000;
/// This many spinning among the last 8 samples make it fast. None among the last 64 makes it slow.
const SPINS_TO_HASTEN: u32 = 2;
const RECENT: u64 = 0xff;
const PERF_EVENT_IOC_PERIOD: libc::Ioctl = libc::_IOW::<u64>(b'$' as u32, 4);

pub struct Ticker {
    timers: BTreeMap<u32, Counter>,
    /// A bit for each of the latest samples, the newest lowest.
    spins: u64,
    period_ns: u64,
}

impl Ticker {
    pub fn start(cpus: &[u32], probe: &Probe) -> Result<Self> {
        let mut ticker = Self { timers: BTreeMap::new(), spins: 0, period_ns: SLOW_NS };
        cpus.iter().try_for_each(|&cpu| ticker.add_cpu(cpu, probe)).map(|()| ticker)
    }

    /// Also for one that has been offline, which ends its timer.
    pub fn add_cpu(&mut self, cpu: u32, probe: &Probe) -> Result<()> {
        let mut builder = Builder::new(Software::CPU_CLOCK);
        builder.any_pid().include_kernel().sample_period(self.period_ns).one_cpu(cpu as usize);
        let start = || {
            let mut timer = builder.build()?;
            timer.set_bpf(probe.tick_program().as_raw_fd())?;
            timer.enable().map(|()| timer)
        };
        let timer = start().with_context(|| format!("cannot start a timer on CPU {cpu}"))?;
        self.timers.insert(cpu, timer);
        Ok(())
    }

    pub fn note(&mut self, sample: &Sample) {
        self.spins = self.spins << 1 | u64::from(sample.spin.is_some());
        match self.spins {
            0 => self.set_period(SLOW_NS),
            spins if (spins & RECENT).count_ones() >= SPINS_TO_HASTEN => self.set_period(FAST_NS),
            _ => {}
        }
    }

    fn set_period(&mut self, period_ns: u64) {
        if std::mem::replace(&mut self.period_ns, period_ns) != period_ns {
            for timer in self.timers.values() {
                // SAFETY: the call reads one `u64`. If it fails, the timer keeps its period.
                unsafe { libc::ioctl(timer.as_raw_fd(), PERF_EVENT_IOC_PERIOD, &period_ns) };
            }
        }
    }
}
