//! Copies a trace with some definitions replaced. All else keeps its bytes.

use std::io::{self, BufRead, Write};

use crate::chunk::Chunk;
use crate::reader::read_header;
use crate::record::{self, Encoder, Record};
use crate::{Definition, ReadError};

/// What was damaged stays so: its chunks are missing from the sequence.
pub fn revise(
    mut input: impl BufRead,
    mut out: impl Write,
    mut replace: impl FnMut(&Definition) -> Option<Vec<Definition>>,
) -> Result<(), ReadError> {
    out.write_all(&read_header(&mut input)?)?;
    while let Some(chunk) = Chunk::read(&mut input, &mut 0)? {
        let (mut bytes, mut time, mut copy) = (&chunk.records[..], chunk.first, Encoder::default());
        while let Ok((record, rest)) = record::decode(bytes, &mut time) {
            let new = if let Record::Definition(old) = record { replace(&old) } else { None };
            match new {
                Some(new) => {
                    new.iter().try_for_each(|it| copy.definition(it)).map_err(io::Error::other)?
                }
                None => copy.bytes.extend(&bytes[..bytes.len() - rest.len()]),
            }
            bytes = rest;
        }
        copy.bytes.extend(bytes);
        Chunk { records: copy.bytes, ..chunk }.write(&mut out)?;
    }
    Ok(out.flush()?)
}
