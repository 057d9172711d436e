//! HotSpot's packed numbers, read from a process as they are needed.

use crate::remote::Remote;

/// A whole number of these fills a page, so a read never reaches into the next.
const PIECE: u64 = 64;

pub struct Stream<'a> {
    remote: &'a Remote,
    next: u64,
    piece: Option<(u64, [u8; PIECE as usize])>,
    /// From 20 on no byte of a number is 0.
    least_byte: u32,
}

impl<'a> Stream<'a> {
    pub fn new(remote: &'a Remote, address: u64, version: u32) -> Self {
        Self { remote, next: address, piece: None, least_byte: (version >= 20).into() }
    }

    pub fn byte(&mut self) -> Option<u8> {
        let (start, at) = (self.next / PIECE * PIECE, self.next % PIECE);
        self.piece = self
            .piece
            .filter(|it| it.0 == start)
            .or_else(|| Some((start, self.remote.array(start, 0)?)));
        self.next = self.next.checked_add(1)?;
        Some(self.piece?.1[at as usize])
    }

    /// Up to five bytes, each worth 64 times the one before. One below 192 is the last.
    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for place in 0..5 {
            let byte = u32::from(self.byte()?);
            sum = sum.wrapping_add(byte.checked_sub(self.least_byte)? << (6 * place));
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    pub fn signed(&mut self) -> Option<i32> {
        self.unsigned().map(|it| (it >> 1) as i32 ^ -((it & 1) as i32))
    }
}
