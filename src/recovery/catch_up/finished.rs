//! The returns that need nothing more: delivered, set aside for good, or carried by another daemon.
//!
//! It only prevents repeats. A return that it has forgotten may be sent again, but is never lost.

use foldhash::HashSet;

use super::span::Spans;
use super::times::{SECOND, WRITE_DELAY};

/// At 12 bytes each, and about as much again while a search is under way.
pub(super) const MAX_ENTRIES: usize = 300_000;
/// How many are left when there were too many.
const KEPT_ENTRIES: usize = 250_000;

/// A return's key, then the second in which it was fired, both little-endian. The bookmark stores these bytes.
pub(super) type FinishedKey = [u8; 12];

/// The key and time of each finished return of the last hour, in the form in which the bookmark stores them.
pub(super) struct FinishedReturns {
    entries: Vec<FinishedKey>,
    /// The keys of the entries. It is made when first needed, which in most runs is never.
    index: Option<HashSet<u64>>,
    /// How many of the entries are on disk. None once some were removed, so that all must be written again.
    saved: Option<usize>,
    /// Every finished return that was stored at this time or later is here.
    pub complete_from: u64,
}

impl FinishedReturns {
    pub fn new(complete_from: u64) -> Self {
        Self { entries: Vec::new(), index: None, saved: None, complete_from }
    }

    pub fn add(&mut self, key: u64, fired: u64) {
        let mut entry = [0; 12];
        entry[..8].copy_from_slice(&key.to_le_bytes());
        entry[8..].copy_from_slice(&u32::try_from(fired / SECOND).unwrap_or(u32::MAX).to_le_bytes());
        self.restore(entry);
    }

    pub fn restore(&mut self, entry: FinishedKey) {
        self.entries.push(entry);
        self.index.iter_mut().for_each(|index| _ = index.insert(key(&entry)));
    }

    pub fn contains(&mut self, wanted: u64) -> bool {
        self.index.get_or_insert_with(|| self.entries.iter().map(key).collect()).contains(&wanted)
    }

    pub fn drop_index(&mut self) {
        self.index = None;
    }

    pub fn is_full(&self) -> bool {
        self.entries.len() >= MAX_ENTRIES
    }

    /// Forgets what was fired before `horizon`, and then the oldest until there is room. Those in `needed` go last.
    pub fn prune(&mut self, horizon: u64, needed: &Spans) {
        let (count, mut latest) = (self.entries.len(), None);
        let mut forget = |entry: FinishedKey| latest = latest.max(Some(fired(&entry)));
        let is_old = |entry: &mut FinishedKey| fired(entry) < horizon && !needed.contains(fired(entry));
        self.entries.extract_if(.., is_old).for_each(&mut forget);
        if self.is_full() {
            let worth =
                |entry: &FinishedKey| std::cmp::Reverse((needed.contains(fired(entry)), fired(entry)));
            self.entries.select_nth_unstable_by_key(KEPT_ENTRIES, worth);
            self.entries.drain(KEPT_ENTRIES..).for_each(&mut forget);
        }
        if let Some(latest) = latest {
            self.complete_from = self.complete_from.max(latest + SECOND + WRITE_DELAY);
            self.entries.shrink_to(count.min(self.entries.len() * 2));
            (self.index, self.saved) = (None, None);
        }
    }

    /// The entries to write, and whether they replace all that were written before.
    pub fn take_unsaved(&mut self, wants_all: bool) -> (&[FinishedKey], bool) {
        let saved = if wants_all { None } else { self.saved };
        self.saved = Some(self.entries.len());
        (&self.entries[saved.unwrap_or(0)..], saved.is_none())
    }
}

fn key([key @ .., _, _, _, _]: &FinishedKey) -> u64 {
    u64::from_le_bytes(*key)
}

fn fired([_, _, _, _, _, _, _, _, second @ ..]: &FinishedKey) -> u64 {
    u64::from(u32::from_le_bytes(*second)) * SECOND
}
