//! msgpack values as JSON, and back.
//!
//! | msgpack | Exact form |
//! |---|---|
//! | bin | `{"$bin": "<base64>"}` |
//! | ext | `{"$ext": [<type>, "<base64>"]}` |
//! | any other value that JSON cannot hold | `{"$msgpack": "<base64>"}` |
//! | integer key | `"$int:<digits>"` |
//! | any other key that is not text | `"$msgpack:<base64>"` |
//! | text key that begins with `$` | the key after one more `$` |

mod pack;

pub(super) use pack::{to_msgpack, with_python_words};

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Serialize, Serializer};
use serde_json::{Value as Json, json};

use crate::salt::msgpack::{Kind, Value};

/// Salt's ext type for a datetime, which holds text.
const DATETIME: i8 = 78;

/// Deeper values stay packed, since JSON parsers refuse deep nesting (`serde_json` at 128 levels).
const MAX_DEPTH: usize = 100;

/// How a capture writes msgpack as JSON, which decides what a comparison can tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Loses nothing.
    Exact,
    /// As Python writes JSON: every key is text, and `$` has no meaning.
    Plain,
}

/// Serializes a value as it walks it. A tree of its members could take 72 times the memory.
pub fn from_msgpack(value: Value, form: Form) -> impl Serialize {
    AsJson { value, form, depth: MAX_DEPTH }
}

/// A value that may nest `depth` more levels.
#[derive(Clone, Copy)]
struct AsJson<'a> {
    value: Value<'a>,
    form: Form,
    depth: usize,
}

impl Serialize for AsJson<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Self { value, form, depth } = *self;
        let member = |value| Self { value, form, depth: depth - 1 };
        let has_no_key_twice = || {
            let mut seen = HashSet::new();
            value.entries().all(|(key, _)| seen.insert(key_text(key, form)))
        };
        match value.kind() {
            Kind::Array if depth > 0 => out.collect_seq(value.items().map(member)),
            Kind::Map if depth > 0 && (form == Form::Plain || has_no_key_twice()) => {
                out.collect_map(value.entries().map(|(key, value)| (key_text(key, form), member(value))))
            }
            _ => leaf(value, form).serialize(out),
        }
    }
}

/// A scalar, or a value that stays packed.
fn leaf(value: Value, form: Form) -> Json {
    let plain = form == Form::Plain;
    let converted = match value.kind() {
        Kind::Nil => Some(Json::Null),
        Kind::Bool => value.as_bool().map(Json::from),
        Kind::Int => value.as_int().and_then(serde_json::Number::from_i128).map(Json::from),
        Kind::Float => match value.as_f64() {
            Some(number) if number.is_finite() => Some(number.into()),
            _ if plain => python_text(value).map(Json::from),
            _ => None,
        },
        Kind::Str => value.as_str().map(Json::from),
        Kind::Bin => value.as_bytes().map(|bytes| json!({"$bin": BASE64.encode(bytes)})),
        Kind::Ext => value.as_ext().map(|(code, payload)| match str::from_utf8(payload) {
            Ok(time) if plain && code == DATETIME => time.into(),
            _ => json!({"$ext": [code, BASE64.encode(payload)]}),
        }),
        Kind::Array | Kind::Map => None,
    };
    converted.unwrap_or_else(|| json!({"$msgpack": BASE64.encode(value.raw())}))
}

fn key_text(key: Value, form: Form) -> String {
    let text = match (form, key.kind()) {
        (Form::Plain, _) => key.as_str().map(String::from).or_else(|| python_text(key)),
        (Form::Exact, Kind::Str) => key.as_str().map(|text| match text.starts_with('$') {
            true => format!("${text}"),
            false => text.into(),
        }),
        (Form::Exact, _) => key.as_int().map(|number| format!("$int:{number}")),
    };
    text.unwrap_or_else(|| format!("$msgpack:{}", BASE64.encode(key.raw())))
}

/// What Python's `json` writes for a scalar that is not text.
pub(super) fn python_text(value: Value) -> Option<String> {
    match value.kind() {
        Kind::Nil => Some("null".into()),
        Kind::Bool => value.as_bool().map(|truth| truth.to_string()),
        Kind::Int => value.as_int().map(|number| number.to_string()),
        _ => value.as_f64().map(|number| format!("{number:?}").replace("inf", "Infinity")),
    }
}
