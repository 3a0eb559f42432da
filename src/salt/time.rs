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
pub fn parse_stamp(stamp: &[u8]) -> Option<SystemTime> {
    let time = match usual_form(stamp) {
        Some(time) => Offset::UTC.to_timestamp(time),
        None => {
            let stamp = str::from_utf8(stamp).ok()?;
            match stamp.get("0000-00-00".len()..)?.contains(['+', '-', 'Z']) {
                true => stamp.parse::<Timestamp>(),
                false => Offset::UTC.to_timestamp(stamp.parse::<DateTime>().ok()?),
            }
        }
    };
    time.ok().map(SystemTime::from)
}

/// Each return has a stamp, and the general parser takes five times as long over it.
fn usual_form(stamp: &[u8]) -> Option<DateTime> {
    let stamp: &[u8; 26] = stamp.strip_suffix(b"+00:00").unwrap_or(stamp).try_into().ok()?;
    let shape = stamp.map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
    if shape != *b"0000-00-00T00:00:00.000000" {
        return None;
    }
    let number = |at: usize, digits| {
        stamp[at..][..digits].iter().fold(0, |sum, digit| sum * 10 + i32::from(digit - b'0'))
    };
    let two = |at| number(at, 2) as i8;
    DateTime::new(number(0, 4) as i16, two(5), two(8), two(11), two(14), two(17), number(20, 6) * 1000).ok()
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
        assert_eq!(parse_stamp(b"2026-01-01T01:02:03.000004"), Some(time));
        assert_eq!(parse_stamp(b"2026-01-01T01:02:03.000004+00:00"), Some(time));
        assert_eq!(parse_stamp(b"2026-01-01T02:02:03.000004+01:00"), Some(time));
        assert_eq!(parse_stamp(b"2026-01-01T01:02:03"), Some(time - Duration::from_micros(4)));
        assert_eq!((parse_stamp(b"yesterday"), parse_stamp(b"2026-13-01T01:02:03.000004")), (None, None));
    }
}
