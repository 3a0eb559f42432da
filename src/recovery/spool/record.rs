//! The bytes of a segment: records, one after another, with no file header that damage could take them all with.
//!
//! ```text
//! magic "SR" F1 01 | kind u8 | index u32 | body length u32 | body CRC u32 | header CRC u32 | body
//!
//! kind 1  an item:    name length u16, the upper master's name, the payload
//! kind 2  finished returns, kind 3  a mark: the payload
//! kind 4  a removal:  pairs of u32, the first and last index of a run of this segment's records
//! ```
//!
//! Integers are little-endian. Both CRC-32s start from the segment's random salt. After damage the reader
//! searches for the next header, and the salt keeps it from finding one that a minion put inside a payload.

use std::ops::RangeInclusive;

const MAGIC: [u8; 4] = [b'S', b'R', 0xf1, 0x01];
pub(super) const HEADER_BYTES: usize = 21;

/// What a record is part of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecordKind<'a> {
    /// The queue of the upper master with this name.
    Queue(&'a str),
    /// These two are only read: the bookmark takes them over.
    Finished,
    Mark,
}

/// One record that is not a removal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SpoolRecord<'a> {
    pub kind: RecordKind<'a>,
    pub payload: &'a [u8],
}

/// What a segment holds, once its removals are applied.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct SegmentContents<'a> {
    /// Each record with its index, which rises.
    pub entries: Vec<(u32, SpoolRecord<'a>)>,
    /// The stretches of bytes that were no record.
    pub damaged: u64,
}

/// Reads a segment. Any bytes are safe to give it.
pub fn read(bytes: &[u8], salt: u32) -> SegmentContents<'_> {
    let mut contents = SegmentContents::default();
    let mut removed = Vec::new();
    let (mut rest, mut in_damage) = (bytes, false);
    while !rest.is_empty() {
        let header = RecordHeader::read(rest, salt);
        let body = header.and_then(|header| Some((header, header.body(rest, salt)?)));
        let Some((header, body)) = body else {
            contents.damaged += u64::from(header.is_some() || !in_damage);
            in_damage = true;
            // A torn record can have whole ones after it, so its length is not trusted.
            rest = memchr::memmem::find(&rest[1..], &MAGIC).map_or(&[], |at| &rest[1 + at..]);
            continue;
        };
        (rest, in_damage) = (&rest[HEADER_BYTES + body.len()..], false);
        let in_order = contents.entries.last().is_none_or(|&(last, _)| last < header.index);
        match (header.kind, entry(header.kind, body)) {
            (4, _) => removed.extend(body.chunks_exact(8).map(|run| (word(run, 0), word(run, 4)))),
            (_, Some(entry)) if in_order => contents.entries.push((header.index, entry)),
            _ => contents.damaged += 1,
        }
    }
    removed.sort_unstable();
    let mut runs = removed.into_iter().peekable();
    contents.entries.retain(|&(index, _)| {
        while runs.next_if(|&(_, last)| last < index).is_some() {}
        runs.peek().is_none_or(|&(first, _)| index < first)
    });
    contents
}

fn entry(kind: u8, body: &[u8]) -> Option<SpoolRecord<'_>> {
    let (kind, payload) = match kind {
        1 => {
            let (length, rest) = body.split_first_chunk()?;
            let (name, payload) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
            (RecordKind::Queue(str::from_utf8(name).ok()?), payload)
        }
        2 => (RecordKind::Finished, body),
        3 => (RecordKind::Mark, body),
        _ => return None,
    };
    Some(SpoolRecord { kind, payload })
}

impl SpoolRecord<'_> {
    pub fn write(&self, index: u32, salt: u32, out: &mut Vec<u8>) {
        match self.kind {
            RecordKind::Queue(name) => {
                let length = (name.len() as u16).to_le_bytes();
                write(1, index, &[&length, name.as_bytes(), self.payload], salt, out);
            }
            RecordKind::Finished => write(2, index, &[self.payload], salt, out),
            RecordKind::Mark => write(3, index, &[self.payload], salt, out),
        }
    }

    /// How many bytes [`Self::write`] adds.
    pub(super) fn size(&self) -> u64 {
        let name = if let RecordKind::Queue(name) = self.kind { 2 + name.len() } else { 0 };
        (HEADER_BYTES + name + self.payload.len()) as u64
    }
}

pub fn write_removal(runs: &[RangeInclusive<u32>], salt: u32, out: &mut Vec<u8>) {
    let body: Vec<u8> =
        runs.iter().flat_map(|run| [*run.start(), *run.end()]).flat_map(u32::to_le_bytes).collect();
    write(4, 0, &[&body], salt, out);
}

fn write(kind: u8, index: u32, body: &[&[u8]], salt: u32, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&MAGIC);
    out.push(kind);
    for word in [index, body.iter().map(|part| part.len() as u32).sum(), checksum(body, salt)] {
        out.extend_from_slice(&word.to_le_bytes());
    }
    out.extend_from_slice(&checksum(&[&out[start..]], salt).to_le_bytes());
    body.iter().for_each(|part| out.extend_from_slice(part));
}

/// The start of a record, once its own CRC has been checked.
#[derive(Clone, Copy)]
struct RecordHeader {
    kind: u8,
    index: u32,
    length: usize,
    checksum: u32,
}

impl RecordHeader {
    fn read(bytes: &[u8], salt: u32) -> Option<Self> {
        let head = bytes.get(..HEADER_BYTES).filter(|head| head.starts_with(&MAGIC))?;
        (checksum(&[&head[..17]], salt) == word(head, 17)).then(|| Self {
            kind: head[4],
            index: word(head, 5),
            length: word(head, 9) as usize,
            checksum: word(head, 13),
        })
    }

    fn body(self, record: &[u8], salt: u32) -> Option<&[u8]> {
        record[HEADER_BYTES..].get(..self.length).filter(|body| checksum(&[body], salt) == self.checksum)
    }
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

fn checksum(parts: &[&[u8]], salt: u32) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt);
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}
