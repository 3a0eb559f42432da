//! Writes values, and splices ones that are packed already.

use super::value::Value;

/// Something that can append itself to a buffer as one msgpack value.
pub trait Pack {
    fn pack(&self, out: &mut Vec<u8>);

    fn packed(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.pack(&mut out);
        out
    }
}

/// Bytes to write in the bin type.
pub struct Bin<'a>(pub &'a [u8]);

/// Bytes to write in the str type.
pub struct Text<'a>(pub &'a [u8]);

/// One value that is packed already.
pub struct Raw<'a>(pub &'a [u8]);

/// Packs as msgpack's nil, which is Python's `None`.
pub struct Nil;

/// A map that is written field by field.
#[derive(Default, Clone)]
pub struct MapBuilder {
    count: u32,
    pairs: Vec<u8>,
}

impl MapBuilder {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn with_capacity(bytes: usize) -> Self {
        Self { count: 0, pairs: Vec::with_capacity(bytes) }
    }

    #[inline]
    pub fn put(&mut self, key: &str, value: impl Pack) -> &mut Self {
        key.pack(&mut self.pairs);
        value.pack(&mut self.pairs);
        self.count += 1;
        self
    }

    /// Puts the field only if there is a value.
    #[inline]
    pub fn put_some(&mut self, key: &str, value: Option<impl Pack>) -> &mut Self {
        match value {
            Some(value) => self.put(key, value),
            None => self,
        }
    }

    /// Puts the field unless the map would then be larger than `max_bytes`, and gives whether it did.
    pub fn put_within(&mut self, key: &str, value: impl Pack, max_bytes: usize) -> bool {
        let before = self.pairs.len();
        let fits = self.put(key, value).pairs.len() <= max_bytes;
        if !fits {
            self.pairs.truncate(before);
            self.count -= 1;
        }
        fits
    }

    /// Adds a packed key and value, such as [`Field::pair`](super::Field::pair).
    pub fn splice(&mut self, pair: &[u8]) -> &mut Self {
        self.pairs.extend_from_slice(pair);
        self.count += 1;
        self
    }

    pub fn finish(&self) -> Vec<u8> {
        self.packed()
    }

    /// The number of fields and their packed pairs, for a caller that adds fields of its own.
    pub fn into_parts(self) -> (u32, Vec<u8>) {
        (self.count, self.pairs)
    }
}

pub fn array_header(items: usize, out: &mut Vec<u8>) {
    written(rmp::encode::write_array_len(out, items as u32));
}

pub fn map_header(entries: usize, out: &mut Vec<u8>) {
    written(rmp::encode::write_map_len(out, entries as u32));
}

#[inline]
fn written<T, E: std::fmt::Debug>(result: Result<T, E>) {
    result.expect("a Vec takes every write");
}

/// Implements [`Pack`] for each `type => |value, out| body`.
macro_rules! pack {
    ($($type:ty => |$value:pat_param, $out:ident| $body:expr;)*) => {$(
        impl Pack for $type {
            #[inline]
            fn pack(&self, $out: &mut Vec<u8>) {
                let $value = self;
                $body
            }
        }
    )*};
}

pack! {
    Nil => |_, out| out.push(0xc0);
    bool => |value, out| written(rmp::encode::write_bool(out, *value));
    i32 => |value, out| i64::from(*value).pack(out);
    i64 => |value, out| written(rmp::encode::write_sint(out, *value));
    u32 => |value, out| u64::from(*value).pack(out);
    u64 => |value, out| written(rmp::encode::write_uint(out, *value));
    usize => |value, out| (*value as u64).pack(out);
    f64 => |value, out| written(rmp::encode::write_f64(out, *value));
    str => |value, out| Text(value.as_bytes()).pack(out);
    Text<'_> => |Text(bytes), out| {
        match bytes.len() {
            short @ 0..32 => out.push(0xa0 | short as u8),
            long => written(rmp::encode::write_str_len(out, long as u32)),
        }
        out.extend_from_slice(bytes);
    };
    String => |value, out| value.as_str().pack(out);
    Bin<'_> => |Bin(bytes), out| written(rmp::encode::write_bin(out, bytes));
    Raw<'_> => |Raw(bytes), out| out.extend_from_slice(bytes);
    Value<'_> => |value, out| out.extend_from_slice(value.raw());
    MapBuilder => |map, out| {
        map_header(map.count as usize, out);
        out.extend_from_slice(&map.pairs);
    };
}

impl<T: Pack + ?Sized> Pack for &T {
    fn pack(&self, out: &mut Vec<u8>) {
        T::pack(self, out);
    }
}

impl<T: Pack + ?Sized> Pack for &mut T {
    fn pack(&self, out: &mut Vec<u8>) {
        T::pack(self, out);
    }
}

/// `None` is nil.
impl<T: Pack> Pack for Option<T> {
    fn pack(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.pack(out),
            None => Nil.pack(out),
        }
    }
}

impl<T: Pack> Pack for [T] {
    fn pack(&self, out: &mut Vec<u8>) {
        array_header(self.len(), out);
        self.iter().for_each(|item| item.pack(out));
    }
}

impl<T: Pack, const N: usize> Pack for [T; N] {
    fn pack(&self, out: &mut Vec<u8>) {
        self.as_slice().pack(out);
    }
}

impl<T: Pack> Pack for Vec<T> {
    fn pack(&self, out: &mut Vec<u8>) {
        self.as_slice().pack(out);
    }
}
