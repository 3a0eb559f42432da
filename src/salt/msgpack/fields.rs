//! The top-level fields of a map, found in one pass.

use std::borrow::Cow;

use super::skip::{Head, MAX_DEPTH, Malformed, skip_one};
use super::value::Value;

/// A well-formed map and where each of its fields lies.
#[derive(Clone)]
pub struct Fields<'a> {
    raw: &'a [u8],
    spans: Cow<'a, [FieldOffsets]>,
    /// For each [`slot`], how many spans there are up to the last whose name has it. A search starts there, and
    /// so mostly ends at once. The count stops at 255, which stands for all.
    reach: [u8; SLOTS],
}

/// A copy of [`Fields`] that owns its bytes, for a map that has to wait. It is not scanned again.
pub struct OwnedFields {
    raw: Box<[u8]>,
    spans: Box<[FieldOffsets]>,
    reach: [u8; SLOTS],
}

const SLOTS: usize = 64;

/// One key of a map, and its value.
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
struct FieldOffsets {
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
        let (mut key, mut reach) = (head.size, [0; SLOTS]);
        for _ in 0..children / 2 {
            let value = skip_one(bytes, key, MAX_DEPTH - 1)?;
            let end = skip_one(bytes, value, MAX_DEPTH - 1)?;
            let name = value - Value(&bytes[key..value]).as_bytes().map_or(0, <[u8]>::len);
            spans.push(FieldOffsets {
                key: key as u32,
                name: name as u32,
                value: value as u32,
                end: end as u32,
            });
            reach[slot(&bytes[name..value])] = u8::try_from(spans.len()).unwrap_or(u8::MAX);
            key = end;
        }
        if key == raw.len() { Ok(Self { raw, spans: spans.into(), reach }) } else { Err(Malformed::Trailing) }
    }

    /// The value under a text key; the last one, as in Python, if the key repeats.
    #[inline(always)]
    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        let spans = match self.reach[slot(key.as_bytes())] {
            u8::MAX => &self.spans[..],
            reach => &self.spans[..usize::from(reach)],
        };
        for span in spans.iter().rev() {
            if self.slice(span.name, span.value) == key.as_bytes() {
                return Some(Value(self.slice(span.value, span.end)));
            }
        }
        None
    }

    /// The value under `key`, if it is text.
    #[inline(always)]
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

    /// How many fields `keep` wants, and their bytes as they came, in runs of neighbours.
    pub fn select(&self, keep: impl Fn(&[u8]) -> bool) -> (u32, Vec<&'a [u8]>) {
        let mut runs = Vec::with_capacity(4);
        let mut from = self.spans.first().map_or(self.raw.len() as u32, |first| first.key);
        for span in self.spans.iter().filter(|span| !keep(self.slice(span.name, span.value))) {
            runs.push(self.slice(from, span.key));
            from = span.end;
        }
        let kept = self.spans.len() - runs.len();
        runs.push(&self.raw[from as usize..]);
        (kept as u32, runs)
    }

    pub fn raw(&self) -> &'a [u8] {
        self.raw
    }

    /// The memory that an [`OwnedFields`] of it takes, beyond its own size.
    pub fn owned_bytes(&self) -> usize {
        self.raw.len() + size_of_val(&self.spans[..])
    }

    pub fn as_value(&self) -> Value<'a> {
        Value(self.raw)
    }

    #[inline]
    fn slice(&self, from: u32, to: u32) -> &'a [u8] {
        &self.raw[from as usize..to as usize]
    }
}

impl OwnedFields {
    pub fn fields(&self) -> Fields<'_> {
        Fields { raw: &self.raw, spans: Cow::Borrowed(&self.spans), reach: self.reach }
    }
}

impl From<&Fields<'_>> for OwnedFields {
    fn from(fields: &Fields) -> Self {
        Self { raw: fields.raw.into(), spans: fields.spans[..].into(), reach: fields.reach }
    }
}

/// A hash that the compiler works out for a constant name. The usual keys of a return each have their own.
#[inline(always)]
fn slot(name: &[u8]) -> usize {
    let (Some(&first), Some(&last)) = (name.first(), name.last()) else { return 0 };
    (name.len() + usize::from(first) * 4 + usize::from(last) * 2) % SLOTS
}

/// Leaves the content out, since payloads stay out of logs.
impl std::fmt::Debug for Fields<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.as_value().fmt(f)
    }
}
