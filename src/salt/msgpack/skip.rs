//! Finds where a value ends, without looking at what it holds.

/// How deep arrays and maps may nest. Salt's packer gives up at 511, and a request adds levels of its own.
pub const MAX_DEPTH: usize = 256;

/// Why bytes are not the msgpack that was asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// On a stream this means that more bytes are needed.
    #[error("the msgpack data is cut short")]
    Truncated,
    #[error("the msgpack data nests deeper than {MAX_DEPTH} levels")]
    TooDeep,
    #[error("the msgpack data holds the reserved byte 0xc1")]
    Reserved,
    #[error("bytes follow the msgpack value")]
    Trailing,
    #[error("the msgpack value is not a map")]
    NotAMap,
}

/// The length of the value that `bytes` starts with.
#[inline]
pub fn value_len(bytes: &[u8]) -> Result<usize, Malformed> {
    skip_one(bytes, 0, MAX_DEPTH)
}

/// The offset after the value at `at`, which may nest `depth` levels. A short one costs no call.
#[inline(always)]
pub(super) fn skip_one(bytes: &[u8], at: usize, depth: usize) -> Result<usize, Malformed> {
    match bytes.get(at).map(|&marker| at + usize::from(FIXED_SIZE[usize::from(marker)])) {
        Some(end) if at < end && end <= bytes.len() => Ok(end),
        _ => skip(bytes, at, 1, depth),
    }
}

/// The offset after the `count` values that start at `at`, which may nest `depth` levels.
fn skip(bytes: &[u8], mut at: usize, count: usize, depth: usize) -> Result<usize, Malformed> {
    for _ in 0..count {
        let marker = *bytes.get(at).ok_or(Malformed::Truncated)?;
        // Most of a state run is short text and small scalars, which are stepped over here.
        let size = match (marker, bytes.get(at + 1)) {
            (0xa0..=0xbf, _) => 1 + usize::from(marker & 0x1f),
            (0xd9, Some(&length)) => 2 + usize::from(length),
            _ => usize::from(FIXED_SIZE[usize::from(marker)]),
        };
        if size > 0 {
            at += size;
            continue;
        }
        let head = Head::read(bytes, at)?;
        at += head.size;
        at = match head.children {
            None => at + head.payload,
            Some(children) => skip(bytes, at, children, depth.checked_sub(1).ok_or(Malformed::TooDeep)?)?,
        };
    }
    if at > bytes.len() { Err(Malformed::Truncated) } else { Ok(at) }
}

/// The marker of a value, with its length field.
pub(super) struct Head {
    pub size: usize,
    /// Bytes that follow the head. For an ext, the first of them is its type.
    pub payload: usize,
    /// For an array or a map, the values that follow the head. A map's keys count.
    pub children: Option<usize>,
}

impl Head {
    #[inline(always)]
    pub fn read(bytes: &[u8], at: usize) -> Result<Self, Malformed> {
        let marker = *bytes.get(at).ok_or(Malformed::Truncated)?;
        let length = |width: usize| {
            let field = bytes.get(at + 1..at + 1 + width).ok_or(Malformed::Truncated)?;
            Ok(field.iter().fold(0, |length, &byte| length << 8 | usize::from(byte)))
        };
        let flat = |size, payload| Self { size, payload, children: None };
        let nested = |size, children| Self { size, payload: 0, children: Some(children) };
        Ok(match marker {
            0x80..=0x8f => nested(1, usize::from(marker & 0x0f) * 2),
            0x90..=0x9f => nested(1, usize::from(marker & 0x0f)),
            0xc1 => return Err(Malformed::Reserved),
            0xc4 | 0xd9 => flat(2, length(1)?),
            0xc5 | 0xda => flat(3, length(2)?),
            0xc6 | 0xdb => flat(5, length(4)?),
            0xc7 => flat(2, length(1)? + 1),
            0xc8 => flat(3, length(2)? + 1),
            0xc9 => flat(5, length(4)? + 1),
            0xdc => nested(3, length(2)?),
            0xdd => nested(5, length(4)?),
            0xde => nested(3, length(2)? * 2),
            0xdf => nested(5, length(4)? * 2),
            _ => flat(1, usize::from(FIXED_SIZE[usize::from(marker)]) - 1),
        })
    }
}

/// The whole size of each value whose marker alone gives it, and 0 for the others.
static FIXED_SIZE: [u8; 256] = {
    let mut sizes = [0; 256];
    let mut marker = 0;
    while marker < 256 {
        sizes[marker] = match marker as u8 {
            0x00..=0x7f | 0xc0 | 0xc2 | 0xc3 | 0xe0..=0xff => 1,
            text @ 0xa0..=0xbf => 1 + (text & 0x1f),
            0xcc | 0xd0 => 2,
            0xcd | 0xd1 => 3,
            0xca | 0xce | 0xd2 => 5,
            0xcb | 0xcf | 0xd3 => 9,
            ext @ 0xd4..=0xd8 => 2 + (1 << (ext - 0xd4)),
            _ => 0,
        };
        marker += 1;
    }
    sizes
};
