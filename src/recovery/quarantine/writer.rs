//! Has the returns that the relay holds back written to the quarantine.

use std::fmt::Display;
use std::io;
use std::time::{Duration, Instant, SystemTime};

use super::store::{Quarantine, QuarantineId, QuarantinedReturn};
use crate::contract::Violation;
use crate::log_limit::OncePerMinute;
use crate::recovery::schedule::WriteSchedule;
use crate::salt::event::Event;
use crate::salt::time::Now;

/// What may wait for the disk. One return may always wait, whatever its size.
const MAX_WAITING_BYTES: usize = 4 << 20;
const OVERHEAD: usize = 256;

/// Gathers returns while the last ones are being written. One that cannot be kept is counted and logged, and is
/// not tried again: the lower job cache still has it.
pub struct QuarantineWriter {
    pub schedule: WriteSchedule,
    /// How many returns could not be kept.
    pub refused: u64,
    quarantine: Quarantine,
    waiting: Vec<QuarantinedReturn>,
    waiting_bytes: usize,
    log: OncePerMinute,
}

impl QuarantineWriter {
    pub fn new(quarantine: Quarantine) -> Self {
        Self {
            schedule: WriteSchedule::new(Duration::ZERO, Duration::ZERO),
            refused: 0,
            quarantine,
            waiting: Vec::new(),
            waiting_bytes: 0,
            log: OncePerMinute::default(),
        }
    }

    pub fn hold(&mut self, event: Vec<u8>, violations: &[Violation], now: Now) {
        if self.waiting_bytes > MAX_WAITING_BYTES {
            return self.refuse(&event, "the disk does not keep up", now.mono);
        }
        self.waiting_bytes += event.len() + OVERHEAD;
        let time = now.wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        let violations = violations.iter().map(Violation::to_string).collect();
        self.waiting.push(QuarantinedReturn { time, violations, event });
    }

    pub fn next_write(&mut self, now: Instant) -> Option<(Quarantine, Vec<QuarantinedReturn>)> {
        self.schedule.begin(!self.waiting.is_empty(), now).then(|| {
            self.waiting_bytes = 0;
            (self.quarantine.clone(), std::mem::take(&mut self.waiting))
        })
    }

    pub fn on_written(
        &mut self,
        returns: &[QuarantinedReturn],
        results: Vec<io::Result<QuarantineId>>,
        now: Instant,
    ) {
        self.schedule.end(true, now);
        for (held, result) in returns.iter().zip(results) {
            if let Err(error) = result {
                self.refuse(&held.event, error, now);
            }
        }
    }

    fn refuse(&mut self, event: &[u8], why: impl Display, now: Instant) {
        self.refused += 1;
        if self.log.take(now) {
            let (tag, count) = (Event::split(event).map_or("", |(tag, _)| tag), self.refused);
            tracing::error!("Dropped {tag} instead of keeping it in quarantine ({count} so far): {why}");
        }
    }
}
