//! Stories whose truth is known by construction.

mod locks;
mod spans;
pub mod story;
mod summary;
mod why;
