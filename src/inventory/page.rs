//! The answer to one ask.

use std::io;

use super::ask::{Ask, Cursor};
use super::grains::CachedGrains;
use super::roster::{KeyHolder, Roster};
use crate::config::Settings;
use crate::lower::minion_files::MinionFiles;
use crate::salt::msgpack::{Bin, MapBuilder, Pack};
use crate::salt::time::unix_seconds;

/// In base64, with one more minion of the largest size, this stays under Salt's `max_event_size` of 1 MiB.
const MAX_PAGE_BYTES: usize = 256 << 10;

/// The changes that follow the ask's cursor, oldest first, until the page is full. It blocks.
pub fn page(roster: &Roster, ask: &Ask, settings: &Settings) -> io::Result<MapBuilder> {
    let (files, known) = (MinionFiles::open(&settings.lower)?, roster.version_of(ask));
    let mut changed: Vec<_> =
        roster.entries.iter().filter(|(_, entry)| entry.version > known.unwrap_or(0)).collect();
    changed.sort_unstable_by_key(|(_, entry)| entry.version);
    let mut changed = changed.into_iter().peekable();

    let (mut minions, mut removed, mut bytes, mut reached) = (MapBuilder::new(), Vec::new(), 0, 0);
    while let Some((id, entry)) = changed.next_if(|_| bytes <= ask.page_bytes.min(MAX_PAGE_BYTES)) {
        (reached, bytes) = (entry.version, bytes + id.len() + 48);
        let KeyHolder::Minion { key_hash, .. } = entry.role else {
            removed.push(id);
            continue;
        };
        let read = || CachedGrains::read(&files, id, &settings.relay.inventory_grains).shared;
        let grains = if ask.is_without_grains { None } else { read() };
        bytes += grains.as_ref().map_or(0, Vec::len);
        // They stay packed, so that the engine loses no page to one minion's grains that it cannot decode. A master
        // writes them as their minion asks for its pillar, which is a sign of life.
        let mut minion = MapBuilder::new();
        minion.put("grains", grains.as_deref().map(Bin)).put("heard", entry.modified[1].map(unix_seconds));
        minion.put("key", key_hash);
        minions.put(id, minion);
    }
    let is_last = changed.peek().is_none();
    let policy =
        ask.is_without_grains.then_some("ids are sent without grains: jobs_allow does not have grains.items");
    let notes: Vec<_> = roster.notes.iter().map(String::as_str).chain(policy).collect();
    let mut page = MapBuilder::new();
    page.put("nonce", &ask.nonce).put("is_first", known.is_none());
    page.put("cursor", if is_last { roster.cursor } else { Cursor { version: reached, ..roster.cursor } });
    page.put("digest", is_last.then(|| roster.digest_for(ask)));
    page.put("minions", minions).put("removed", removed).put("relays", &roster.relays).put("notes", notes);
    Ok(page)
}

impl Pack for Cursor {
    fn pack(&self, out: &mut Vec<u8>) {
        MapBuilder::new().put("epoch", self.epoch).put("version", self.version).pack(out);
    }
}
