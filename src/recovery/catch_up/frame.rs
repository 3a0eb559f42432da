//! What catch-up keeps for the next run: times, and hashes of job and minion ids. It holds no payload.
//!
//! A bookmark is a series of frames. Each has the whole [`Position`] and the returns finished since the frame
//! before, so the series is sound wherever a crash cuts it off.

use serde::{Deserialize, Serialize};

use super::finished::FinishedReturns;
use super::span::Spans;
use super::times::Clock;

/// How far a run had come. It is stored as a msgpack map.
#[derive(Serialize, Deserialize)]
pub struct Position {
    /// When it was written. Nothing that matters happened in that run afterwards.
    pub saved_at: u64,
    pub last_read: Clock,
    pub complete_from: u64,
    /// The times to search for each upper master, by its name.
    pub owed: Vec<(String, Spans)>,
    pub absences: Vec<Absence>,
}

/// A time in which the relay did not run, so that another daemon may have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Absence {
    /// None if there was no bookmark.
    pub from: Option<u64>,
    pub until: u64,
}

/// A frame to write.
pub struct BookmarkFrame {
    /// The position, then the finished returns.
    pub frame: Vec<u8>,
    /// Whether it takes the place of all earlier frames.
    pub is_whole: bool,
}

pub(super) fn encode(
    position: &Position,
    finished: &mut FinishedReturns,
    wants_whole: bool,
) -> BookmarkFrame {
    let mut frame = rmp_serde::to_vec_named(position).expect("a position is plain data");
    let (entries, is_whole) = finished.take_unsaved(wants_whole);
    frame.extend_from_slice(entries.as_flattened());
    BookmarkFrame { frame, is_whole }
}

/// The last position, and the finished returns of all frames.
pub(super) fn decode(frames: &[Vec<u8>]) -> Option<(Position, FinishedReturns)> {
    let (mut finished, mut last) = (FinishedReturns::new(0), None);
    for frame in frames {
        let mut rest = &frame[..];
        let Ok(position) = rmp_serde::from_read(&mut rest) else { break };
        rest.as_chunks().0.iter().for_each(|entry| finished.restore(*entry));
        last = Some(position);
    }
    Some((last?, finished))
}
