//! The time as logic is given it, and as Salt writes it.

use std::ops::Add;
use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

/// One moment on both clocks: `mono` for deadlines, `wall` for stamps and file times.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Now {
    pub mono: Instant,
    pub wall: SystemTime,
}

impl Now {
    /// Reads the clocks. Tasks call this; logic takes the result.
    pub fn read() -> Self {
        Self { mono: Instant::now(), wall: SystemTime::now() }
    }
}

impl Add<Duration> for Now {
    type Output = Self;

    fn add(self, later: Duration) -> Self {
        Self { mono: self.mono + later, wall: self.wall + later }
    }
}

/// Reads a `_stamp`: ISO 8601 in UTC, with an offset from 3008 on and none before.
pub fn parse_stamp(stamp: &str) -> Option<SystemTime> {
    let has_offset = stamp.get("0000-00-00".len()..)?.bytes().any(|byte| matches!(byte, b'+' | b'-' | b'Z'));
    let time = match has_offset {
        true => stamp.parse::<Timestamp>(),
        false => Offset::UTC.to_timestamp(stamp.parse::<DateTime>().ok()?),
    };
    time.ok().map(SystemTime::from)
}

/// Writes a `_stamp` in the form without an offset.
pub fn format_stamp(time: SystemTime) -> String {
    format!("{:.6}", Offset::UTC.to_datetime(Timestamp::try_from(time).unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_a_stamp_are_the_same_time() {
        let time = SystemTime::UNIX_EPOCH + Duration::from_micros(1_767_229_323_000_004);
        assert_eq!(format_stamp(time), "2026-01-01T01:02:03.000004");
        assert_eq!(parse_stamp("2026-01-01T01:02:03.000004"), Some(time));
        assert_eq!(parse_stamp("2026-01-01T01:02:03.000004+00:00"), Some(time));
        assert_eq!(parse_stamp("yesterday"), None);
    }
}
