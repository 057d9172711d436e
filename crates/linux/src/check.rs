//! One line of `holdup doctor`.

use serde::Serialize;

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    /// `None` if it could not be tried, because an earlier check failed.
    pub ok: Option<bool>,
    /// What was found, or the cause and the fix.
    pub detail: String,
}
