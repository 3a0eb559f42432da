//! Keeps a flood of faults, or one that lasts, from filling the log.

use std::fmt;
use std::time::{Duration, Instant};

/// The lines that a [`LineBudget`] lets through between two refills.
const LINES_PER_REFILL: u32 = 10;

/// For faults that come in floods. The first few are logged as warnings and the rest at the debug level. A refill
/// says how many those were.
#[derive(Clone, Default)]
pub struct LineBudget {
    asked: u32,
}

/// For a fault that lasts, and is met again at each try.
#[derive(Default)]
pub struct OncePerMinute {
    last: Option<Instant>,
}

impl LineBudget {
    pub fn warn(&mut self, message: fmt::Arguments) {
        self.asked = self.asked.saturating_add(1);
        if self.asked <= LINES_PER_REFILL {
            tracing::warn!("{message}");
        } else {
            tracing::debug!("{message}");
        }
    }

    /// `subject` ends the line "12 more ...".
    pub fn refill(&mut self, subject: fmt::Arguments) {
        let held_back = std::mem::take(&mut self.asked).saturating_sub(LINES_PER_REFILL);
        if held_back > 0 {
            tracing::warn!("{held_back} more {subject}");
        }
    }
}

impl OncePerMinute {
    /// Takes this minute's line, and says whether it was still to be had.
    pub fn take(&mut self, now: Instant) -> bool {
        let is_due = self.last.is_none_or(|last| now >= last + Duration::from_secs(60));
        if is_due {
            self.last = Some(now);
        }
        is_due
    }
}
