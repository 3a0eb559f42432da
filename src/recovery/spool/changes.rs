//! How the queues differ from the spool's files.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;

use super::files::{RecordId, SpoolFiles, WriteError};
use super::record::{RecordKind, SpoolRecord};
use crate::relay::{PerUpper, UpperId};

/// The most memory that the spool spends on keeping track of one item.
pub const BYTES_PER_ITEM: usize = 112;
/// A write ends once it has this much. It stays in memory for as long as the disk takes.
const WRITE_BYTES: usize = 4 << 20;

/// An item's upper master, and its id in that queue.
type Key = (UpperId, u64);

/// Which queued items are on disk and under which record, which are not yet, and which records are no longer
/// needed.
pub struct Spool {
    uppers: Arc<PerUpper<String>>,
    unwritten: BTreeMap<Key, Bytes>,
    written: BTreeMap<Key, RecordId>,
    removed: Vec<RecordId>,
    /// The old records of items that have moved. They go once a write has held all that was unwritten.
    moved: Vec<RecordId>,
    /// The items that moved while the disk may have been writing them.
    moved_unwritten: BTreeSet<Key>,
    /// Whether the last write failed, so that the files may have removals still to write.
    failed: bool,
}

/// The work of one turn of the disk.
pub struct SpoolWrite {
    uppers: Arc<PerUpper<String>>,
    items: Vec<(Key, Bytes)>,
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
    /// Items are stored under their upper master's name, so the list may change order between runs.
    pub fn new(uppers: impl IntoIterator<Item = String>) -> Self {
        let uppers = Arc::new(uppers.into_iter().collect());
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

    pub fn add_upper(&mut self, upper: UpperId, name: &str) {
        Arc::make_mut(&mut self.uppers).grow_to(upper.index() + 1, |_| name.into());
    }

    /// Gives a record found by [`SpoolFiles::open`] its id in this run.
    pub fn adopt(&mut self, upper: UpperId, id: u64, record: RecordId) {
        self.written.insert((upper, id), record);
    }

    /// Removes a record found by [`SpoolFiles::open`] that is of no use.
    pub fn discard(&mut self, record: RecordId) {
        self.removed.push(record);
    }

    /// Ids must rise within a queue.
    pub fn put(&mut self, upper: UpperId, id: u64, payload: Bytes) {
        self.unwritten.insert((upper, id), payload);
    }

    pub fn remove(&mut self, upper: UpperId, id: u64) {
        if self.unwritten.remove(&(upper, id)).is_none() {
            self.removed.extend(self.written.remove(&(upper, id)));
        }
    }

    /// Removes an item whose copy has been [put](Self::put) into another queue.
    pub fn remove_moved(&mut self, upper: UpperId, id: u64) {
        match self.unwritten.remove(&(upper, id)) {
            Some(_) => _ = self.moved_unwritten.insert((upper, id)),
            None => self.moved.extend(self.written.remove(&(upper, id))),
        }
    }

    pub fn has_work(&self) -> bool {
        self.failed || !self.unwritten.is_empty() || !self.removed.is_empty() || !self.moved.is_empty()
    }

    /// The next work for the disk, if there is any. Its outcome must be given back before the next is taken.
    pub fn take_write(&mut self) -> Option<SpoolWrite> {
        if !self.has_work() {
            return None;
        }
        let mut bytes = 0;
        let fits = |(_, payload): &(&Key, &Bytes)| {
            let before = bytes;
            bytes += payload.len() + BYTES_PER_ITEM;
            before < WRITE_BYTES
        };
        let items: Vec<_> =
            self.unwritten.iter().take_while(fits).map(|(key, data)| (*key, data.clone())).collect();
        let removed = std::mem::take(&mut self.removed);
        let frees_moved = if items.len() == self.unwritten.len() { self.moved.len() } else { 0 };
        self.moved_unwritten.clear();
        Some(SpoolWrite { uppers: self.uppers.clone(), items, removed, frees_moved })
    }

    /// On an error, what was not written is offered again by the next write.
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
    /// Whether more was waiting than one write takes.
    pub fn is_full(&self) -> bool {
        self.items.iter().map(|(_, payload)| payload.len() + BYTES_PER_ITEM).sum::<usize>() >= WRITE_BYTES
    }

    /// Blocks until the disk has it.
    pub fn write(mut self, files: &mut SpoolFiles) -> SpoolWritten {
        let items = self.items.iter();
        let items = items.map(|((upper, _), payload)| SpoolRecord {
            kind: RecordKind::Queue(&self.uppers[*upper]),
            payload,
        });
        let (items, mut ids) = (items.collect::<Vec<_>>(), Vec::new());
        // Removals go first, since they make room.
        self.removed.sort_unstable();
        let removal = files.remove(&self.removed);
        let result = files.append(&items, &mut ids).and(removal.map_err(Into::into));
        let records = self.items.iter().map(|(key, _)| *key).zip(ids).collect();
        SpoolWritten { records, frees_moved: self.frees_moved, result }
    }
}
