//! The return contract: what a return must carry, checked on its raw bytes.
//!
//! `proto/v1/return.schema.json` states the same rules, and a property test holds the two together.

mod evidence;
mod repair;
mod trimmed;
mod violation;

#[cfg(test)]
mod conformance;

#[cfg(test)]
mod tests;

pub use repair::repair;
pub use trimmed::restore;
pub use violation::{Cause, Violation};

use crate::salt::msgpack::{Fields, Kind, Value};

/// Holds the data of the event `salt/job/<tag_jid>/ret/<tag_minion>` to the contract.
///
/// A clean return costs no allocation, and its `return` value is searched but not walked.
pub fn check(tag_jid: &str, tag_minion: &str, fields: &Fields) -> Vec<Violation> {
    let mut found = Vec::new();
    trimmed::find(fields, &mut found);

    let mut note = |field, cause: Option<Cause>| {
        // A trimmed field has the wrong type as well; the trimming is what the operator can mend.
        if let Some(cause) = cause
            && !fields.get(field).is_some_and(trimmed::is_marker)
        {
            found.push(Violation { field, cause });
        }
    };
    note("id", names(fields.get("id"), tag_minion));
    note("jid", names(fields.get("jid"), tag_jid));
    note("return", fields.get("return").is_none().then_some(Cause::Missing));
    note("fun_args", typed(fields.get("fun_args"), |args| args.kind() == Kind::Array));

    let several = runs_several(fields);
    let retcode = typed(fields.get("retcode"), |retcode| match several {
        // A function that raised has a null in the list form, and no entry in the map form.
        true => all_members(retcode, |code| code.is_nil() || is_integer(code)),
        false => is_integer(retcode),
    });
    note("retcode", retcode.or_else(|| evidence::hides_failed_states(fields).then_some(Cause::FailedStates)));

    let is_bool = |value: Value| value.kind() == Kind::Bool;
    let success = typed(fields.get("success"), |success| match several {
        true => all_members(success, is_bool),
        false => is_bool(success),
    });
    note("success", success.filter(|&cause| cause != Cause::Missing || !is_standalone(fields)));
    found
}

/// Whether the job ran several functions at once, so that its results come in lists or maps.
fn runs_several(fields: &Fields) -> bool {
    fields.get("fun").is_some_and(|fun| fun.kind() == Kind::Array)
}

/// Whether the minion began the job itself. The master then adds these keys, and `salt-call` sends no `success`.
fn is_standalone(fields: &Fields) -> bool {
    ["arg", "tgt", "tgt_type"].into_iter().all(|key| fields.get(key).is_some())
}

fn typed(value: Option<Value>, fits: impl FnOnce(Value) -> bool) -> Option<Cause> {
    match value {
        None => Some(Cause::Missing),
        Some(value) if value.is_nil() => Some(Cause::Null),
        Some(value) => (!fits(value)).then_some(Cause::Mistyped),
    }
}

fn names(value: Option<Value>, in_tag: &str) -> Option<Cause> {
    if value.is_some_and(|name| name.kind() == Kind::Str && name.as_bytes() == Some(in_tag.as_bytes())) {
        return None;
    }
    typed(value, |name| text(name).is_some()).or(Some(Cause::DiffersFromTag))
}

/// The value if Python reads it as text: a `bin` stays bytes there.
fn text(value: Value<'_>) -> Option<&str> {
    if value.kind() == Kind::Str { value.as_str() } else { None }
}

/// An integer as JSON Schema and Python's comparisons have it, which includes `1.0`.
fn is_integer(value: Value) -> bool {
    match value.kind() {
        Kind::Int => true,
        Kind::Float => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        _ => false,
    }
}

fn all_members(value: Value, fits: impl Fn(Value) -> bool) -> bool {
    match value.kind() {
        Kind::Array => value.items().all(fits),
        Kind::Map => value.entries().all(|(_, member)| fits(member)),
        _ => false,
    }
}
