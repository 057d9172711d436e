//! What the terminal can show. The default is for a pipe: any width, and no colour.

use std::cell::Cell;

#[derive(Clone, Copy, Default)]
pub struct Style {
    pub width: Option<usize>,
    pub colour: bool,
}

thread_local! {
    static STYLE: Cell<Style> = Cell::default();
}

impl Style {
    /// For all that this thread renders from now on.
    pub fn apply(self) {
        STYLE.set(self);
    }

    pub(crate) fn current() -> Self {
        STYLE.get()
    }
}

/// `text` has been through `plain` already.
fn paint(code: u8, text: &str) -> String {
    if Style::current().colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.into() }
}

pub(crate) fn strong(text: &str) -> String {
    paint(1, text)
}

pub(crate) fn warning(text: &str) -> String {
    paint(33, text)
}

pub(crate) fn advice(text: &str) -> String {
    paint(36, text)
}

/// The terminal has no room for the widest tables.
pub(crate) fn is_narrow() -> bool {
    Style::current().width.is_some_and(|it| it < 110)
}
