//! Shared, immutable bytes that gimli can read without a borrow.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

#[derive(Clone)]
pub struct Bytes(Arc<dyn Deref<Target = [u8]> + Send + Sync>);

pub type Section = gimli::EndianReader<gimli::LittleEndian, Bytes>;

impl Bytes {
    pub fn mapped(map: memmap2::Mmap) -> Self {
        Self(Arc::new(map))
    }

    pub fn owned(bytes: Vec<u8>) -> Self {
        Self(Arc::new(bytes))
    }

    pub fn into_section(self) -> Section {
        Section::new(self, gimli::LittleEndian)
    }

    /// `None` if the range is not inside.
    pub fn section(&self, (offset, size): (u64, u64)) -> Option<Section> {
        let range = offset as usize..offset.checked_add(size)? as usize;
        self.get(range.clone())?;
        Some(self.clone().into_section().range(range))
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}

// SAFETY: the constructors take only a `Vec` or a mapping. Behind the `Arc` neither can move its
// bytes or be changed, and every clone shares the same one.
unsafe impl gimli::StableDeref for Bytes {}
// SAFETY: as above.
unsafe impl gimli::CloneStableDeref for Bytes {}
