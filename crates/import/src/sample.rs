//! A sample's parts, in place.

use linux_perf_data::linux_perf_event_reader::{
    BranchSampleFormat, ReadFormat, RecordParseInfo, SampleFormat as Format,
};

#[derive(Default)]
pub struct Sample<'a> {
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub cpu: Option<u32>,
    pub period: Option<u64>,
    pub callchain: &'a [u8],
    pub raw: &'a [u8],
    /// The user registers whose bits are in the mask.
    registers: &'a [u8],
    register_mask: u64,
    pub user_stack: &'a [u8],
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    fn words(&mut self, count: u64) -> Option<&'a [u8]> {
        self.bytes(count.checked_mul(8)?)
    }

    fn word(&mut self) -> Option<u64> {
        word(self.bytes(8)?, 0)
    }
}

pub fn word(bytes: &[u8], index: usize) -> Option<u64> {
    bytes.get(index * 8..)?.first_chunk().copied().map(u64::from_le_bytes)
}

/// How many of these one-word parts a sample has.
pub fn count(format: Format, parts: Format) -> usize {
    format.intersection(parts).bits().count_ones() as usize
}

impl<'a> Sample<'a> {
    /// `None` if it is shorter than its format says.
    pub fn parse(bytes: &'a [u8], info: &RecordParseInfo) -> Option<Self> {
        let (format, mut rest, mut sample) = (info.sample_format, Cursor(bytes), Self::default());
        rest.words(count(format, Format::IDENTIFIER | Format::IP) as u64)?;
        if format.contains(Format::TID) {
            let ids = rest.word()?;
            (sample.pid, sample.tid) = (Some(ids as u32), Some((ids >> 32) as u32));
        }
        rest.words(
            count(format, Format::TIME | Format::ADDR | Format::ID | Format::STREAM_ID) as u64
        )?;
        if format.contains(Format::CPU) {
            sample.cpu = Some(rest.word()? as u32);
        }
        if format.contains(Format::PERIOD) {
            sample.period = Some(rest.word()?);
        }
        if format.contains(Format::READ) {
            let counters =
                if info.read_format.contains(ReadFormat::GROUP) { rest.word()? } else { 1 };
            // Two times for all, and a value, an id and a count of losses for each.
            let [times, extras] = [0b11, 0b10100]
                .map(|bits| u64::from((info.read_format.bits() & bits).count_ones()));
            rest.words(counters.checked_mul(1 + extras)?.checked_add(times)?)?;
        }
        if format.contains(Format::CALLCHAIN) {
            let length = rest.word()?;
            sample.callchain = rest.words(length)?;
        }
        if format.contains(Format::RAW) {
            let size = u32::from_le_bytes(*rest.bytes(4)?.first_chunk()?);
            sample.raw = rest.bytes(size.into())?;
        }
        if format.contains(Format::BRANCH_STACK) {
            let (branches, has_index) =
                (rest.word()?, info.branch_sample_format.contains(BranchSampleFormat::HW_INDEX));
            rest.words(branches.checked_mul(3)?.checked_add(has_index.into())?)?;
        }
        if format.contains(Format::REGS_USER) && rest.word()? != 0 {
            sample.register_mask = info.sample_regs_user;
            sample.registers = rest.words(info.sample_regs_user.count_ones().into())?;
        }
        if format.contains(Format::STACK_USER)
            && let size @ 1.. = rest.word()?
        {
            sample.user_stack = rest.bytes(size)?.get(..usize::try_from(rest.word()?).ok()?)?;
        }
        Some(sample)
    }

    /// By perf's number for it.
    pub fn register(&self, number: u32) -> Option<u64> {
        let below = (self.register_mask & ((1 << number) - 1)).count_ones();
        word(self.registers, below as usize).filter(|_| self.register_mask >> number & 1 != 0)
    }
}
