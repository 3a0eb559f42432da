//! When each of recovery's writers goes to the disk.

use std::time::{Duration, Instant};

/// Lets a writer gather its changes for a moment, keeps it to one write at a time, and has it pause after a
/// failure. Once the relay is closing, it writes at once and gives up at the first failure.
pub struct WriteSchedule {
    delay: Duration,
    retry_pause: Duration,
    state: WriteState,
    is_closing: bool,
}

/// What a writer is doing.
enum WriteState {
    Idle,
    Due(Instant),
    Writing { since: Instant, is_last: bool },
    GivenUp,
}

impl WriteSchedule {
    /// A write begins `delay` after there is something to write.
    pub fn new(delay: Duration, retry_pause: Duration) -> Self {
        Self { delay, retry_pause, state: WriteState::Idle, is_closing: false }
    }

    /// Begins a write if one is due, and says whether it did.
    pub fn begin(&mut self, has_work: bool, now: Instant) -> bool {
        let due = match self.state {
            WriteState::Writing { .. } | WriteState::GivenUp => return false,
            _ if !has_work => {
                self.state = WriteState::Idle;
                return false;
            }
            WriteState::Idle => now + self.delay,
            WriteState::Due(due) => due,
        };
        let begins = self.is_closing || now >= due;
        self.state = if begins {
            WriteState::Writing { since: now, is_last: self.is_closing }
        } else {
            WriteState::Due(due)
        };
        begins
    }

    /// Ends a write, and says whether the writer has now given up.
    pub fn end(&mut self, has_worked: bool, now: Instant) -> bool {
        self.state = match self.state {
            _ if has_worked => WriteState::Idle,
            WriteState::Writing { is_last: true, .. } => WriteState::GivenUp,
            _ => WriteState::Due(now + self.retry_pause),
        };
        matches!(self.state, WriteState::GivenUp)
    }

    /// Has the next write begin without a delay. No write may be under way.
    pub fn hurry(&mut self, now: Instant) {
        self.state = WriteState::Due(now);
    }

    pub fn close(&mut self) {
        self.is_closing = true;
    }

    pub fn due(&self) -> Option<Instant> {
        if let WriteState::Due(due) = self.state { Some(due) } else { None }
    }

    /// How long the write that is under way has taken.
    pub fn writing_for(&self, now: Instant) -> Option<Duration> {
        if let WriteState::Writing { since, .. } = self.state { Some(now - since) } else { None }
    }
}
