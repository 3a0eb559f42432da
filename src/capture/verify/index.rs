//! The returns of two captures, reduced to what comparing them needs.

use std::time::UNIX_EPOCH;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use indexmap::IndexSet;

use super::digest::Digest;
use crate::capture::json::{Form, python_text};
use crate::capture::{CaptureError, SavedEvent};
use crate::contract::{self, Cause};
use crate::salt::event::Tag;
use crate::salt::msgpack::{Fields, Value};
use crate::salt::time::parse_stamp;
use crate::salt::trace::PARENT_KEY;

/// Keys that cross a relay inside `_relay`.
const MOVED_KEYS: [&str; 5] = ["sig", "resource_id", "error", "minions", "__peer_id"];

const NO_STAMP: i64 = i64::MIN;

/// Where a name or a profile stands in its table.
type Id = u32;

/// One return. A capture may hold millions.
pub(super) struct IndexedReturn {
    /// The jid and the minion.
    pub key: (Id, Id),
    /// The digest of `return`.
    pub result: Option<Digest>,
    pub line: u64,
    stamp: i64,
    profile: Id,
}

impl IndexedReturn {
    /// The `_stamp`, in microseconds.
    pub fn stamp(&self) -> Option<i64> {
        (self.stamp != NO_STAMP).then_some(self.stamp)
    }
}

/// What has been done to a return, by a relay's own account or, for trimming, by a master.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Treatment {
    pub rebuilt: bool,
    pub restored: bool,
    pub repaired: bool,
    pub trimmed: bool,
}

/// A return's other fields, sorted by name.
#[derive(PartialEq, Eq, Hash)]
struct Profile {
    fields: Box<[(Id, Digest)]>,
    marks: Treatment,
}

impl Profile {
    fn get(&self, name: Id) -> Option<Digest> {
        self.fields.binary_search_by_key(&name, |field| field.0).ok().map(|at| self.fields[at].1)
    }
}

/// The names and shapes that returns have in common, kept once so that each return takes few bytes.
pub(super) struct Index {
    form: Form,
    names: IndexSet<Box<str>>,
    profiles: IndexSet<Profile>,
}

impl Index {
    pub fn new(form: Form) -> Self {
        Self { form, names: IndexSet::new(), profiles: IndexSet::new() }
    }

    /// The returns among `records`, sorted by key, then by result, then by line.
    pub fn read(
        &mut self,
        records: impl Iterator<Item = Result<SavedEvent, CaptureError>>,
    ) -> Result<Vec<IndexedReturn>, CaptureError> {
        let mut entries = Vec::new();
        for record in records {
            let record = record?;
            if let Tag::Return { jid, minion } = Tag::of(&record.tag) {
                entries.push(self.entry(jid, minion, &record.fields(), record.line));
            }
        }
        entries.sort_unstable_by_key(|entry| (entry.key, entry.result, entry.line));
        Ok(entries)
    }

    pub fn names(&self, entry: &IndexedReturn) -> (&str, &str) {
        (self.name(entry.key.0), self.name(entry.key.1))
    }

    pub fn marks(&self, entry: &IndexedReturn) -> Treatment {
        self.profiles[entry.profile as usize].marks
    }

    /// Each field that differs, with its digest below and above.
    pub fn differences(
        &self,
        lower: &IndexedReturn,
        upper: &IndexedReturn,
    ) -> impl Iterator<Item = (&str, Option<Digest>, Option<Digest>)> {
        let (below, above) = (&self.profiles[lower.profile as usize], &self.profiles[upper.profile as usize]);
        let added = above.fields.iter().filter(|field| below.get(field.0).is_none());
        let others = below
            .fields
            .iter()
            .chain(added)
            .map(|&(name, _)| (self.name(name), below.get(name), above.get(name)));
        [("return", lower.result, upper.result)].into_iter().chain(others).filter(|(_, a, b)| a != b)
    }

    fn entry(&mut self, jid: &str, minion: &str, fields: &Fields, line: u64) -> IndexedReturn {
        let noted = |key| fields.get("_relay").and_then(|relay| relay.get(key));
        let mut digests = Vec::new();
        for (key, value) in fields.as_value().entries() {
            let name = key.as_str().map_or_else(|| odd_key(key).into(), std::borrow::Cow::from);
            let digest = match (&*name, value.as_str()) {
                ("return" | "_relay", _) => continue,
                // Each master writes its own.
                ("_stamp" | PARENT_KEY, _) => continue,
                // These differ for every return, which would give each a profile of its own.
                ("id", Some(id)) if id == minion => Digest::of_bytes("as in the tag"),
                ("jid", Some(id)) if id == jid => Digest::of_bytes("as in the tag"),
                _ => Digest::of(value, self.form),
            };
            digests.push((intern(&mut self.names, &name), digest));
        }
        for key in MOVED_KEYS.into_iter().filter(|key| fields.get(key).is_none()) {
            if let Some(value) = noted(key) {
                let sig = if key == "sig" {
                    value.as_bytes().and_then(|text| BASE64.decode(text).ok())
                } else {
                    None
                };
                let digest = sig.map_or_else(|| Digest::of(value, self.form), Digest::of_bytes);
                digests.push((intern(&mut self.names, key), digest));
            }
        }
        digests.sort_unstable();

        let is_noted = |key| noted(key).is_some_and(Value::is_truthy);
        let marks = Treatment {
            rebuilt: is_noted("rebuilt"),
            restored: is_noted("restored"),
            repaired: is_noted("repaired"),
            trimmed: contract::check(jid, minion, fields).iter().any(|found| found.cause == Cause::Trimmed),
        };
        let stamp = fields
            .get("_stamp")
            .and_then(|stamp| parse_stamp(stamp.as_bytes()?))
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        IndexedReturn {
            key: (intern(&mut self.names, jid), intern(&mut self.names, minion)),
            result: fields.get("return").map(|result| Digest::of(result, self.form)),
            line,
            stamp: stamp.and_then(|since| since.as_micros().try_into().ok()).unwrap_or(NO_STAMP),
            profile: self.profiles.insert_full(Profile { fields: digests.into(), marks }).0 as Id,
        }
    }

    fn name(&self, id: Id) -> &str {
        &self.names[id as usize]
    }
}

fn intern(names: &mut IndexSet<Box<str>>, name: &str) -> Id {
    names.get_index_of(name).unwrap_or_else(|| names.insert_full(name.into()).0) as Id
}

/// A name for a key that is not text.
fn odd_key(key: Value) -> String {
    python_text(key).unwrap_or_else(|| format!("0x{}", hex::encode(key.raw())))
}
