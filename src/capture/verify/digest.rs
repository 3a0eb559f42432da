//! 64 bits that stand for a value, whatever the order of its keys and the width of its encoding.

use serde_json::Value as Json;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::capture::json::{Form, python_text};
use crate::salt::msgpack::{Kind, Value};

/// Null, booleans and small integers stand for themselves, so that a report can show them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Digest(u64);

const FALSE: u64 = 1 << 32;
const TRUE: u64 = FALSE + 1;
const NIL: u64 = FALSE + 2;

impl Digest {
    pub const NIL: Self = Self(NIL);

    /// With [`Form::Plain`], values that Python writes as the same JSON have the same digest.
    pub fn of(value: Value, form: Form) -> Self {
        let plain_text =
            |value| if form == Form::Plain { python_text(value).map(Self::of_bytes) } else { None };
        match value.kind() {
            Kind::Nil => Self::NIL,
            Kind::Bool => Self(if value.is_truthy() { TRUE } else { FALSE }),
            Kind::Int => match value.as_int().unwrap_or_default() {
                small if i32::try_from(small).is_ok() => Self(u64::from(small as u32)),
                large => Self::hash(Kind::Int, &large.to_le_bytes()),
            },
            Kind::Float => {
                let number = value.as_f64().unwrap_or_default();
                let as_text = (!number.is_finite()).then(|| plain_text(value)).flatten();
                as_text.unwrap_or_else(|| Self::hash(Kind::Float, &number.to_le_bytes()))
            }
            // A master reads either type as text whenever it can.
            Kind::Str | Kind::Bin => Self::of_bytes(value.as_bytes().unwrap_or_default()),
            Kind::Ext => {
                let (code, payload) = value.as_ext().unwrap_or_default();
                Self::hash(Kind::Ext, &code.to_le_bytes()).then(Self::of_bytes(payload))
            }
            Kind::Array => {
                value.items().fold(Self::hash(Kind::Array, &[]), |all, item| all.then(Self::of(item, form)))
            }
            Kind::Map => {
                let key = |key| plain_text(key).unwrap_or_else(|| Self::of(key, form));
                let entries = value.entries().map(|(name, value)| key(name).then(Self::of(value, form)).0);
                Self::hash(Kind::Map, &entries.fold(0, u64::wrapping_add).to_le_bytes())
            }
        }
    }

    pub fn of_bytes(bytes: impl AsRef<[u8]>) -> Self {
        Self::hash(Kind::Str, bytes.as_ref())
    }

    /// The value, if it stands for itself.
    pub fn shown(self) -> Option<Json> {
        match self.0 {
            NIL => Some(Json::Null),
            FALSE | TRUE => Some((self.0 == TRUE).into()),
            bits => u32::try_from(bits).ok().map(|bits| bits.cast_signed().into()),
        }
    }

    fn hash(kind: Kind, bytes: &[u8]) -> Self {
        Self::hashed(xxh3_64_with_seed(bytes, kind as u64))
    }

    fn then(self, next: Self) -> Self {
        Self::hashed(xxh3_64_with_seed(&next.0.to_le_bytes(), self.0))
    }

    fn hashed(bits: u64) -> Self {
        Self(bits | 1 << 63)
    }
}
