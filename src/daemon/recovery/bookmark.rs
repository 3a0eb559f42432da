//! Reads the bookmark at start, and keeps it up to date.

use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::spooler::OldMarks;
use super::{Recovery, clock};
use crate::config::Settings;
use crate::daemon::alarm::Alarm;
use crate::daemon::off_thread;
use crate::recovery::catch_up::{BookmarkFrame, CatchUp, time_text};
use crate::recovery::spool::RecordId;
use crate::recovery::state::{Journal, JournalContents};
use crate::upper::Pins;

/// What was delivered in this time before a crash, and in that of one write, is sent again. Nothing is written
/// while no return moves.
const WRITE_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// The file is written afresh when this much has been added.
const MOST_APPENDED_BYTES: usize = 512 << 10;

/// Goes on from the last run if it can, and otherwise says what may be missing.
pub fn restore(catch_up: &mut CatchUp, journal: Option<&Journal>, old: &OldMarks, settings: &Settings) {
    let (now, read) = (clock(), journal.map(Journal::read).transpose());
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
    // With no master's key pinned, nothing has run here before.
    match settings.uppers.iter().all(|master| matches!(Pins::new(settings, master).pinned(), Ok(None))) {
        true => tracing::info!("{message}"),
        false => tracing::warn!("{message}"),
    }
}

impl Recovery {
    /// Ends after a last write once the relay is closing. `taken_over` are the spool's records that the first write
    /// makes obsolete.
    pub(super) async fn keep_bookmark(
        self: Rc<Self>,
        journal: Option<Journal>,
        mut taken_over: Vec<RecordId>,
    ) {
        let Some(mut journal) = journal else { return };
        let mut alarm = Alarm::default();
        loop {
            let (is_last, mut pause) = (self.closing.is_cancelled(), WRITE_INTERVAL);
            let wants_whole = journal.needs_replacing(MOST_APPENDED_BYTES);
            let take_bookmark_frame = self.catch_up.borrow_mut().take_bookmark_frame(wants_whole, clock());
            if let Some(BookmarkFrame { frame, is_whole }) = take_bookmark_frame {
                let result;
                (result, journal) = off_thread(move || {
                    (if is_whole { journal.replace(&frame) } else { journal.append(&frame, true) }, journal)
                })
                .await;
                match (result, &self.spool) {
                    (Err(error), _) => {
                        pause = RETRY_INTERVAL;
                        if is_last || alarm.rings(Instant::now()) {
                            let file = journal.path().display();
                            tracing::error!(
                                "Cannot write {file}: {error}. After a restart, returns will repeat"
                            );
                        }
                    }
                    (Ok(()), Some((spooler, _))) => {
                        taken_over.drain(..).for_each(|record| spooler.spool.borrow_mut().discard(record));
                    }
                    (Ok(()), None) => {}
                }
            }
            self.hub.job_log.flush().await;
            if is_last {
                return;
            }
            self.closing.run_until_cancelled(sleep(pause)).await;
        }
    }
}
