//! Packs JSON text as it is parsed. A tree of its values could take 36 times the memory of the text.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::Form;
use crate::salt::msgpack::{Bin, Nil, Pack, Value, array_header, map_header};

/// An error that [is of the data](serde_json::Error::is_data) means a bad `$` form.
pub fn to_msgpack(text: &[u8], form: Form) -> serde_json::Result<Vec<u8>> {
    let (mut out, mut parser) = (Vec::new(), serde_json::Deserializer::from_slice(text));
    Packer { form, out: &mut out }.deserialize(&mut parser)?;
    parser.end().map(|()| out)
}

/// Appends one JSON value to `out`.
struct Packer<'a> {
    form: Form,
    out: &'a mut Vec<u8>,
}

impl Packer<'_> {
    fn member(&mut self) -> Packer<'_> {
        Packer { form: self.form, out: self.out }
    }

    fn put<E>(self, value: impl Pack) -> Result<(), E> {
        value.pack(self.out);
        Ok(())
    }

    /// Leaves room for the head of a short list or map, whose length is not yet known.
    fn open(&mut self) -> usize {
        self.out.push(0);
        self.out.len() - 1
    }

    fn close(self, at: usize, header: fn(usize, &mut Vec<u8>), count: usize) {
        let mut head = Vec::new();
        header(count, &mut head);
        self.out.splice(at..=at, head);
    }
}

impl<'de> DeserializeSeed<'de> for Packer<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Packer<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.put(Nil)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<(), E> {
        self.put(truth)
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        self.put(number)
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.put(number)
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        self.put(number)
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.put(text)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        let (at, mut count) = (self.open(), 0);
        while items.next_element_seed(self.member())?.is_some() {
            count += 1;
        }
        self.close(at, array_header, count);
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<(), A::Error> {
        let bad_form = || A::Error::custom("a bad `$` form");
        let (at, mut count) = (self.open(), 0);
        while let Some(key) = entries.next_key::<String>()? {
            match key.strip_prefix('$').filter(|_| self.form == Form::Exact) {
                Some(name @ ("bin" | "ext" | "msgpack")) if count == 0 => {
                    self.out.truncate(at);
                    let packed = pack_escaped(name, &mut entries, self.out)?;
                    let is_alone = entries.next_key::<String>()?.is_none();
                    return packed.filter(|()| is_alone).ok_or_else(bad_form);
                }
                Some(escaped) => pack_escaped_key(escaped, self.out).ok_or_else(bad_form)?,
                None => key.pack(self.out),
            }
            entries.next_value_seed(self.member())?;
            count += 1;
        }
        self.close(at, map_header, count);
        Ok(())
    }
}

/// Packs the value that stands under `$<name>`. None if it is damaged.
fn pack_escaped<'de, A: MapAccess<'de>>(
    name: &str,
    entries: &mut A,
    out: &mut Vec<u8>,
) -> Result<Option<()>, A::Error> {
    Ok(match name {
        "bin" => BASE64.decode(entries.next_value::<String>()?).ok().map(|bytes| Bin(&bytes).pack(out)),
        "ext" => pack_ext(entries.next_value()?, out),
        _ => splice(&entries.next_value::<String>()?, out),
    })
}

fn pack_ext((code, base64): (i8, String), out: &mut Vec<u8>) -> Option<()> {
    let payload = BASE64.decode(base64).ok()?;
    rmp::encode::write_ext_meta(out, payload.len().try_into().ok()?, code).ok()?;
    out.extend_from_slice(&payload);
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

/// Lets `parse` read JSON as Python writes it, where `NaN` and `Infinity` stand bare. They are read as text.
pub fn with_python_words<T>(
    text: &[u8],
    parse: impl Fn(&[u8]) -> serde_json::Result<T>,
) -> serde_json::Result<T> {
    parse(text).or_else(|_| parse(&quote_non_finite(text)))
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
