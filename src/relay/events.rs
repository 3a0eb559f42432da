//! The way of every event that is not a return.

use glob::Pattern;

use super::exposure::{self, Exposure};
use super::lookups::Waiter;
use super::{Arrival, Filtered, Relay, annotation, announce, expect, record, ring};
use crate::config::Mode;
use crate::queue::{ItemFlags, ItemHeader, ItemKind, Track};
use crate::salt::event::{Event, Tag, split_prefix};
use crate::salt::msgpack::{self, Fields, MapBuilder, Raw, Value};
use crate::salt::publish::ORIGIN_KEY;
use crate::salt::time::Now;

impl Relay {
    pub(super) fn on_plain_event(&mut self, event: &Event, body: &[u8], arrival: Arrival, now: Now) {
        if !arrival.is_resumed {
            // Any minion can fire such a tag, so it counts only where there can be relays below.
            if self.settings.lower.order_masters {
                self.below.note_tag(event.tag, &self.settings.id);
            }
            if let Err(reason) = self.forward(event, now) {
                self.filtered.count(reason);
            }
        }
        if let Some(list) = expect::list_in(event)
            && self.knows_job(list.jid, list.is_announcement, Waiter { body, arrival, id: None }, now)
        {
            self.take_announcement(list.jid, event, now);
            self.expect(list.jid, list.minions.items().filter_map(Value::as_str), now);
        }
    }

    fn forward(&mut self, event: &Event, now: Now) -> Result<(), Filtered> {
        let Event { tag, fields } = event;
        let passed = self.pass_event_through_ring(event).ok_or(Filtered::Looped)?;
        let inner = unprefixed(tag);
        if let Some(reason) = self.reason_to_leave_out(event, inner) {
            return Err(reason);
        }

        let mut added = MapBuilder::new();
        let annotates = self.annotates() || ring::is_probe(tag);
        added.put_some(
            annotation::KEY,
            annotates.then(|| annotation::extend(fields, &self.settings.id, None)),
        );
        let announced = self.announced_minions(event, inner, now);
        added.put_some("minions", announced.as_deref().map(Raw));
        let exposure = Exposure::of(inner, self.settings.relay.forward_runner_data);
        let keep = |key: &[u8]| match key {
            b"_stamp" => false,
            b"_relay" => !annotates,
            _ if key == annotation::PEER_KEY.as_bytes() => false,
            b"minions" if announced.is_some() => false,
            _ => exposure.shows(key),
        };

        let prefixed;
        let (kind, name) = if inner.len() < tag.len() {
            // Prefixing it again would double the copies at each tier.
            (ItemKind::Verbatim, *tag)
        } else if exposure::needs_prefix(tag) {
            prefixed = format!("syndic/{}/{tag}", self.settings.id);
            (ItemKind::Verbatim, prefixed.as_str())
        } else {
            (ItemKind::Event, *tag)
        };
        let interval = announce::heartbeat_interval(event, inner);
        let flags = (if makes_master_raise(fields) { ItemFlags::ALONE } else { ItemFlags::empty() })
            | (if interval.is_some() {
                ItemFlags::TRANSIENT | ItemFlags::PERISHABLE
            } else {
                ItemFlags::empty()
            });
        let item = ItemHeader { kind, flags, stamp: now.wall, jid: "", name }.splice(fields, keep, added);
        let uppers = self.uppers.all().without(passed);
        match interval {
            Some(interval) => self.uppers.push_heartbeat(uppers, item, interval, now.mono),
            None => self.uppers.push_to_each(uppers, item, Track::MAIN, now.mono),
        }
        Ok(())
    }

    fn reason_to_leave_out(&self, event: &Event, inner: &str) -> Option<Filtered> {
        let own = &self.settings.relay;
        let matches = |globs: &[Pattern]| globs.iter().any(|glob| glob.matches(event.tag));
        if ring::is_probe(event.tag) {
            None
        } else if exposure::is_reactor_order(event.tag) {
            Some(Filtered::ReactorOrder)
        } else if expect::is_only_a_list(event, inner) {
            Some(Filtered::MinionList)
        } else if is_state_error(event, inner) {
            Some(Filtered::StateError)
        } else if is_retried_attempt(event) {
            Some(Filtered::RetriedPublish)
        } else if self.settings.mode == Mode::Cluster {
            Some(Filtered::ClusterMode)
        } else if matches(&own.events_exclude)
            || !(own.events_include.is_empty() || matches(&own.events_include))
        {
            Some(Filtered::Excluded)
        } else {
            None
        }
    }
}

/// A tag without the prefixes of the tiers below. A stock syndic adds one at each.
fn unprefixed(mut tag: &str) -> &str {
    while let Some((_, inner)) = split_prefix(tag) {
        tag = inner;
    }
    tag
}

/// One of the two events that a master fires for each failed state of a return. The upper master fires them
/// again when the return reaches it.
fn is_state_error(event: &Event, inner: &str) -> bool {
    let has = |key| event.fields.get(key).is_some();
    let is_named_for_state = || {
        inner.contains('.')
            && !inner.contains('/')
            && ["changes", "__run_num__", "__id__"].into_iter().any(has)
    };
    has("retcode")
        && event.fields.get("result").and_then(Value::as_bool) == Some(false)
        && (matches!(Tag::of(inner), Tag::StateError { .. }) || is_named_for_state())
}

/// The lower master's complaint that the relay used a stale key. The job is published again with the new one,
/// and an upper CLI that saw this would report a failure.
fn is_retried_attempt(event: &Event) -> bool {
    let error_name = || event.fields.get("error")?.get("name")?.as_str();
    matches!(Tag::of(event.tag), Tag::Error { .. })
        && record::kwarg(&event.fields, ORIGIN_KEY).is_some()
        && error_name() == Some("AuthenticationError")
}

/// A master stores the `minions` of any event that has a `jid`, and fails if they are not what it expects.
fn makes_master_raise(fields: &Fields) -> bool {
    let (Some(jid), Some(minions)) = (fields.get("jid"), fields.get("minions")) else { return false };
    let is_text = |value: Value| value.as_str().is_some();
    !(is_text(jid) && minions.kind() == msgpack::Kind::Array && minions.items().all(is_text))
}
