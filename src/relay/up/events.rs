//! The way of every event that is not a return.

use glob::Pattern;

use super::context::UpContext;
use super::exposure::{self, Exposure};
use super::left_out::Filtered;
use crate::config::{Mode, Settings};
use crate::queue::{ItemFlags, ItemHeader, ItemKind, Track};
use crate::relay::callers::list_events;
use crate::relay::enrolment::is_site_state;
use crate::relay::ids::UpperSet;
use crate::relay::jobs::load;
use crate::relay::reports::heartbeat_interval;
use crate::relay::{annotation, loops};
use crate::salt::event::{Event, Tag, split_prefix};
use crate::salt::msgpack::{self, Fields, MapBuilder, Raw, Value};
use crate::salt::publish::ORIGIN_KEY;
use crate::salt::time::parse_stamp;

/// Queues the event for each upper master that has not had it, or says why it stays below.
pub fn forward(event: &Event, settings: &Settings, cx: &mut UpContext) -> Result<(), Filtered> {
    let Event { tag, fields } = event;
    let mut uppers = cx.rings.pass_event(event, cx.outbox).ok_or(Filtered::Looped)?.and(cx.outbox.listed());
    // An engine above fires these by itself.
    if is_site_state(tag) {
        uppers = uppers.without(cx.site.uppers_with_engine());
        if uppers == UpperSet::NONE {
            return Err(Filtered::Inventory);
        }
    }
    let inner = unprefixed(tag);
    if let Some(reason) = reason_to_leave_out(event, inner, settings) {
        return Err(reason);
    }

    // The job's caller reads these events too. An `error` in one ends the `salt` command at once, with exit code 0,
    // and `missing` fails minions that other masters have.
    let is_from_above = |jid| cx.jobs.history.origin(jid).is_some();
    let (moves_error, empties_missing) = match Tag::of(inner) {
        Tag::Error { jid } => (is_from_above(jid), false),
        Tag::New { jid } => {
            (false, fields.get("missing").is_some_and(Value::is_truthy) && is_from_above(jid))
        }
        _ => (false, false),
    };
    let mut added = MapBuilder::new();
    let interval = heartbeat_interval(event, inner);
    let annotates = cx.outbox.annotates() || loops::is_probe(tag) || moves_error || interval.is_some();
    let moved: &[_] = if moves_error { &["error"] } else { &[] };
    added.put_some(annotation::KEY, annotates.then(|| annotation::extend_event(fields, &settings.id, moved)));
    added.put_some("missing", empties_missing.then(Vec::<&str>::new));
    let minions = cx.callers.lists.rewrite_announcement(event, inner, cx.site, cx.jobs, cx.now);
    added.put_some("minions", minions.as_deref().map(Raw));
    let exposure = Exposure::of(inner, settings.relay.forward_runner_data);
    let keep = |key: &[u8]| match key {
        b"_stamp" => false,
        b"_relay" => !annotates,
        _ if key == annotation::PEER_KEY.as_bytes() => false,
        b"error" if moves_error => false,
        b"missing" if empties_missing => false,
        b"minions" if minions.is_some() => false,
        _ => exposure.shows(key),
    };

    let prefixed;
    let (kind, name) = if inner.len() < tag.len() {
        // Prefixing it again would double the copies at each tier.
        (ItemKind::Verbatim, *tag)
    } else if exposure::needs_prefix(tag) {
        prefixed = format!("syndic/{}/{tag}", settings.id);
        (ItemKind::Verbatim, prefixed.as_str())
    } else {
        (ItemKind::Event, *tag)
    };
    let mut flags = ItemFlags::empty();
    flags.set(ItemFlags::ALONE, makes_master_raise(fields));
    flags.set(ItemFlags::TRANSIENT | ItemFlags::PERISHABLE, interval.is_some());
    let stamp = fields.get("_stamp").and_then(|stamp| parse_stamp(stamp.as_bytes()?)).unwrap_or(cx.now.wall);
    let item = ItemHeader { kind, flags, stamp, jid: "", name }.splice(fields, keep, added);
    // A probe must pass each relay, for each to find its own rings.
    if !loops::is_probe(tag) {
        uppers = cx.cluster.share(uppers, &item, fields, cx.outbox, cx.now.mono);
    }
    match interval {
        Some(interval) => cx.outbox.push_heartbeat(uppers, item, interval, cx.now),
        None => cx.outbox.push(uppers, item, Track::MAIN, cx.now),
    }
    Ok(())
}

fn reason_to_leave_out(event: &Event, inner: &str, settings: &Settings) -> Option<Filtered> {
    let own = &settings.relay;
    let matches = |globs: &[Pattern]| globs.iter().any(|glob| glob.matches(event.tag));
    if loops::is_probe(event.tag) {
        None
    } else if exposure::is_reactor_order(event.tag) {
        Some(Filtered::ReactorOrder)
    } else if list_events::is_only_a_list(event, inner) {
        Some(Filtered::MinionList)
    } else if is_state_error(event, inner) {
        Some(Filtered::StateError)
    } else if is_retried_attempt(event) {
        Some(Filtered::RetriedPublish)
    } else if settings.mode == Mode::Cluster {
        Some(Filtered::ClusterMode)
    } else if matches(&own.events_exclude) || !(own.events_include.is_empty() || matches(&own.events_include))
    {
        Some(Filtered::Excluded)
    } else {
        None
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
        && load::kwarg(&event.fields, ORIGIN_KEY).is_some()
        && error_name() == Some("AuthenticationError")
}

/// A master stores the `minions` of any event that has a `jid`, and fails if they are not what it expects.
fn makes_master_raise(fields: &Fields) -> bool {
    let (Some(jid), Some(minions)) = (fields.get("jid"), fields.get("minions")) else { return false };
    let is_text = |value: Value| value.as_str().is_some();
    !(is_text(jid) && minions.kind() == msgpack::Kind::Array && minions.items().all(is_text))
}
