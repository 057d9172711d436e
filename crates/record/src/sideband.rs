//! Timestamped notes of mappings and names, from a dummy perf event on each CPU.
//!
//! A per-task event would be simpler, but the kernel ends one when its process regains
//! capabilities at exec, as the workers of many servers do. So the notes come for the whole
//! machine, and those of other processes are dropped unread.
//!
//! They could carry build ids. But asking for those garbles the notes of any `perf record` that runs
//! at the same time, on Linux 6.1 at least.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use holdup_trace::Time;
use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, Clock, SampleFlag, Sampler};

const RING_BYTES: usize = 512 << 10;
const MISC_COMM_EXEC: u16 = 1 << 13;

pub enum Note {
    Mapped {
        pid: u32,
        tid: u32,
        region: Region,
    },
    /// The process has dropped its address space for a new program's.
    NewProgram {
        pid: u32,
    },
    Renamed {
        tid: u32,
        comm: String,
    },
    Lost(u64),
}

#[derive(Clone)]
pub struct Region {
    pub range: Range<u64>,
    pub file_offset: u64,
    pub path: PathBuf,
    pub file: FileKey,
    /// When that was so.
    pub seen: SystemTime,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileKey {
    pub device: (u32, u32),
    /// 0 for no file.
    pub inode: u64,
}

pub struct Sideband {
    samplers: BTreeMap<u32, Sampler>,
}

impl Sideband {
    pub fn open(cpus: &[u32]) -> Result<Self> {
        let mut sideband = Self { samplers: BTreeMap::new() };
        cpus.iter().try_for_each(|&cpu| sideband.add_cpu(cpu)).map(|()| sideband)
    }

    /// Also for one that has been offline, which ends its event.
    pub fn add_cpu(&mut self, cpu: u32) -> Result<()> {
        let mut builder = Builder::new(Software::DUMMY);
        builder.any_pid().enabled(true).sample(SampleFlag::TIME).sample_id_all(true);
        builder.clockid(Clock::MONOTONIC).mmap(true).mmap2(true).comm(true).comm_exec(true);
        let sampler = builder.one_cpu(cpu as usize).build().and_then(|it| it.sampled(RING_BYTES));
        let sampler = sampler.with_context(|| format!("cannot open a perf event on CPU {cpu}"))?;
        self.samplers.insert(cpu, sampler);
        Ok(())
    }

    /// Takes all notes that are older than `until`, and maybe a few more.
    pub fn drain(&mut self, until: Time, mut take: impl FnMut(Time, Note)) {
        let now = SystemTime::now();
        for sampler in self.samplers.values_mut() {
            while let Some(record) = sampler.next_record() {
                // With only the time sampled, it is each record's last word.
                let stamp = record.to_contiguous().last_chunk().copied();
                let time = Time(stamp.map_or(0, u64::from_ne_bytes));
                let seen = now.checked_sub(Duration::from_nanos(until.since(time))).unwrap_or(now);
                if let Some(note) =
                    record.parse_record().ok().and_then(|it| note(it, record.misc(), seen))
                {
                    take(time, note);
                }
                if time > until {
                    break;
                }
            }
        }
    }
}

fn note(record: Record, misc: u16, seen: SystemTime) -> Option<Note> {
    Some(match record {
        Record::Mmap2(map) => {
            let device = map.maj().zip(map.min()).unwrap_or_default();
            let file = FileKey { device, inode: map.ino().unwrap_or(0) };
            let range = map.addr..map.addr.saturating_add(map.len);
            let region = Region {
                range,
                file_offset: map.pgoff,
                path: map.filename_os().into(),
                file,
                seen,
            };
            Note::Mapped { pid: map.pid, tid: map.tid, region }
        }
        Record::Comm(comm) if misc & MISC_COMM_EXEC != 0 => Note::NewProgram { pid: comm.pid },
        Record::Comm(comm) => {
            Note::Renamed { tid: comm.tid, comm: String::from_utf8_lossy(&comm.comm).into_owned() }
        }
        Record::Lost(lost) => Note::Lost(lost.lost),
        _ => return None,
    })
}
