//! Reads the bookmark at start, and has it kept up to date.

use std::io;
use std::time::{Duration, Instant};

use super::catch_up::{BookmarkFrame, CatchUp, Clock, time_text};
use super::schedule::WriteSchedule;
use super::spool::OldMarks;
use super::state::{Journal, JournalContents};
use crate::log_limit::OncePerMinute;
use crate::salt::time::Now;

/// What was delivered in this time before a crash, and in that of one write, is sent again. Nothing is written
/// while no return moves.
const WRITE_DELAY: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// The file is written afresh when this much has been added.
const MOST_APPENDED_BYTES: usize = 512 << 10;

/// Owns the bookmark's file, and lends it to one write at a time.
pub struct BookmarkWriter {
    pub schedule: WriteSchedule,
    /// None while a write has it, and if the relay has no folder for it.
    journal: Option<Journal>,
    log: OncePerMinute,
}

/// A frame on its way into the bookmark.
pub struct BookmarkWrite {
    journal: Journal,
    frame: BookmarkFrame,
}

/// Goes on from the last run if it can, and otherwise says what may be missing. It blocks.
pub fn restore(
    catch_up: &mut CatchUp,
    journal: Option<&Journal>,
    old: &OldMarks,
    has_run_before: bool,
    now: Clock,
) {
    let read = journal.map(Journal::read).transpose();
    let frames = read.as_ref().ok().and_then(Option::as_ref).map_or(&[][..], |contents| &contents.frames);
    let saved_at = catch_up.restore(frames, now);
    if catch_up.restore_spooled(&old.marks, &old.finished, saved_at, now) || saved_at.is_some() {
        if let Some(owed) = catch_up.owed() {
            tracing::info!("Going on from the bookmark: returns {owed} may have been missed");
        }
        return;
    }
    let file = journal.map(|journal| format!(" {}", journal.path().display())).unwrap_or_default();
    let fault = match read {
        Err(error) => format!("The bookmark{file} cannot be read: {error}"),
        Ok(Some(JournalContents { is_damaged: true, .. })) => format!("The bookmark{file} is damaged"),
        Ok(_) => format!("There is no bookmark{file}"),
    };
    let message = format!(
        "{fault}. Returns from the time that a relay or syndic last ran here until {} may be missing above; \
         `syndic-relay replay --since` can send them",
        time_text(now.wall)
    );
    if has_run_before { tracing::warn!("{message}") } else { tracing::info!("{message}") }
}

impl BookmarkWriter {
    pub fn new(journal: Option<Journal>, now: Instant) -> Self {
        let mut schedule = WriteSchedule::new(WRITE_DELAY, RETRY_PAUSE);
        // Until the first write, a crash would leave a first start without any bookmark.
        schedule.hurry(now);
        Self { schedule, journal, log: OncePerMinute::default() }
    }

    pub fn next_write(&mut self, catch_up: &mut CatchUp, now: Now) -> Option<BookmarkWrite> {
        let wants_whole =
            self.journal.as_ref().is_some_and(|journal| journal.needs_replacing(MOST_APPENDED_BYTES));
        if !self.schedule.begin(wants_whole || (self.journal.is_some() && catch_up.has_news()), now.mono) {
            return None;
        }
        Some(BookmarkWrite {
            journal: self.journal.take()?,
            frame: catch_up.take_bookmark_frame(wants_whole, now.into()),
        })
    }

    pub fn on_written(&mut self, write: BookmarkWrite, result: &io::Result<()>, now: Instant) {
        let has_given_up = self.schedule.end(result.is_ok(), now);
        if let Err(error) = result
            && (has_given_up || self.log.take(now))
        {
            tracing::error!(
                "Cannot write {}: {error}. After a restart, returns will repeat",
                write.journal.path().display()
            );
        }
        self.journal = Some(write.journal);
    }
}

impl BookmarkWrite {
    /// It blocks.
    pub fn run(&mut self) -> io::Result<()> {
        let BookmarkFrame { frame, is_whole } = &self.frame;
        if *is_whole { self.journal.replace(frame) } else { self.journal.append(frame, true) }
    }
}
