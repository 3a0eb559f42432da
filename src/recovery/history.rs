//! Stores which jobs have run and how far each upper master's publications had come, so that none runs twice.
//!
//! Each frame of the file is a series of [`HistoryEntry`]s in msgpack.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::schedule::WriteSchedule;
use super::state::Journal;
use crate::log_limit::OncePerMinute;
use crate::relay::{HistoryChange, REMEMBERED_JOBS, Relay};
use crate::salt::publication::Seen;
use crate::salt::publish::Publish;

/// A job waits this long for the disk at most. To run it matters more than to refuse a replay after a crash.
const PATIENCE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// The file is written afresh, without its oldest jobs, when this much has been added.
const MOST_APPENDED_BYTES: usize = 2 << 20;

/// Has each change of the history written at once, and holds a job back until its change is on disk.
pub struct HistoryWriter {
    pub schedule: WriteSchedule,
    /// None while a write has it, and if the relay has no folder for it.
    journal: Option<Journal>,
    unwritten: StoredHistory,
    /// How many changes there have been, and how many of them are on disk.
    noted: u64,
    saved: u64,
    is_failing: bool,
    held: Option<HeldPublish>,
    log: OncePerMinute,
}

/// A job that waits until the first `changes` are on disk.
struct HeldPublish {
    publish: Publish,
    changes: u64,
    since: Instant,
}

/// Entries on their way into the file.
pub struct HistoryWrite {
    journal: Journal,
    history: StoredHistory,
    changes: u64,
}

/// One thing that the file stores.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
enum HistoryEntry {
    Job(HistoryChange),
    /// With the upper master's name.
    Seen(String, Seen),
}

/// What a series of entries comes to.
#[derive(Debug, Default, PartialEq, Eq)]
struct StoredHistory {
    changes: Vec<HistoryChange>,
    seen: BTreeMap<String, Seen>,
}

/// Gives the relay the stored history, and gives how far each upper master's publications had come. It blocks.
pub fn restore_history(journal: &Journal, relay: &mut Relay) -> BTreeMap<String, Seen> {
    let StoredHistory { changes, seen } = StoredHistory::read(journal).unwrap_or_else(|error| {
        tracing::error!("Cannot read which jobs have run, so one may run again: {error}");
        StoredHistory::default()
    });
    changes.into_iter().for_each(|change| relay.restore_history(change));
    seen
}

impl HistoryWriter {
    pub fn new(journal: Option<Journal>) -> Self {
        Self {
            schedule: WriteSchedule::new(Duration::ZERO, RETRY_PAUSE),
            // With no file, no job is to wait for one.
            is_failing: journal.is_none(),
            journal,
            unwritten: StoredHistory::default(),
            noted: 0,
            saved: 0,
            held: None,
            log: OncePerMinute::default(),
        }
    }

    pub fn note_change(&mut self, change: HistoryChange) {
        self.noted += 1;
        self.unwritten.changes.push(change);
        if self.unwritten.changes.len() > 2 * REMEMBERED_JOBS {
            self.unwritten.trim();
        }
    }

    pub fn note_seen(&mut self, upper: &str, seen: Seen) {
        self.unwritten.seen.insert(upper.into(), seen);
    }

    /// Keeps a job for [`Self::release_publish`]. The relay publishes one at a time.
    pub fn hold_publish(&mut self, publish: Publish, now: Instant) {
        self.held = Some(HeldPublish { publish, changes: self.noted, since: now });
    }

    /// Gives the job once its history would outlive the process, or the disk has failed or taken too long.
    pub fn release_publish(&mut self, now: Instant) -> Option<Publish> {
        let held = self.held.as_ref()?;
        if self.saved < held.changes && !self.is_failing {
            if now < held.since + PATIENCE {
                return None;
            }
            self.report("the disk does not answer", now);
        }
        Some(self.held.take()?.publish)
    }

    pub fn next_write(&mut self, now: Instant) -> Option<HistoryWrite> {
        // The first write is the slow one, so it is made before any job has to wait for it.
        let has_work = |journal: &Journal| {
            journal.needs_replacing(MOST_APPENDED_BYTES) || self.unwritten != StoredHistory::default()
        };
        if !self.schedule.begin(self.journal.as_ref().is_some_and(has_work), now) {
            return None;
        }
        Some(HistoryWrite {
            journal: self.journal.take()?,
            history: std::mem::take(&mut self.unwritten),
            changes: self.noted,
        })
    }

