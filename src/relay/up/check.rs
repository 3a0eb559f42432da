//! The first step of a return: is it one that an upper master may be given, and does it keep the contract?

use super::job_event::{Restoration, Return, ReturnFacts, Source};
use super::left_out::{LeftOut, Skipped};
use super::violations::Violations;
use crate::contract;
use crate::relay::action::{RecoveryUpdate, ReturnStep};
use crate::relay::ids::ReturnId;
use crate::relay::outbox::Outbox;
use crate::salt::ids::{Jid, MinionId};
use crate::salt::msgpack::Fields;
use crate::salt::time::{Now, parse_stamp};

/// Gives the facts of a return with these ids in its tag, or sets it aside.
pub fn check(
    (jid, minion): (&str, &str),
    fields: &Fields,
    source: Source,
    left_out: &mut LeftOut,
    violations: &mut Violations,
    outbox: &mut Outbox,
    now: Now,
) -> Option<ReturnFacts> {
    let mut set_aside = |reason, why| {
        left_out.skipped.warn(reason, format_args!("Set aside a return of {minion} for job {jid}: {why}"));
        None
    };
    if !Jid::is_valid(jid) || !MinionId::is_valid(minion) {
        return set_aside(Skipped::BadId, "no master takes such an id");
    }
    let stamp = fields.get("_stamp").and_then(|stamp| parse_stamp(stamp.as_bytes()?)).unwrap_or(now.wall);
    let facts = ReturnFacts {
        id: ReturnId::new(jid.as_bytes(), minion.as_bytes(), stamp),
        stamp,
        violations: contract::check(jid, minion, fields),
        source,
        received: now,
        restoration: match source {
            Source::JobCache { .. } => Restoration::Impossible,
            Source::Bus | Source::Operator => Restoration::Untried,
        },
    };
    let ret = Return { jid, minion, fields, facts: &facts };
    if let Some((reason, why)) = unusable(ret) {
        violations.report(ret, "set_aside", outbox.links().all(), outbox, now);
        return set_aside(reason, why);
    }
    match source {
        Source::Bus => outbox.ask(RecoveryUpdate::Return(facts.id, ReturnStep::Read)),
        Source::JobCache { .. } => tracing::debug!("Rebuilt {ret} from the lower job cache"),
        Source::Operator => {}
    }
    Some(facts)
}

/// Why no upper master may be given the return, if that is so.
fn unusable(ret: Return) -> Option<(Skipped, &'static str)> {
    let differs = |key, in_tag: &str| {
        ret.fields.get(key).is_some_and(|value| value.as_bytes() != Some(in_tag.as_bytes()))
    };
    // The upper master believes an item's own `id` and `jid`, so these would speak for another minion or job.
    if differs("id", ret.minion) || differs("jid", ret.jid) {
        Some((Skipped::Mismatch, "its id or jid differs from its tag"))
    } else if ret.fields.get("return").is_none() {
        Some((Skipped::NoReturn, "it has no `return`, so the upper master would discard it"))
    } else {
        None
    }
}
