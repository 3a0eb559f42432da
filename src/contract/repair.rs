//! Fills absent or null fields from evidence. Nothing here can turn a return into a success.

use super::{Cause, Violation, evidence, runs_several};
use crate::salt::msgpack::{Fields, Kind, Pack, Value};

/// The fields that can be filled, each with its packed value. `job_args` is the `arg` of the job as published.
pub fn repair(
    fields: &Fields,
    violations: &[Violation],
    job_args: Option<Value>,
) -> Vec<(&'static str, Vec<u8>)> {
    let failure = failure(fields);
    let absent = violations.iter().filter(|found| matches!(found.cause, Cause::Missing | Cause::Null));
    absent
        .filter_map(|&Violation { field, .. }| {
            let value = match field {
                "fun_args" => job_args.filter(|args| args.kind() == Kind::Array)?.raw().to_vec(),
                "retcode" => failure?.packed(),
                "success" => failure.map(|_| false.packed())?,
                _ => return None,
            };
            Some((field, value))
        })
        .collect()
}

/// The non-zero `retcode` that the return is known to deserve. What the minion stated outranks its result.
fn failure(fields: &Fields) -> Option<i64> {
    // Each of several functions has its own code, and a single one there makes the upper master raise.
    if runs_several(fields) {
        return None;
    }
    if let Some(retcode) = fields.get("retcode").and_then(|retcode| retcode.as_i64()) {
        return (retcode != 0).then_some(retcode);
    }
    match fields.get("success").and_then(|success| success.as_bool()) {
        Some(true) => None,
        Some(false) => evidence::failure(fields).or(Some(evidence::FAILED)),
        None => evidence::failure(fields),
    }
}
