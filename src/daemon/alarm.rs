//! Lets a lasting fault into the log once a minute.

use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Alarm {
    last: Option<Instant>,
}

impl Alarm {
    pub fn rings(&mut self, now: Instant) -> bool {
        let is_due = self.last.is_none_or(|last| now >= last + Duration::from_secs(60));
        if is_due {
            self.last = Some(now);
        }
        is_due
    }
}
