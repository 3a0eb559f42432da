//! One msgpack value, read in place.

use super::skip::{Head, Malformed, value_len};

/// The bytes of exactly one well-formed value. Two are equal when their bytes are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Value<'a>(pub(super) &'a [u8]);

/// The type of a msgpack value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Nil,
    Bool,
    Int,
    Float,
    Str,
    Bin,
    Array,
    Map,
    Ext,
}

impl<'a> Value<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        if value_len(bytes)? == bytes.len() { Ok(Self(bytes)) } else { Err(Malformed::Trailing) }
    }

    pub fn raw(self) -> &'a [u8] {
        self.0
    }

    #[inline(always)]
    pub fn kind(self) -> Kind {
        match self.0[0] {
            0xc0 | 0xc1 => Kind::Nil,
            0xc2 | 0xc3 => Kind::Bool,
            0x00..=0x7f | 0xcc..=0xd3 | 0xe0..=0xff => Kind::Int,
            0xca | 0xcb => Kind::Float,
            0xa0..=0xbf | 0xd9..=0xdb => Kind::Str,
            0xc4..=0xc6 => Kind::Bin,
            0x90..=0x9f | 0xdc | 0xdd => Kind::Array,
            0x80..=0x8f | 0xde | 0xdf => Kind::Map,
            0xc7..=0xc9 | 0xd4..=0xd8 => Kind::Ext,
        }
    }

    pub fn is_nil(self) -> bool {
        self.kind() == Kind::Nil
    }

    pub fn as_bool(self) -> Option<bool> {
        (self.kind() == Kind::Bool).then(|| self.0[0] == 0xc3)
    }

    /// An integer of any width and sign.
    pub fn as_int(self) -> Option<i128> {
        rmp::decode::read_int(&mut &*self.0).ok()
    }

    /// A float or an integer, as Python takes either for a number of seconds.
    pub fn as_number(self) -> Option<f64> {
        self.as_f64().or(self.as_i64().map(|whole| whole as f64))
    }

    pub fn as_i64(self) -> Option<i64> {
        self.as_int()?.try_into().ok()
    }

    /// A float of either width. An integer is not one.
    pub fn as_f64(self) -> Option<f64> {
        match self.0 {
            [0xca, bits @ ..] => Some(f32::from_be_bytes(bits.try_into().ok()?).into()),
            [0xcb, bits @ ..] => Some(f64::from_be_bytes(bits.try_into().ok()?)),
            _ => None,
        }
    }

    /// The content of a str or a bin, which Salt does not tell apart.
    #[inline]
    pub fn as_bytes(self) -> Option<&'a [u8]> {
        match self.0[0] {
            0xa0..=0xbf => Some(&self.0[1..]),
            0xc4 | 0xd9 => Some(&self.0[2..]),
            0xc5 | 0xda => Some(&self.0[3..]),
            0xc6 | 0xdb => Some(&self.0[5..]),
            _ => None,
        }
    }

    /// A str or a bin that is valid UTF-8, which is what a master takes for text.
    pub fn as_str(self) -> Option<&'a str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    /// The type and payload of an ext.
    pub fn as_ext(self) -> Option<(i8, &'a [u8])> {
        let (code, payload) = self.content(Kind::Ext)?.split_first()?;
        Some((code.cast_signed(), payload))
    }

    /// The number of items, entries or bytes; 0 for a scalar.
    pub fn len(self) -> usize {
        let children = || Head::read(self.0, 0).ok().and_then(|head| head.children).unwrap_or(0);
        match self.kind() {
            Kind::Array => children(),
            Kind::Map => children() / 2,
            _ => self.as_bytes().map_or(0, <[u8]>::len),
        }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Whether Python takes the value for true.
    pub fn is_truthy(self) -> bool {
        match self.kind() {
            Kind::Nil => false,
            Kind::Bool => self.as_bool() == Some(true),
            Kind::Int => self.as_int() != Some(0),
            Kind::Float => self.as_f64() != Some(0.0),
            Kind::Ext => true,
            Kind::Str | Kind::Bin | Kind::Array | Kind::Map => !self.is_empty(),
        }
    }

    /// The items of an array; none for any other kind.
    pub fn items(self) -> impl Iterator<Item = Value<'a>> {
        sequence(self.content(Kind::Array))
    }

    /// The keys and values of a map; none for any other kind.
    pub fn entries(self) -> impl Iterator<Item = (Value<'a>, Value<'a>)> {
        let mut values = sequence(self.content(Kind::Map));
        std::iter::from_fn(move || Some((values.next()?, values.next()?)))
    }

    /// The value under a text key; the last one, as in Python, if the key repeats. Each call walks the map:
    /// [`Fields`](super::Fields) is quicker for several keys.
    pub fn get(self, key: &str) -> Option<Value<'a>> {
        let named = self.entries().filter(|(name, _)| name.as_bytes() == Some(key.as_bytes()));
        named.last().map(|(_, value)| value)
    }

    fn content(self, kind: Kind) -> Option<&'a [u8]> {
        if self.kind() != kind {
            return None;
        }
        Some(&self.0[Head::read(self.0, 0).ok()?.size..])
    }
}

fn sequence(bytes: Option<&[u8]>) -> impl Iterator<Item = Value<'_>> {
    let mut rest = bytes.unwrap_or_default();
    std::iter::from_fn(move || {
        let value;
        (value, rest) = rest.split_at(value_len(rest).ok()?);
        Some(Value(value))
    })
}

/// Leaves the content out, since payloads stay out of logs.
impl std::fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} of {} bytes", self.kind(), self.0.len())
    }
}
