//! When to look at the lower master's keys and grains.

use std::time::{Duration, Instant};

/// Files can change with no event, and a change must show above within 30 s.
const INTERVAL: Duration = Duration::from_secs(15);

/// However many events say that something has changed, a scan follows the last by this long, and by [`REST`] times
/// what that one took. So a large site spends a small share of one thread on it.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const REST: u32 = 20;

/// The time of the last scan, and whether there is a reason for an early one.
#[derive(Default)]
pub struct ScanSchedule {
    /// When the last ended, and what it took.
    last: Option<(Instant, Duration)>,
    is_hurried: bool,
}

impl ScanSchedule {
    /// Sees the tag of each plain event.
    pub fn on_tag(&mut self, tag: &str) {
        self.is_hurried |= matches!(tag, "salt/key" | "salt/auth")
            || tag.starts_with("minion/refresh/")
            || (tag.starts_with("salt/") && tag.ends_with("/start"));
    }

    pub fn hurry(&mut self) {
        self.is_hurried = true;
    }

    pub fn is_due(&self, has_asks: bool, now: Instant) -> bool {
        let Some((ended, took)) = self.last else { return true };
        let early = (took * REST).clamp(LEAST_PAUSE, INTERVAL);
        now >= ended + if self.is_hurried || has_asks { early } else { INTERVAL }
    }

    pub fn begin(&mut self) {
        self.is_hurried = false;
    }

    pub fn end(&mut self, began: Instant, now: Instant) {
        self.last = Some((now, now - began));
    }
}