    pub fn on_written(&mut self, write: HistoryWrite, result: io::Result<()>, now: Instant) {
        let HistoryWrite { journal, mut history, changes } = write;
        self.schedule.end(result.is_ok(), now);
        self.is_failing = result.is_err();
        match result {
            Ok(()) => self.saved = changes,
            Err(error) => {
                self.report(format_args!("{}: {error}", journal.path().display()), now);
                history.extend(std::mem::take(&mut self.unwritten));
                self.unwritten = history;
            }
        }
        self.journal = Some(journal);
    }

    fn report(&mut self, why: impl Display, now: Instant) {
        if self.log.take(now) {
            tracing::error!("Cannot note which jobs have run, so a restart may let one run again: {why}");
        }
    }
}

impl HistoryWrite {
    /// It blocks.
    pub fn run(&mut self) -> io::Result<()> {
        self.history.write(&mut self.journal)
    }
}

impl StoredHistory {
    fn read(journal: &Journal) -> io::Result<Self> {
        let mut history = Self::default();
        for frame in journal.read()?.frames {
            let mut rest = &frame[..];
            while let Ok(entry) = rmp_serde::from_read(&mut rest) {
                match entry {
                    HistoryEntry::Job(change) => history.changes.push(change),
                    HistoryEntry::Seen(upper, seen) => _ = history.seen.insert(upper, seen),
                }
            }
        }
        Ok(history)
    }

    fn write(&self, journal: &mut Journal) -> io::Result<()> {
        if !journal.needs_replacing(MOST_APPENDED_BYTES) {
            return journal.append(&self.frame(), false);
        }
        let mut all = Self::read(journal)?;
        all.extend(Self { changes: self.changes.clone(), seen: self.seen.clone() });
        all.trim();
        journal.replace(&all.frame())
    }

    fn extend(&mut self, later: Self) {
        self.changes.extend(later.changes);
        self.seen.extend(later.seen);
    }

    fn trim(&mut self) {
        self.changes.drain(..self.changes.len().saturating_sub(REMEMBERED_JOBS));
    }

    fn frame(&self) -> Vec<u8> {
        let seen = self.seen.iter().map(|(upper, seen)| HistoryEntry::Seen(upper.clone(), *seen));
        let history = self.changes.iter().copied().map(HistoryEntry::Job).chain(seen);
        history.flat_map(|entry| rmp_serde::to_vec(&entry).expect("an entry is plain data")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recovery::folder::RealFolder;

    fn history(runs: std::ops::Range<u64>, serial: i64) -> StoredHistory {
        let changes = runs.map(|run| HistoryChange::Admitted { run, job: 2, upper: 3 }).collect();
        StoredHistory { changes, seen: [("top".into(), Seen { key: 4, serial, has_signed: true })].into() }
    }

    #[test]
    fn the_layout_of_version_1_does_not_change() {
        let mut entries = history(1..2, 5);
        entries.changes.push(HistoryChange::Withdrawn { run: 1 });
        let stored = b"\x81\xa3Job\x81\xa8Admitted\x93\x01\x02\x03\x81\xa3Job\x81\xa9Withdrawn\x91\x01\
                       \x81\xa4Seen\x92\xa3top\x93\x04\x05\xc3";
        assert_eq!(entries.frame(), stored);
    }

    #[test]
    fn the_file_keeps_the_latest_jobs_and_the_last_serial() {
        let root = tempfile::tempdir().unwrap();
        let jobs = || Journal::new(std::sync::Arc::new(RealFolder::open(root.path()).unwrap()), "jobs.v1");
        history(0..REMEMBERED_JOBS as u64, 1).write(&mut jobs()).unwrap();
        let end = REMEMBERED_JOBS as u64 + 5;
        history(REMEMBERED_JOBS as u64..end, 2).write(&mut jobs()).unwrap();
        assert_eq!(StoredHistory::read(&jobs()).unwrap(), history(5..end, 2));
    }
}
