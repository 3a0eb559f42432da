//! Stores which jobs have run and how far each upper master's publications had come, so that none runs twice.
//!
//! Each frame of the file is a series of [`Record`]s in msgpack.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::alarm::Alarm;
use super::off_thread;
use crate::recovery::state::Journal;
use crate::relay::{Change, REMEMBERED_JOBS};
use crate::salt::publication::Seen;

/// A job waits this long for the disk at most. To run it matters more than to refuse a replay after a crash.
const PATIENCE: Duration = Duration::from_secs(1);
/// The file is written afresh, without its oldest jobs, when this much has been added.
const MOST_APPENDED_BYTES: usize = 2 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Record {
    Job(Change),
    /// With the upper master's name.
    Seen(String, Seen),
}

/// What a series of records comes to.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Records {
    pub changes: Vec<Change>,
    pub seen: BTreeMap<String, Seen>,
}

#[derive(Default)]
pub struct JobLog {
    /// None if nothing is to be stored.
    journal: Mutex<Option<Journal>>,
    unwritten: RefCell<Records>,
    alarm: RefCell<Alarm>,
}

impl JobLog {
    /// It needs a `LocalSet`.
    pub fn new(journal: Option<Journal>) -> Rc<Self> {
        let log = Rc::new(Self { journal: journal.into(), ..Self::default() });
        // The first write is the slow one, so no job should have to wait for it.
        spawn_local(log.clone().write());
        log
    }

    pub fn note_change(&self, change: Change) {
        let mut unwritten = self.unwritten.borrow_mut();
        unwritten.changes.push(change);
        if unwritten.changes.len() > 2 * REMEMBERED_JOBS {
            unwritten.trim();
        }
    }

    pub fn note_seen(&self, upper: &str, seen: Seen) {
        self.unwritten.borrow_mut().seen.insert(upper.into(), seen);
    }

    /// Returns once all that was noted would outlive the process, or the disk has failed or taken too long.
    pub async fn flush(self: &Rc<Self>) {
        let Ok(journal) = timeout(PATIENCE, self.journal.lock()).await else {
            return self.report("the disk does not answer");
        };
        drop(journal);
        if *self.unwritten.borrow() != Records::default() {
            timeout(PATIENCE, spawn_local(self.clone().write())).await.ok();
        }
    }

    async fn write(self: Rc<Self>) {
        let mut slot = self.journal.lock().await;
        let mut records = self.unwritten.take();
        let Some(mut journal) = slot.take() else { return };
        let result;
        (result, journal, records) =
            off_thread(move || (records.write(&mut journal), journal, records)).await;
        if let Err(error) = result {
            self.report(format_args!("{}: {error}", journal.path().display()));
            records.extend(self.unwritten.take());
            self.unwritten.replace(records);
        }
        *slot = Some(journal);
    }

    fn report(&self, why: impl std::fmt::Display) {
        if self.alarm.borrow_mut().rings(Instant::now()) {
            tracing::error!("Cannot note which jobs have run, so a restart may let one run again: {why}");
        }
    }
}

impl Records {
    /// It blocks.
    pub fn read(journal: &Journal) -> io::Result<Self> {
        let mut records = Self::default();
        for frame in journal.read()?.frames {
            let mut rest = &frame[..];
            while let Ok(record) = rmp_serde::from_read(&mut rest) {
                match record {
                    Record::Job(change) => records.changes.push(change),
                    Record::Seen(upper, seen) => _ = records.seen.insert(upper, seen),
                }
            }
        }
        Ok(records)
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
        let seen = self.seen.iter().map(|(upper, seen)| Record::Seen(upper.clone(), *seen));
        let records = self.changes.iter().copied().map(Record::Job).chain(seen);
        records.flat_map(|record| rmp_serde::to_vec(&record).expect("a record is plain data")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recovery::state::StateDir;

    fn records(runs: std::ops::Range<u64>, serial: i64) -> Records {
        let changes = runs.map(|run| Change::Admitted { run, job: 2, upper: 3 }).collect();
        Records { changes, seen: [("top".into(), Seen { key: 4, serial, has_signed: true })].into() }
    }

    #[test]
    fn the_layout_of_version_1_does_not_change() {
        let mut records = records(1..2, 5);
        records.changes.push(Change::Withdrawn { run: 1 });
        let stored = b"\x81\xa3Job\x81\xa8Admitted\x93\x01\x02\x03\x81\xa3Job\x81\xa9Withdrawn\x91\x01\
                       \x81\xa4Seen\x92\xa3top\x93\x04\x05\xc3";
        assert_eq!(records.frame(), stored);
    }

    #[test]
    fn the_file_keeps_the_latest_jobs_and_the_last_serial() {
        let root = tempfile::tempdir().unwrap();
        let state = StateDir::open(&[root.path().into()]).unwrap();
        records(0..REMEMBERED_JOBS as u64, 1).write(&mut state.jobs()).unwrap();
        let end = REMEMBERED_JOBS as u64 + 5;
        records(REMEMBERED_JOBS as u64..end, 2).write(&mut state.jobs()).unwrap();
        assert_eq!(Records::read(&state.jobs()).unwrap(), records(5..end, 2));
    }
}
