//! The relays and syndics under the lower master.
//!
//! That master holds their keys, so it counts them among a job's minions. They never answer, and an upper CLI
//! that expected them would report them as lost.

use std::collections::BTreeMap;

use crate::salt::event::split_prefix;
use crate::salt::ids::MinionId;

/// Minions can make up tags, so the set has a bound.
const MAX_RELAYS: usize = 4096;

/// The ids that are known to be relays or syndics, so that they can be left out of a job's expected minions.
#[derive(Default)]
pub struct RelaysBelow {
    /// For each, whether a minion answers under the same id, as one on the relay's host often does.
    is_also_minion: BTreeMap<MinionId, bool>,
}

impl RelaysBelow {
    pub fn add(&mut self, id: &str) {
        if !self.is_also_minion.contains_key(id) && self.is_also_minion.len() < MAX_RELAYS {
            self.is_also_minion.extend(MinionId::new(id).map(|id| (id, false)));
        }
    }

    /// Learns from a start event or a prefixed tag.
    pub fn note_tag(&mut self, tag: &str, own_id: &str) {
        if let Some((id, _)) =
            split_prefix(tag.strip_prefix("salt/").unwrap_or(tag)).filter(|(id, _)| *id != own_id)
        {
            self.add(id);
        }
    }

    pub fn note_minion(&mut self, id: &str) {
        if let Some(is_also_minion) = self.is_also_minion.get_mut(id) {
            *is_also_minion = true;
        }
    }

    pub fn is_only_a_relay(&self, id: &str) -> bool {
        self.is_also_minion.get(id) == Some(&false)
    }

    pub fn is_empty(&self) -> bool {
        self.is_also_minion.is_empty()
    }

    pub fn ids(&self) -> Vec<String> {
        self.is_also_minion.keys().map(ToString::to_string).collect()
    }
}
