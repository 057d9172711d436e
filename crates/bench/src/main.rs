//! Measures holdup beside perf, in one run on one machine. Run it with `make bench`.

mod bystanders;
mod descriptors;
mod estimates;
mod fixes;
mod flight;
mod ftrace;
mod goroutines;
mod hooks;
mod languages;
mod loaded;
mod overhead;
mod page;
mod process;
mod readers;
mod scaling;
mod servers;
mod soak;
mod throughput;
mod uncontended;
mod verify;
mod why;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

#[derive(Parser)]
struct Args {
    /// The holdup binary
    holdup: PathBuf,
    /// The folder with the built workloads
    workloads: PathBuf,
    #[arg(value_enum, required = true)]
    parts: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Overhead,
    Descriptors,
    Languages,
    Goroutines,
    Uncontended,
    Bystanders,
    Readers,
    Why,
    Fixes,
    Throughput,
    Servers,
    Estimates,
    Hooks,
    Soak,
    Scaling,
    Page,
    Flight,
    Ftrace,
    Verify,
}

/// The programs to run, by absolute path, since each runs in a scratch folder.
pub struct Setup {
    pub holdup: String,
    workloads: String,
    missed: usize,
}

const DB_FILL: &str =
    "db_bench --db=D --benchmarks=fillseq,compact --num=100000 --compression_type=none";
const DB_READ: &str = "db_bench --db=D --use_existing_db=1 --benchmarks=readrandom --num=100000 --threads=16 \
                       --cache_size=67108864 --cache_numshardbits=0 --compression_type=none --duration=1";

impl Setup {
    pub fn workload(&self, name: &str) -> String {
        format!("{}/{name}", self.workloads)
    }

    pub fn target(&mut self, met: bool, what: std::fmt::Arguments) {
        self.missed += usize::from(!met);
        println!("{:<6}  {what}", if met { "met" } else { "MISSED" });
    }
}

/// `HOLDUP_RUNS` overrules it.
fn runs(usual: usize) -> usize {
    std::env::var("HOLDUP_RUNS").ok().and_then(|it| it.parse().ok()).unwrap_or(usual)
}

fn main() -> Result<()> {
    let args = Args::parse();
    let absolute = |path: &PathBuf| anyhow::Ok(path.canonicalize()?.to_string_lossy().into_owned());
    let mut setup =
        Setup { holdup: absolute(&args.holdup)?, workloads: absolute(&args.workloads)?, missed: 0 };
    let scratch = tempfile::tempdir()?;
    std::env::set_current_dir(&scratch)?;
    if args.parts != [Part::Ftrace] {
        process::run(&process::words(DB_FILL))?;
    }
    for part in args.parts {
        match part {
            Part::Overhead => overhead::measure(&mut setup)?,
            Part::Descriptors => descriptors::measure(&mut setup)?,
            Part::Languages => languages::measure(&mut setup)?,
            Part::Goroutines => goroutines::measure(&mut setup)?,
            Part::Uncontended => uncontended::measure(&mut setup)?,
            Part::Bystanders => bystanders::measure(&mut setup)?,
            Part::Readers => readers::measure(&mut setup)?,
            Part::Why => why::measure(&mut setup)?,
            Part::Fixes => fixes::measure(&mut setup)?,
            Part::Throughput => throughput::measure(&mut setup)?,
            Part::Servers => servers::measure(&mut setup)?,
            Part::Estimates => estimates::check(&mut setup)?,
            Part::Hooks => hooks::measure(&setup)?,
            Part::Soak => soak::check(&mut setup)?,
            Part::Scaling => scaling::measure(&mut setup)?,
            Part::Page => page::measure(&mut setup)?,
            Part::Flight => flight::check(&mut setup)?,
            Part::Ftrace => ftrace::measure(&mut setup)?,
            Part::Verify => verify::check(&mut setup)?,
        }
    }
    ensure!(setup.missed == 0, "{} of the targets were missed", setup.missed);
    Ok(())
}
