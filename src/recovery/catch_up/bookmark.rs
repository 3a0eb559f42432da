//! What [`CatchUp`] keeps for the next run: times, and hashes of job and minion ids. It holds no payload.
//!
//! A bookmark is a series of frames. Each has the whole [`Position`] and the ledger entries since the frame before, so
//! the series is sound wherever a crash cuts it off.

use serde::{Deserialize, Serialize};

use super::finished::FinishedReturns;
use super::search::Search;
use super::span::Spans;
use super::{Absence, CatchUp, Clock, SECOND};

/// It is stored as a msgpack map.
#[derive(Serialize, Deserialize)]
pub(super) struct Position {
    /// When it was written. Nothing that matters happened in that run afterwards.
    pub saved_at: u64,
    pub last_read: Clock,
    pub complete_from: u64,
    /// The times to search for each upper master, by its name.
    pub owed: Vec<(String, Spans)>,
    pub absences: Vec<Absence>,
}

/// A frame to write.
pub struct BookmarkFrame {
    /// The mark, then the ledger entries.
    pub frame: Vec<u8>,
    /// Whether it takes the place of all earlier frames.
    pub is_whole: bool,
}

impl CatchUp {
    /// The next frame, if there is news or a whole one is wanted.
    pub fn take_bookmark_frame(&mut self, wants_whole: bool, now: Clock) -> Option<BookmarkFrame> {
        if !std::mem::take(&mut self.changed) && !wants_whole {
            return None;
        }
        let owed = self.uppers.iter().enumerate();
        let mark = Position {
            saved_at: now.wall,
            last_read: self.last_read,
            complete_from: self.finished.complete_from,
            owed: owed.map(|(index, upper)| (upper.name.clone(), self.owed_if_stopped(index))).collect(),
            absences: self.absences.clone(),
        };
        let mut frame = rmp_serde::to_vec_named(&mark).expect("a mark is plain data");
        let (entries, is_whole) = self.finished.take_unsaved(wants_whole);
        frame.extend_from_slice(entries.as_flattened());
        Some(BookmarkFrame { frame, is_whole })
    }

    /// Continues from the frames of an earlier run, and gives the time of the last. With none, nothing changes.
    pub fn restore(&mut self, frames: &[Vec<u8>], now: Clock) -> Option<u64> {
        let (mut finished, mut last) = (FinishedReturns::new(0), None);
        for frame in frames {
            let mut rest = &frame[..];
            let Ok(mark) = rmp_serde::from_read::<_, Position>(&mut rest) else { break };
            rest.as_chunks().0.iter().for_each(|entry| finished.restore(*entry));
            last = Some(mark);
        }
        let saved_at = last.as_ref()?.saved_at;
        self.resume(last?, finished, now);
        Some(saved_at)
    }

    /// The time since the mark is a gap, and all that the relay then held is owed.
    pub(super) fn resume(&mut self, mark: Position, finished: FinishedReturns, now: Clock) {
        self.finished = finished;
        self.finished.complete_from = mark.complete_from;
        self.uppers.iter_mut().for_each(|upper| upper.search = None);
        for (name, spans) in &mark.owed {
            // What was held for a master that is no longer configured may be another's to take.
            let is_gone = self.uppers.iter().all(|upper| upper.name != *name);
            for upper in self.uppers.iter_mut().filter(|upper| is_gone || upper.name == *name) {
                Search::grow(&mut upper.search, spans.iter(), now);
            }
        }
        let is_new = |name: &String| mark.owed.iter().all(|(known, _)| known != name);
        if self.copies_to_all && self.uppers.iter().any(|upper| is_new(&upper.name)) {
            // The ledger has nothing under a new master's keys.
            self.finished.complete_from = mark.complete_from.max(mark.saved_at);
        }
        self.absences = mark.absences;
        self.absences.push(Absence { from: Some(mark.saved_at + SECOND / 10), until: now.wall });
        self.last_read = mark.last_read;
        self.owe_gap(now);
        self.in_gap = true;
    }
}
