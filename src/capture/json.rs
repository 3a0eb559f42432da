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

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Map, Value as Json, json};

use crate::salt::msgpack::{Bin, Kind, Nil, Pack, Value, array_header, map_header};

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

/// A `$` form that the exact form does not have, or whose content is wrong.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a key that begins with `$` is not one of a capture's forms, or its content is damaged")]
pub struct BadEscape;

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

pub fn to_msgpack(json: &Json, form: Form, out: &mut Vec<u8>) -> Result<(), BadEscape> {
    match json {
        Json::Null => Nil.pack(out),
        Json::Bool(truth) => truth.pack(out),
        Json::String(text) => text.pack(out),
        Json::Number(number) => match (number.as_u64(), number.as_i64()) {
            (Some(number), _) => number.pack(out),
            (_, Some(number)) => number.pack(out),
            _ => number.as_f64().pack(out),
        },
        Json::Array(items) => {
            array_header(items.len(), out);
            items.iter().try_for_each(|item| to_msgpack(item, form, out))?;
        }
        Json::Object(map) => {
            if form == Form::Exact
                && map.len() == 1
                && let Some((name, content)) = map.iter().next()
                && matches!(name.as_str(), "$bin" | "$ext" | "$msgpack")
            {
                return pack_escaped(name, content, out).ok_or(BadEscape);
            }
            map_header(map.len(), out);
            for (key, value) in map {
                match key.strip_prefix('$') {
                    Some(escaped) if form == Form::Exact => {
                        pack_escaped_key(escaped, out).ok_or(BadEscape)?
                    }
                    _ => key.pack(out),
                }
                to_msgpack(value, form, out)?;
            }
        }
    }
    Ok(())
}

fn pack_escaped(name: &str, content: &Json, out: &mut Vec<u8>) -> Option<()> {
    match (name, content.as_array().map(Vec::as_slice)) {
        ("$bin", _) => Bin(&BASE64.decode(content.as_str()?).ok()?).pack(out),
        ("$ext", Some([code, payload])) => {
            let payload = BASE64.decode(payload.as_str()?).ok()?;
            let (length, code) = (payload.len().try_into().ok()?, code.as_i64()?.try_into().ok()?);
            rmp::encode::write_ext_meta(out, length, code).ok()?;
            out.extend_from_slice(&payload);
        }
        ("$msgpack", _) => splice(content.as_str()?, out)?,
        _ => return None,
    }
    Some(())
}

/// Packs a key given without its first `$`.
fn pack_escaped_key(key: &str, out: &mut Vec<u8>) -> Option<()> {
    match key.split_once(':') {
        _ if key.starts_with('$') => key.pack(out),
        Some(("int", digits)) if digits.starts_with('-') => digits.parse::<i64>().ok()?.pack(out),
        Some(("int", digits)) => digits.parse::<u64>().ok()?.pack(out),
        Some(("msgpack", packed)) => splice(packed, out)?,
        _ => return None,
    }
    Some(())
}

fn splice(base64: &str, out: &mut Vec<u8>) -> Option<()> {
    Value::parse(&BASE64.decode(base64).ok()?).ok()?.pack(out);
    Some(())
}

/// Parses JSON as Python writes it, where `NaN` and `Infinity` stand bare. They are read as text.
pub(super) fn parse(text: &[u8]) -> serde_json::Result<Json> {
    serde_json::from_slice(text).or_else(|_| serde_json::from_slice(&quote_non_finite(text)))
}

fn quote_non_finite(mut rest: &[u8]) -> Vec<u8> {
    const WORDS: [&[u8]; 3] = [b"NaN", b"Infinity", b"-Infinity"];
    let mut quoted = Vec::with_capacity(rest.len());
    let mut in_string = false;
    while let Some(&byte) = rest.first() {
        let word = WORDS.into_iter().find(|word| !in_string && rest.starts_with(word));
        let step = word.map_or(if byte == b'\\' { rest.len().min(2) } else { 1 }, <[u8]>::len);
        quoted.extend(word.map(|_| b'"'));
        quoted.extend_from_slice(&rest[..step]);
        quoted.extend(word.map(|_| b'"'));
        in_string ^= byte == b'"';
        rest = &rest[step..];
    }
    quoted
}
