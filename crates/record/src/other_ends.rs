//! Finds in `/proc` who could end a sleep on a pipe, a socket, a file lock or a child.
//!
//! Only a look at every process shows that nobody else has a pipe. That takes long on a large
//! machine, so it has a time limit, and says when it was cut short.

use std::cell::LazyCell;
use std::fs;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use holdup_linux::{status, status_field};
use holdup_trace::{FileLock, LockStyle};
use procfs::process::Process;
use rustc_hash::FxHashMap;

const TIME_LIMIT: Duration = Duration::from_millis(250);
/// For each answer. Every worker of a pool can have the one pipe that all of them sleep on.
const MAX_PROCESSES: usize = 64;

#[derive(Clone)]
pub enum Question {
    /// Both by inode. A socket's is that of the peer.
    Pipe(u64),
    Socket(u64),
    Connection {
        local: SocketAddr,
        peer: SocketAddr,
    },
    Lock(FileLock),
    Children,
}

pub struct Asked {
    pub pid: u32,
    pub tid: u32,
    pub question: Question,
    /// It sleeps in a call that writes.
    pub writes: bool,
    /// That call has no timeout of its own.
    pub is_endless: bool,
}

#[derive(Clone, Default)]
pub struct Answer {
    /// The sleeper's own comes first, if it is among them.
    pub pids: Vec<u32>,
    pub is_sure: bool,
}

/// An answer for each question.
pub fn find(asked: &[Asked]) -> Vec<Answer> {
    let started = Instant::now();
    let mut search = Search::new(asked);
    let pids = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut is_whole = true;
    for pid in pids.filter_map(|it| it.file_name().to_str()?.parse().ok()) {
        if started.elapsed() > TIME_LIMIT {
            is_whole = false;
            break;
        }
        // Sandboxes hide their first process, which has no part in programs' pipes.
        is_whole &= search.look_at(pid) || pid == 1;
    }
    let answer = |(asked, mut pids): (&Asked, Vec<u32>)| {
        pids.sort_by_key(|&it| (it != asked.pid, it));
        // Those that have locked other bytes are not in its way.
        let is_any_byte = |it: &FileLock| it.style != LockStyle::Flock && it.range.is_none();
        if pids.len() > 1 && matches!(&asked.question, Question::Lock(it) if is_any_byte(it)) {
            pids.clear();
        }
        let is_whole = is_whole && (1..MAX_PROCESSES).contains(&pids.len());
        Answer { is_sure: is_whole && asked.is_endless && !has_handler(asked, &pids), pids }
    };
    asked.iter().zip(search.found).map(answer).collect()
}

/// A handler for `SIGALRM` is how programs put a timeout on a call that has none, and any handler
/// can write to a pipe that its own process reads.
fn has_handler(asked: &Asked, others: &[u32]) -> bool {
    let caught = || u64::from_str_radix(status_field(&status(asked.tid)?, "SigCgt")?, 16).ok();
    let reads_own =
        matches!(asked.question, Question::Pipe(_)) && !asked.writes && others.contains(&asked.pid);
    let signals = if reads_own { u64::MAX } else { 1 << (libc::SIGALRM - 1) };
    caught().is_none_or(|it| it & signals != 0)
}

/// The questions go by their places in `asked`.
struct Search<'a> {
    asked: &'a [Asked],
    /// By what a descriptor's link reads.
    links: FxHashMap<String, Vec<usize>>,
    locks: Vec<(usize, &'a FileLock)>,
    parents: FxHashMap<u32, Vec<usize>>,
    found: Vec<Vec<u32>>,
}

impl<'a> Search<'a> {
    fn new(asked: &'a [Asked]) -> Self {
        let (links, locks, parents) = Default::default();
        let mut search =
            Self { asked, links, locks, parents, found: vec![Vec::new(); asked.len()] };
        let mut networks = FxHashMap::default();
        for (index, it) in asked.iter().enumerate() {
            let mut link = |name| search.links.entry(name).or_default().push(index);
            match &it.question {
                Question::Pipe(inode) => link(format!("pipe:[{inode}]")),
                Question::Socket(inode) => link(format!("socket:[{inode}]")),
                Question::Connection { local, peer } => {
                    let network = fs::read_link(format!("/proc/{}/ns/net", it.tid)).ok();
                    let sockets = networks.entry(network).or_insert_with(|| connections(it.tid));
                    sockets
                        .get(&(*peer, *local))
                        .iter()
                        .for_each(|it| link(format!("socket:[{it}]")));
                }
                Question::Lock(lock) => search.locks.push((index, lock)),
                Question::Children => search.parents.entry(it.pid).or_default().push(index),
            }
        }
        search
    }

