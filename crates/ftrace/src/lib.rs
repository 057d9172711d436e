//! Follows threads through the kernel's functions, or through tracepoints where there is no
//! function tracer.
//!
//! `setup` claims a buffer, and notes each change in the `journal` first. The `reader` merges the
//! buffers' binary `pages` by time, which costs far less than having the kernel print them.
//! `decode` makes steps of the records, for the threads that `tasks` knows to be followed.

mod decode;
mod events;
mod functions;
mod journal;
mod pages;
mod reader;
mod request;
mod session;
mod setup;
mod tasks;
mod tracefs;
mod tracepoints;

pub use functions::{check_pattern, list_functions};
pub use pages::Cursor as PageCursor;
pub use request::{Filters, Request, Tracer};
pub use session::{Plan, Session, examine};
