//! The lower master's own minions, with the order in which they changed.

use std::collections::BTreeMap;
use std::io;
use std::time::SystemTime;

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::ask::{Ask, Cursor};
use super::grains::{CachedGrains, MAX_GRAIN_BYTES};
use crate::config::Settings;
use crate::lower::job_cache::relays_on_file;
use crate::lower::minion_files::MinionFiles;

/// How an engine on the lower master begins the file that it puts in place of a key.
const PLACEHOLDER: &[u8] = b"-----BEGIN SYNDIC RELAY PLACEHOLDER-----";

/// With more removed minions than this on record they are forgotten, and each engine reads all again.
const MOST_REMOVED: usize = 10_000;

/// What the last look at the lower master's files found. It holds no grains, only their hashes.
///
/// Each change takes the next version, so "all after version 7" is both a page of a first reading and the news for an
/// engine that is up to date.
#[derive(Clone)]
pub struct Roster {
    pub cursor: Cursor,
    /// The same for two rosters with the same content.
    pub digest: u64,
    /// The version at which a minion or a relay was last added.
    pub last_addition: u32,
    /// The relays and syndics under the lower master.
    pub relays: Vec<String>,
    /// What the inventory lacks, and why.
    pub notes: Vec<String>,
    /// Whether the master's cache of grains can be read.
    has_data: bool,
    pub(super) entries: BTreeMap<String, RosterEntry>,
}

/// An id that has an accepted key, or has had one.
#[derive(Clone)]
pub(super) struct RosterEntry {
    /// Of the last change that an engine must hear of. 0 for an id that never was a minion's.
    pub version: u32,
    pub role: KeyHolder,
    /// When its key and its grains were written. They are read again only if that has changed.
    pub modified: [Option<SystemTime>; 2],
    is_relay: bool,
}

/// Whose an accepted key is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum KeyHolder {
    Minion {
        /// Of its public key, or 0 if that cannot be read. Two masters that have the same have the same minion.
        key_hash: u64,
        /// 0 if none are cached.
        grains_hash: u64,
        are_grains_unusable: bool,
    },
    /// A relay below, or a minion further down.
    Other,
    Removed,
}

impl Roster {
    pub fn empty(epoch: u32) -> Self {
        let (digest, last_addition, relays, notes, has_data, entries) = Default::default();
        Self { cursor: Cursor { epoch, version: 0 }, digest, last_addition, relays, notes, has_data, entries }
    }

    pub fn minions(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().filter(|(_, entry)| entry.role.is_minion()).map(|(id, _)| id.as_str())
    }

    pub fn has_minion(&self, id: &str) -> bool {
        self.entries.get(id).is_some_and(|entry| entry.role.is_minion())
    }

    /// Whether the master has this minion's key and none of its grains. It then takes the minion for one of those that
    /// any target by grain or pillar matches.
    pub fn has_only_key_of(&self, id: &str) -> bool {
        let is_blank = |entry: &RosterEntry| {
            matches!(entry.role, KeyHolder::Minion { grains_hash: 0, are_grains_unusable: false, .. })
        };
        self.has_data && self.entries.get(id).is_some_and(is_blank)
    }

    /// The digest with a last bit that says whether the asker gets grains. It must read all again if that changes.
    pub fn digest_for(&self, ask: &Ask) -> u64 {
        self.digest & !1 | u64::from(ask.is_without_grains)
    }

    /// The version up to which the asker has this roster. None if it must read from the start.
    pub fn version_of(&self, ask: &Ask) -> Option<u32> {
        let digest = self.digest_for(ask);
        match ask.digest {
            Some(known) if known == digest => return Some(self.cursor.version),
            Some(known) if known & 1 != digest & 1 => return None,
            _ => {}
        }
        let cursor = ask.cursor?;
        (cursor.epoch == self.cursor.epoch && cursor.version <= self.cursor.version).then_some(cursor.version)
    }

    /// The roster as the files have it now. It blocks.
    pub fn rescanned(&self, settings: &Settings) -> io::Result<Self> {
        let (files, mut next) = (MinionFiles::open(&settings.lower)?, self.clone());
        let (accepted, syndics) = (files.accepted()?, relays_on_file(&settings.lower.cachedir));
        for id in &accepted {
            let (modified, is_relay) = (files.modified(id)?, syndics.contains(id));
            let is_current = |entry: &RosterEntry| {
                entry.role.is_settled() && (entry.modified, entry.is_relay) == (modified, is_relay)
            };
            if !self.entries.get(id).is_some_and(is_current) {
                next.set(id, KeyHolder::of(id, is_relay, &files, settings), modified, is_relay);
            }
        }
        for id in self.entries.keys().filter(|id| !accepted.contains(*id)) {
            next.set(id, KeyHolder::Removed, [None; 2], false);
        }
        next.forget_removed();
        let has_key = |id: &String| files.why_no_keys().is_some() || accepted.contains(id);
        next.relays = syndics.into_iter().filter(has_key).collect();
        next.has_data = files.why_no_data().is_none();
        next.notes = next.notes_on(&files, settings);
        if (&next.relays, &next.notes) != (&self.relays, &self.notes) {
            next.cursor.version += 1;
        }
        if next.relays.iter().any(|id| !self.relays.contains(id)) {
            next.last_addition = next.cursor.version;
        }
        next.digest = next.hash(&settings.site);
        Ok(next)
    }

