//! Which returns have been handled and which were dropped, by the second in which each was fired.
//!
//! It only prevents repeats. A return that it has forgotten is sent again, never lost.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;

/// What the ledger may take of memory: some 250,000 returns.
pub(super) const MAX_BYTES: usize = 4 << 20;
const ENTRY_BYTES: usize = 16;
const SECOND_BYTES: usize = 256;
/// How many seconds after its event a return may be stored, and still be recognized.
pub(super) const WRITE_DELAY: u64 = 60;
/// The low bit of an entry. The rest is the return's key.
const DROPPED: u64 = 1;

#[derive(Default)]
pub(super) struct Ledger {
    seconds: BTreeMap<u64, Second>,
    bytes: usize,
    /// The first and last second in which drops were forgotten for lack of memory.
    pub blind: Option<(u64, u64)>,
    /// Present with a spool.
    saving: Option<Saving>,
}

#[derive(Default)]
struct Second {
    entries: HashSet<u64>,
    /// Entries that join the set when it is next needed. For most seconds that is never.
    unindexed: Vec<u64>,
    /// How many returns came from the bus, and how many were dropped.
    read: u32,
    dropped: u32,
    unsaved: Vec<u64>,
    /// The numbers of the spool records that hold the rest.
    records: Vec<u64>,
    bytes: usize,
}

impl Second {
    fn index(&mut self) -> &mut HashSet<u64> {
        self.entries.extend(std::mem::take(&mut self.unindexed));
        &mut self.entries
    }
}

#[derive(Default)]
struct Saving {
    changed: BTreeSet<u64>,
    obsolete: Vec<u64>,
    next_number: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Read,
    Rebuilt,
    Dropped,
}

impl Ledger {
    pub fn new(saved: bool) -> Self {
        Self { saving: saved.then(Saving::default), ..Self::default() }
    }

    pub fn note(&mut self, second: u64, key: u64, fate: Fate) {
        let entry = if fate == Fate::Dropped { key | DROPPED } else { key & !DROPPED };
        let saved = self.saving.is_some();
        let bucket = self.add(second, entry);
        bucket.read += u32::from(fate == Fate::Read);
        if saved {
            bucket.unsaved.push(entry);
            if let (1, Some(saving)) = (bucket.unsaved.len(), &mut self.saving) {
                saving.changed.insert(second);
            }
        }
        self.shed();
    }

    /// Whether the return stored in that second was last dropped; `None` if nothing is known of it.
    pub fn was_dropped(&mut self, stored: u64, key: u64) -> Option<bool> {
        // A file's time comes from a coarser clock, and so can be just before its event's.
        let near = self.seconds.range_mut(stored.saturating_sub(WRITE_DELAY)..=stored.saturating_add(1));
        near.rev().find_map(|(_, second)| {
            let entries = second.index();
            let has = |entry| entries.contains(&entry);
            (has(key | DROPPED) || has(key & !DROPPED)).then(|| has(key | DROPPED))
        })
    }

    pub fn retain(&mut self, needed: impl Fn(u64) -> bool) {
        for second in self.seconds.keys().copied().filter(|second| !needed(*second)).collect::<Vec<_>>() {
            self.forget(second);
        }
    }

    /// Numbered records to add to the spool, and the numbers of those to remove. A record is the second, then
    /// its new entries, each a little-endian u64.
    pub fn take_changes(&mut self) -> (Vec<(u64, Vec<u8>)>, Vec<u64>) {
        let Some(saving) = &mut self.saving else { return Default::default() };
        let mut records = Vec::new();
        for second in std::mem::take(&mut saving.changed) {
            let Some(bucket) = self.seconds.get_mut(&second) else { continue };
            let words = [second].into_iter().chain(std::mem::take(&mut bucket.unsaved));
            records.push((saving.next_number, words.flat_map(u64::to_le_bytes).collect()));
            bucket.records.push(saving.next_number);
            saving.next_number += 1;
            // The spool's index grows with each record.
            bucket.bytes += crate::spool::BYTES_PER_ITEM;
            self.bytes += crate::spool::BYTES_PER_ITEM;
        }
        (records, std::mem::take(&mut saving.obsolete))
    }

    /// Takes a record back, and gives its number in this run.
    pub fn restore(&mut self, record: &[u8]) -> u64 {
        let saving = self.saving.get_or_insert_default();
        let number = saving.next_number;
        saving.next_number += 1;
        match record.as_chunks().0 {
            [second, entries @ ..] if !entries.is_empty() => {
                let second = u64::from_le_bytes(*second);
                for entry in entries.iter().copied().map(u64::from_le_bytes) {
                    self.add(second, entry).read += u32::from(entry & DROPPED == 0);
                }
                self.seconds.entry(second).or_default().records.push(number);
                self.shed();
            }
            _ => saving.obsolete.push(number),
        }
        number
    }

    pub fn widen_blind(&mut self, first: u64, last: u64) {
        self.blind = Some(self.blind.map_or((first, last), |blind| (blind.0.min(first), blind.1.max(last))));
    }

    fn add(&mut self, second: u64, entry: u64) -> &mut Second {
        let bucket = self.seconds.entry(second).or_default();
        let added = ENTRY_BYTES + if bucket.bytes == 0 { SECOND_BYTES } else { 0 };
        bucket.bytes += added;
        self.bytes += added;
        if entry & DROPPED == DROPPED || bucket.dropped > 0 {
            bucket.index().remove(&(entry ^ DROPPED));
        }
        bucket.unindexed.push(entry);
        bucket.dropped += (entry & DROPPED) as u32;
        bucket
    }

    /// Forgets first the seconds in which every return was dropped or rebuilt: little is repeated for them.
    fn shed(&mut self) {
        while self.bytes > MAX_BYTES {
            let cheap = self.seconds.iter().find(|(_, second)| second.read <= second.dropped);
            let Some((&second, bucket)) = cheap.or(self.seconds.first_key_value()) else { return };
            if bucket.dropped > 0 {
                self.widen_blind(second, second);
            }
            self.forget(second);
        }
    }

    fn forget(&mut self, second: u64) {
        let Some(bucket) = self.seconds.remove(&second) else { return };
        self.bytes -= bucket.bytes;
        if let Some(saving) = &mut self.saving {
            saving.changed.remove(&second);
            saving.obsolete.extend(bucket.records);
        }
    }

    #[cfg(test)]
    pub fn entries(&self) -> usize {
        self.seconds.values().map(|second| second.entries.len() + second.unindexed.len()).sum()
    }
}
