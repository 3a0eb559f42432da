//! Stops events from going round among masters that relay to each other.
//!
//! An event that bears the relay's own id is no proof of a ring: a minion can forge that, and two tiers can share
//! an id. So the relay sends a probe with a secret up each link. One that comes back on the lower bus proves the
//! ring, and its hops name the relay beside that upper master: whatever has passed that relay has been on that
//! master's bus already.

use std::time::{Duration, Instant};

use super::annotation::{self, MAX_HOPS};
use super::ids::{UpperId, UpperSet};
use super::outbox::Outbox;
use crate::queue::ItemFlags;
use crate::salt::event::{Event, split_prefix};
use crate::salt::msgpack::{Fields, MapBuilder};
use crate::salt::time::Now;

const PROBE_EVENT: &str = "probe";
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// Finds out which upper masters lead back to the lower one, and stops what has come round.
pub struct RingGuard {
    relay_id: String,
    secret: String,
    wants_probe: bool,
    probed: Option<Instant>,
    /// Each upper master that leads back here, with the id of the relay that reads its bus.
    neighbours: Vec<(UpperId, String)>,
}

/// A probe passes every filter and always gets its hops.
pub fn is_probe(tag: &str) -> bool {
    split_prefix(tag).is_some_and(|(_, name)| name == PROBE_EVENT)
}

impl RingGuard {
    pub fn new(relay_id: &str, seed: u64) -> Self {
        Self {
            relay_id: relay_id.into(),
            secret: format!("{:016x}", fastrand::Rng::with_seed(!seed).u64(..)),
            wants_probe: false,
            probed: None,
            neighbours: Vec::new(),
        }
    }

    pub fn is_proved(&self) -> bool {
        !self.neighbours.is_empty()
    }

    pub fn ask_for_probe(&mut self) {
        self.wants_probe = true;
    }

    /// For a job or an event that has come back with the relay's own mark on it.
    pub fn suspect(&mut self, outbox: &mut Outbox) {
        self.ask_for_probe();
        outbox.always_annotate();
    }

    /// The upper masters that may get a return, or nothing if it has come round.
    pub fn pass_return(&mut self, fields: &Fields, outbox: &mut Outbox) -> Option<UpperSet> {
        self.pass(fields, false, outbox)
    }

    /// The same for a plain event, whose tag may be the relay's own.
    pub fn pass_event(&mut self, event: &Event, outbox: &mut Outbox) -> Option<UpperSet> {
        let has_own_tag = split_prefix(event.tag).is_some_and(|(id, _)| id == self.relay_id);
        if !is_probe(event.tag) {
            return self.pass(&event.fields, has_own_tag, outbox);
        }
        if has_own_tag && event.fields.text("secret") == Some(&self.secret) {
            self.on_own_probe(&event.fields, outbox);
            return None;
        }
        // The relay that sent it may just have closed a ring, and must get it back to find out.
        self.ask_for_probe();
        self.pass(&event.fields, has_own_tag, outbox).and(Some(outbox.links().all()))
    }

    fn pass(&mut self, fields: &Fields, has_own_tag: bool, outbox: &mut Outbox) -> Option<UpperSet> {
        let (mut hops, mut visits, mut uppers) = (0, 0, outbox.links().all());
        for hop in annotation::hops(fields) {
            hops += 1;
            visits += usize::from(hop == self.relay_id);
            self.neighbours.iter().filter(|(_, id)| id == hop).for_each(|(upper, _)| uppers.remove(*upper));
        }
        let has_been_here = visits > 0 || has_own_tag;
        if has_been_here {
            self.suspect(outbox);
        }
        let is_looping = hops >= MAX_HOPS || visits > 1 || (has_been_here && self.is_proved());
        (!is_looping).then_some(uppers)
    }

    /// Sends a probe up each link that is not known to lead back, if one is wanted and none was just sent.
    pub fn send_probes(&mut self, outbox: &mut Outbox, now: Now) {
        if !self.wants_probe || self.probed.is_some_and(|probed| now.mono < probed + PROBE_INTERVAL) {
            return;
        }
        (self.wants_probe, self.probed) = (false, Some(now.mono));
        for upper in outbox.links().all().iter() {
            if outbox.links()[upper].is_connected() && !self.leads_back(upper) {
                let mut data = MapBuilder::new();
                data.put("secret", &self.secret).put("upper", upper.index());
                if !outbox.annotates() {
                    data.put(annotation::KEY, annotation::through(&[&self.relay_id]));
                }
                let event = outbox.own_event(PROBE_EVENT, data, ItemFlags::TRANSIENT, now);
                outbox.push_express(upper, event, now);
            }
        }
    }

    fn on_own_probe(&mut self, fields: &Fields, outbox: &mut Outbox) {
        let index = fields.get("upper").and_then(|upper| usize::try_from(upper.as_i64()?).ok());
        let Some(upper) = index.and_then(|index| outbox.links().all().iter().nth(index)) else { return };
        if !self.leads_back(upper) {
            let name = outbox.name(upper);
            tracing::warn!(
                "{name} relays back to the lower master; jobs and events are stopped when they come round"
            );
            self.neighbours.push((upper, annotation::hops(fields).nth(1).unwrap_or_default().to_owned()));
            outbox.always_annotate();
        }
    }

    fn leads_back(&self, upper: UpperId) -> bool {
        self.neighbours.iter().any(|(known, _)| *known == upper)
    }
}
