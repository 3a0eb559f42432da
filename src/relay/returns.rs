//! A return's way from the lower bus into the queues.

use std::time::SystemTime;

use super::annotation::{self, Marks};
use super::jobs::{Job, Origin};
use super::lookups::Waiter;
use super::route::UpperSet;
use super::{Arrival, Filtered, Notice, Relay, Skipped, Source, Wholeness, record};
use crate::config::{Mode, OnViolation};
use crate::contract::{self, Cause, Violation};
use crate::queue::{Item, ItemFlags, ItemHeader, ItemKind};
use crate::recovery::catch_up::{ReturnId, Step};
use crate::salt::ids::{Jid, MinionId};
use crate::salt::msgpack::{self, Fields, MapBuilder, Raw, Value};
use crate::salt::time::{Now, parse_stamp};

/// A return on its way through, with the ids from its tag.
pub struct Return<'a> {
    pub jid: &'a str,
    pub minion: &'a str,
    pub fields: &'a Fields<'a>,
    pub body: &'a [u8],
    pub arrival: Arrival,
}

#[derive(PartialEq, Eq)]
enum Fate {
    /// It is for an upper master, whose queue answers for it from here on.
    Routed,
    /// It stays below on purpose, so catch-up must not send it either.
    Withheld,
}

impl Relay {
    pub(super) fn on_return(&mut self, ret: &Return, now: Now) {
        let Return { jid, minion, fields, body, arrival } = *ret;
        if !Jid::is_valid(jid) || !MinionId::is_valid(minion) {
            let message =
                format_args!("Set aside a return of {minion} for job {jid}: no master takes such an id");
            return self.skipped.warn(Skipped::BadId, message);
        }
        let violations = contract::check(jid, minion, fields);
        if let Some((reason, why)) = unusable(ret) {
            self.report_violations(ret, &violations, "set_aside", self.uppers.all(), now);
            return self
                .skipped
                .warn(reason, format_args!("Set aside a return of {minion} for job {jid}: {why}"));
        }
        let stamp =
            fields.get("_stamp").and_then(|stamp| parse_stamp(stamp.as_bytes()?)).unwrap_or(arrival.at.wall);
        let id = ReturnId::new(jid.as_bytes(), minion.as_bytes(), stamp);
        if arrival.source == Source::Bus && !arrival.is_resumed {
            self.uppers.notices.push(Notice::Return(id, Step::Read));
        }
        let waiter = Waiter { body, arrival, id: Some(id) };
        if !self.knows_job(jid, false, waiter, now) {
            return;
        }
        let may_be_restored = arrival.wholeness == Wholeness::AsRead
            && violations.iter().any(|violation| violation.cause == Cause::Trimmed);
        if (may_be_restored || self.waiting.awaits_result(jid, minion))
            && self.awaits_result((jid, minion), waiter, now)
        {
            return;
        }
        if self.settle(ret, &violations, stamp, now) == Fate::Withheld {
            self.uppers.notices.push(Notice::Return(id, Step::Withheld));
        }
    }

