//! The items that give an upper master a record of a job that it did not publish.

use crate::queue::{Item, ItemFlags, ItemHeader, ItemKind};
use crate::relay::ids::UpperId;
use crate::relay::jobs::{Job, JobOrigin, RecordSearch};
use crate::salt::msgpack::{Fields, MapBuilder};
use crate::salt::time::Now;

/// The header of an item that the later returns of its job wait for.
pub fn gate(kind: ItemKind, job: &Job, now: Now) -> ItemHeader<'_> {
    ItemHeader {
        kind,
        flags: ItemFlags::GATE,
        stamp: now.wall,
        jid: job.jid.as_str(),
        name: job.jid.as_str(),
    }
}

/// The record to send with a return that `upper` has failed on. A job that it may have published gets none, since
/// that would replace its own.
pub fn record_for(upper: UpperId, ret: &Item, job: &Job, now: Now) -> Option<Item> {
    let header = gate(ItemKind::Record, job, now);
    match &job.record {
        _ if job.origin == JobOrigin::Upper(upper) || !job.is_stored() => None,
        Some(record) => Some(header.item(record)),
        None if job.search == RecordSearch::Unpublished => {
            let fields = Fields::scan(ret.map()).ok()?;
            let mut record = MapBuilder::new();
            record.put("jid", &job.jid).put("tgt", ret.name()).put("tgt_type", "glob");
            record.put_some("fun", fields.get("fun")).put_some("arg", fields.get("fun_args"));
            Some(header.item(&record.finish()))
        }
        None => None,
    }
}

/// A master that has no record of a job stores its first return as one, and fails on every later return
/// unless that had a target. These are the keys that it adds to a scheduled job's return itself.
pub fn standing_in_for_record(item: &Item) -> Item {
    let Ok(fields) = Fields::scan(item.map()) else { return item.clone() };
    let mut added = MapBuilder::new();
    let needs_target = !fields.get("tgt").is_some_and(|target| target.is_truthy());
    if needs_target {
        added.put("tgt", item.name()).put("tgt_type", "glob");
        if fields.get("arg").is_none() {
            added.put_some("arg", fields.get("fun_args"));
        }
    }
    let header = ItemHeader { flags: item.flags() | ItemFlags::GATE, ..item.header() };
    header.splice(&fields, |key| !(needs_target && matches!(key, b"tgt" | b"tgt_type")), added)
}
