//! The event that tells the upper masters at intervals that the relay lives, and how it fares.

use std::time::{Duration, Instant};

use serde::Serialize;

use crate::queue::ItemFlags;
use crate::relay::ids::UpperSet;
use crate::relay::outbox::Outbox;
use crate::salt::event::Event;
use crate::salt::msgpack::{Fields, MapBuilder};
use crate::salt::time::Now;
use crate::status::{Counts, LowerStatus, SpoolStatus, Status, UpperStatus};

const HEARTBEAT_EVENT: &str = "heartbeat";

/// When the next heartbeat is due.
pub struct HeartbeatTimer {
    /// None if heartbeats are turned off.
    interval: Option<Duration>,
    due: Instant,
}

/// The part of [`Status`] that the top needs, to see a relay's backlog and losses without reaching it.
#[derive(Serialize)]
struct Heartbeat<'a> {
    v: u32,
    id: &'a str,
    version: &'a str,
    uptime_seconds: f64,
    interval_seconds: f64,
    lower: &'a LowerStatus,
    uppers: &'a [UpperStatus],
    violations: &'a Counts,
    spool: &'a Option<SpoolStatus>,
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

    pub fn send(&mut self, status: &Status, outbox: &mut Outbox, now: Now) {
        let Some(interval) = self.interval else { return };
        self.due = now.mono + interval;
        let heartbeat = Heartbeat {
            v: status.v,
            id: &status.id,
            version: &status.version,
            uptime_seconds: status.uptime_seconds,
            interval_seconds: interval.as_secs_f64(),
            lower: &status.lower,
            uppers: &status.uppers,
            violations: &status.violations,
            spool: &status.spool,
        };
        let packed = rmp_serde::to_vec_named(&heartbeat).unwrap_or_default();
        let mut data = MapBuilder::new();
        for field in Fields::scan(&packed).iter().flat_map(Fields::iter) {
            data.splice(field.pair);
        }
        let event =
            outbox.own_event(HEARTBEAT_EVENT, data, ItemFlags::TRANSIENT | ItemFlags::PERISHABLE, now);
        outbox.push_heartbeat(connected(outbox), event, interval, now);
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
    let mut connected = UpperSet::NONE;
    outbox.links().iter().filter(|(_, link)| link.is_connected()).for_each(|(upper, _)| connected.add(upper));
    connected
}
