//! A batch of items as the request that an upper master expects.

use foldhash::{HashSet, HashSetExt};

use super::{Item, ItemKind};
use crate::salt::body::Body;
use crate::salt::msgpack::{Fields, Pack, Text, array_header, map_header};
use crate::salt::request::Request;
use crate::salt::trace::PARENT_KEY;

/// At least the bytes that an item adds to a request in which it is not alone.
pub fn weight(item: &Item, relay_id: &str) -> usize {
    let copies = if item.kind() == ItemKind::Event { 2 } else { 1 };
    copies * (item.bytes().len() + relay_id.len() + 32)
}

/// The request for the items that [`Queue::take`](super::Queue::take) gave. With none, it is a probe.
pub fn request(batch: &[&Item], relay_id: &str) -> Request {
    let mut body = Body::with_room_for(batch.iter().map(|item| weight(item, relay_id)));
    let (command, fields) = match batch.first().map(|item| item.kind()) {
        None => return Request::probe(),
        Some(ItemKind::Return | ItemKind::Record) => ("_syndic_return", returns(batch, relay_id, &mut body)),
        Some(ItemKind::List | ItemKind::Event | ItemKind::Verbatim) => {
            ("_minion_event", events(batch, relay_id, &mut body))
        }
        Some(ItemKind::Start) => ("_minion_event", own_fields(batch[0], body.end())),
        Some(ItemKind::Resources) => ("_register_resources", own_fields(batch[0], body.end())),
    };
    let fields = fields + trace_parent(batch, body.end());
    Request { command, fields, body }
}

/// Names the trace of the batch's items, if they have any, and gives how many fields that took.
fn trace_parent(batch: &[&Item], out: &mut Vec<u8>) -> u32 {
    let Some((traced, parent)) = batch.iter().find_map(|item| Some((item, item.trace()?))) else { return 0 };
    PARENT_KEY.pack(out);
    match batch.iter().all(|item| item.shares_trace_with(traced)) {
        true => parent.pack(out),
        false => parent.unsampled().pack(out),
    }
    1
}

/// Returns of one job share an entry, which spares the upper master a look at its disk for each. All fields
/// stay in the items, since an entry's `fun`, `out` or `master_id` would override theirs.
fn returns(batch: &[&Item], relay_id: &str, body: &mut Body) -> u32 {
    let mut minions = HashSet::with_capacity(batch.len());
    let mut groups = Vec::new();
    let mut rest = batch;
    while let Some(first) = rest.first() {
        let jid = first.jid_bytes();
        minions.clear();
        // A second return of one minion would replace its first in the entry's map.
        let shared = rest.iter().take_while(|item| {
            item.kind() == ItemKind::Return && item.jid_bytes() == jid && minions.insert(item.name_bytes())
        });
        let group;
        (group, rest) = rest.split_at(shared.count().max(1));
        groups.push(group);
    }

    "load".pack(body.end());
    array_header(groups.len(), body.end());
    for group in groups {
        let (first, out) = (group[0], body.end());
        map_header(3 + usize::from(first.kind() == ItemKind::Record), out);
        ["id", relay_id, "jid", first.jid(), "return"].iter().for_each(|text| text.pack(out));
        if first.kind() == ItemKind::Record {
            map_header(0, out);
            "load".pack(out);
            body.append(first.bytes(), first.map());
            continue;
        }
        map_header(group.len(), out);
        for item in group {
            Text(item.name_bytes()).pack(body.end());
            body.append(item.bytes(), item.map());
        }
    }
    1
}

/// With a `pretag` the upper master makes the prefixed copies itself, but of every event in the request. So
/// when some must go without one, the copies of the others are written out.
fn events(batch: &[&Item], relay_id: &str, body: &mut Body) -> u32 {
    let pretag = format!("syndic/{relay_id}");
    let doubled = batch.iter().filter(|item| item.kind() != ItemKind::Verbatim).count();
    let uses_pretag = doubled == batch.len();
    "events".pack(body.end());
    array_header(batch.len() + if uses_pretag { 0 } else { doubled }, body.end());
    let mut event = |tag: &str, item: &Item| {
        map_header(2, body.end());
        ["tag", tag, "data"].iter().for_each(|text| text.pack(body.end()));
        body.append(item.bytes(), item.map());
    };
    for item in batch {
        event(item.name(), item);
        if !uses_pretag && item.kind() != ItemKind::Verbatim {
            event(&format!("{pretag}/{}", item.name()), item);
        }
    }
    "pretag".pack(body.end());
    uses_pretag.then_some(pretag).pack(body.end());
    2
}

fn own_fields(item: &Item, out: &mut Vec<u8>) -> u32 {
    let fields = Fields::scan(item.map());
    fields.iter().flat_map(Fields::iter).map(|field| out.extend_from_slice(field.pair)).count() as u32
}
