//! Cuts the byte stream of an event bus into the bodies of its events.
//!
//! A frame is the msgpack map `{head: {}, body: bytes}`. From 3006.26 on, that series puts its length before it in
//! four bytes. The start of the map never varies, so it marks the place to go on from after damage.

use memchr::memmem;

const MARK: &[u8] = b"\x82\xa4head\x80\xa4body";
const PREFIX: usize = 4;

/// A larger event is skipped without being held.
pub const MAX_BODY: usize = 64 << 20;

/// The size of the buffer, unless one event needs more. Only what a burst fills becomes resident.
const CAPACITY: usize = 1 << 20;
const LEAST_ROOM: usize = 64 << 10;

/// The bytes read from a bus that have yet to be handed out as events.
#[derive(Default)]
pub struct Frames {
    buffer: Vec<u8>,
    /// Where the unread bytes begin.
    start: usize,
    /// The size of the frame at `start`, while it is incomplete.
    awaited: usize,
    /// Bytes of an oversized frame that are still to be thrown away.
    skip: usize,
    /// Whether damage was reported and the next frame is still to be found.
    is_lost: bool,
    is_prefixed: bool,
}

/// Why some bytes of the bus were skipped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BadFrame {
    #[error("an event of {0} bytes is over the limit of {limit} MiB", limit = MAX_BODY >> 20)]
    Oversized(usize),
    #[error("an event is cut short or is not framed as Salt frames it")]
    Broken,
}

/// What the unread bytes begin with.
enum Start {
    Incomplete,
    Damage,
    /// A length prefix, if any, then the offsets of the body.
    Frame(Option<usize>, usize, usize),
}

impl Frames {
    /// The buffer, with room to append to it.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        let unread = self.buffer.len() - self.start;
        let missing = self.awaited.saturating_sub(unread);
        let capacity = CAPACITY.max(unread + missing + LEAST_ROOM);
        let is_cramped = self.buffer.capacity() - self.buffer.len() < missing.max(LEAST_ROOM);
        if unread == 0 || is_cramped || self.buffer.capacity() > 2 * capacity {
            self.buffer.drain(..std::mem::take(&mut self.start));
            self.buffer.shrink_to(capacity);
            self.buffer.reserve_exact(capacity - unread);
        }
        &mut self.buffer
    }

    pub fn is_between_frames(&self) -> bool {
        self.start == self.buffer.len()
    }

    /// The next body, or the next stretch of damage. None means that more bytes are needed.
    pub fn next_body(&mut self) -> Option<Result<&[u8], BadFrame>> {
        self.awaited = 0;
        self.catch_up()?;
        let unread = &self.buffer[self.start..];
        let (prefix, body, end) = match Start::of(unread) {
            Start::Incomplete => return None,
            Start::Damage => return self.lose(1),
            Start::Frame(prefix, body, end) => (prefix, body, end),
        };
        match prefix {
            Some(length) if length == end - PREFIX => self.is_prefixed = true,
            // The frame disagrees with its prefix or, on a stream without prefixes, four stray bytes precede it.
            Some(_) => return self.lose(PREFIX + usize::from(self.is_prefixed)),
            None => {}
        }
        if end - body > MAX_BODY {
            self.skip = end;
            return Some(Err(BadFrame::Oversized(end - body)));
        }
        let Some(after) = unread.get(end..) else {
            self.awaited = end;
            return None;
        };
        // A frame that was cut short has swallowed the start of a later one, and so ends where none begins.
        let ends_well = match Start::of(after) {
            Start::Incomplete => true,
            Start::Damage => false,
            Start::Frame(next_prefix, ..) => next_prefix.is_some() || prefix.is_none(),
        };
        if !ends_well && let Some(swallowed) = swallowed_frame(&unread[body..], end - body) {
            return self.lose(body + swallowed);
        }
        let start = self.start;
        self.start += end;
        Some(Ok(&self.buffer[start + body..start + end]))
    }

    /// Passes over what is left of an oversized frame or of damage. None means that it goes on.
    fn catch_up(&mut self) -> Option<()> {
        let skipped = self.skip.min(self.buffer.len() - self.start);
        self.start += skipped;
        self.skip -= skipped;
        if self.is_lost {
            let unread = &self.buffer[self.start..];
            let found = memmem::find(unread, MARK);
            self.start += found.unwrap_or(unread.len().saturating_sub(MARK.len() - 1));
            self.is_lost = found.is_none();
        }
        (self.skip == 0 && !self.is_lost).then_some(())
    }

    fn lose(&mut self, bytes: usize) -> Option<Result<&[u8], BadFrame>> {
        self.start += bytes;
        self.is_lost = true;
        Some(Err(BadFrame::Broken))
    }
}

/// Finds the mark of another frame inside one that claims to be `length` bytes long, which shows that the claim is
/// wrong. The other frame counts even if only its length prefix lies inside.
fn swallowed_frame(bytes: &[u8], length: usize) -> Option<usize> {
    let mark = memmem::find(&bytes[..bytes.len().min(length + PREFIX + MARK.len() - 1)], MARK)?;
    let has_prefix = || {
        let start = mark.checked_sub(PREFIX).map(|at| Start::of(&bytes[at..]));
        matches!(start, Some(Start::Frame(Some(prefix), _, end)) if prefix == end - PREFIX)
    };
    (mark < length || has_prefix()).then_some(mark)
}

impl Start {
    #[inline(always)]
    fn of(bytes: &[u8]) -> Self {
        let number = |field: &[u8]| field.iter().fold(0, |number, &byte| number << 8 | usize::from(byte));
        // The first byte tells a bare frame from a prefixed one: a length that began with it would be over 2 GB.
        let at = if bytes.first() == MARK.first() { 0 } else { PREFIX };
        let frame = bytes.get(at..).unwrap_or_default();
        let (width, inline) = match frame.strip_prefix(MARK) {
            Some([]) => return Self::Incomplete,
            None if MARK.starts_with(frame) => return Self::Incomplete,
            Some([marker @ 0xa0..=0xbf, ..]) => (0, usize::from(marker & 0x1f)),
            Some([0xc4 | 0xd9, ..]) => (1, 0),
            Some([0xc5 | 0xda, ..]) => (2, 0),
            Some([0xc6 | 0xdb, ..]) => (4, 0),
            _ => return Self::Damage,
        };
        let body = at + MARK.len() + 1 + width;
        let Some(length) = bytes.get(body - width..body) else { return Self::Incomplete };
        Self::Frame((at > 0).then(|| number(&bytes[..at])), body, body + inline + number(length))
    }
}

#[cfg(test)]
mod tests;
