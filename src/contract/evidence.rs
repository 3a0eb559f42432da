//! What a return's own result says about how the job went.

use std::sync::LazyLock;

use memchr::memmem::{self, Finder};

use crate::salt::msgpack::{Fields, Kind, Value};

/// Salt's `EX_GENERIC`, which is also its code for states that do not compile.
pub(super) const FAILED: i64 = 1;
/// Salt's `EX_STATE_FAILURE`.
const STATE_FAILED: i64 = 2;

/// The end of the key `result` and a packed `false`.
static FALSE_RESULT: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"result\xc2"));

/// How a minion's own text begins when a function raised.
const EXCEPTION_OPENINGS: [&str; 3] = [
    "Traceback (most recent call last):",
    "The minion function caused an exception",
    "Unhandled exception running ",
];

/// Whether a state run, alone or among several functions, has failed states under a `retcode` of 0.
pub(super) fn hides_failed_states(fields: &Fields) -> bool {
    let (Some(fun), Some(retcode), Some(result)) =
        (fields.get("fun"), fields.get("retcode"), fields.get("return"))
    else {
        return false;
    };
    let hides = |fun, retcode: Value, result| {
        is_state_run(fun) && retcode.as_i64() == Some(0) && has_failed_states(result)
    };
    match (fun.kind(), retcode.kind()) {
        (Kind::Array, Kind::Array) => fun
            .items()
            .zip(retcode.items().zip(result.items()))
            .any(|(fun, (retcode, result))| hides(fun, retcode, result)),
        // A minion fills both maps in one order, and leaves out the retcode of a function that raised.
        (Kind::Array, Kind::Map) => {
            let mut results = result.entries();
            retcode.entries().any(|(fun, retcode)| {
                let result = results.find(|(name, _)| name.raw() == fun.raw());
                result.is_some_and(|(_, result)| hides(fun, retcode, result))
            })
        }
        _ => hides(fun, retcode, result),
    }
}

/// The `retcode` that a minion gives to the result of this single function, if the result shows a failure.
pub(super) fn failure(fields: &Fields) -> Option<i64> {
    let result = fields.get("return")?;
    let state_run = fields.get("fun").is_some_and(is_state_run);
    match result.kind() {
        Kind::Map if state_run && has_failed_states(result) => Some(STATE_FAILED),
        Kind::Map => {
            let own_code = result.get("retcode").and_then(|code| code.as_i64()).filter(|&code| code != 0);
            own_code.or((is_false(result.get("result")) || is_false(result.get("success"))).then_some(FAILED))
        }
        Kind::Str => {
            let text = result.as_bytes()?;
            EXCEPTION_OPENINGS.iter().any(|opening| text.starts_with(opening.as_bytes())).then_some(FAILED)
        }
        _ => None,
    }
}

fn is_state_run(fun: Value) -> bool {
    fun.as_bytes().is_some_and(|name| name.starts_with(b"state."))
}

fn has_failed_states(result: Value) -> bool {
    let is_state = |key: Value| key.as_bytes().is_some_and(|key| memmem::find(key, b"_|-").is_some());
    FALSE_RESULT.find(result.raw()).is_some()
        && result.entries().any(|(key, state)| is_state(key) && is_false(state.get("result")))
}

fn is_false(value: Option<Value>) -> bool {
    value.and_then(|value| value.as_bool()) == Some(false)
}
