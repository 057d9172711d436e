//! Cuts each thread's life into turns at its idle sites, and sums those up in bounded memory.

mod book;
mod keeper;

pub use book::{Book, Turn};
pub use keeper::{Close, Kind, Turns};
