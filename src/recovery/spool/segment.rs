//! One file of the spool, `<number>-<salt>.v1` in hex. It holds its own removals, so it can go at any time.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::record::{self, HEADER_BYTES, SpoolRecord};
use crate::recovery::folder::DiskFolder;

pub(super) const EXTENSION: &str = "v1";
pub(super) const UNFINISHED: &str = "tmp";
/// The most that removing one record can add to the file.
pub(super) const REMOVAL_BYTES: u64 = HEADER_BYTES as u64 + 8;

/// A file of records, and which of them are still live.
pub(super) struct Segment {
    folder: Arc<dyn DiskFolder>,
    name: String,
    salt: u32,
    pub bytes: u64,
    /// The index and size of each record, in order. The size becomes 0 when it is removed.
    sizes: Vec<(u32, u32)>,
    pub live_records: u64,
    pub live_bytes: u64,
    next_index: u32,
    /// Removals that are not in the file yet.
    unsaved: Vec<RangeInclusive<u32>>,
}

impl Segment {
    pub fn new(folder: Arc<dyn DiskFolder>, number: u32, salt: u32) -> Self {
        Self {
            folder,
            name: format!("{number:08x}-{salt:08x}.{EXTENSION}"),
            salt,
            bytes: 0,
            sizes: Vec::new(),
            live_records: 0,
            live_bytes: 0,
            next_index: 0,
            unsaved: Vec::new(),
        }
    }

    /// The number, salt and extension in a file's name, if it is a segment's.
    pub fn parse_name(name: &str) -> Option<(u32, u32, &str)> {
        let (stem, extension) = name.split_once('.')?;
        let (number, salt) = stem.split_once('-')?;
        let (number, salt) = (u32::from_str_radix(number, 16).ok()?, u32::from_str_radix(salt, 16).ok()?);
        (stem == format!("{number:08x}-{salt:08x}")).then_some((number, salt, extension))
    }

    /// Hands each entry of an existing file to `found`, and gives the count of damaged records.
    pub fn load(&mut self, mut found: impl FnMut(u32, SpoolRecord)) -> io::Result<u64> {
        let bytes = self.folder.read(&self.name)?;
        let contents = record::read(&bytes, self.salt);
        self.bytes = bytes.len() as u64;
        for (index, stored) in contents.entries {
            self.count(index, stored);
            found(index, stored);
        }
        Ok(contents.damaged)
    }

    /// Writes all of `records` durably or none of them, and gives the index of the first.
    pub fn append(&mut self, records: &[SpoolRecord]) -> io::Result<u32> {
        let first = self.next_index;
        let mut buffer = Vec::with_capacity(records.iter().map(SpoolRecord::size).sum::<u64>() as usize);
        (first..).zip(records).for_each(|(index, stored)| stored.write(index, self.salt, &mut buffer));
        // A failed write may leave records behind, so its indices are not used again.
        self.next_index += records.len() as u32;
        self.extend(&buffer, true)?;
        (first..).zip(records).for_each(|(index, stored)| self.count(index, *stored));
        Ok(first)
    }

    pub fn remove(&mut self, index: u32) {
        let Ok(at) = self.sizes.binary_search_by_key(&index, |&(index, _)| index) else { return };
        let size = std::mem::take(&mut self.sizes[at].1);
        self.live_bytes -= u64::from(size);
        self.live_records -= u64::from(size > 0);
        match self.unsaved.last_mut() {
            Some(run) if run.end().checked_add(1) == Some(index) => *run = *run.start()..=index,
            _ => self.unsaved.push(index..=index),
        }
    }

    /// Removals are not synced: to lose one costs a repeat, and only if the host itself goes down.
    pub fn save_removals(&mut self) -> io::Result<()> {
        if !self.unsaved.is_empty() {
            let mut buffer = Vec::new();
            record::write_removal(&self.unsaved, self.salt, &mut buffer);
            self.extend(&buffer, false)?;
            self.unsaved = Vec::new();
        }
        Ok(())
    }

    /// Replaces the file with one that holds only the live records.
    pub fn compact(&mut self) -> io::Result<()> {
        let old = self.folder.read(&self.name)?;
        self.sizes.retain(|&(_, size)| size > 0);
        let mut buffer = Vec::with_capacity(self.live_bytes as usize);
        for (index, stored) in record::read(&old, self.salt).entries {
            if self.sizes.binary_search_by_key(&index, |&(index, _)| index).is_ok() {
                stored.write(index, self.salt, &mut buffer);
            }
        }
        self.folder.replace(&self.name, &self.name.replace(EXTENSION, UNFINISHED), &buffer)?;
        self.bytes = buffer.len() as u64;
        self.sizes.shrink_to_fit();
        self.unsaved = Vec::new();
        Ok(())
    }

    pub fn delete(&self) -> io::Result<()> {
        self.folder.remove(&self.name).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => Ok(()),
            _ => Err(error),
        })
    }

    /// The size of the file once each record has been removed, at worst.
    pub fn reserved_bytes(&self) -> u64 {
        self.bytes + (self.live_records + self.unsaved.len() as u64) * REMOVAL_BYTES
    }

    fn extend(&mut self, bytes: &[u8], sync: bool) -> io::Result<()> {
        self.folder.append(&self.name, self.bytes, bytes, sync)?;
        self.bytes += bytes.len() as u64;
        Ok(())
    }

    fn count(&mut self, index: u32, stored: SpoolRecord) {
        self.sizes.push((index, stored.size() as u32));
        self.live_records += 1;
        self.live_bytes += stored.size();
    }
}
