//! The top-level fields of a map, found in one pass.

use super::skip::{Head, MAX_DEPTH, Malformed, skip};
use super::value::Value;

/// A well-formed map and where each of its fields lies.
#[derive(Clone)]
pub struct Fields<'a> {
    raw: &'a [u8],
    spans: Vec<Span>,
}

#[derive(Debug, Clone, Copy)]
pub struct Field<'a> {
    /// The key's text. It is empty for a key that is not text.
    pub name: &'a [u8],
    pub value: Value<'a>,
    /// The key and the value as they came, ready to splice into another map.
    pub pair: &'a [u8],
}

/// Offsets into the map, kept small because a map may have a million keys.
#[derive(Clone, Copy)]
struct Span {
    key: u32,
    name: u32,
    value: u32,
    end: u32,
}

impl<'a> Fields<'a> {
    /// Checks that `raw` is exactly one map.
    pub fn scan(raw: &'a [u8]) -> Result<Self, Malformed> {
        let head = Head::read(raw, 0)?;
        let (0x80..=0x8f | 0xde | 0xdf, Some(children)) = (raw[0], head.children) else {
            return Err(Malformed::NotAMap);
        };
        // No offset may pass what a span holds.
        let bytes = &raw[..raw.len().min(u32::MAX as usize)];
        let mut spans = Vec::with_capacity((children / 2).min(32));
        let mut key = head.size;
        for _ in 0..children / 2 {
            let value = skip(bytes, key, 1, MAX_DEPTH - 1)?;
            let end = skip(bytes, value, 1, MAX_DEPTH - 1)?;
            let name = value - Value(&bytes[key..value]).as_bytes().map_or(0, <[u8]>::len);
            spans.push(Span { key: key as u32, name: name as u32, value: value as u32, end: end as u32 });
            key = end;
        }
        if key == raw.len() { Ok(Self { raw, spans }) } else { Err(Malformed::Trailing) }
    }

    /// The value under a text key; the last one, as in Python, if the key repeats.
    #[inline]
    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        let is_key = |span: &&Span| {
            (span.value - span.name) as usize == key.len()
                && self.slice(span.name, span.value) == key.as_bytes()
        };
        self.spans.iter().rev().find(is_key).map(|span| Value(self.slice(span.value, span.end)))
    }

    /// The value under `key`, if it is text.
    #[inline]
    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.get(key)?.as_str()
    }

    pub fn iter(&self) -> impl Iterator<Item = Field<'a>> {
        self.spans.iter().map(|span| Field {
            name: self.slice(span.name, span.value),
            value: Value(self.slice(span.value, span.end)),
            pair: self.slice(span.key, span.end),
        })
    }

    pub fn raw(&self) -> &'a [u8] {
        self.raw
    }

    pub fn as_value(&self) -> Value<'a> {
        Value(self.raw)
    }

    #[inline]
    fn slice(&self, from: u32, to: u32) -> &'a [u8] {
        &self.raw[from as usize..to as usize]
    }
}

/// Leaves the content out, since payloads stay out of logs.
impl std::fmt::Debug for Fields<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.as_value().fmt(f)
    }
}
