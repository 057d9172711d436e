//! Stories whose truth is known by construction.

mod budget;
mod conduct;
mod hangs;
mod locks;
mod measure;
mod path;
mod requests;
mod schedules;
mod spans;
pub mod story;
mod summary;
mod turns;
mod why;
