//! Stops events from going round among masters that relay to each other.
//!
//! An event that bears the relay's own id is no proof of a ring: a minion can forge that, and two tiers can share
//! an id. So the relay sends a probe with a secret up each link. One that comes back on the lower bus proves the
//! ring, and its hops name the relay beside that upper master: whatever has passed that relay has been on that
//! master's bus already.

use std::time::{Duration, Instant};

use super::Relay;
use super::annotation::{self, MAX_HOPS};
use super::route::UpperSet;
use crate::queue::{ItemFlags, Track};
use crate::salt::event::{Event, split_prefix};
use crate::salt::msgpack::{Fields, MapBuilder};
use crate::salt::time::Now;

const PROBE_EVENT: &str = "probe";
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Ring {
    secret: String,
    is_suspected: bool,
    pub wants_probe: bool,
    probed: Option<Instant>,
    /// Each upper master that leads back here, with the id of the relay that reads its bus.
    neighbours: Vec<(usize, String)>,
}

impl Ring {
    pub fn new(seed: u64) -> Self {
        Self {
            secret: format!("{:016x}", fastrand::Rng::with_seed(!seed).u64(..)),
            is_suspected: false,
            wants_probe: false,
            probed: None,
            neighbours: Vec::new(),
        }
    }

    /// Something has come back with the relay's own mark on it.
    pub fn suspect(&mut self) {
        (self.is_suspected, self.wants_probe) = (true, true);
    }

    fn leads_back(&self, upper: usize) -> bool {
        self.neighbours.iter().any(|(known, _)| *known == upper)
    }

    pub fn is_proved(&self) -> bool {
        !self.neighbours.is_empty()
    }
}

/// A probe passes every filter and always gets its hops.
pub fn is_probe(tag: &str) -> bool {
    split_prefix(tag).is_some_and(|(_, name)| name == PROBE_EVENT)
}

impl Relay {
    /// Whether what goes up gets a `_relay`. In a ring it must, since the hops are what ends a loop.
    pub(super) fn annotates(&self) -> bool {
        self.settings.relay.annotate || self.ring.is_suspected || self.ring.is_proved()
    }

    /// As [`Self::pass_ring`], for an event whose tag may be the relay's own.
    pub(super) fn pass_event_through_ring(&mut self, event: &Event) -> Option<UpperSet> {
        let own_name =
            split_prefix(event.tag).filter(|(id, _)| *id == self.settings.id).map(|(_, name)| name);
        if own_name == Some(PROBE_EVENT) && event.fields.text("secret") == Some(&self.ring.secret) {
            self.on_own_probe(&event.fields);
            return None;
        }
        // The relay that sent it may just have closed a ring.
        self.ring.wants_probe |= is_probe(event.tag);
        let passed = self.pass_ring(&event.fields, own_name.is_some())?;
        // A probe must get back to its sender.
        Some(if is_probe(event.tag) { UpperSet::NONE } else { passed })
    }

    /// The upper masters that have had this event already, or nothing if it has been here before.
    pub(super) fn pass_ring(&mut self, fields: &Fields, has_own_tag: bool) -> Option<UpperSet> {
        let (mut hops, mut visits, mut passed) = (0, 0, UpperSet::NONE);
        for hop in annotation::hops(fields) {
            hops += 1;
            visits += usize::from(hop == self.settings.id);
            self.ring.neighbours.iter().filter(|(_, id)| id == hop).for_each(|(upper, _)| passed.add(*upper));
        }
        let has_been_here = visits > 0 || has_own_tag;
        if has_been_here {
            self.ring.suspect();
        }
        let is_looping = hops >= MAX_HOPS || visits > 1 || (has_been_here && self.ring.is_proved());
        (!is_looping).then_some(passed)
    }

    /// Sends a probe up each link that is not known to lead back, if one is wanted and none was just sent.
    pub(super) fn send_probes(&mut self, now: Now) {
        if !self.ring.wants_probe || self.ring.probed.is_some_and(|probed| now.mono < probed + PROBE_INTERVAL)
        {
            return;
        }
        (self.ring.wants_probe, self.ring.probed) = (false, Some(now.mono));
        for upper in self.uppers.all().iter() {
            if self.uppers.links[upper].is_connected() && !self.ring.leads_back(upper) {
                let mut data = MapBuilder::new();
                data.put("secret", &self.ring.secret).put("upper", upper);
                data.put_some(
                    annotation::KEY,
                    (!self.annotates()).then(|| annotation::through(&[&self.settings.id])),
                );
                let event = self.own_event(PROBE_EVENT, data, ItemFlags::TRANSIENT, now);
                self.uppers.push(upper, event, Track::EXPRESS, now.mono);
            }
        }
    }

    fn on_own_probe(&mut self, fields: &Fields) {
        let upper = fields.get("upper").and_then(|upper| usize::try_from(upper.as_i64()?).ok());
        let Some(upper) = upper.filter(|&upper| upper < self.uppers.links.len()) else { return };
        if !self.ring.leads_back(upper) {
            let name = &self.uppers.links[upper].name;
            tracing::warn!(
                "{name} relays back to the lower master; jobs and events are stopped when they come round"
            );
            self.ring
                .neighbours
                .push((upper, annotation::hops(fields).nth(1).unwrap_or_default().to_owned()));
        }
    }
}
