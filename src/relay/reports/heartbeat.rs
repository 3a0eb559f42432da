//! The event that tells the upper masters at intervals that the relay lives, and how it fares.

use std::time::{Duration, Instant};

use crate::queue::ItemFlags;
use crate::relay::annotation;
use crate::relay::ids::UpperSet;
use crate::relay::outbox::Outbox;
use crate::relay::site::Site;
use crate::salt::event::Event;
use crate::salt::msgpack::{Fields, MapBuilder};
use crate::salt::time::Now;
use crate::status::{HEARTBEAT_EVENT, Heartbeat, Status};

/// When the next heartbeat is due.
pub struct HeartbeatTimer {
    /// None if heartbeats are turned off.
    interval: Option<Duration>,
    due: Instant,
}

impl HeartbeatTimer {
    pub fn new(interval: Option<Duration>, now: Instant) -> Self {
        Self { interval, due: now }
    }

    /// Makes one due at once, for a master that has just been connected.
    pub fn hurry(&mut self, now: Instant) {
        self.due = now;
    }

    pub fn is_due(&self, outbox: &Outbox, now: Instant) -> bool {
        self.interval.is_some() && now >= self.due && connected(outbox) != UpperSet::NONE
    }

    pub fn send(&mut self, status: &Status, site: &Site, outbox: &mut Outbox, now: Now) {
        let Some(interval) = self.interval else { return };
        self.due = now.mono + interval;
        let packed = rmp_serde::to_vec_named(&Heartbeat::of(status, interval)).unwrap_or_default();
        let mut data = MapBuilder::new();
        for field in Fields::scan(&packed).iter().flat_map(Fields::iter) {
            data.splice(field.pair);
        }
        // The hops place the site in the fleet's tree, whatever `annotate` says.
        data.put_some(annotation::KEY, (!outbox.annotates()).then(|| annotation::through(&[&status.id])));
        for upper in connected(outbox).iter() {
            // An engine asks when this is not the cursor that it has.
            let cursor =
                site.roster.as_ref().filter(|_| site.engines[upper].has_any()).map(|roster| roster.cursor);
            let mut data = data.clone();
            data.put("cursor", cursor);
            let event =
                outbox.own_event(HEARTBEAT_EVENT, data, ItemFlags::TRANSIENT | ItemFlags::PERISHABLE, now);
            outbox.push_heartbeat(UpperSet::only(upper), event, interval, now);
        }
    }
}

/// The time between heartbeats that a relay below states, if this is one of its heartbeats. `inner` is the tag
/// without its prefixes.
pub fn heartbeat_interval(event: &Event, inner: &str) -> Option<Duration> {
    if inner != HEARTBEAT_EVENT || inner == event.tag {
        return None;
    }
    let seconds = event.fields.get("interval_seconds")?.as_number()?;
    Duration::try_from_secs_f64(seconds.clamp(1.0, 86_400.0)).ok()
}

fn connected(outbox: &Outbox) -> UpperSet {
    outbox.links().those(|link| link.is_connected())
}
