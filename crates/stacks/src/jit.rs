//! The names that a JIT compiler lists for profilers in `/tmp/perf-PID.map`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nix::fcntl::OFlag;

use crate::Account;

/// A longer file is read only this far.
const MAX_BYTES: u64 = 128 << 20;
/// A file with a longer line is no map, and is read no further.
const MAX_LINE: u64 = 64 << 10;

/// Where one process's map is.
pub struct JitMap {
    /// The process's root folder, held open because the map is often read after its end.
    pub root: File,
    /// As the process knows it, in its own namespace.
    pub pid: u32,
    /// Anyone can make a file of that name. Only this user's and root's are believed.
    pub owner: Account,
}

impl JitMap {
    pub fn path(&self) -> PathBuf {
        format!("/tmp/perf-{}.map", self.pid).into()
    }

    fn open(&self) -> Option<File> {
        let file = self.owner.open_below(&self.root, &self.path(), OFlag::O_NOFOLLOW).ok()?;
        [0, self.owner.uid].contains(&file.metadata().ok()?.uid()).then_some(file)
    }
}

#[derive(Default)]
pub struct JitNames {
    read_bytes: u64,
    /// By start: the end, and the name.
    functions: BTreeMap<u64, (u64, String)>,
}

impl JitNames {
    /// Takes in the lines that have been added since the last call.
    pub fn refresh(&mut self, map: &JitMap) -> Option<()> {
        let mut file = map.open()?;
        file.seek(SeekFrom::Start(self.read_bytes)).ok()?;
        let mut lines = BufReader::new(file.take(MAX_BYTES - self.read_bytes));
        let mut line = Vec::new();
        while lines.by_ref().take(MAX_LINE).read_until(b'\n', &mut line).ok()? > 0 {
            if line.len() as u64 == MAX_LINE {
                self.read_bytes = MAX_BYTES;
                break;
            }
            self.add(&String::from_utf8_lossy(&line));
            // An unfinished line is read again next time.
            self.read_bytes += if line.ends_with(b"\n") { line.len() as u64 } else { 0 };
            line.clear();
        }
        Some(())
    }

    /// `START SIZE name`, in hexadecimal. New code replaces whatever it overlaps.
    fn add(&mut self, line: &str) -> Option<()> {
        let (start, rest) =
            line.trim_start_matches('\u{feff}').trim().split_once(char::is_whitespace)?;
        let (size, name) = rest.trim_start().split_once(char::is_whitespace)?;
        let number = |text: &str| {
            u64::from_str_radix(text.to_ascii_lowercase().trim_start_matches("0x"), 16).ok()
        };
        let start = number(start)?;
        let end = start.checked_add(number(size)?).filter(|&end| end > start)?;
        while let Some((&old, _)) =
            self.functions.range(..end).next_back().filter(|(_, it)| it.0 > start)
        {
            self.functions.remove(&old);
        }
        self.functions.insert(start, (end, name.trim_start().into()));
        Some(())
    }

    pub fn function(&self, address: u64) -> Option<&str> {
        let (_, (end, name)) = self.functions.range(..=address).next_back()?;
        (address < *end).then_some(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_code_replaces_earlier_and_gaps_have_no_name() {
        let mut names = JitNames::default();
        for line in
            ["1000 20 old one\n", "", "junk\n", "2000 10 kept\n", " 0x1010\t0X2A  new (one) \r\n"]
        {
            names.add(line);
        }
        let found = [0x1000, 0x1010, 0x103a, 0x200f].map(|address| names.function(address));
        assert_eq!(found, [None, Some("new (one)"), None, Some("kept")]);
    }
}
