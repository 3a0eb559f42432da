//! Reads the marks and ledger records that a version 1 spool can hold, in place of a bookmark.

use foldhash::{HashMap, HashSet};
use serde::Deserialize;

use super::bookmark::Position;
use super::finished::FinishedReturns;
use super::span::{Span, Spans};
use super::{Absence, CatchUp, Clock, LOOK_BACK, SECOND, TAIL};

/// The low bit of a ledger key. The key was also mixed with the salt of the master whose queue was full.
const DROPPED: u64 = 1;

/// Times are in seconds, but for the first.
#[derive(Deserialize)]
struct SpoolMark {
    began_ms: u64,
    read_until: u64,
    windows: Vec<SpoolWindow>,
}

#[derive(Deserialize)]
struct SpoolWindow {
    /// None for a gap in the bus.
    upper: Option<String>,
    from: u64,
    until: u64,
}

impl CatchUp {
    /// Continues from the newest readable mark, unless a bookmark was saved later. Says whether it did.
    pub fn restore_spooled(
        &mut self,
        marks: &[Vec<u8>],
        records: &[Vec<u8>],
        bookmarked: Option<u64>,
        now: Clock,
    ) -> bool {
        let newest = marks.iter().rev().find_map(|mark| rmp_serde::from_slice::<SpoolMark>(mark).ok());
        let Some(old) = newest.filter(|old| Some(old.read_until * SECOND) > bookmarked) else { return false };
        let read_until = (old.read_until * SECOND).min(now.wall);
        let owed = self.uppers.iter().map(|upper| {
            let windows = old
                .windows
                .iter()
                .filter(|window| window.upper.as_ref().is_none_or(|name| *name == upper.name));
            let mut spans = Spans::default();
            spans.extend(windows.map(|window| Span {
                from: window.from * SECOND,
                until: (window.until + 1) * SECOND + TAIL,
            }));
            (upper.name.clone(), spans)
        });
        let mark = Position {
            saved_at: read_until + SECOND,
            last_read: Clock { wall: read_until, uptime: now.uptime },
            complete_from: read_until.saturating_sub(LOOK_BACK).max(old.began_ms),
            owed: owed.collect(),
            // What was stored before the first run was for the daemon before it.
            absences: vec![Absence { from: None, until: old.began_ms }],
        };
        self.resume(mark, self.finished_in(records), now);
        true
    }

    /// A record is a second and then its keys, each a little-endian u64. The last word on a key stands.
    fn finished_in(&self, records: &[Vec<u8>]) -> FinishedReturns {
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
        let is_dropped = |key: u64| self.uppers.iter().any(|upper| dropped.contains(&(key ^ upper.salt)));
        handled
            .into_iter()
            .filter(|(key, _)| !is_dropped(*key))
            .for_each(|(key, fired)| finished.add(key, fired));
        finished
    }
}