    fn set(&mut self, id: &str, role: KeyHolder, modified: [Option<SystemTime>; 2], is_relay: bool) {
        let (old_role, mut version) =
            self.entries.get(id).map_or((KeyHolder::Other, 0), |old| (old.role, old.version));
        if role != old_role && (role.is_minion() || old_role.is_minion()) {
            self.cursor.version += 1;
            version = self.cursor.version;
            if !old_role.is_minion() {
                self.last_addition = version;
            }
        }
        self.entries.insert(id.into(), RosterEntry { version, role, modified, is_relay });
    }

    fn forget_removed(&mut self) {
        let is_removed = |entry: &RosterEntry| entry.role == KeyHolder::Removed;
        self.entries.retain(|_, entry| !is_removed(entry) || entry.version > 0);
        if self.entries.values().filter(|entry| is_removed(entry)).count() > MOST_REMOVED {
            self.entries.retain(|_, entry| !is_removed(entry));
            self.cursor.epoch = self.cursor.epoch.wrapping_add(1);
        }
    }

    fn notes_on(&self, files: &MinionFiles, settings: &Settings) -> Vec<String> {
        let mut notes = Vec::new();
        notes.extend(files.why_no_data().map(|why| format!("ids are sent without grains: {why}")));
        notes.extend(files.why_no_keys().map(|why| {
            format!("only minions that have cached data are sent, and none of a relay further down: {why}")
        }));
        let mut unusable = self.entries.iter().filter(|(_, entry)| entry.role.has_unusable_grains());
        if let Some((first, _)) = unusable.next() {
            let (others, limit) = (unusable.count(), MAX_GRAIN_BYTES >> 10);
            notes.push(format!(
                "the grains of {first} and {others} other minions are damaged or over {limit} KiB, and are not sent"
            ));
        }
        let is_allowed = |id: &&String| settings.relay.inventory_relays.iter().any(|glob| glob.matches(id));
        if let Some(id) = self.relays.iter().find(|id| !is_allowed(id)) {
            notes.push(format!("inventory_relays keeps back what is under {id}"));
        }
        notes
    }

    fn hash(&self, site: &str) -> u64 {
        let mut hash = Xxh3::new();
        let mut add = |text: &str, number: u64| {
            [text.as_bytes(), b"/", &number.to_le_bytes()].map(|part| hash.update(part))
        };
        add(site, 0);
        for (id, entry) in &self.entries {
            if let KeyHolder::Minion { key_hash, grains_hash, .. } = entry.role {
                add(id, key_hash ^ grains_hash);
            }
        }
        self.relays.iter().chain(&self.notes).for_each(|text| _ = add(text, 1));
        hash.digest()
    }
}

impl KeyHolder {
    /// A relay is a minion too if one with its id has left grains. Without the keys, only the grains tell a minion
    /// from one further down.
    fn of(id: &str, is_relay: bool, files: &MinionFiles, settings: &Settings) -> Self {
        let key = files.key(id).ok().flatten();
        if key.as_ref().is_some_and(|key| key.starts_with(PLACEHOLDER)) {
            return Self::Other;
        }
        let grains = CachedGrains::read(files, id, &settings.relay.inventory_grains);
        let has_none = grains.shared.is_none() && !grains.are_unusable;
        if (is_relay && has_none) || (grains.look_enrolled && (is_relay || key.is_none())) {
            return Self::Other;
        }
        Self::Minion {
            key_hash: key.as_deref().map_or(0, key_hash),
            grains_hash: grains.shared.as_deref().map_or(0, xxh3_64),
            are_grains_unusable: grains.are_unusable,
        }
    }

    pub fn is_minion(self) -> bool {
        matches!(self, Self::Minion { .. })
    }

    fn has_unusable_grains(self) -> bool {
        matches!(self, Self::Minion { are_grains_unusable: true, .. })
    }

    /// Whether it stands for as long as the files do. A read that failed may work the next time.
    fn is_settled(self) -> bool {
        self != Self::Removed && !self.has_unusable_grains()
    }
}

/// Releases of Salt, and people who copy keys, differ in their line ends.
fn key_hash(pem: &[u8]) -> u64 {
    let bare: Vec<_> = pem.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
    openssl::sha::sha256(&bare).first_chunk().copied().map_or(0, u64::from_le_bytes)
}
