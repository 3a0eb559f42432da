//! The minions that a job was meant for and did not reach, and the failures that are sent in their names.

use crate::lower::inventory::Targeted;
use crate::queue::{Item, ItemFlags, ItemHeader, ItemKind};
use crate::relay::action::UnpublishedJob;
use crate::relay::annotation;
use crate::relay::counts::Reason;
use crate::relay::jobs::{JobFate, load};
use crate::relay::site::RelaysBelow;
use crate::salt::msgpack::{Fields, MapBuilder, Pack, Raw, Value, map_header};
use crate::salt::target::{Match, MinionData};
use crate::salt::time::Now;

/// Adds the minions further down to those of the lower master, and leaves out what the job's user may not learn.
pub fn concerned(job: &UnpublishedJob, mut targeted: Targeted, relays: &RelaysBelow) -> Targeted {
    targeted.minions.retain(|id| relays.only_a_relay(id).is_none());
    for id in relays.their_minions() {
        match job.target.matches(id, MinionData::default()) {
            Match::Yes => targeted.minions.push(id.into()),
            Match::Maybe => targeted.may_be_more = true,
            Match::No => {}
        }
    }
    if job.is_limited {
        targeted.may_be_more |= targeted.minions.extract_if(.., |id| !job.target.names(id)).count() > 0;
    }
    targeted
}

/// The return that a minion would send for a job that it could not run.
pub fn failure(
    job: &UnpublishedJob,
    minion: &str,
    (fate, why): (JobFate, &str),
    relay_id: &str,
    now: Now,
) -> Option<Item> {
    let load = Fields::scan(&job.load).ok()?;
    let text = match minion == relay_id {
        true => format!("The job did not run on the minions behind {relay_id}: {why}"),
        false => format!("The job did not run. {relay_id} could not publish it: {why}"),
    };
    // A job of several functions has a result for each.
    let functions: Vec<_> = load.get("fun")?.items().filter_map(Value::as_str).collect();
    let for_each = |value: Vec<u8>| {
        if functions.is_empty() {
            return value;
        }
        let mut map = Vec::new();
        map_header(functions.len(), &mut map);
        functions.iter().for_each(|fun| map.extend([fun.packed(), value.clone()].concat()));
        map
    };
    let mut marks = annotation::through(&[relay_id]);
    marks.put("not_run", fate.name());
    let mut data = MapBuilder::new();
    data.put("id", minion).put("jid", &job.jid).put("fun", load.get("fun")).put("fun_args", load.get("arg"));
    data.put("return", Raw(&for_each(text.packed())))
        .put("retcode", Raw(&for_each(1.packed())))
        .put("success", Raw(&for_each(false.packed())))
        .put_some("out", functions.is_empty().then_some("no_return"))
        .put_some("user", load.get("user"))
        .put_some("metadata", load::kwarg(&load, "metadata"))
        .put(annotation::KEY, marks);
    let (kind, flags) = (ItemKind::Return, ItemFlags::BOUND | ItemFlags::NOT_RUN);
    Some(
        ItemHeader { kind, flags, stamp: now.wall, jid: job.jid.as_str(), name: minion }.item(&data.finish()),
    )
}
