//! Catch-up's clock, and what it assumes of the lower master's timing. All times are in milliseconds.

use serde::{Deserialize, Serialize};

use super::span::millis;
use crate::salt::time::Now;

pub const SECOND: u64 = 1000;

/// How far the master's workers may overtake each other on the bus: a gap is searched from this long before the
/// last return that was read.
pub const LOOK_BACK: u64 = 30 * SECOND;
/// How long after its event a return is usually stored at the latest.
pub const TAIL: u64 = 10 * SECOND;
/// How long that may take at worst.
pub const WRITE_DELAY: u64 = 60 * SECOND;

/// One moment on the clock that dates events and files, and on one that is never set. The bookmark stores it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock {
    pub wall: u64,
    /// Since the host started.
    pub uptime: u64,
}

impl From<Now> for Clock {
    fn from(now: Now) -> Self {
        Self { wall: millis(now.wall), uptime: now.uptime.as_millis() as u64 }
    }
}
