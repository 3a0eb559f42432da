//! The W3C trace context that Salt 3008 puts into jobs, requests and events when `tracing` is on.
//!
//! A master handles a request in a span whose parent the request names. If that span is sampled, the master writes
//! it into each event that it fires, over the `traceparent` that the event had.

use super::msgpack::{Fields, Pack, Text};

pub const PARENT_KEY: &str = "traceparent";
/// What vendors add to a trace. It has no meaning without the parent.
pub const STATE_KEY: &str = "tracestate";

/// `00-<32 digits of the trace>-<16 of the span>-<2 of flags>`
const LENGTH: usize = 55;
const DASHES: [usize; 3] = [2, 35, 52];

/// The key, and the head of a text of [`LENGTH`] bytes.
const PACKED_HEAD: &[u8] = b"\xabtraceparent\xd9\x37";

/// A well-formed `traceparent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent([u8; LENGTH]);

impl TraceParent {
    #[inline]
    pub fn of(fields: &Fields) -> Option<Self> {
        Self::new(fields.get(PARENT_KEY)?.as_bytes()?.try_into().ok()?)
    }

    /// The one that is the last field of a packed map. It is found without a scan of the others.
    #[inline]
    pub fn at_end_of(map: &[u8]) -> Option<Self> {
        let (before, text) = map.split_last_chunk()?;
        if before.ends_with(PACKED_HEAD) { Self::new(text) } else { None }
    }

    fn new(text: &[u8; LENGTH]) -> Option<Self> {
        let fits = |(at, byte): (usize, &u8)| match DASHES.contains(&at) {
            true => *byte == b'-',
            false => byte.is_ascii_hexdigit(),
        };
        text.iter().enumerate().all(fits).then_some(Self(*text))
    }

    /// The digits that all spans of one trace share.
    pub fn trace_id(&self) -> &[u8] {
        &self.0[DASHES[0] + 1..DASHES[1]]
    }

    /// A parent for a request whose events belong to several traces. It is not sampled, so each event keeps its own.
    /// The low half of its trace's id is the greatest there is, which a sampler by ratio also passes over.
    pub fn unsampled(mut self) -> Self {
        self.0[DASHES[1] - 16..DASHES[1]].fill(b'f');
        self.0[DASHES[2] + 1..].fill(b'0');
        self
    }
}

impl Pack for TraceParent {
    fn pack(&self, out: &mut Vec<u8>) {
        Text(&self.0).pack(out);
    }
}
