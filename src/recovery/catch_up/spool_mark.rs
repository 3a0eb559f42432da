//! Reads the marks and finished returns that a version 1 spool can hold, in place of a bookmark.

use foldhash::{HashMap, HashSet};
use serde::Deserialize;

use xxhash_rust::xxh3::xxh3_64;

use super::finished::FinishedReturns;
use super::frame::{Absence, Position};
use super::span::{Span, Spans};
use super::times::{Clock, LOOK_BACK, SECOND, TAIL};

/// The low bit of a stored key. The key was also mixed with the salt of the master whose queue was full.
const DROPPED: u64 = 1;

/// How far the bus was read, and what was owed. Times are in seconds, but for the first.
#[derive(Deserialize)]
struct SpoolMark {
    began_ms: u64,
    read_until: u64,
    windows: Vec<SpoolWindow>,
}

/// A time that was still to be searched.
#[derive(Deserialize)]
struct SpoolWindow {
    /// None for a gap in the bus.
    upper: Option<String>,
    from: u64,
    until: u64,
}

/// The position of the newest readable mark, unless a bookmark was saved later, and the returns finished by then.
pub(super) fn convert(
    marks: &[Vec<u8>],
    records: &[Vec<u8>],
    uppers: &[&str],
    bookmarked: Option<u64>,
    now: Clock,
) -> Option<(Position, FinishedReturns)> {
    let newest = marks.iter().rev().find_map(|mark| rmp_serde::from_slice::<SpoolMark>(mark).ok());
    let old = newest.filter(|old| Some(old.read_until * SECOND) > bookmarked)?;
    let read_until = (old.read_until * SECOND).min(now.wall);
    let owed = uppers.iter().map(|&upper| {
        let windows =
            old.windows.iter().filter(|window| window.upper.as_ref().is_none_or(|name| name == upper));
        let mut spans = Spans::default();
        spans.extend(
            windows
                .map(|window| Span { from: window.from * SECOND, until: (window.until + 1) * SECOND + TAIL }),
        );
        (upper.to_owned(), spans)
    });
    let position = Position {
        saved_at: read_until + SECOND,
        last_read: Clock { wall: read_until, uptime: now.uptime },
        complete_from: read_until.saturating_sub(LOOK_BACK).max(old.began_ms),
        owed: owed.collect(),
        // What was stored before the first run was for the daemon before it.
        absences: vec![Absence { from: None, until: old.began_ms }],
    };
    Some((position, finished_in(records, uppers)))
}

/// What sets one upper master's keys apart, here and in the bookmark.
pub(super) fn salt_of(upper: &str) -> u64 {
    xxh3_64(upper.as_bytes()) & !1
}

/// A record is a second and then its keys, each a little-endian u64. The last word on a key stands.
fn finished_in(records: &[Vec<u8>], uppers: &[&str]) -> FinishedReturns {
    let (mut handled, mut dropped) = (HashMap::default(), HashSet::default());
    for record in records {
        let mut words = record.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        let fired = words.next().unwrap_or(0).saturating_mul(SECOND);
        for key in words {
            if key & DROPPED == 0 {
                dropped.remove(&key);
                handled.insert(key, fired);
            } else {
                handled.remove(&(key ^ DROPPED));
                dropped.insert(key ^ DROPPED);
            }
        }
    }
    let mut finished = FinishedReturns::new(0);
    let is_dropped = |key: u64| uppers.iter().any(|upper| dropped.contains(&(key ^ salt_of(upper))));
    handled
        .into_iter()
        .filter(|(key, _)| !is_dropped(*key))
        .for_each(|(key, fired)| finished.add(key, fired));
    finished
}
