//! Sizes and times as people write them, in the config and on the command line.

use std::time::Duration;

/// Ten years: far enough for any setting, and safe to add to a clock.
pub const LONGEST_SETTING: Duration = Duration::from_secs(315_360_000);

/// Reads `30`, which is in seconds, or `500ms`, `30s`, `5m`, `1.5h` or `2d`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0)];
    Duration::try_from_secs_f64(quantity(text, &units)?).ok()
}

/// Reads `65536`, which is in bytes, or `512KiB` or `2GB`.
pub fn parse_size(text: &str) -> Option<usize> {
    let binary =
        [("kib", 1024.0), ("mib", 1024f64.powi(2)), ("gib", 1024f64.powi(3)), ("tib", 1024f64.powi(4))];
    let decimal = [("b", 1.0), ("kb", 1e3), ("mb", 1e6), ("gb", 1e9), ("tb", 1e12)];
    let bytes = quantity(text, &[&binary[..], &decimal].concat())?;
    (bytes <= (isize::MAX / 2) as f64).then_some(bytes as usize)
}

/// A number that is not negative, times its unit if it has one.
fn quantity(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let text = text.to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = if unit.is_empty() { 1.0 } else { units.iter().find(|(name, _)| *name == unit)?.1 };
    number.trim().parse::<f64>().ok().filter(|number| number.is_sign_positive()).map(|number| number * scale)
}