    /// False if the process could not be seen into.
    fn look_at(&mut self, pid: u32) -> bool {
        let status = LazyCell::new(|| status(pid).unwrap_or_default());
        let number = |name| status_field(&status, name)?.parse::<u32>().ok();
        let mut answered = Vec::new();
        if !self.parents.is_empty() {
            // A debugger waits for what it traces as if that were its child.
            let parents = ["PPid", "TracerPid"].into_iter().filter_map(number);
            answered.extend(parents.filter_map(|it| self.parents.get(&it)).flatten());
        }
        let is_denied =
            |error: &std::io::Error| error.kind() == std::io::ErrorKind::PermissionDenied;
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd"));
        let mut is_seen = !descriptors.as_ref().is_err_and(is_denied);
        let mut descriptors = descriptors.into_iter().flatten().flatten().peekable();
        // They are not listed once its first thread has ended.
        is_seen &= descriptors.peek().is_some() || number("Threads").is_none_or(|it| it <= 1);
        for descriptor in descriptors {
            let link = fs::read_link(descriptor.path());
            is_seen &= !link.as_ref().is_err_and(is_denied);
            let Ok(link) = link else { continue };
            let info = || {
                let number = descriptor.file_name();
                fs::read_to_string(format!("/proc/{pid}/fdinfo/{}", number.display())).ok()
            };
            if let Some(askers) = link.to_str().and_then(|it| self.links.get(it)) {
                let info = info().unwrap_or_default();
                answered.extend(askers.iter().filter(|&&it| is_other_end(&self.asked[it], &info)));
            } else if link.is_absolute() && !self.locks.is_empty() {
                let info = info().unwrap_or_default();
                // A process is never in the way of its own POSIX locks.
                let is_in_the_way = |(index, lock): &&(usize, &FileLock)| {
                    (lock.style != LockStyle::Posix || self.asked[*index].pid != pid)
                        && info.lines().any(|line| holds(line, lock) == Some(true))
                };
                answered.extend(self.locks.iter().filter(is_in_the_way).map(|it| it.0));
            }
        }
        for index in answered {
            let found: &mut Vec<_> = &mut self.found[index];
            found
                .extend((found.last() != Some(&pid) && found.len() < MAX_PROCESSES).then_some(pid));
        }
        is_seen
    }
}

/// The inode of each TCP socket in a thread's network, by its own address and its peer's.
fn connections(tid: u32) -> FxHashMap<(SocketAddr, SocketAddr), u64> {
    let plain = |it: SocketAddr| SocketAddr::new(it.ip().to_canonical(), it.port());
    let process = Process::new(tid as i32).into_iter();
    let sockets = process.flat_map(|it| [it.tcp(), it.tcp6()]).flatten().flatten();
    sockets.map(|it| ((plain(it.local_address), plain(it.remote_address)), it.inode)).collect()
}

/// Both ends of a pipe have one name, and differ in how they are open.
fn is_other_end(asked: &Asked, info: &str) -> bool {
    let flags = status_field(info, "flags").and_then(|it| i32::from_str_radix(it, 8).ok());
    let own_end = if asked.writes { libc::O_WRONLY } else { libc::O_RDONLY };
    !matches!(asked.question, Question::Pipe(_))
        || flags.is_some_and(|it| it & libc::O_ACCMODE != own_end)
}

/// Reads a line such as `lock: 1: POSIX ADVISORY WRITE 701 fe:00:1234 120 EOF`.
fn holds(line: &str, lock: &FileLock) -> Option<bool> {
    let words = Vec::from_iter(line.strip_prefix("lock:")?.split_whitespace());
    let [_, style, _, _, _, file, start, end] = words[..] else { return None };
    let ((device, inode), (first, last)) = (lock.identity, lock.range.unwrap_or((0, u64::MAX)));
    let styles: &[_] =
        if lock.style == LockStyle::Flock { &["FLOCK"] } else { &["POSIX", "OFDLCK"] };
    Some(
        styles.contains(&style)
            && file == format!("{:02x}:{:02x}:{inode}", device >> 20, device & 0xfffff)
            && start.parse::<u64>().ok()? <= last
            && end.parse().unwrap_or(u64::MAX) >= first,
    )
}

#[cfg(test)]
mod tests {
    use holdup_trace::FileName;

    use super::*;

    #[test]
    fn a_lock_is_in_the_way_if_it_is_of_that_file_and_style_and_has_a_byte_in_common() {
        let lock = FileLock {
            file: FileName { path: "/db".into(), deleted: false },
            identity: (0xfe << 20, 12),
            style: LockStyle::Posix,
            range: Some((120, 120)),
        };
        let lines = [
            "OFDLCK ADVISORY WRITE -1 fe:00:12 100 EOF",
            "POSIX ADVISORY WRITE 7 fe:00:12 121 128",
            "POSIX ADVISORY WRITE 7 fe:00:13 120 120",
            "FLOCK ADVISORY WRITE 7 fe:00:12 0 EOF",
        ];
        let found = lines.map(|it| holds(&format!("lock:\t1: {it}"), &lock));
        assert_eq!(found, [true, false, false, false].map(Some));
    }
}
