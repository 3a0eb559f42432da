//! One thing that waits to go up, in one allocation.
//!
//! The spool stores these bytes as they are, so the layout is part of its format:
//!
//! | Bytes | Content |
//! |---|---|
//! | 1 | [`ItemKind`] |
//! | 1 | [`ItemFlags`] |
//! | 8 | the event's time on the lower bus, in microseconds since 1970, little-endian |
//! | 2, 2 | the lengths of the jid and of the name, little-endian |
//! | | the jid, the name, then one msgpack map |

use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::salt::msgpack::{Fields, MapBuilder};
use crate::salt::trace::{PARENT_KEY, TraceParent};

const HEADER_BYTES: usize = 14;

/// A return, an event, or the record or minion list of a job, packed as it will be sent. Clones share the bytes.
#[derive(Clone)]
pub struct Item(Bytes);

/// What an item is, which decides its lane and the request that it goes in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ItemKind {
    /// A minion's return. The name is the minion's id.
    Return = 0,
    /// The record of a job that the upper master did not publish.
    Record = 1,
    /// The minions to expect for a job. The name is the tag, which is fired with its prefixed copy.
    List = 2,
    /// An event to fire under its tag, the name, and under the prefixed tag.
    Event = 3,
    /// An event to fire under its tag alone.
    Verbatim = 4,
    /// A start event. It takes a request of its own, and the map holds that request's fields.
    Start = 5,
    /// The ids to register as the relay's resources. It is sent as a start event is, and never spooled.
    Resources = 6,
}

bitflags::bitflags! {
    /// How an item is to be treated on its way up.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct ItemFlags: u8 {
        /// Made from the lower job cache.
        const REBUILT = 1;
        /// Known to make the upper master raise. It gets a request to itself, so that no other item fails with it.
        const ALONE = 2;
        /// Later items of its job wait until it is acknowledged.
        const GATE = 4;
        /// Says something of this moment only, and is not worth spooling.
        const TRANSIENT = 8;
        /// A return of a job that has no record, for which one of its returns must stand in.
        const UNRECORDED = 16;
        /// A return that one upper master has a claim to, so that it never fails over to another.
        const BOUND = 32;
        /// A heartbeat. It is not sent again after a failure, since it would be out of date.
        const PERISHABLE = 64;
        /// A failure in the name of a minion that did not get the job. That minion's own return may yet come.
        const NOT_RUN = 128;
    }
}

/// All of an item but its map. `jid` and `name` are ids and tags, which are far shorter than 64 KiB.
#[derive(Debug, Clone, Copy)]
pub struct ItemHeader<'a> {
    pub kind: ItemKind,
    pub flags: ItemFlags,
    pub stamp: SystemTime,
    /// Empty for an item that is not ordered with a job.
    pub jid: &'a str,
    pub name: &'a str,
}

impl ItemHeader<'_> {
    /// The item with this packed map.
    pub fn item(self, map: &[u8]) -> Item {
        let mut bytes = self.start(map.len());
        bytes.extend_from_slice(map);
        Item(bytes.into())
    }

    /// The item with the `fields` that `keep` wants, byte for byte and in their order, and then `added`. A
    /// `traceparent` goes last, where [`Item::trace`] looks for it.
    pub fn splice(self, fields: &Fields, keep: impl Fn(&[u8]) -> bool, added: MapBuilder) -> Item {
        let own = TraceParent::of(fields).filter(|_| keep(PARENT_KEY.as_bytes()));
        self.splice_under(own, fields, keep, added)
    }

    /// As [`splice`](Self::splice), with `trace` in place of the fields' own.
    pub fn splice_under(
        self,
        trace: Option<TraceParent>,
        fields: &Fields,
        keep: impl Fn(&[u8]) -> bool,
        mut added: MapBuilder,
    ) -> Item {
        added.put_some(PARENT_KEY, trace);
        let keep = |key: &[u8]| keep(key) && !(trace.is_some() && key == PARENT_KEY.as_bytes());
        let ((kept, runs), (count, added)) = (fields.select(keep), added.into_parts());
        // The queue's bound counts lengths, so the room must be exact.
        let mut bytes = self.start(5 + runs.iter().map(|run| run.len()).sum::<usize>() + added.len());
        bytes.push(0xdf);
        bytes.extend_from_slice(&(kept + count).to_be_bytes());
        runs.iter().for_each(|run| bytes.extend_from_slice(run));
        bytes.extend_from_slice(&added);
        Item(bytes.into())
    }

    fn start(self, map_bytes: usize) -> Vec<u8> {
        let micros = self.stamp.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        let mut bytes = Vec::with_capacity(HEADER_BYTES + self.jid.len() + self.name.len() + map_bytes);
        bytes.extend_from_slice(&[self.kind as u8, self.flags.bits()]);
        bytes.extend_from_slice(&micros.to_le_bytes());
        bytes.extend_from_slice(&(self.jid.len() as u16).to_le_bytes());
        bytes.extend_from_slice(&(self.name.len() as u16).to_le_bytes());
        bytes.extend_from_slice(self.jid.as_bytes());
        bytes.extend_from_slice(self.name.as_bytes());
        bytes
    }
}

