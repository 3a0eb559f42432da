//! Keeps the queues and the catch-up state on disk, so that they outlive the process.
//!
//! [`Spool`] does no IO. It notes what comes and goes, and hands the difference to the [`Log`] one [`Group`] at a
//! time, on another thread. An item that is delivered before its group is taken never reaches the disk.
//!
//! - What waits for the disk is a reference to each queued item, so it is bounded as the queues are.
//! - Ledger keys and marks are written after every item that was put before them. So a return that they call
//!   handled is delivered or on disk, and any other is left to catch-up, however far behind the disk is.
//! - The last two marks are kept, so that a damaged one costs no catch-up.

mod log;
pub mod record;
mod segment;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

pub use log::{Log, OpenError, RecordId, WriteError};
pub use record::{Entry, Lane};

/// The most memory that the spool spends on keeping track of one item.
pub const BYTES_PER_ITEM: usize = 112;
/// A group ends once it has this much. It stays in memory for as long as the disk takes.
const GROUP_BYTES: usize = 4 << 20;
const MARKS_KEPT: usize = 2;

/// An entry's lane, with an upper master given by its position, and its number in that lane.
type Key = (Lane<u32>, u64);

pub struct Spool {
    uppers: Arc<[String]>,
    /// In the order of writing: items, then ledger keys, then marks.
    unwritten: BTreeMap<Key, Bytes>,
    written: BTreeMap<Key, RecordId>,
    removed: Vec<RecordId>,
    /// Whether the log failed last time, and so may hold removals that it has yet to write.
    failed: bool,
}

/// The work of one turn of the disk.
pub struct Group {
    uppers: Arc<[String]>,
    entries: Vec<(Key, Bytes)>,
    removed: Vec<RecordId>,
}

/// What the disk did with a [`Group`].
pub struct Written {
    records: Vec<(Key, RecordId)>,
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
            failed: false,
        }
    }

    /// Gives a record found by [`Log::open`] its number in this run.
    pub fn adopt(&mut self, lane: Lane<u32>, number: u64, record: RecordId) {
        self.written.insert((lane, number), record);
    }

    /// Removes a record found by [`Log::open`] that is of no use.
    pub fn discard(&mut self, record: RecordId) {
        self.removed.push(record);
    }

    /// Numbers must rise within a lane.
    pub fn put(&mut self, lane: Lane<u32>, number: u64, payload: Bytes) {
        self.unwritten.insert((lane, number), payload);
    }

    pub fn remove(&mut self, lane: Lane<u32>, number: u64) {
        if self.unwritten.remove(&(lane, number)).is_none() {
            self.removed.extend(self.written.remove(&(lane, number)));
        }
    }

    /// Whether a mark waits for the disk. Another would only wait behind it.
    pub fn holds_mark(&self) -> bool {
        self.unwritten.last_key_value().is_some_and(|((lane, _), _)| *lane == Lane::Mark)
    }

    /// The next work for the disk, if there is any. Its outcome must be given back before the next is taken.
    pub fn take_group(&mut self) -> Option<Group> {
        let mut bytes = 0;
        let fits = |(_, payload): &(&Key, &Bytes)| {
            let before = bytes;
            bytes += payload.len() + BYTES_PER_ITEM;
            before < GROUP_BYTES
        };
        let entries: Vec<_> =
            self.unwritten.iter().take_while(fits).map(|(key, data)| (*key, data.clone())).collect();
        let removed = std::mem::take(&mut self.removed);
        (self.failed || !entries.is_empty() || !removed.is_empty()).then(|| Group {
            uppers: self.uppers.clone(),
            entries,
            removed,
        })
    }

    /// On an error, what was not written is offered again by the next group.
    pub fn on_written(&mut self, written: Written) -> Result<(), WriteError> {
        for (key, record) in written.records {
            match self.unwritten.remove(&key) {
                Some(_) => self.adopt(key.0, key.1, record),
                None => self.removed.push(record),
            }
        }
        let marks = self.written.range((Lane::Mark, 0)..).rev().skip(MARKS_KEPT);
        for (lane, number) in marks.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.remove(lane, number);
        }
        self.failed = written.result.is_err();
        written.result
    }

    /// How many queued items are in memory only.
    pub fn unwritten_items(&self) -> usize {
        self.unwritten.len() - self.unwritten.range((Lane::Ledger, 0)..).count()
    }
}

impl Group {
    /// Whether more was waiting than one group takes.
    pub fn is_full(&self) -> bool {
        self.entries.iter().map(|(_, payload)| payload.len() + BYTES_PER_ITEM).sum::<usize>() >= GROUP_BYTES
    }

    /// Blocks until the disk has it.
    pub fn write(mut self, log: &mut Log) -> Written {
        let entries = self.entries.iter().map(|((lane, _), payload)| {
            let lane = match *lane {
                Lane::Queue(upper) => Lane::Queue(self.uppers[upper as usize].as_str()),
                Lane::Ledger => Lane::Ledger,
                Lane::Mark => Lane::Mark,
            };
            Entry { lane, payload }
        });
        let (entries, mut ids) = (entries.collect::<Vec<_>>(), Vec::new());
        // An item that moves to another queue is written before its old copy goes, unless that takes its room.
        let first_try = log.append(&entries, &mut ids);
        self.removed.sort_unstable();
        let removal = log.remove(&self.removed);
        let result = match first_try {
            Err(_) if !self.removed.is_empty() => log.append(&entries[ids.len()..], &mut ids),
            result => result,
        };
        let result = result.and(removal.map_err(Into::into));
        Written { records: self.entries.iter().map(|(key, _)| *key).zip(ids).collect(), result }
    }
}
