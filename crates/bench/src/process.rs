//! Runs a program and measures it apart from its children.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

const MEMORY_POLL: Duration = Duration::from_millis(20);

pub struct Measured {
    pub stdout: String,
    pub stderr: String,
    pub wall_s: f64,
    pub cpu_s: f64,
    pub peak_mb: f64,
}

/// Ends with the benchmark.
pub struct Process(pub Child);

impl Process {
    pub fn start(script: &str, out: Stdio) -> Result<Self> {
        Ok(Self(
            Command::new("sh")
                .args(["-c", script])
                .stdin(Stdio::piped())
                .stdout(out)
                .stderr(Stdio::null())
                .spawn()?,
        ))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.0.id() as i32), signal)?)
    }

    pub fn interrupt(mut self) -> Result<String> {
        self.signal(Signal::SIGINT)?;
        self.0.wait()?;
        Ok(fs::read_to_string("recorder").unwrap_or_default())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

pub fn run(command: &[&str]) -> Result<Measured> {
    let mut measured = run_into(command, File::create("stdout")?.into())?;
    measured.stdout = fs::read_to_string("stdout")?;
    Ok(measured)
}

/// For a program whose output is long and of no interest.
pub fn time(command: &[&str]) -> Result<f64> {
    Ok(run_into(command, Stdio::null())?.wall_s)
}

fn run_into(command: &[&str], stdout: Stdio) -> Result<Measured> {
    let start = Instant::now();
    let spawned = Command::new(command[0])
        .args(&command[1..])
        .stdout(stdout)
        .stderr(File::create("stderr")?)
        .spawn();
    let mut child =
        spawned.with_context(|| format!("cannot run {}; `make bench` installs it", command[0]))?;
    let pid = child.id() as i32;
    let watcher = std::thread::spawn(move || {
        let peak = || procfs::process::Process::new(pid).and_then(|it| it.status()).ok()?.vmhwm;
        std::iter::from_fn(peak).inspect(|_| std::thread::sleep(MEMORY_POLL)).max().unwrap_or(0)
    });
    // It stays a zombie, whose own CPU time can still be read.
    waitid(Id::Pid(Pid::from_raw(pid)), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT)?;
    let (wall_s, stat) =
        (start.elapsed().as_secs_f64(), procfs::process::Process::new(pid)?.stat()?);
    let peak_mb = watcher.join().unwrap_or(0) as f64 * 1024.0 / 1e6;
    let stderr = String::from_utf8_lossy(&fs::read("stderr")?).into_owned();
    ensure!(child.wait()?.success(), "{} failed: {stderr}", command.join(" "));
    let cpu_s = (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64;
    Ok(Measured { stdout: String::new(), stderr, wall_s, cpu_s, peak_mb })
}

/// The number just before `word` on each line that has one.
pub fn numbers_before(text: &str, word: &str) -> Vec<f64> {
    let number = |line: &str| {
        line.split_once(word)?.0.split_whitespace().last()?.replace(',', "").parse().ok()
    };
    text.lines().filter_map(number).collect()
}
