//! Values that a master replaced to fit an event into `max_event_size`: finding them and putting them back.
//!
//! Salt trims the values of maps, at any depth of maps, and never looks inside a list.

use std::collections::HashMap;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::{Cause, Violation};
use crate::salt::msgpack::{Fields, Kind, Value, map_header};

const MARKER: &str = "VALUE_TRIMMED";

/// Each level of maps passes over its bytes once more, so the search stops at this depth.
const MAX_DEPTH: usize = 64;

static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(MARKER));

pub(super) fn is_marker(value: Value) -> bool {
    value.as_bytes() == Some(MARKER.as_bytes()) && value.kind() == Kind::Str
}

/// Adds a violation for each top-level field that is or holds a trimmed value.
pub(super) fn find(fields: &Fields, found: &mut Vec<Violation>) {
    if FINDER.find(fields.raw()).is_none() {
        return;
    }
    for trimmed in fields.iter().filter(|field| is_trimmed(field.value, MAX_DEPTH)) {
        let known = Violation::FIELDS.into_iter().find(|field| field.as_bytes() == trimmed.name);
        let violation = Violation { field: known.unwrap_or("other"), cause: Cause::Trimmed };
        if !found.contains(&violation) {
            found.push(violation);
        }
    }
}

fn is_trimmed(value: Value, depth: usize) -> bool {
    is_marker(value)
        || may_hold_marker(value, depth) && value.entries().any(|(_, v)| is_trimmed(v, depth - 1))
}

fn may_hold_marker(value: Value, depth: usize) -> bool {
    depth > 0 && value.kind() == Kind::Map && FINDER.find(value.raw()).is_some()
}

/// The event's map with its trimmed values put back, or `None` if none could be.
///
/// `cached` is the job cache's `return.p`, and `job_args` the `arg` of the job as published. Only the trimmed
/// values are taken from them, because the cached copy of a failed state run has keys that its minion never sent.
pub fn restore(fields: &Fields, cached: &[u8], job_args: Option<Value>) -> Option<Vec<u8>> {
    let cached = Value::parse(cached).ok();
    let mut whole = Vec::new();
    let mut restored = false;
    map_header(fields.as_value().len(), &mut whole);
    for (key, value) in fields.as_value().entries() {
        let source = match key.as_str() {
            Some("fun_args" | "arg") => job_args,
            Some(key @ ("return" | "retcode" | "success")) => cached.and_then(|cached| cached.get(key)),
            _ => None,
        };
        whole.extend_from_slice(key.raw());
        restored |= merge(value, source, MAX_DEPTH, &mut whole);
    }
    restored.then_some(whole)
}

/// Writes `value` with each trimmed part taken from the same place in `source`; says whether there was one.
fn merge(value: Value, source: Option<Value>, depth: usize, out: &mut Vec<u8>) -> bool {
    match source {
        Some(source) if is_marker(value) => {
            out.extend_from_slice(source.raw());
            // A minion trims by its own `max_event_size`, and then no master ever had the value.
            !is_marker(source)
        }
        Some(source) if may_hold_marker(value, depth) => {
            let sources: HashMap<_, _> = source.entries().map(|(key, value)| (key.raw(), value)).collect();
            map_header(value.len(), out);
            value.entries().fold(false, |restored, (key, member)| {
                out.extend_from_slice(key.raw());
                merge(member, sources.get(key.raw()).copied(), depth - 1, out) | restored
            })
        }
        _ => {
            out.extend_from_slice(value.raw());
            false
        }
    }
}
