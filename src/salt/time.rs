//! The time as logic is given it, and as Salt writes it.

use std::ops::Add;
use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::Offset;
use nix::time::{ClockId, clock_gettime};

/// One moment on each of the three clocks. Tasks read it, and logic is given it, so that a simulation can make it up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Now {
    /// For deadlines.
    pub mono: Instant,
    /// For stamps and file times. It can be set forward or back.
    pub wall: SystemTime,
    /// Since the host started. It is never set, and unlike `mono` it can be stored for the next run.
    pub uptime: Duration,
}

impl Now {
    pub fn read() -> Self {
        let uptime = clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has this clock").into();
        Self { mono: Instant::now(), wall: SystemTime::now(), uptime }
    }
}

impl Add<Duration> for Now {
    type Output = Self;

    fn add(self, later: Duration) -> Self {
        Self { mono: self.mono + later, wall: self.wall + later, uptime: self.uptime + later }
    }
}

/// Reads a `_stamp`: ISO 8601 in UTC, with an offset from 3008 on and none before.
pub fn parse_stamp(stamp: &[u8]) -> Option<SystemTime> {
    let time = match stamp.get("0000-00-00".len()..)?.iter().any(|byte| b"+-Z".contains(byte)) {
        true => DateTimeParser::new().parse_timestamp(stamp),
        false => Offset::UTC.to_timestamp(DateTimeParser::new().parse_datetime(stamp).ok()?),
    };
    time.ok().map(SystemTime::from)
}

/// Writes a `_stamp` in the form without an offset.
pub fn format_stamp(time: SystemTime) -> String {
    format!("{:.6}", Offset::UTC.to_datetime(Timestamp::try_from(time).unwrap_or_default()))
}

/// Whole seconds since 1970.
pub fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// Writes a time as the 20 digits of a jid.
pub fn format_jid(time: SystemTime) -> String {
    Timestamp::try_from(time).unwrap_or_default().strftime("%Y%m%d%H%M%S%6f").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_a_stamp_are_the_same_time() {
        let time = SystemTime::UNIX_EPOCH + Duration::from_micros(1_767_229_323_000_004);
        assert_eq!(format_stamp(time), "2026-01-01T01:02:03.000004");
        assert_eq!(parse_stamp(b"2026-01-01T01:02:03.000004"), Some(time));
        assert_eq!(parse_stamp(b"2026-01-01T01:02:03.000004+00:00"), Some(time));
        assert_eq!(parse_stamp(b"2026-01-01T02:02:03.000004+01:00"), Some(time));
        assert_eq!(parse_stamp(b"2026-01-01T01:02:03"), Some(time - Duration::from_micros(4)));
        assert_eq!((parse_stamp(b"yesterday"), parse_stamp(b"2026-13-01T01:02:03.000004")), (None, None));
    }
}
