//! The events in which the relay speaks for itself.

use std::time::Duration;

use serde::Serialize;

use super::route::UpperSet;
use super::{Relay, annotation};
use crate::queue::{Item, ItemFlags, ItemHeader, ItemKind, Track};
use crate::salt::event::Event;
use crate::salt::msgpack::{Fields, MapBuilder, Nil};
use crate::salt::time::Now;
use crate::status::{Counts, LowerStatus, SpoolStatus, Status, UpperStatus};

const HEARTBEAT_EVENT: &str = "heartbeat";

/// The time between heartbeats that a relay below states, if this is one of its heartbeats.
pub fn heartbeat_interval(event: &Event, inner: &str) -> Option<Duration> {
    if inner != HEARTBEAT_EVENT || inner == event.tag {
        return None;
    }
    let seconds = event.fields.get("interval_seconds")?.as_number()?;
    Duration::try_from_secs_f64(seconds.clamp(1.0, 86_400.0)).ok()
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

impl Relay {
    /// Fires the events with which `salt-syndic` greets an upper master.
    pub fn greet(&mut self, upper: usize, now: Now) {
        // Only a master that has relays under it can be part of a ring.
        self.ring.wants_probe |= self.settings.lower.order_masters;
        let id = &self.settings.id;
        let label = ItemHeader {
            kind: ItemKind::Start,
            flags: ItemFlags::TRANSIENT | ItemFlags::ALONE,
            stamp: now.wall,
            jid: "",
            name: "",
        };
        // An entry with no returns makes the master list the relay as a syndic, which its CLI does not wait for.
        let mut items =
            vec![ItemHeader { kind: ItemKind::Record, jid: "0", ..label }.item(&MapBuilder::new().finish())];

        let time = jiff::Zoned::try_from(now.wall).unwrap_or_default();
        let text = format!("Syndic {id} started at {}", time.strftime("%a %b %e %H:%M:%S %Y"));
        let legacy = self.settings.legacy_startup_events.then(|| "syndic_start".to_owned());
        for tag in legacy.into_iter().chain([format!("salt/syndic/{id}/start")]) {
            let fields = MapBuilder::new().put("tag", &tag).put("data", &text).put("pretag", Nil).finish();
            items.push(ItemHeader { name: &tag, ..label }.item(&fields));
        }
        for item in items {
            self.uppers.push(upper, item, Track::EXPRESS, now.mono);
        }
    }

    pub(super) fn send_heartbeat(&mut self, now: Now) {
        let Some(interval) = self.settings.relay.heartbeat_interval else { return };
        let connected: Vec<_> =
            self.uppers.all().iter().filter(|&upper| self.uppers.links[upper].is_connected()).collect();
        if now.mono < self.next_heartbeat || connected.is_empty() {
            return;
        }
        self.next_heartbeat = now.mono + interval;
        let Status { v, id, version, uptime_seconds, lower, uppers, violations, spool, .. } =
            &self.summary(now);
        let interval_seconds = interval.as_secs_f64();
        let heartbeat = Heartbeat {
            v: *v,
            id,
            version,
            uptime_seconds: *uptime_seconds,
            interval_seconds,
            lower,
            uppers,
            violations,
            spool,
        };
        let packed = rmp_serde::to_vec_named(&heartbeat).unwrap_or_default();
        let mut data = MapBuilder::new();
        for field in Fields::scan(&packed).iter().flat_map(Fields::iter) {
            data.splice(field.pair);
        }
        let event = self.own_event(HEARTBEAT_EVENT, data, ItemFlags::TRANSIENT | ItemFlags::PERISHABLE, now);
        for upper in connected {
            self.uppers.push_heartbeat(UpperSet::only(upper), event.clone(), interval, now.mono);
        }
    }

    /// The event `syndic/<id>/<name>`.
    pub(super) fn own_event(&self, name: &str, mut data: MapBuilder, flags: ItemFlags, now: Now) -> Item {
        let id = &self.settings.id;
        data.put_some(annotation::KEY, self.annotates().then(|| annotation::through(&[id])));
        ItemHeader {
            kind: ItemKind::Verbatim,
            flags,
            stamp: now.wall,
            jid: "",
            name: &format!("syndic/{id}/{name}"),
        }
        .item(&data.finish())
    }
}
