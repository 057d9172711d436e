//! Where a command's wall-clock time went.

pub use crate::critical::{Mark, Saving, Walker};
pub use crate::model::{Path, PathPart, PathProcess};
