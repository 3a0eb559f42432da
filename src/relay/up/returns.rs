//! The last step of a return: picks its upper masters, applies `on_violation`, and queues it.

use std::rc::Rc;

use super::context::UpContext;
use super::job_event::{Restoration, Return, Source};
use super::left_out::{Filtered, LeftOut, Skipped};
use super::violations::Violations;
use crate::config::{Mode, OnViolation, Settings};
use crate::contract;
use crate::queue::{Item, ItemFlags, ItemHeader, ItemKind};
use crate::relay::action::{RecoveryUpdate, ReturnStep};
use crate::relay::annotation::{self, Marks};
use crate::relay::ids::UpperSet;
use crate::relay::jobs::{Job, JobOrigin, load};
use crate::relay::outbox::Outbox;
use crate::salt::event::Event;
use crate::salt::msgpack::{self, Fields, MapBuilder, Raw, Value};
use crate::salt::trace::TraceParent;

/// Makes items of the returns whose jobs are known, and counts those that it had to mend.
pub struct ReturnForwarder {
    /// Returns in which `repair` filled a field.
    pub repaired: u64,
    /// Trimmed returns that were made whole.
    pub restored: u64,
    settings: Rc<Settings>,
}

impl ReturnForwarder {
    pub fn new(settings: Rc<Settings>) -> Self {
        Self { repaired: 0, restored: 0, settings }
    }

    /// The return's job must be in the table.
    pub fn forward(
        &mut self,
        ret: Return,
        left_out: &mut LeftOut,
        violations: &mut Violations,
        cx: &mut UpContext,
    ) {
        self.restored += u64::from(ret.facts.restoration == Restoration::Restored);
        let Some(allowed) = cx.rings.pass_return(ret.fields, cx.outbox) else {
            // Recovery is not told: this is a copy, and the return itself may still be owed to another master.
            return left_out.filtered.trace(Filtered::Looped, format_args!("Left out a copy of {ret}"));
        };
        if self.settings.mode == Mode::Cluster
            && load::bears_master_id(ret.fields, self.settings.master_id.as_deref())
        {
            return withhold(ret, Filtered::ClusterMode, left_out, cx.outbox);
        }
        cx.site.relays_below.note_minion(ret.minion);

        let limit = cx.jobs.most_bytes_of_minions();
        let mut job = cx.jobs.get_mut(ret.jid).expect("the resolver has put the job in the table");
        let job = &mut *job;
        if job.origin == JobOrigin::Unknown {
            if job.fun.is_empty() {
                job.fun = load::function_name(ret.fields);
            }
            cx.callers.lists.expect_unannounced(job, ret.minion, limit, cx.now);
        }
        if !job.expected.answer(ret.minion) {
            job.answered += 1;
            job.failed += u64::from(has_failed(ret.fields));
        }
        cx.callers.waits.on_return(job, ret.minion, cx.site, cx.outbox, cx.now);

        let named = cx.outbox.named_by(ret.fields);
        let is_bound = cx.outbox.owner(job).is_some() || named.is_some();
        let mut uppers = cx.outbox.route(job, named).and(allowed);
        if uppers == UpperSet::NONE {
            return withhold(ret, Filtered::Looped, left_out, cx.outbox);
        }
        // A return that any one master may have goes to its job's home, whichever master it was rebuilt for.
        if let Source::JobCache { only_upper: Some(upper) } = ret.facts.source
            && (is_bound || !cx.outbox.has_choice())
        {
            if !uppers.has(upper) {
                let name = cx.outbox.name(upper);
                return left_out
                    .filtered
                    .trace(Filtered::OtherMaster, format_args!("Did not send {ret} to {name}"));
            }
            uppers = UpperSet::only(upper);
        }

        let is_breach = ret.facts.violations.iter().any(|violation| !violation.cause.is_warning());
        let is_judged = is_breach && ret.facts.source != Source::Operator;
        let filled = match self.settings.relay.on_violation {
            OnViolation::Quarantine if is_judged => {
                quarantine(ret, left_out, cx.outbox);
                return violations.report(ret, "quarantined", uppers, cx.outbox, cx.now);
            }
            OnViolation::Repair if is_judged => contract::repair(
                ret.fields,
                &ret.facts.violations,
                job.record.as_deref().and_then(load::arguments),
            ),
            _ => Vec::new(),
        };
        let relay_id = cx.outbox.annotates().then_some(self.settings.id.as_str());
        let item = item(ret, job, is_bound, &filled, relay_id);
        if ret.facts.source == Source::Bus {
            uppers = cx.cluster.share(uppers, &item, ret.fields, cx.outbox, cx.now.mono);
        }
        cx.outbox.push_return(uppers, job, item, ret.facts.received);
        self.repaired += u64::from(!filled.is_empty());
        violations.report(
            ret,
            if filled.is_empty() { "forwarded" } else { "repaired" },
            uppers,
            cx.outbox,
            cx.now,
        );
    }
}

