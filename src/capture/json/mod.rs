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

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Map, Value as Json, json};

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

pub fn from_msgpack(value: Value, form: Form) -> Json {
    convert(value, form, MAX_DEPTH)
}

fn convert(value: Value, form: Form, depth: usize) -> Json {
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
        Kind::Array | Kind::Map if depth == 0 => None,
        Kind::Array => Some(value.items().map(|item| convert(item, form, depth - 1)).collect()),
        Kind::Map => {
            let entries = value.entries().map(|(key, v)| (key_text(key, form), convert(v, form, depth - 1)));
            Some(entries.collect::<Map<_, _>>())
                .filter(|map| plain || map.len() == value.len())
                .map(Json::from)
        }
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