    fn settle(&mut self, ret: &Return, violations: &[Violation], stamp: SystemTime, now: Now) -> Fate {
        let Return { jid, minion, fields, arrival, .. } = *ret;
        let (rebuilt, only_upper) = match arrival.source {
            Source::JobCache { only_upper } => (true, only_upper),
            Source::Bus | Source::Operator => (false, None),
        };
        self.restored += u64::from(arrival.wholeness == Wholeness::Restored);

        let Some(passed) = self.pass_ring(fields, false) else {
            self.filtered.count(Filtered::Looped);
            return Fate::Withheld;
        };
        if self.settings.mode == Mode::Cluster && self.bears_own_master_id(fields) {
            self.filtered.count(Filtered::ClusterMode);
            return Fate::Withheld;
        }
        self.note_answer(ret, now);

        let is_breach = violations.iter().any(|violation| !violation.cause.is_warning());
        let policy = match is_breach && arrival.source != Source::Operator {
            true => self.settings.relay.on_violation,
            false => OnViolation::Forward,
        };
        let relay_id = self.annotates().then_some(self.settings.id.as_str());
        let Some(job) = self.jobs.get_mut(jid) else { return Fate::Routed };
        let named = self.uppers.named_by(fields);
        let is_bound = matches!(job.origin, Origin::Upper(_)) || named.is_some();
        let mut route = self.uppers.route(job, named).without(passed);
        if route == UpperSet::NONE {
            self.filtered.count(Filtered::Looped);
            return Fate::Withheld;
        }
        // A return that any one master may have goes to its job's home, whichever master it was rebuilt for.
        if let Some(upper) = only_upper.filter(|_| is_bound || !self.uppers.has_choice()) {
            if !route.has(upper) {
                self.filtered.count(Filtered::OtherMaster);
                return Fate::Routed;
            }
            route = UpperSet::only(upper);
        }

        let action = if policy == OnViolation::Quarantine {
            self.uppers
                .notices
                .push(Notice::Quarantine { body: ret.body.to_vec(), violations: violations.to_vec() });
            self.skipped.count(Skipped::Quarantined);
            "quarantined"
        } else {
            let filled = match policy {
                OnViolation::Repair => {
                    contract::repair(fields, violations, job.record.as_deref().and_then(record::arguments))
                }
                _ => Vec::new(),
            };
            let flags = (if rebuilt { ItemFlags::REBUILT } else { ItemFlags::empty() })
                | (if job.origin == Origin::Unknown { ItemFlags::UNRECORDED } else { ItemFlags::empty() })
                | (if is_bound { ItemFlags::BOUND } else { ItemFlags::empty() })
                | (if makes_master_raise(fields) { ItemFlags::ALONE } else { ItemFlags::empty() });
            let item = item(
                ret,
                ItemHeader { kind: ItemKind::Return, flags, stamp, jid, name: minion },
                job,
                &filled,
                relay_id,
            );
            self.uppers.push_return(route, job, item, arrival.at);
            self.repaired += u64::from(!filled.is_empty());
            if filled.is_empty() { "forwarded" } else { "repaired" }
        };
        self.report_violations(ret, violations, action, route, now);
        if policy == OnViolation::Quarantine { Fate::Withheld } else { Fate::Routed }
    }

    pub(super) fn bears_own_master_id(&self, fields: &Fields) -> bool {
        self.settings.master_id.as_deref().is_some_and(|own| fields.text("master_id") == Some(own))
    }

    fn note_answer(&mut self, ret: &Return, now: Now) {
        self.below.note_minion(ret.minion);
        self.watch_return(ret.fields, now);
        if self.jobs.get(ret.jid).is_some_and(|job| job.origin == Origin::Unknown) {
            self.expect_unannounced(ret, now);
        }
        let Some(job) = self.jobs.get_mut(ret.jid) else { return };
        if !job.roster.answer(ret.minion) {
            job.answered += 1;
            job.failed += u64::from(has_failed(ret.fields));
        }
    }
}

/// Why no upper master may be given the return, if that is so.
fn unusable(ret: &Return) -> Option<(Skipped, &'static str)> {
    let differs = |value: Option<Value>, in_tag: &str| {
        value.is_some_and(|value| value.as_bytes() != Some(in_tag.as_bytes()))
    };
    // The upper master believes an item's own `id` and `jid`, so these would speak for another minion or job.
    if differs(ret.fields.get("id"), ret.minion) || differs(ret.fields.get("jid"), ret.jid) {
        Some((Skipped::Mismatch, "its id or jid differs from its tag"))
    } else if ret.fields.get("return").is_none() {
        Some((Skipped::NoReturn, "it has no `return`, so the upper master would discard it"))
    } else {
        None
    }
}

/// `relay_id` is given if the item gets a `_relay`.
fn item(
    ret: &Return,
    label: ItemHeader,
    job: &Job,
    filled: &[(&'static str, Vec<u8>)],
    relay_id: Option<&str>,
) -> Item {
    let mut added = MapBuilder::with_capacity(128);
    for (field, value) in filled {
        added.put(field, Raw(value));
    }
    if ret.fields.get("fun").is_none() {
        // Without one the upper master searches the `return` value for it, and raises on most types.
        added.put("fun", if job.fun.is_empty() { "unknown" } else { &job.fun });
    }
    let repaired: Vec<_> = filled.iter().map(|(field, _)| *field).collect();
    let restored = ret.arrival.wholeness == Wholeness::Restored;
    let marks = Marks { rebuilt: label.flags.contains(ItemFlags::REBUILT), restored, repaired: &repaired };
    added.put_some(annotation::KEY, relay_id.map(|id| annotation::extend(ret.fields, id, Some(&marks))));
    let keep = |key: &[u8]| match key {
        b"_stamp" => false,
        b"_relay" => relay_id.is_none(),
        _ => !annotation::is_unsafe(key) && !repaired.iter().any(|field| field.as_bytes() == key),
    };
    label.splice(ret.fields, keep, added)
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
