//! The segments in `spool_dir`. Every call blocks.

use std::collections::BTreeMap;
use std::fs::TryLockError;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::record::SpoolRecord;
use super::segment::{EXTENSION, REMOVAL_BYTES, Segment, UNFINISHED};
use crate::recovery::folder::{DiskFolder, RealFolder};

/// A segment is closed at this size, or at a sixteenth of the cap. Opening the spool holds one in memory.
const SEGMENT_BYTES: u64 = 4 << 20;

/// The spool on disk: a row of segments that together keep under `spool_max_bytes`. New records go to the last.
pub struct SpoolFiles {
    folder: Arc<dyn DiskFolder>,
    max_bytes: u64,
    segments: BTreeMap<u32, Segment>,
    next_number: u32,
    /// The segment that takes new items.
    current: Option<u32>,
    damaged: u64,
}

/// Where a record is. It stays the same when its segment is compacted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordId {
    segment: u32,
    index: u32,
}

/// Why the relay cannot start with its `spool_dir`.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("another relay is using it")]
    InUse,
    #[error("{0} was written by another release of the relay, and this one reads only .{EXTENSION} files")]
    OtherVersion(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Why the spool takes no more for now.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error("it has reached spool_max_bytes")]
    AtCap,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Makes `spool_dir` if need be, and keeps other relays out of it.
pub fn claim_spool_dir(dir: &Path) -> Result<RealFolder, OpenError> {
    let folder = RealFolder::create(dir)?;
    match folder.try_lock() {
        Ok(()) => Ok(folder),
        Err(TryLockError::WouldBlock) => Err(OpenError::InUse),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

impl SpoolFiles {
    /// Hands each live record to `found`, oldest first.
    pub fn open(
        folder: Arc<dyn DiskFolder>,
        max_bytes: u64,
        mut found: impl FnMut(RecordId, SpoolRecord),
    ) -> Result<Self, OpenError> {
        let mut segments = BTreeMap::new();
        for name in folder.names()? {
            match Segment::parse_name(&name) {
                Some((number, salt, EXTENSION)) => {
                    _ = segments.insert(number, Segment::new(folder.clone(), number, salt))
                }
                Some((.., UNFINISHED)) => folder.remove(&name)?,
                Some((.., extension)) if is_version(extension) => return Err(OpenError::OtherVersion(name)),
                _ => {}
            }
        }
        let mut damaged = 0;
        for (&number, segment) in &mut segments {
            let in_segment =
                segment.load(|index, stored| found(RecordId { segment: number, index }, stored))?;
            damaged += in_segment;
            if in_segment > 0 {
                // Only so that the damage is not reported again; a full disk must not stop the start.
                let _ = segment.compact();
            }
        }
        let next_number = segments.last_key_value().map_or(0, |(last, _)| last.wrapping_add(1));
        Ok(Self { folder, max_bytes, segments, next_number, current: None, damaged })
    }

    pub fn bytes(&self) -> u64 {
        self.segments.values().map(|segment| segment.bytes).sum()
    }

    /// How many records were lost to damage when the spool was opened.
    pub fn damaged(&self) -> u64 {
        self.damaged
    }

    /// Removes records. What the disk does not take now is tried again at the next call.
    pub fn remove(&mut self, ids: &[RecordId]) -> io::Result<()> {
        for id in ids {
            if let Some(segment) = self.segments.get_mut(&id.segment) {
                segment.remove(id.index);
            }
        }
        // Deletions go first, since they make room for the rest.
        self.segments.retain(|_, segment| segment.live_records > 0 || segment.delete().is_err());
        self.segments.values_mut().map(Segment::save_removals).fold(Ok(()), Result::and)
    }

    /// Writes `records` durably and in order until one fails, adding the id of each to `ids`.
    pub fn append(&mut self, mut records: &[SpoolRecord], ids: &mut Vec<RecordId>) -> Result<(), WriteError> {
        while let Some(first) = records.first() {
            let mut room = self.make_room(cost(first))?;
            let (number, limit) = (self.current()?, self.segment_bytes());
            let segment = self.segments.get_mut(&number).expect("the current segment is listed");
            room = room.min(limit.saturating_sub(segment.bytes)).max(cost(first));
            let fits =
                |stored: &&SpoolRecord| room.checked_sub(cost(stored)).map(|left| room = left).is_some();
            let run;
            (run, records) = records.split_at(records.iter().take_while(fits).count());
            let is_new = segment.bytes == 0;
            let start = segment.append(run).inspect_err(|_| self.current = None)?;
            ids.extend((start..).take(run.len()).map(|index| RecordId { segment: number, index }));
            if is_new {
                self.folder.sync_names()?;
            }
        }
        Ok(())
    }

    fn current(&mut self) -> io::Result<u32> {
        let has_room =
            |number: &u32| self.segments.get(number).is_some_and(|s| s.bytes < self.segment_bytes());
        if let Some(number) = self.current.filter(has_room) {
            return Ok(number);
        }
        let (number, mut salt) = (self.next_number, [0; 4]);
        openssl::rand::rand_bytes(&mut salt)?;
        self.next_number = number.wrapping_add(1);
        self.segments.insert(number, Segment::new(self.folder.clone(), number, u32::from_le_bytes(salt)));
        self.current = Some(number);
        Ok(number)
    }

    /// Compacts until `needed` bytes fit under the cap, and gives how many do.
    fn make_room(&mut self, needed: u64) -> Result<u64, WriteError> {
        loop {
            let free =
                self.max_bytes.saturating_sub(self.segments.values().map(Segment::reserved_bytes).sum());
            // One segment's worth stays free for the copy that compaction makes.
            let room = free.saturating_sub(self.segment_bytes());
            if room >= needed {
                return Ok(room);
            }
            let dead = |segment: &Segment| segment.bytes.saturating_sub(segment.live_bytes);
            let candidates = self.segments.values_mut();
            let worthwhile =
                candidates.filter(|segment| dead(segment) > segment.bytes / 4 && segment.live_bytes <= free);
            worthwhile.max_by_key(|segment| dead(segment)).ok_or(WriteError::AtCap)?.compact()?;
        }
    }

    fn segment_bytes(&self) -> u64 {
        SEGMENT_BYTES.min(self.max_bytes / 16)
    }
}

fn is_version(extension: &str) -> bool {
    extension.strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok())
}

fn cost(stored: &SpoolRecord) -> u64 {
    stored.size() + REMOVAL_BYTES
}
