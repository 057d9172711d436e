//! How long the reader may sleep between two rounds.
//!
//! Each round can preempt the target, so they are rare. A ring that fills wakes the reader itself.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_millis(1);
const ATTENTIVE: Duration = Duration::from_millis(8);
const LONGEST: Duration = Duration::from_millis(40);

/// A brief command must be looked at while it lives. So a pause is at most this share of its age.
const SHARE_OF_AGE: u32 = 16;

/// What a round has shown.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Nothing,
    /// Events need the target's memory as it is now: a runtime's frames, or the table of `--hold`.
    Attention,
    /// More work is due at once.
    Haste,
}

pub fn next_pause(last: Duration, need: Need, age: Duration) -> Duration {
    let longest = match need {
        Need::Nothing => LONGEST,
        Need::Attention => ATTENTIVE,
        Need::Haste => SHORTEST,
    };
    longest.min(last * 2).min(age / SHARE_OF_AGE).max(SHORTEST)
}
