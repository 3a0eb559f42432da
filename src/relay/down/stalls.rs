//! Notices that the relay itself has stood still, as when it or its machine was suspended.
//!
//! The jobs of that time wait in a socket, and then all come at once. Where a partner has run them meanwhile, a minion
//! would run them again, since it remembers only its last 100 jids.

use std::time::{Duration, Instant};

use crate::relay::jobs::Publication;
use crate::salt::time::{Now, format_jid};

/// The relay is called five times a second, so a longer pause is a stall.
const STALL: Duration = Duration::from_secs(5);
/// What has waited in a socket is read within this time.
const BACKLOG_READ_IN: Duration = Duration::from_secs(5);

/// When the relay last ran, and when its last stall ended.
#[derive(Default)]
pub struct Stalls {
    last_run: Option<Instant>,
    ended: Option<Instant>,
}

impl Stalls {
    pub fn on_running(&mut self, now: Instant) {
        if self.last_run.replace(now).is_some_and(|last| now > last + STALL) {
            self.ended = Some(now);
        }
    }

    /// Whether the job's timeout passed during a stall. Its jid alone would not tell: the clocks may differ, and a
    /// caller may make a jid long before it is used.
    pub fn has_outlasted(&self, job: &Publication, arrived: Now) -> bool {
        self.ended.is_some_and(|ended| arrived.mono < ended + BACKLOG_READ_IN)
            && *job.jid.as_str() < *format_jid(arrived.wall - job.timeout())
    }
}
