//! `_relay`, the one key that the relay adds: the relays passed, and the values that cannot cross as they are.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::salt::msgpack::{Fields, Kind, MapBuilder, Pack, Value};

pub const KEY: &str = "_relay";

/// The most relays that an event passes. One that has passed as many is going round in a ring.
pub const MAX_HOPS: usize = 32;

/// A value that would take `_relay` past this is left out, and `truncated` says so.
const MAX_BYTES: usize = 64 << 10;

const LONGEST_ID: usize = 255;

/// Marks an event as one from another member of a master's cluster, which the master then acts on.
pub const PEER_KEY: &str = "__peer_id";

/// Marks an event as one whose bare tag the engine on the next master is to fire.
const COPY_KEY: &str = "copy";

/// Keys of a return that the upper master would choke on, or through which a minion could steer it or its CLI.
const UNSAFE_KEYS: [&str; 5] = ["sig", "resource_id", "error", "minions", PEER_KEY];

/// What this hop did to a return.
pub struct Marks<'a> {
    pub rebuilt: bool,
    pub restored: bool,
    pub repaired: &'a [&'static str],
}

#[inline]
pub fn is_unsafe(key: &[u8]) -> bool {
    UNSAFE_KEYS.iter().any(|name| name.as_bytes() == key)
}

/// The relays that an event has passed, lowest first. A minion may have made them up.
pub fn hops<'a>(fields: &Fields<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
    let hops = fields.get(KEY).and_then(|earlier| earlier.get("hops"));
    hops.into_iter()
        .flat_map(Value::items)
        .filter_map(Value::as_str)
        .filter(|id| id.len() <= LONGEST_ID)
        .take(MAX_HOPS)
}

/// The least `_relay`: its version and the relays passed.
pub fn through(hops: &[&str]) -> MapBuilder {
    let mut map = MapBuilder::with_capacity(96);
    map.put("v", 1).put("hops", hops);
    map
}

/// The `_relay` with which a return leaves. It takes in all of the return's unsafe keys.
pub fn extend_return(fields: &Fields, relay_id: &str, marks: &Marks) -> MapBuilder {
    extend(fields, relay_id, marks, |_| true)
}

/// The `_relay` with which a plain event leaves. Such an event is not stored, and keeps most of its unsafe keys.
pub fn extend_event(fields: &Fields, relay_id: &str, moved: &[&str]) -> MapBuilder {
    let marks = Marks { rebuilt: false, restored: false, repaired: &[] };
    extend(fields, relay_id, &marks, |key| key == PEER_KEY || moved.contains(&key))
}

/// The `_relay` of an event that has been queued, with the mark for an engine.
pub fn with_copy(fields: &Fields, relay_id: &str, copy: MapBuilder) -> MapBuilder {
    let mut map = MapBuilder::new();
    match fields.get(KEY).filter(|_| hops(fields).last() == Some(relay_id)) {
        None => map = through(&[relay_id]),
        Some(own) => {
            for (key, value) in own.entries().filter_map(|(key, value)| Some((key.as_str()?, value))) {
                map.put_some(key, (key != COPY_KEY).then_some(value));
            }
        }
    }
    map.put(COPY_KEY, copy);
    map
}

fn extend(fields: &Fields, relay_id: &str, marks: &Marks, is_moved: impl Fn(&str) -> bool) -> MapBuilder {
    let earlier = fields.get(KEY);
    let carried = |key| earlier.and_then(|earlier| earlier.get(key));
    let map = match earlier {
        None => through(&[relay_id]),
        Some(_) => through(&hops(fields).chain([relay_id]).collect::<Vec<_>>()),
    };
    let mut out = BoundedMap { map, truncated: false };
    let is_text = |value: &Value| value.as_bytes().is_some_and(<[u8]>::is_ascii) || value.as_str().is_some();
    out.keep("stamp", carried("stamp").filter(is_text).or_else(|| fields.get("_stamp").filter(is_text)));

    let own = |key| if is_moved(key) { fields.get(key) } else { None };
    match own("sig") {
        // Returners write JSON, which has no bytes.
        Some(sig) => out.keep("sig", Some(BASE64_STANDARD.encode(sig.as_bytes().unwrap_or(sig.raw())))),
        None => out.keep("sig", carried("sig").filter(is_text)),
    }
    for key in &UNSAFE_KEYS[1..] {
        out.keep(key, own(key).or_else(|| carried(key)));
    }

    let was = |key| carried(key).and_then(Value::as_bool) == Some(true);
    out.map.put_some("rebuilt", (marks.rebuilt || was("rebuilt")).then_some(true));
    out.map.put_some("restored", (marks.restored || was("restored")).then_some(true));
    let repaired = carried("repaired").into_iter().flat_map(Value::items).filter_map(Value::as_str);
    let repaired: Vec<_> = repaired.take(MAX_HOPS).chain(marks.repaired.iter().copied()).collect();
    out.keep("repaired", Some(repaired).filter(|fields| !fields.is_empty()));

    if let Some(earlier) = earlier {
        out.keep_unknown(earlier);
    }
    out.map.put_some("truncated", (out.truncated || was("truncated")).then_some(true));
    out.map
}

/// A `_relay` that is being written, and whether something had to be left out of it.
struct BoundedMap {
    map: MapBuilder,
    truncated: bool,
}

impl BoundedMap {
    #[inline]
    fn keep(&mut self, key: &str, value: Option<impl Pack>) {
        let Some(value) = value else { return };
        self.truncated |= !self.map.put_within(key, value, MAX_BYTES);
    }

    /// Keeps what a later release below may have added.
    fn keep_unknown(&mut self, earlier: Value) {
        self.truncated |= earlier.kind() != Kind::Map;
        for (key, value) in earlier.entries() {
            match key.as_str() {
                Some(
                    "v" | "hops" | "stamp" | "rebuilt" | "restored" | "repaired" | "truncated" | COPY_KEY,
                ) => {}
                Some(key) if UNSAFE_KEYS.contains(&key) => {}
                Some(key) => self.keep(key, Some(value)),
                None => self.truncated = true,
            }
        }
    }
}
