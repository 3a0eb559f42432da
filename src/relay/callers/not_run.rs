//! The minions that a job was meant for and did not reach, and the failures that are sent in their names.

use super::context::CallersContext;
use super::lists::MinionLists;
use super::signals::Signals;
use super::wait::Wait;
use super::waits::Waits;
use crate::lower::targeted::Targeted;
use crate::queue::{Item, ItemFlags, ItemHeader, ItemKind};
use crate::relay::action::UnpublishedJob;
use crate::relay::annotation;
use crate::relay::counts::Reason;
use crate::relay::ids::UpperSet;
use crate::relay::jobs::{JobFate, load};
use crate::relay::site::RelaysBelow;
use crate::salt::msgpack::{Fields, MapBuilder, Pack, Raw, Value, map_header};
use crate::salt::target::{Match, MinionData};
use crate::salt::time::Now;
use crate::salt::trace::{PARENT_KEY, TraceParent};

/// Tells the caller of a job that was not published whom it was meant for. Says whether that may be anybody here.
pub fn tell_caller(
    unpublished: &UnpublishedJob,
    targeted: Targeted,
    lists: &mut MinionLists,
    waits: &mut Waits,
    relay_id: &str,
    cx: &mut CallersContext,
) -> bool {
    let targeted = concerned(unpublished, targeted, &cx.site.relays_below);
    let concerns_site = targeted.may_be_more || !targeted.minions.is_empty();
    name_minions(unpublished, targeted, lists, waits, relay_id, cx);
    concerns_site
}

fn name_minions(
    unpublished: &UnpublishedJob,
    Targeted { mut minions, may_be_more }: Targeted,
    lists: &mut MinionLists,
    waits: &mut Waits,
    relay_id: &str,
    cx: &mut CallersContext,
) {
    let UnpublishedJob { upper, jid, .. } = unpublished;
    let Some(job) = cx.jobs.get(jid.as_str()) else { return };
    if unpublished.end.is_none() && job.is_accounted_for {
        return;
    }
    let is_batch = job.publications > 1;
    // A minion that has another master may have had the job from there, unless that one refuses it as well.
    let surely_not_run = unpublished.end.as_ref().filter(|(fate, _)| match fate {
        JobFate::Refused | JobFate::Forbidden => true,
        JobFate::Unconfirmed => false,
        _ => !waits.has_shared_minions() && !cx.site.has_partner(),
    });
    match surely_not_run {
        Some(_) if may_be_more => minions.push(relay_id.into()),
        None if may_be_more => waits.with(job, cx.site, cx.outbox, cx.now, Wait::hold),
        _ => {}
    }
    let names = minions.iter().map(String::as_str);
    lists.expect(jid.as_str(), names, cx.site, cx.jobs, cx.outbox, cx.now);
    let Some((fate, why)) = surely_not_run else {
        // A minion that is called missing fails in a batch though it may still be running, and is shown twice by a
        // master that knows it.
        let is_awaited_anyway = cx.site.has_partner() && cx.site.is_known_to(*upper);
        if !minions.is_empty() && !is_batch && !is_awaited_anyway {
            Signals { outbox: cx.outbox, upper: *upper, jid, relay_id, now: cx.now }.fail_if_silent(&minions);
        }
        if !may_be_more {
            waits.account_for(jid, cx);
        }
        return;
    };
    let Some(mut job) = cx.jobs.get_mut(jid.as_str()) else { return };
    job.is_accounted_for = true;
    for minion in &minions {
        if !job.expected.answer(minion)
            && let Some(failure) = failure(unpublished, minion, (*fate, why), relay_id, cx.now)
        {
            (job.answered, job.failed) = (job.answered + 1, job.failed + 1);
            waits.on_return(&job, minion, cx.site, cx.outbox, cx.now);
            cx.outbox.push_return(UpperSet::only(*upper), &mut job, failure, cx.now);
        }
    }
}

/// Adds the minions further down to those of the lower master, and leaves out what the job's user may not learn.
fn concerned(job: &UnpublishedJob, mut targeted: Targeted, relays: &RelaysBelow) -> Targeted {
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
fn failure(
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
        .put(annotation::KEY, marks)
        .put_some(PARENT_KEY, TraceParent::of(&load));
    let (kind, flags) = (ItemKind::Return, ItemFlags::BOUND | ItemFlags::NOT_RUN);
    Some(
        ItemHeader { kind, flags, stamp: now.wall, jid: job.jid.as_str(), name: minion }.item(&data.finish()),
    )
}
