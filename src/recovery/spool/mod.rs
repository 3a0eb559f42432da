//! Keeps the queues on disk, so that they outlive the process.
//!
//! [`Spool`] does no IO. It notes what comes and goes, and hands the difference to the [`SpoolFiles`] one [`SpoolWrite`] at a
//! time, on another thread. An item that is delivered before its group is taken never reaches the disk.
//!
//! - What waits for the disk is a reference to each queued item, so it is bounded as the queues are.
//! - An item that moves to another queue keeps its old record until the new one is on disk.

mod files;
pub mod record;
mod segment;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;

pub use files::{OpenError, RecordId, SpoolFiles, WriteError};
pub use record::{Section, SpoolRecord};

/// The most memory that the spool spends on keeping track of one item.
pub const BYTES_PER_ITEM: usize = 112;
/// A group ends once it has this much. It stays in memory for as long as the disk takes.
const WRITE_BYTES: usize = 4 << 20;

/// An item's upper master, by its position, and its id in that queue.
type Key = (usize, u64);

pub struct Spool {
    uppers: Arc<[String]>,
    unwritten: BTreeMap<Key, Bytes>,
    written: BTreeMap<Key, RecordId>,
    removed: Vec<RecordId>,
    /// The old records of items that have moved. They go once a group has held all that was unwritten.
    moved: Vec<RecordId>,
    /// The items that moved while the disk may have been writing them.
    moved_unwritten: BTreeSet<Key>,
    /// Whether the log failed last time, and so may hold removals that it has yet to write.
    failed: bool,
}

/// The work of one turn of the disk.
pub struct SpoolWrite {
    uppers: Arc<[String]>,
    entries: Vec<(Key, Bytes)>,
    removed: Vec<RecordId>,
    /// How many of the spool's moved records are safe to remove after it.
    frees_moved: usize,
}

/// What the disk did with a [`SpoolWrite`].
pub struct SpoolWritten {
    records: Vec<(Key, RecordId)>,
    frees_moved: usize,
    result: Result<(), WriteError>,
}

impl Spool {
    /// Entries are stored under their upper master's name, so the list may change order between runs.
    pub fn new(uppers: impl IntoIterator<Item = String>) -> Self {
        let uppers = uppers.into_iter().collect();
        Self {
            uppers,
            unwritten: BTreeMap::new(),
            written: BTreeMap::new(),
            removed: Vec::new(),
            moved: Vec::new(),
            moved_unwritten: BTreeSet::new(),
            failed: false,
        }
    }

    /// Gives a record found by [`SpoolFiles::open`] its id in this run.
    pub fn adopt(&mut self, upper: usize, id: u64, record: RecordId) {
        self.written.insert((upper, id), record);
    }

    /// Removes a record found by [`SpoolFiles::open`] that is of no use.
    pub fn discard(&mut self, record: RecordId) {
        self.removed.push(record);
    }

    /// Ids must rise within a queue.
    pub fn put(&mut self, upper: usize, id: u64, payload: Bytes) {
        self.unwritten.insert((upper, id), payload);
    }

    pub fn remove(&mut self, upper: usize, id: u64) {
        if self.unwritten.remove(&(upper, id)).is_none() {
            self.removed.extend(self.written.remove(&(upper, id)));
        }
    }

    /// Removes an item whose copy has been [put](Self::put) into another queue.
    pub fn remove_moved(&mut self, upper: usize, id: u64) {
        match self.unwritten.remove(&(upper, id)) {
            Some(_) => _ = self.moved_unwritten.insert((upper, id)),
            None => self.moved.extend(self.written.remove(&(upper, id))),
        }
    }

    /// The next work for the disk, if there is any. Its outcome must be given back before the next is taken.
    pub fn take_write(&mut self) -> Option<SpoolWrite> {
        let mut bytes = 0;
        let fits = |(_, payload): &(&Key, &Bytes)| {
            let before = bytes;
            bytes += payload.len() + BYTES_PER_ITEM;
            before < WRITE_BYTES
        };
        let entries: Vec<_> =
            self.unwritten.iter().take_while(fits).map(|(key, data)| (*key, data.clone())).collect();
        let removed = std::mem::take(&mut self.removed);
        let frees_moved = if entries.len() == self.unwritten.len() { self.moved.len() } else { 0 };
        self.moved_unwritten.clear();
        let has_work = self.failed || !entries.is_empty() || !removed.is_empty() || frees_moved > 0;
        has_work.then(|| SpoolWrite { uppers: self.uppers.clone(), entries, removed, frees_moved })
    }

    /// On an error, what was not written is offered again by the next group.
    pub fn on_written(&mut self, written: SpoolWritten) -> Result<(), WriteError> {
        for (key, record) in written.records {
            match self.unwritten.remove(&key) {
                Some(_) => self.adopt(key.0, key.1, record),
                None if self.moved_unwritten.contains(&key) => self.moved.push(record),
                None => self.removed.push(record),
            }
        }
        self.failed = written.result.is_err();
        if !self.failed {
            self.removed.extend(self.moved.drain(..written.frees_moved));
        }
        written.result
    }

    /// How many queued items are in memory only.
    pub fn unwritten_items(&self) -> usize {
        self.unwritten.len()
    }
}

impl SpoolWrite {
    /// Whether more was waiting than one group takes.
    pub fn is_full(&self) -> bool {
        self.entries.iter().map(|(_, payload)| payload.len() + BYTES_PER_ITEM).sum::<usize>() >= WRITE_BYTES
    }

    /// Blocks until the disk has it.
    pub fn write(mut self, log: &mut SpoolFiles) -> SpoolWritten {
        let entries = self.entries.iter();
        let entries = entries.map(|((upper, _), payload)| SpoolRecord {
            section: Section::Queue(&self.uppers[*upper]),
            payload,
        });
        let (entries, mut ids) = (entries.collect::<Vec<_>>(), Vec::new());
        // Removals go first, since they make room.
        self.removed.sort_unstable();
        let removal = log.remove(&self.removed);
        let result = log.append(&entries, &mut ids).and(removal.map_err(Into::into));
        let records = self.entries.iter().map(|(key, _)| *key).zip(ids).collect();
        SpoolWritten { records, frees_moved: self.frees_moved, result }
    }
}
