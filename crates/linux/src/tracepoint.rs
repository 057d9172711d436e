//! Where a tracepoint's fields are in its records.

use tracepoint_decode::PerfEventFormat;

#[derive(Clone, Copy, Default)]
struct Field {
    offset: usize,
    size: usize,
    /// It holds the offset and length of its value.
    is_indirect: bool,
}

#[derive(Clone, Copy)]
pub struct Layout<K> {
    pub kind: K,
    fields: [Field; 5],
}

/// One sample's fields, in the order that its layout was given them.
#[derive(Clone, Copy)]
pub struct Fields<'a, K> {
    pub layout: &'a Layout<K>,
    pub raw: &'a [u8],
}

impl<'a, K: Copy> Fields<'a, K> {
    /// From a field to the end of the record.
    pub fn rest(self, index: usize) -> &'a [u8] {
        self.raw.get(self.layout.fields[index].offset..).unwrap_or_default()
    }

    fn bytes(self, index: usize) -> &'a [u8] {
        let Field { offset, size, .. } = self.layout.fields[index];
        self.raw.get(offset..offset + size).unwrap_or_default()
    }

    pub fn number(self, index: usize) -> u64 {
        let Field { offset, size, .. } = self.layout.fields[index];
        match self.raw.get(offset..).and_then(<[u8]>::first_chunk) {
            Some(word) if (1..=8).contains(&size) => {
                u64::from_le_bytes(*word) & u64::MAX >> (64 - 8 * size)
            }
            _ => self
                .bytes(index)
                .iter()
                .rev()
                .fold(0, |number, &byte| number << 8 | u64::from(byte)),
        }
    }

    pub fn text(self, index: usize) -> &'a [u8] {
        let indirect = || self.raw.get(self.number(index) as usize & 0xffff..).unwrap_or_default();
        let bytes =
            if self.layout.fields[index].is_indirect { indirect() } else { self.bytes(index) };
        bytes.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

impl<K> Layout<K> {
    pub fn bare(kind: K) -> Self {
        Self { kind, fields: Default::default() }
    }

    /// A field whose name ends in `?` may be missing, and then reads as 0.
    pub fn new(kind: K, format: &PerfEventFormat, names: &[&str]) -> Option<Self> {
        let mut layout = Self::bare(kind);
        for (field, name) in layout.fields.iter_mut().zip(names) {
            match format.fields().iter().find(|it| it.name() == name.trim_end_matches('?')) {
                Some(found) => {
                    let is_indirect = found.field().starts_with("__data_loc");
                    *field = Field {
                        offset: found.offset().into(),
                        size: found.size().into(),
                        is_indirect,
                    };
                }
                None if name.ends_with('?') => {}
                None => return None,
            }
        }
        Some(layout)
    }

    /// From the text of an event's `format` file. It also gives the event's id.
    pub fn parse(kind: K, text: &str, names: &[&str]) -> Option<(u16, Self)> {
        let format = PerfEventFormat::parse(true, "", text)?;
        Some((format.id().try_into().ok()?, Self::new(kind, &format, names)?))
    }
}
