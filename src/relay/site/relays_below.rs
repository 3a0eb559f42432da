//! The relays and syndics under the lower master.
//!
//! That master holds their keys, so it counts them among a job's minions. They never answer, and an upper CLI
//! that expected them would report them as lost.
//!
//! To leave an id out is to stop waiting for it, so no event is believed: any minion can fire a relay's tags. Such a
//! tag only makes the relay read the master's own list of its syndics, which is the one that Salt's CLI goes by.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::backoff::Backoff;
use crate::relay::action::Action;
use crate::salt::event::split_prefix;
use crate::salt::ids::MinionId;

const MAX_RELAYS: usize = 4096;
const MAX_MINIONS: usize = 50_000;

/// A relay's first events can overtake the request that puts it on the master's list, so that is read for this long.
const LISTING_TIME: Duration = Duration::from_secs(3);
const LISTING_PAUSES: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(250));

/// The ids that are known to be relays or syndics, so that they can be left out of a job's expected minions.
#[derive(Default)]
pub struct RelaysBelow {
    relays: BTreeMap<MinionId, RelayBelow>,
    /// The minions that they have named, of which the lower master has no record.
    minions: BTreeSet<String>,
    /// Given while the master's list is being read: until when, and with which pauses.
    listing: Option<(Instant, Backoff)>,
}

/// What has been seen of one relay or syndic.
#[derive(Default)]
struct RelayBelow {
    /// Whether a minion answers under the same id, as one on the relay's host often does.
    is_also_minion: bool,
    last_heard: Option<Instant>,
}

impl RelaysBelow {
    /// Takes the ids on the master's list.
    pub fn add(&mut self, ids: &[String]) {
        for id in ids.iter().filter_map(|id| MinionId::new(id)) {
            if self.relays.len() < MAX_RELAYS {
                self.relays.entry(id).or_default();
            }
        }
    }

    /// Notes that a relay was heard. Has the master's list read, if this is the start event or a prefixed tag of a
    /// relay that is not known.
    pub fn on_tag(&mut self, tag: &str, own_id: &str, now: Instant) -> Option<Action> {
        let (id, _) = split_prefix(tag.strip_prefix("salt/").unwrap_or(tag))?;
        if let Some(relay) = self.relays.get_mut(id) {
            relay.last_heard = Some(now);
            return None;
        }
        if id == own_id {
            return None;
        }
        let is_listing = self.listing.is_some();
        self.listing.get_or_insert((now, LISTING_PAUSES)).0 = now + LISTING_TIME;
        (!is_listing).then_some(Action::ListRelays { after: Duration::ZERO })
    }

    /// Takes what one read of the list gave, and asks for the next while there is time.
    pub fn on_listed(&mut self, ids: &[String], now: Instant) -> Option<Action> {
        self.add(ids);
        self.listing.take_if(|(until, _)| *until <= now);
        Some(Action::ListRelays { after: self.listing.as_mut()?.1.pause() })
    }

    pub fn note_minion(&mut self, id: &str) {
        if let Some(relay) = self.relays.get_mut(id) {
            relay.is_also_minion = true;
        }
    }

    /// Takes the ids of a list that came from below.
    pub fn note_their_minions<'a>(&mut self, ids: impl Iterator<Item = &'a str>) {
        for id in ids.filter(|id| MinionId::is_valid(id)) {
            if !self.relays.is_empty() && self.minions.len() < MAX_MINIONS && !self.minions.contains(id) {
                self.minions.insert(id.into());
            }
        }
    }

    pub fn their_minions(&self) -> impl Iterator<Item = &str> {
        self.minions.iter().map(String::as_str)
    }

    /// The id, if it is a relay's and no minion's.
    pub fn only_a_relay(&self, id: &str) -> Option<&MinionId> {
        self.relays.get_key_value(id).filter(|(_, relay)| !relay.is_also_minion).map(|(id, _)| id)
    }

    pub fn last_heard(&self, id: &MinionId) -> Option<Instant> {
        self.relays.get(id)?.last_heard
    }

    pub fn is_empty(&self) -> bool {
        self.relays.is_empty()
    }

    pub fn ids(&self) -> Vec<String> {
        self.relays.keys().map(ToString::to_string).collect()
    }
}