/// Keeps a return below on purpose, so that catch-up must not send it either.
fn withhold(ret: Return, reason: Filtered, left_out: &mut LeftOut, outbox: &mut Outbox) {
    left_out.filtered.trace(reason, format_args!("Left out {ret}"));
    outbox.ask(RecoveryUpdate::Return(ret.facts.id, ReturnStep::Withheld));
}

fn quarantine(ret: Return, left_out: &mut LeftOut, outbox: &mut Outbox) {
    let body = Event::body(&format!("salt/job/{}/ret/{}", ret.jid, ret.minion), ret.fields.raw());
    outbox.ask(RecoveryUpdate::Quarantine { body, violations: ret.facts.violations.clone() });
    left_out.skipped.trace(Skipped::Quarantined, format_args!("Held back {ret}"));
    outbox.ask(RecoveryUpdate::Return(ret.facts.id, ReturnStep::Withheld));
}

/// `filled` are the repaired fields with their packed values. `relay_id` is given if the item gets a `_relay`.
fn item(
    ret: Return,
    job: &Job,
    is_bound: bool,
    filled: &[(&'static str, Vec<u8>)],
    relay_id: Option<&str>,
) -> Item {
    let rebuilt = matches!(ret.facts.source, Source::JobCache { .. });
    let mut flags = ItemFlags::empty();
    flags.set(ItemFlags::REBUILT, rebuilt);
    flags.set(ItemFlags::UNRECORDED, job.origin == JobOrigin::Unknown);
    flags.set(ItemFlags::BOUND, is_bound);
    flags.set(ItemFlags::ALONE, makes_master_raise(ret.fields));

    let mut added = MapBuilder::with_capacity(128);
    for (field, value) in filled {
        added.put(field, Raw(value));
    }
    if ret.fields.get("fun").is_none() {
        // Without one the upper master searches the `return` value for it, and raises on most types.
        added.put("fun", if job.fun.is_empty() { "unknown" } else { &job.fun });
    }
    let repaired: Vec<_> = filled.iter().map(|(field, _)| *field).collect();
    let marks =
        Marks { rebuilt, restored: ret.facts.restoration == Restoration::Restored, repaired: &repaired };
    added.put_some(annotation::KEY, relay_id.map(|id| annotation::extend_return(ret.fields, id, &marks)));
    let keep = |key: &[u8]| match key {
        b"_stamp" => false,
        b"_relay" => relay_id.is_none(),
        _ => !annotation::is_unsafe(key) && !repaired.iter().any(|field| field.as_bytes() == key),
    };
    let header =
        ItemHeader { kind: ItemKind::Return, flags, stamp: ret.facts.stamp, jid: ret.jid, name: ret.minion };
    header.splice_under(job.trace_of_return(TraceParent::of(ret.fields)), ret.fields, keep, added)
}

/// A master fails on several functions with one non-zero `retcode`, just after it has fired the event.
fn makes_master_raise(fields: &Fields) -> bool {
    let is_single_failure = |code: Value| code.is_truthy() && !is_container(code);
    fields.get("retcode").is_some_and(is_single_failure) && fields.get("fun").is_some_and(is_container)
}

fn has_failed(fields: &Fields) -> bool {
    let any = |value: Option<Value>, is_bad: fn(Value) -> bool| {
        value.is_some_and(|value| match is_container(value) {
            true => value.items().chain(value.entries().map(|(_, member)| member)).any(is_bad),
            false => is_bad(value),
        })
    };
    any(fields.get("retcode"), |code| code.is_truthy())
        || any(fields.get("success"), |success| success.as_bool() == Some(false))
}

fn is_container(value: Value) -> bool {
    matches!(value.kind(), msgpack::Kind::Array | msgpack::Kind::Map)
}
