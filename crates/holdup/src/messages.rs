//! holdup's own words on stderr, and the failure that is not worth any.

use std::fmt::Display;
use std::io::{self, Write};

/// One line on stderr, which may be closed.
pub fn say(message: impl Display) {
    let line = format!("holdup: {}\n", holdup_render::plain(&message.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
