//! A method's name, file and lines.

use std::ops::Range;
use std::rc::Rc;

use holdup_trace::Symbol;

use super::super::cache::Cache;
use super::layout::Layout;
use super::stream::Stream;
use crate::remote::{Remote, Witness};

const MAX_NAME_BYTES: u16 = 1024;
const HAS_LINES: u8 = 1;

pub struct Method {
    function: String,
    file: Option<String>,
    code: Range<u64>,
    /// Where each line starts in the bytecode, and its number.
    lines: Vec<(u32, u32)>,
    /// Classes are unloaded, and others of the same shape get their addresses. What is freed can
    /// stay as it was, so each step from the method to its class's name is here.
    pub witnesses: [Witness; 6],
}

#[derive(Default)]
pub struct Methods(Cache<u64, Rc<Method>>);

impl Methods {
    pub fn get(&mut self, address: u64, layout: &Layout, remote: &Remote) -> Option<Rc<Method>> {
        if let Some(known) = self.0.get(&address).filter(|it| remote.has(&it.witnesses)) {
            return Some(known);
        }
        let method = Rc::new(Method::read(address, layout, remote)?);
        let bytes = 2 * method.function.len() + size_of_val(&method.lines[..]);
        Some(self.0.keep(address, method, bytes))
    }
}

impl Method {
    fn read(address: u64, layout: &Layout, remote: &Remote) -> Option<Self> {
        let constant = remote.pointer(address, layout.constant_method)?;
        let pool = remote.pointer(constant, layout.pool)?;
        let class = remote.pointer(pool, layout.pool_class)?;
        let class_name = remote.pointer(class, layout.class_name)?;
        let text = |address| symbol(address, layout, remote);
        let entry = |index: u16| {
            text(remote.pointer(pool.wrapping_add(layout.pool_size), 8 * u64::from(index))?)
        };
        let start = constant.checked_add(layout.constant_method_size)?;
        let end = start.checked_add(remote.u16(constant, layout.code_size)?.into())?;
        let has_lines = remote.u8(constant, layout.method_flags)? & HAS_LINES != 0;
        Some(Self {
            function: format!(
                "{}.{}",
                text(class_name)?.replace('/', "."),
                entry(remote.u16(constant, layout.name_index)?)?
            ),
            file: remote.u16(pool, layout.file_index).filter(|&it| it != 0).and_then(entry),
            code: start..end,
            lines: if has_lines {
                lines(Stream::new(remote, end, layout.version))?
            } else {
                Vec::new()
            },
            witnesses: [
                remote.witness(address, layout.constant_method)?,
                remote.witness(constant, layout.pool)?,
                remote.witness(pool, layout.pool_class)?,
                remote.witness(class, layout.class_name)?,
                // Its length with 16 random bits, and its end, where made-up names differ.
                remote.witness(class_name, layout.symbol_length.wrapping_sub(2))?,
                remote.witness(
                    class_name.wrapping_add(layout.symbol_body),
                    u64::from(remote.u16(class_name, layout.symbol_length)?).wrapping_sub(4),
                )?,
            ],
        })
    }

    /// `None` if that is no place in it. A native method has no index.
    pub fn index_of(&self, bytecode: u64) -> Option<Option<u32>> {
        match self.code.contains(&bytecode) {
            true => Some(Some((bytecode - self.code.start) as u32)),
            false => self.code.is_empty().then_some(None),
        }
    }

    pub fn symbol(&self, index: Option<u32>) -> Symbol {
        let line = self.lines.iter().filter(|it| Some(it.0) <= index).max_by_key(|it| it.0);
        Symbol {
            function: Some(self.function.clone()),
            file: self.file.clone(),
            line: line.map(|it| it.1),
        }
    }
}

pub fn symbol(address: u64, layout: &Layout, remote: &Remote) -> Option<String> {
    let length = remote.u16(address, layout.symbol_length)?.min(MAX_NAME_BYTES);
    let bytes = remote.bytes(address, layout.symbol_body, length.into())?;
    // Java's own encoding has no NUL.
    (length > 0 && !bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

/// Each entry adds to both numbers: in one byte if they are small.
fn lines(mut stream: Stream) -> Option<Vec<(u32, u32)>> {
    let (mut lines, mut index, mut line) = (Vec::new(), 0u32, 0u32);
    while lines.len() <= u16::MAX.into() {
        let (further, lower) = match stream.byte()? {
            0 => return Some(lines),
            0xff => (stream.signed()?, stream.signed()?),
            byte => ((byte >> 3).into(), (byte & 7).into()),
        };
        (index, line) = (index.wrapping_add_signed(further), line.wrapping_add_signed(lower));
        lines.push((index, line));
    }
    None
}
