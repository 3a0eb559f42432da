//! Fills the queues from the spool at start, and then has the spool written behind them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::changes::{Spool, SpoolWrite, SpoolWritten};
use super::files::{OpenError, RecordId, SpoolFiles};
use super::record::RecordKind;
use crate::config::Settings;
use crate::log_limit::OncePerMinute;
use crate::recovery::folder::DiskFolder;
use crate::recovery::schedule::WriteSchedule;
use crate::relay::{Relay, UpperId};
use crate::salt::time::Now;
use crate::status::SpoolStatus;

/// A crash loses what happened in this time. A longer one spares more items the disk.
const WRITE_DELAY: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// A write that takes longer counts as a failing disk until it ends.
const SLOW_WRITE: Duration = Duration::from_secs(15);

/// Owns the spool and its files, lends the files to one write at a time, and reports a disk that fails.
pub struct SpoolWriter {
    pub spool: Spool,
    pub schedule: WriteSchedule,
    pub status: SpoolStatus,
    /// None while a write has them.
    files: Option<SpoolFiles>,
    /// Whether the write that is under way had to leave items for the next.
    is_behind: bool,
    log: OncePerMinute,
    /// Whether the log has told of a fault and not yet of its end.
    is_reported: bool,
}

/// The catch-up state that a version 1 spool can hold, oldest first. The bookmark takes it over.
#[derive(Default)]
pub struct OldMarks {
    pub marks: Vec<Vec<u8>>,
    pub finished: Vec<Vec<u8>>,
    pub records: Vec<RecordId>,
}

impl SpoolWriter {
    /// Queues each item that the spool holds. It blocks.
    pub fn open(
        folder: Arc<dyn DiskFolder>,
        settings: &Settings,
        relay: &mut Relay,
        now: Now,
    ) -> Result<(Self, OldMarks), OpenError> {
        let (dir, max_bytes) = (folder.path().display().to_string(), settings.relay.spool_max_bytes);
        let mut spool = Spool::new(settings.uppers.iter().map(|upper| upper.name.clone()));
        let (mut old, mut restored, mut strays) = (OldMarks::default(), 0, BTreeMap::<String, u64>::new());
        let files = SpoolFiles::open(folder, max_bytes, |id, record| match record.kind {
            RecordKind::Queue(name) => {
                let Some(upper) =
                    settings.uppers.iter().position(|upper| upper.name == name).map(UpperId::new)
                else {
                    return *strays.entry(name.into()).or_default() += 1;
                };
                match relay.restore_item(upper, Bytes::copy_from_slice(record.payload), now) {
                    Some(queued) => {
                        spool.adopt(upper, queued, id);
                        restored += 1;
                    }
                    None => spool.discard(id),
                }
            }
            RecordKind::Finished | RecordKind::Mark => {
                let kept = if record.kind == RecordKind::Mark { &mut old.marks } else { &mut old.finished };
                kept.push(record.payload.into());
                old.records.push(id);
            }
        })?;

        tracing::info!("Queued {restored} items from the spool in {dir}");
        if files.damaged() > 0 {
            let hint = "any returns that they held are left to catch-up";
            tracing::error!("Skipped {} torn or corrupt records in the spool: {hint}", files.damaged());
        }
        for (name, count) in strays {
            tracing::warn!("The spool keeps {count} items for {name}, which is no longer in syndic_master");
        }
        let writer = Self {
            spool,
            schedule: WriteSchedule::new(WRITE_DELAY, RETRY_PAUSE),
            status: SpoolStatus {
                bytes: files.bytes(),
                max_bytes,
                damaged: files.damaged(),
                ..Default::default()
            },
            files: Some(files),
            is_behind: false,
            log: OncePerMinute::default(),
            is_reported: false,
        };
        Ok((writer, old))
    }

    pub fn next_write(&mut self, now: Instant) -> Option<(SpoolWrite, SpoolFiles)> {
        if self.schedule.writing_for(now) > Some(SLOW_WRITE) {
            self.degrade("the disk does not answer", now);
        }
        if !self.schedule.begin(self.spool.has_work(), now) {
            return None;
        }
        let write = self.spool.take_write()?;
        self.is_behind = write.is_full();
        Some((write, self.files.take()?))
    }

    pub fn on_written(&mut self, written: SpoolWritten, files: SpoolFiles, now: Instant) {
        let result = self.spool.on_written(written);
        self.schedule.end(result.is_ok(), now);
        (self.status.bytes, self.status.degraded) = (files.bytes(), false);
        self.files = Some(files);
        if let Err(error) = result {
            return self.degrade(error, now);
        }
        if std::mem::take(&mut self.is_reported) {
            tracing::warn!("The spool is being written again");
        }
        if self.is_behind {
            self.schedule.hurry(now);
        }
    }

    fn degrade(&mut self, why: impl Display, now: Instant) {
        self.status.degraded = true;
        if self.log.take(now) {
            self.is_reported = true;
            let count = self.spool.unwritten_items();
            tracing::error!(
                "Cannot write the spool: {why}. Going on in memory, where a crash would lose {count} items"
            );
        }
    }
}
