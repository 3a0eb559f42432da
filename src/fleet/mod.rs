//! The sites under one master, as their heartbeats on its bus show them.
//!
//! Any minion can fire a heartbeat. So a site is shown only if something else says that it is there: the master's
//! list of its syndics, the engine's records, or a relay that is shown itself.

mod files;
mod status;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use files::{RelayPath, SitesOnFile, read_heartbeat};
pub use status::{FleetStatus, SiteState, SiteStatus};
pub use watch::{read_files, watch};

use crate::salt::event::{Event, split_prefix};
use crate::salt::msgpack::Value;
use crate::salt::time::{Now, unix_seconds};
use crate::status::{FORMAT_VERSION, HEARTBEAT_EVENT, Heartbeat};

const MOST_SITES: usize = 10_000;
const MOST_TIERS: usize = 16;
const MOST_PARTNERS: usize = 16;

/// A new relay's heartbeat can come before its parent has named it, which takes up to that one's next heartbeat.
const UNLISTED_FOR: Duration = Duration::from_secs(150);

/// The latest heartbeat of each site, and what the master's files say. It has no socket, file or clock.
#[derive(Default)]
pub struct Fleet {
    pub is_connected: bool,
    heard: BTreeMap<RelayPath, HeardSite>,
    on_file: SitesOnFile,
}

/// One site's latest heartbeat.
struct HeardSite {
    heartbeat: Arc<Heartbeat>,
    /// When it was taken in, and how old it was by then.
    at: (Instant, Duration),
}

impl Fleet {
    /// Takes the body of any event.
    pub fn on_event(&mut self, body: &[u8], now: Instant) {
        let tag = Event::split(body).ok().and_then(|(tag, _)| split_prefix(tag));
        let Some((relay, HEARTBEAT_EVENT)) = tag else { return };
        let data = Event::parse(body).ok().map(|event| event.fields.as_value());
        let Some((data, heartbeat)) = data.and_then(|data| Some((data, read_heartbeat(data)?))) else {
            return tracing::debug!("Skipped an event in the name of {relay} that is no heartbeat");
        };
        let hops = data.get("_relay").and_then(|marks| marks.get("hops"));
        let mut path: RelayPath =
            hops.into_iter().flat_map(Value::items).filter_map(|id| Some(id.as_str()?.into())).collect();
        path.reverse();
        if path.last().is_none_or(|last| last != relay) {
            path = vec![relay.into()];
        }
        if self.heard.len() < MOST_SITES || self.heard.contains_key(&path) || self.on_file.lists(&path) {
            self.heard.insert(path, HeardSite { heartbeat: heartbeat.into(), at: (now, Duration::ZERO) });
        }
    }

    /// The engine's records also have the heartbeats from before this program started.
    pub fn on_files(&mut self, mut files: SitesOnFile, now: Now) {
        for (path, record) in &mut files.records {
            let age = Duration::from_secs(unix_seconds(now.wall).saturating_sub(record.heartbeat_at as u64));
            if let Some(heartbeat) = record.heartbeat.take() {
                self.heard
                    .entry(path.clone())
                    .or_insert(HeardSite { heartbeat: heartbeat.into(), at: (now.mono, age) });
            }
        }
        self.on_file = files;
        let listed: BTreeSet<_> = self.status(now.mono).sites.into_iter().map(|site| site.path).collect();
        self.heard.retain(|path, site| listed.contains(path) || site.age(now.mono) < UNLISTED_FOR);
    }

    pub fn status(&self, now: Instant) -> FleetStatus {
        let mut room = MOST_SITES;
        FleetStatus {
            v: FORMAT_VERSION,
            connected: self.is_connected,
            sites: self.sites_under(&[], &mut room, now),
        }
    }

    /// Whether the engine has been writing its records, so that they show the present.
    pub fn has_live_records(&self, now: Instant) -> bool {
        let is_live = |site: &SiteStatus| site.is_heard && self.on_file.records.contains_key(&site.path);
        self.status(now).sites.iter().any(is_live)
    }

    /// Each site before those below it. Among its siblings it has the place of the worst in its tree.
    fn sites_under(&self, parent: &[String], room: &mut usize, now: Instant) -> Vec<SiteStatus> {
        let relays: Vec<_> = self.relays_under(parent).into_iter().take(*room).collect();
        *room -= relays.len();
        let siblings: Vec<_> =
            relays.into_iter().map(|relay| self.relay_at(&[parent, &[relay.into()]].concat(), now)).collect();
        // Without an engine, nothing but their names says that relays are one site.
        let mut namesakes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for site in siblings.iter().filter(|site| !self.on_file.records.contains_key(&site.path)) {
            namesakes.entry(site.site.clone()).or_default().push(site.path.clone());
        }
        let tree = |mut site: SiteStatus| {
            let named = namesakes.get(&site.site).filter(|paths| paths.contains(&site.path));
            let others = named.unwrap_or(&site.partners).iter().filter(|path| **path != site.path);
            let partners: Vec<_> = others.take(MOST_PARTNERS).map(|path| self.relay_at(path, now)).collect();
            site.join(&partners);
            let below = self.sites_under(&site.path, room, now);
            std::iter::once(site).chain(below).collect::<Vec<_>>()
        };
        let mut trees: Vec<_> = siblings.into_iter().map(tree).collect();
        trees.sort_by_cached_key(|tree| std::cmp::Reverse(tree.iter().map(SiteStatus::badness).max()));
        trees.concat()
    }

    fn relay_at(&self, path: &RelayPath, now: Instant) -> SiteStatus {
        let heard = self.heard.get(path).map(|site| (site.heartbeat.clone(), site.age(now)));
        SiteStatus::new(path.clone(), heard, self.on_file.records.get(path))
    }

    /// Where the engine has a record of the parent, it knows better than a heartbeat whose key is still accepted.
    fn relays_under(&self, parent: &[String]) -> BTreeSet<&str> {
        let within = self
            .on_file
            .records
            .range(parent.to_vec()..)
            .map(|(path, _)| path)
            .take_while(|path| path.starts_with(parent));
        let recorded = within.filter(|path| path.len() == parent.len() + 1).filter_map(|path| path.last());
        let named = match self.heard.get(parent) {
            _ if parent.is_empty() => &self.on_file.syndics[..],
            Some(site) if parent.len() < MOST_TIERS && !self.on_file.records.contains_key(parent) => {
                &site.heartbeat.lower.relays
            }
            _ => &[],
        };
        // In a ring of masters an id comes round.
        recorded.chain(named.iter().filter(|id| !parent.contains(id))).map(String::as_str).collect()
    }
}

impl HeardSite {
    fn age(&self, now: Instant) -> Duration {
        now - self.at.0 + self.at.1
    }
}
