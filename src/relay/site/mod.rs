//! The lower master as last seen.

mod engines;
mod relays_below;

use std::sync::Arc;

pub use engines::EnginesAbove;
pub use relays_below::RelaysBelow;

use super::ids::{PerUpper, UpperId, UpperSet};
use crate::inventory::Roster;

/// What has been seen of the lower master and of what is under it, and how much of that the masters above know.
pub struct Site {
    pub relays_below: RelaysBelow,
    /// None until an engine has asked for it.
    pub roster: Option<Arc<Roster>>,
    pub engines: PerUpper<EnginesAbove>,
    /// Whether a relay on another member of the lower master's cluster has been heard.
    pub has_cluster_partner: bool,
    is_bus_connected: bool,
    bus_gaps: u64,
}

impl Site {
    pub fn new(uppers: usize) -> Self {
        Self {
            relays_below: RelaysBelow::default(),
            roster: None,
            engines: std::iter::repeat_with(EnginesAbove::default).take(uppers).collect(),
            has_cluster_partner: false,
            is_bus_connected: false,
            bus_gaps: 0,
        }
    }

    /// The upper masters through which an engine has asked.
    pub fn uppers_with_engine(&self) -> UpperSet {
        self.engines.those(EnginesAbove::has_any)
    }

    /// Whether that master has a placeholder for every minion below the relay, so that its callers need no help.
    pub fn is_known_to(&self, upper: UpperId) -> bool {
        self.roster.as_ref().is_some_and(|roster| self.engines[upper].own_knows_all(roster))
    }

    /// Whether another relay, beside another master, serves the same minions.
    pub fn has_partner(&self) -> bool {
        self.has_cluster_partner || self.engines.values().any(EnginesAbove::has_partner)
    }

    /// Whether only a partner's master can tell if this minion is targeted, since it has never been attached here.
    pub fn leaves_to_partner(&self, id: &str) -> bool {
        self.engines.values().all(EnginesAbove::has_partner)
            && self.roster.as_ref().is_some_and(|roster| roster.has_only_key_of(id))
    }

    /// `relays` are the ids that the lower master has on file as syndics.
    pub fn on_bus_connected(&mut self, relays: &[String]) {
        self.is_bus_connected = true;
        self.relays_below.add(relays);
    }

    pub fn on_bus_lost(&mut self) {
        self.bus_gaps += u64::from(std::mem::take(&mut self.is_bus_connected));
    }

    pub fn is_bus_connected(&self) -> bool {
        self.is_bus_connected
    }

    /// How often the bus was lost.
    pub fn bus_gaps(&self) -> u64 {
        self.bus_gaps
    }
}
