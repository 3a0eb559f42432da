//! A time as it is typed after a flag.

use std::time::SystemTime;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::config::parse_duration;

pub fn parse(text: &str) -> Result<SystemTime, &'static str> {
    read(text, SystemTime::now(), TimeZone::system()).ok_or(
        "give an age (90s, 15m, 2h, 1d), a time (2026-01-31 16:00, 2026-01-31T16:00Z) or @UNIX_SECONDS",
    )
}

fn read(text: &str, now: SystemTime, zone: TimeZone) -> Option<SystemTime> {
    let time = if let Some(seconds) = text.strip_prefix('@') {
        SystemTime::UNIX_EPOCH.checked_add(parse_duration(seconds)?)?
    // A bare number could be an age or a time, so an age needs its unit.
    } else if text.ends_with(char::is_alphabetic)
        && let Some(age) = parse_duration(text)
    {
        now.checked_sub(age)?
    } else {
        text.parse::<Timestamp>().or_else(|_| zone.to_timestamp(text.parse::<DateTime>()?)).ok()?.into()
    };
    Some(time.max(SystemTime::UNIX_EPOCH))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn unix(text: &str) -> Option<u64> {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000);
        let time = read(text, now, TimeZone::fixed(jiff::tz::offset(1)))?;
        Some(time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs())
    }

    #[test]
    fn ages_local_times_and_absolute_times_are_read() {
        assert_eq!(["90s", "1.5h", "1d", "99999d"].map(unix), [999_910, 994_600, 913_600, 0].map(Some));
        let same = ["@86400", "1970-01-02T00:00Z", "1970-01-02T02:00+02:00", "1970-01-02 01:00"];
        assert_eq!(same.map(unix), [Some(86_400); 4]);
        assert_eq!(unix("1970-01-02"), Some(82_800));
    }

    #[test]
    fn anything_else_is_refused() {
        assert_eq!(["", "5", "-1h", "h", "infd", "@1e30", "yesterday"].map(unix), [None; 7]);
    }
}