impl Item {
    /// Takes back what [`Self::bytes`] gave, unless it is damaged.
    pub fn from_bytes(bytes: Bytes) -> Option<Self> {
        let item = Self(bytes);
        let is_whole = item.0.len() >= HEADER_BYTES
            && item.0[0] <= ItemKind::Start as u8
            && item.map_at() <= item.0.len()
            && Fields::scan(item.map()).is_ok();
        is_whole.then_some(item)
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    pub fn header(&self) -> ItemHeader<'_> {
        ItemHeader {
            kind: self.kind(),
            flags: self.flags(),
            stamp: self.stamp(),
            jid: self.jid(),
            name: self.name(),
        }
    }

    pub fn stamp(&self) -> SystemTime {
        let micros = self.0[2..].first_chunk().copied().map_or(0, u64::from_le_bytes);
        SystemTime::UNIX_EPOCH + Duration::from_micros(micros)
    }

    pub fn kind(&self) -> ItemKind {
        match self.0[0] {
            0 => ItemKind::Return,
            1 => ItemKind::Record,
            2 => ItemKind::List,
            3 => ItemKind::Event,
            4 => ItemKind::Verbatim,
            5 => ItemKind::Start,
            _ => ItemKind::Resources,
        }
    }

    pub fn flags(&self) -> ItemFlags {
        ItemFlags::from_bits_retain(self.0[1])
    }

    /// Whether it is a job's return, record or minion list, and so is logged for whoever follows that job.
    pub fn is_of_a_job(&self) -> bool {
        matches!(self.kind(), ItemKind::Return | ItemKind::Record | ItemKind::List)
            && !self.flags().contains(ItemFlags::TRANSIENT)
    }

    pub fn jid(&self) -> &str {
        str::from_utf8(self.jid_bytes()).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        str::from_utf8(self.name_bytes()).unwrap_or_default()
    }

    pub fn map(&self) -> &[u8] {
        &self.0[self.map_at()..]
    }

    pub fn trace(&self) -> Option<TraceParent> {
        TraceParent::at_end_of(self.map())
    }

    /// Whether one span of the upper master can stand for both. A record fires no event, so it goes with any.
    pub fn shares_trace_with(&self, other: &Self) -> bool {
        self.trace().as_ref().map(TraceParent::trace_id) == other.trace().as_ref().map(TraceParent::trace_id)
            || [self, other].iter().any(|item| item.kind() == ItemKind::Record)
    }

    pub fn jid_bytes(&self) -> &[u8] {
        &self.0[HEADER_BYTES..self.name_at()]
    }

    pub fn name_bytes(&self) -> &[u8] {
        &self.0[self.name_at()..self.map_at()]
    }

    fn name_at(&self) -> usize {
        HEADER_BYTES + usize::from(u16::from_le_bytes([self.0[10], self.0[11]]))
    }

    fn map_at(&self) -> usize {
        self.name_at() + usize::from(u16::from_le_bytes([self.0[12], self.0[13]]))
    }
}

/// Names the item for a log line, without its payload.
impl std::fmt::Display for Item {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.kind() {
            ItemKind::Return => write!(f, "the return of {} for job {}", self.name(), self.jid()),
            ItemKind::Record => write!(f, "the record of job {}", self.jid()),
            ItemKind::List => write!(f, "the minion list of job {}", self.jid()),
            ItemKind::Resources => write!(f, "the minions of a batch"),
            ItemKind::Event | ItemKind::Verbatim | ItemKind::Start => write!(f, "the event {}", self.name()),
        }
    }
}
