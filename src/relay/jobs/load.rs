//! Job loads: which can be trusted, where they came from, and the part of one that may go up.

use super::job::{Job, JobOrigin, RecordSearch};
use crate::config::UpperMaster;
use crate::lower::job_cache::is_own_publication;
use crate::relay::ids::{UpperId, UpperSet};
use crate::salt::msgpack::{Fields, MapBuilder, Value};
use crate::salt::publish::ORIGIN_KEY;
use crate::salt::trace::TraceParent;

/// All of a load that may leave the lower master. The rest can hold a password, a token or the master's key.
const PUBLIC_KEYS: [&str; 8] = ["jid", "fun", "arg", "tgt", "tgt_type", "user", "ret", "metadata"];

const LONGEST_NAME: usize = 200;

pub fn is_public(key: &[u8]) -> bool {
    PUBLIC_KEYS.iter().any(|public| public.as_bytes() == key)
}

/// The public part of a load, packed.
pub fn public_part(load: &Fields) -> Box<[u8]> {
    let mut record = MapBuilder::new();
    for key in PUBLIC_KEYS {
        let value = match load.get(key) {
            // A stored load has its metadata among the `kwargs`.
            None if key == "metadata" => kwarg(load, key),
            value => value,
        };
        record.put_some(key, value);
    }
    record.finish().into()
}

/// Fills a job in from the load that the lower master stored or announced, if that is a publisher's.
pub fn apply(load: &Fields, is_announced: bool, uppers: &[UpperMaster], job: &mut Job) {
    // For a job that it did not publish, a master stores the first return as the load, and a minion wrote that.
    let is_published = load.get("return").is_none() && load.get("tgt").is_some_and(Value::is_truthy);
    if !is_published {
        return;
    }
    (job.fun, job.search) = (function_name(load), RecordSearch::Found);
    job.origin = match kwarg(load, ORIGIN_KEY) {
        Some(name) => match uppers.iter().position(|upper| name.as_str() == Some(&upper.name)) {
            Some(upper) => JobOrigin::Upper(UpperId::new(upper)),
            None => return,
        },
        // Only a syndic puts `user` there. The job's record above must not be overwritten.
        None if kwarg(load, "user").is_some() => return,
        None if is_announced || is_own_publication(load.as_value()) => JobOrigin::Below,
        None => JobOrigin::Relayed,
    };
    if matches!(job.origin, JobOrigin::Upper(_)) {
        job.trace = TraceParent::of(load).map(Box::new);
    }
    job.record = Some(public_part(load));
    // So far a return may have stood in for the record, so each upper master is to get the real one.
    job.recorded = UpperSet::NONE;
}

/// The `arg` of a record.
pub fn arguments(record: &[u8]) -> Option<Value<'_>> {
    Value::parse(record).ok()?.get("arg")
}

/// The `fun` of a load or a return, for people.
pub fn function_name(fields: &Fields) -> String {
    let Some(fun) = fields.get("fun") else { return String::new() };
    let names: Vec<_> =
        fun.as_str().into_iter().chain(fun.items().filter_map(Value::as_str)).take(20).collect();
    names.join(",").chars().take(LONGEST_NAME).collect()
}

pub fn kwarg<'a>(load: &Fields<'a>, key: &str) -> Option<Value<'a>> {
    load.get("kwargs")?.get(key)
}

/// Whether a job or a return says that it began on the master with this `master_id`.
pub fn bears_master_id(fields: &Fields, master_id: Option<&str>) -> bool {
    master_id.is_some() && fields.text("master_id") == master_id
}
