//! Fills the queues from the spool at start, and then writes the spool behind them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::daemon::alarm::Alarm;
use crate::daemon::{Hub, off_thread};
use crate::recovery::spool::{OpenError, RecordId, Section, Spool, SpoolFiles, SpoolWrite};
use crate::status::SpoolStatus;

/// A crash loses what happened in this time. A longer one spares more items the disk.
const WRITE_INTERVAL: Duration = Duration::from_millis(50);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A write that takes longer counts as a failing disk until it ends.
const SLOW_WRITE: Duration = Duration::from_secs(15);

pub struct Spooler {
    pub spool: RefCell<Spool>,
    status: RefCell<SpoolStatus>,
    alarm: RefCell<Alarm>,
    /// Whether the log has told of a fault and not yet of its end.
    is_reported: Cell<bool>,
}

/// The catch-up state that a version 1 spool can hold, oldest first. The bookmark takes it over.
#[derive(Default)]
pub struct OldMarks {
    pub marks: Vec<Vec<u8>>,
    pub finished: Vec<Vec<u8>>,
    pub records: Vec<RecordId>,
}

impl Spooler {
    pub fn open(
        dir: &Path,
        max_bytes: u64,
        uppers: &[String],
        hub: &Hub,
        old: &mut OldMarks,
    ) -> Result<(Rc<Self>, SpoolFiles), OpenError> {
        let mut spool = Spool::new(uppers.iter().cloned());
        let (mut restored, mut strays) = (0, BTreeMap::<String, u64>::new());
        let log = SpoolFiles::open(dir, max_bytes, |record, entry| match entry.section {
            Section::Queue(name) => {
                let Some(upper) = uppers.iter().position(|upper| upper == name) else {
                    return *strays.entry(name.into()).or_default() += 1;
                };
                let id =
                    hub.tell(|relay, now| relay.restore(upper, Bytes::copy_from_slice(entry.payload), now));
                restored += u64::from(id.is_some());
                match id {
                    Some(id) => spool.adopt(upper, id, record),
                    None => spool.discard(record),
                }
            }
            Section::Finished | Section::Mark => {
                if entry.section == Section::Mark { &mut old.marks } else { &mut old.finished }
                    .push(entry.payload.into());
                old.records.push(record);
            }
        })?;

        tracing::info!("Queued {restored} items from the spool in {}", dir.display());
        if log.damaged() > 0 {
            let hint = "any returns that they held are left to catch-up";
            tracing::error!("Skipped {} torn or corrupt records in the spool: {hint}", log.damaged());
        }
        for (name, count) in strays {
            tracing::warn!("The spool keeps {count} items for {name}, which is no longer in syndic_master");
        }
        let status =
            SpoolStatus { bytes: log.bytes(), max_bytes, damaged: log.damaged(), ..Default::default() };
        let spooler = Self {
            spool: spool.into(),
            status: status.into(),
            alarm: RefCell::default(),
            is_reported: false.into(),
        };
        Ok((Rc::new(spooler), log))
    }

    pub fn status(&self, quarantine_refused: u64) -> SpoolStatus {
        SpoolStatus { quarantine_refused, ..self.status.borrow().clone() }
    }

    /// After `closing`, it ends as soon as all is written or the disk fails.
    pub async fn run(self: Rc<Self>, mut log: SpoolFiles, closing: CancellationToken) {
        loop {
            let (is_closing, mut pause) = (closing.is_cancelled(), WRITE_INTERVAL);
            let group = self.spool.borrow_mut().take_write();
            match group {
                Some(group) => {
                    let (is_full, is_written);
                    is_full = group.is_full();
                    (log, is_written) = self.write(group, log).await;
                    match is_written {
                        true if is_full => continue,
                        true => {}
                        false if is_closing => return,
                        false => pause = RETRY_INTERVAL,
                    }
                }
                None if is_closing => return,
                None => {}
            }
            closing.run_until_cancelled(sleep(pause)).await;
        }
    }

    async fn write(&self, group: SpoolWrite, mut log: SpoolFiles) -> (SpoolFiles, bool) {
        let mut writing = pin!(off_thread(move || (group.write(&mut log), log)));
        let (written, log) = loop {
            match timeout(SLOW_WRITE, &mut writing).await {
                Ok(done) => break done,
                Err(_) => self.degrade("the disk does not answer"),
            }
        };
        let result = self.spool.borrow_mut().on_written(written);
        match &result {
            Ok(()) if self.is_reported.take() => tracing::warn!("The spool is being written again"),
            Ok(()) => {}
            Err(error) => self.degrade(error),
        }
        let mut status = self.status.borrow_mut();
        (status.bytes, status.degraded) = (log.bytes(), result.is_err());
        (log, result.is_ok())
    }

    fn degrade(&self, why: impl Display) {
        self.status.borrow_mut().degraded = true;
        if self.alarm.borrow_mut().rings(Instant::now()) {
            self.is_reported.set(true);
            let count = self.spool.borrow().unwritten_items();
            tracing::error!(
                "Cannot write the spool: {why}. Going on in memory, where a crash would lose {count} items"
            );
        }
    }
}
