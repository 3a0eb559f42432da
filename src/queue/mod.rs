//! What waits for one upper master: bounded in bytes, and ordered no more than it must be.
//!
//! Items stand in lanes, and a lane has one request in flight at most. Plain events share a lane, and so do
//! minion lists. Returns are spread over several lanes by minion, so that requests run in parallel while each
//! minion's returns keep their order. An item that its job must wait for, such as a list, is a gate.
//!
//! The lanes come in several [`Track`]s that are served in turn. A job published during a backlog gets a track
//! of its own, and so overtakes it.
//!
//! An item that the master failed on is postponed: it leaves its lane, so that it holds up no other, and joins
//! the end of that lane when its time comes.

mod item;
mod lane;
mod request;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use foldhash::fast::FixedState;
pub use item::{Item, ItemFlags, ItemHeader, ItemKind};
pub use lane::QueuedItem;
use lane::{Gate, Lane, Place};
pub use request::{request, weight};

/// An item that has waited this long is part of a backlog.
pub const BACKLOG_AGE: Duration = Duration::from_secs(1);

/// A track that holds this many items is behind, however young they are.
const BACKLOG_ITEMS: usize = 1000;

/// What an entry costs besides its item's bytes: itself, the slack of its lane and the allocator's headers.
const ENTRY_OVERHEAD: usize = 208;

const TRACKS: usize = 4;
const LIST_LANE: usize = 0;
const EVENT_LANE: usize = 1;
const FIRST_RETURN_LANE: usize = 2;

/// The items for one upper master, from when they are routed until it acknowledges them. It decides which may go
/// together in the next request, and knows nothing of requests' outcomes.
pub struct Queue {
    lanes: Vec<Lane>,
    lanes_per_track: usize,
    /// The newest unacknowledged gate of each job, by the hash of its jid.
    gates: HashMap<u64, Gate>,
    /// By the time of the next try, and the entry's id.
    postponed: BTreeMap<(Instant, u64), QueuedItem>,
    /// Where each postponed record stands, by the hash of its jid.
    postponed_records: HashMap<u64, (Instant, u64)>,
    next_seq: u64,
    last_track: usize,
    bytes: usize,
    max_bytes: usize,
    /// How much of `max_bytes` is lent to the waiting room, for events whose upper master is not yet known.
    lent_bytes: usize,
    overhead: usize,
    returns: u64,
    others: u64,
}

/// One full set of lanes. The tracks take turns, so an item does not wait behind a backlog in another track.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Track(usize);

impl Track {
    /// Where everything goes that has no reason to overtake.
    pub const MAIN: Self = Self(0);
    /// For the relay's news of itself, which is of most use during a backlog.
    pub const EXPRESS: Self = Self(TRACKS - 1);
}

/// How much one request may take.
#[derive(Debug, Clone, Copy)]
pub struct BatchLimits {
    /// With 0 the returns and records stay, and nothing else waits for them.
    pub returns: usize,
    pub events: usize,
    /// Whether the events that have a bare tag stay, with those behind them in their lane.
    pub holds_bare_events: bool,
    /// In units of [`weight`]. The first item is taken whatever it weighs.
    pub bytes: usize,
    pub lanes: usize,
    /// Lanes whose first item came before this are passed over.
    pub not_before: Option<Instant>,
    /// A batch whose first item came at this time or later ends where another trace begins.
    pub one_trace_from: Option<Instant>,
}

impl BatchLimits {
    /// Whether `next` waits for another request, since it is of another trace than the batch.
    fn parts(&self, batch: &[QueuedItem], next: &QueuedItem) -> bool {
        let last = batch.iter().rfind(|queued| queued.item.kind() != ItemKind::Record);
        let (Some(first), Some(last)) = (batch.first(), last) else { return false };
        self.one_trace_from.is_some_and(|from| from <= first.received)
            && !last.item.shares_trace_with(&next.item)
    }
}

impl Queue {
    /// `overhead` is the memory that each queued item takes elsewhere.
    pub fn new(max_bytes: usize, overhead: usize, return_lanes: usize) -> Self {
        let lanes_per_track = FIRST_RETURN_LANE + return_lanes;
        Self {
            lanes: std::iter::repeat_with(Lane::default).take(TRACKS * lanes_per_track).collect(),
            lanes_per_track,
            gates: HashMap::default(),
            postponed: BTreeMap::new(),
            postponed_records: HashMap::default(),
            next_seq: 0,
            last_track: 0,
            bytes: 0,
            max_bytes,
            lent_bytes: 0,
            overhead: ENTRY_OVERHEAD + overhead,
            returns: 0,
            others: 0,
        }
    }

    /// The memory in use, by items in flight too.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn max_bytes(&self) -> usize {
        self.max_bytes
    }

    /// Sets memory aside for events on their way to the queue.
    pub fn lend(&mut self, bytes: usize) {
        self.lent_bytes = bytes;
    }

    /// How many returns, and how many other items, are waiting or in flight.
    pub fn counts(&self) -> (u64, u64) {
        (self.returns, self.others)
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub fn oldest(&self) -> Option<Instant> {
        self.postponed.values().map(|entry| entry.received).chain(oldest(&self.lanes)).min()
    }

    /// Each item that is not in flight, in no order.
    pub fn waiting(&self) -> impl Iterator<Item = &QueuedItem> {
        self.lanes.iter().flat_map(|lane| &lane.waiting).chain(self.postponed.values())
    }

    /// The first track that is not behind, or the last if all are.
    pub fn clear_track(&self, now: Instant) -> Track {
        let is_clear = |lanes: &[Lane]| {
            oldest(lanes).is_none_or(|received| now < received + BACKLOG_AGE)
                && lanes.iter().map(|lane| lane.waiting.len()).sum::<usize>() < BACKLOG_ITEMS
        };
        self.lanes.chunks(self.lanes_per_track).position(is_clear).map_or(Track::EXPRESS, Track)
    }

    /// A backlog leaves a sixteenth of the room to the jobs that overtake it.
    pub fn fits(&self, item: &Item, track: Track) -> bool {
        let reserved = if track == Track::MAIN && !self.is_empty() { self.max_bytes / 16 } else { 0 };
        self.bytes + self.lent_bytes + self.cost(item) + reserved <= self.max_bytes
    }

    /// Adds an item that [fits](Self::fits), and gives its [id](QueuedItem::id).
    pub fn push(&mut self, item: Item, track: Track, received: Instant) -> u64 {
        let spread = |text| hash(text) as usize % (self.lanes_per_track - FIRST_RETURN_LANE);
        let lane = match item.kind() {
            ItemKind::Return => FIRST_RETURN_LANE + spread(item.name_bytes()),
            ItemKind::Record => FIRST_RETURN_LANE + spread(item.jid_bytes()),
            ItemKind::List | ItemKind::Resources => LIST_LANE,
            ItemKind::Event | ItemKind::Verbatim | ItemKind::Start => EVENT_LANE,
        };
        let place = Place { lane: (track.0 * self.lanes_per_track + lane) as u16, seq: 0, after: None };
        self.bytes += self.cost(&item);
        *self.count_of(&item) += 1;
        let (id, is_alone) = (self.next_seq, item.flags().contains(ItemFlags::ALONE));
        self.line_up(QueuedItem {
            item,
            id,
            received,
            place,
            is_alone,
            failures: 0,
            was_postponed: false,
            was_late: false,
        });
        id
    }

    /// Puts an entry at the end of its lane.
    fn line_up(&mut self, mut entry: QueuedItem) {
        let (QueuedItem { item, place, .. }, seq) = (&mut entry, self.next_seq);
        place.seq = seq;
        place.after = match item.flags().contains(ItemFlags::GATE) {
            true => self.gates.insert(hash(item.jid_bytes()), Gate { lane: place.lane, seq }),
            false if self.gates.is_empty() => None,
            false => self.gates.get(&hash(item.jid_bytes())).copied(),
        };
        self.next_seq += 1;
        self.lanes[usize::from(place.lane)].waiting.push_back(entry);
    }

    /// Keeps an entry that was alone in its request out of its lane until [`Self::resume_due`] finds it due.
    pub fn postpone(&mut self, entry: QueuedItem, until: Instant) {
        self.lanes[usize::from(entry.place.lane)].flying = None;
        self.open_gate(&entry);
        if entry.item.kind() == ItemKind::Record {
            self.postponed_records.insert(hash(entry.item.jid_bytes()), (until, entry.id));
        }
        self.postponed.insert((until, entry.id), entry);
    }

    pub fn resume_due(&mut self, now: Instant) {
        while let Some(due) = self.postponed.first_entry().filter(|first| first.key().0 <= now) {
            let entry = due.remove();
            if entry.item.kind() == ItemKind::Record {
                self.postponed_records.remove(&hash(entry.item.jid_bytes()));
            }
            self.line_up(entry);
        }
    }

    /// Brings the postponed record of a job forward, ahead of a return that needs it. This try is not counted.
    pub fn resume_record(&mut self, jid: &str) {
        if !self.postponed_records.is_empty()
            && let Some(place) = self.postponed_records.remove(&hash(jid.as_bytes()))
            && let Some(mut entry) = self.postponed.remove(&place)
        {
            entry.failures -= 1;
            self.line_up(entry);
        }
    }

    /// Whether the events of [`Track::EXPRESS`] have a request in flight.
    pub fn is_express_flying(&self) -> bool {
        self.lanes[self.express_events()].flying.is_some()
    }

    /// Removes the waiting items that are [`ItemFlags::PERISHABLE`].
    pub fn extract_perishable(&mut self) -> Vec<QueuedItem> {
        let lane = self.express_events();
        let taken = self.lanes[lane].extract(|item| item.flags().contains(ItemFlags::PERISHABLE));
        taken.iter().for_each(|entry| self.release(entry));
        taken
    }

    fn express_events(&self) -> usize {
        Track::EXPRESS.0 * self.lanes_per_track + EVENT_LANE
    }

    /// Whether [`Self::evict_event`] would find one.
    pub fn has_events(&self) -> bool {
        self.lanes.iter().skip(EVENT_LANE).step_by(self.lanes_per_track).any(|lane| !lane.waiting.is_empty())
    }

    /// Removes the oldest plain event that is not in flight.
    pub fn evict_event(&mut self) -> Option<QueuedItem> {
        let mut event_lanes = self.lanes.iter_mut().skip(EVENT_LANE).step_by(self.lanes_per_track);
        let entry = event_lanes.find_map(|lane| lane.waiting.pop_front())?;
        self.release(&entry);
        Some(entry)
    }

    /// Removes the waiting items that `is_wanted` picks, oldest first.
    pub fn extract(&mut self, mut is_wanted: impl FnMut(&Item) -> bool) -> Vec<QueuedItem> {
        let postponed = self.postponed.extract_if(.., |_, entry| is_wanted(&entry.item));
        let mut taken: Vec<_> = postponed.map(|(_, entry)| entry).collect();
        taken.extend(self.lanes.iter_mut().flat_map(|lane| lane.extract(&mut is_wanted)));
        taken.sort_unstable_by_key(|entry| entry.id);
        taken.iter().for_each(|entry| self.release(entry));
        taken
    }

    /// Puts the first waiting return of a job in the place of `gone`, that job's gate, as `promote` remakes
    /// it. Gives whether there was one.
    pub fn replace_gate(&mut self, gone: &Item, promote: impl FnOnce(&Item) -> Item) -> bool {
        let waiting = self.lanes.iter_mut().flat_map(|lane| &mut lane.waiting);
        let mut followers: Vec<_> = waiting
            .filter(|entry| entry.item.kind() == ItemKind::Return && entry.item.jid() == gone.jid())
            .collect();
        followers.sort_unstable_by_key(|entry| entry.place.seq);
        let Some((first, others)) = followers.split_first_mut() else { return false };
        let promoted = promote(&first.item);
        self.bytes = self.bytes - first.item.bytes().len() + promoted.bytes().len();
        first.item = promoted;
        let gate = Gate { lane: first.place.lane, seq: first.place.seq };
        others.iter_mut().for_each(|entry| entry.place.after = Some(gate));
        self.gates.insert(hash(gone.jid_bytes()), gate);
        true
    }

    /// The entries of the next request; none if nothing may go. They stay counted until [`Self::finish`].
    pub fn take(&mut self, limits: BatchLimits, weight: impl Fn(&Item) -> usize) -> Vec<QueuedItem> {
        let mut batch = Vec::new();
        let per_track = self.lanes_per_track;
        let mut tracks = (1..=TRACKS).map(|step| (self.last_track + step) % TRACKS);
        let open_lanes = if limits.returns == 0 { FIRST_RETURN_LANE } else { per_track };
        let first =
            tracks.find_map(|track| self.readiest(track * per_track..track * per_track + open_lanes, limits));
        let Some(mut lane) = first else { return batch };
        self.last_track = lane / per_track;
        let return_lanes = self.last_track * per_track + FIRST_RETURN_LANE..(self.last_track + 1) * per_track;

        let mut items = if return_lanes.contains(&lane) { limits.returns } else { limits.events };
        let mut bytes = 0;
        for _ in 0..limits.lanes {
            while let Some(entry) =
                self.lanes[lane].waiting.front().filter(|entry| self.is_clear(entry, limits))
            {
                items = if entry.is_alone { 1 } else { items };
                bytes += weight(&entry.item);
                if !batch.is_empty()
                    && (batch.len() >= items || bytes > limits.bytes || limits.parts(&batch, entry))
                {
                    return batch;
                }
                let head = (entry.place.seq, entry.received);
                self.lanes[lane].flying.get_or_insert(head);
                batch.extend(self.lanes[lane].waiting.pop_front());
            }
            match self.readiest(return_lanes.clone(), limits) {
                Some(next) if return_lanes.contains(&lane) => lane = next,
                _ => break,
            }
        }
        batch
    }

    /// Forgets a batch that will not be sent again.
    pub fn finish(&mut self, batch: &[QueuedItem]) {
        for entry in batch {
            self.hand_gate_back(entry);
            self.release(entry);
            let lane = &mut self.lanes[usize::from(entry.place.lane)];
            if lane.flying.take().is_some() {
                lane.shrink();
            }
        }
        if self.gates.is_empty() {
            self.gates.shrink_to(64);
        }
    }

    /// Puts a batch back where it stood.
    pub fn put_back(&mut self, batch: Vec<QueuedItem>) {
        for entry in batch.into_iter().rev() {
            let lane = &mut self.lanes[usize::from(entry.place.lane)];
            lane.flying = None;
            lane.waiting.push_front(entry);
        }
    }

    /// Of the lanes that may send, the one that has waited longest.
    fn readiest(&self, lanes: std::ops::Range<usize>, limits: BatchLimits) -> Option<usize> {
        let heads = lanes.filter(|&lane| self.lanes[lane].flying.is_none());
        let heads = heads.filter_map(|lane| Some((lane, self.lanes[lane].waiting.front()?)));
        let ready = heads
            .filter(|(_, entry)| Some(entry.received) >= limits.not_before && self.is_clear(entry, limits));
        ready.min_by_key(|(_, entry)| entry.place.seq).map(|(lane, _)| lane)
    }

    fn is_clear(&self, entry: &QueuedItem, limits: BatchLimits) -> bool {
        let is_held = limits.holds_bare_events && entry.item.kind() == ItemKind::Event;
        !is_held && (limits.returns == 0 || entry.place.after.is_none_or(|gate| self.is_passed(gate)))
    }

    fn is_passed(&self, gate: Gate) -> bool {
        self.lanes[usize::from(gate.lane)].oldest().is_none_or(|(seq, _)| seq > gate.seq)
    }

    /// While returns are held, a list goes ahead of its job's record. What waited for the list then waits for that.
    fn hand_gate_back(&mut self, entry: &QueuedItem) {
        let is_gate = entry.item.flags().contains(ItemFlags::GATE);
        let Some(earlier) = entry.place.after.filter(|&gate| is_gate && !self.is_passed(gate)) else {
            return;
        };
        let own = Gate { lane: entry.place.lane, seq: entry.place.seq };
        let waiting = self.lanes.iter_mut().flat_map(|lane| &mut lane.waiting);
        let awaited = waiting.filter_map(|follower| follower.place.after.as_mut());
        for gate in awaited.chain(self.gates.get_mut(&hash(entry.item.jid_bytes()))) {
            if *gate == own {
                *gate = earlier;
            }
        }
    }

    fn release(&mut self, entry: &QueuedItem) {
        self.bytes -= self.cost(&entry.item);
        *self.count_of(&entry.item) -= 1;
        self.open_gate(entry);
    }

    fn open_gate(&mut self, entry: &QueuedItem) {
        if entry.item.flags().contains(ItemFlags::GATE) {
            let job = hash(entry.item.jid_bytes());
            if self.gates.get(&job).is_some_and(|gate| gate.seq == entry.place.seq) {
                self.gates.remove(&job);
            }
        }
    }

    fn cost(&self, item: &Item) -> usize {
        item.bytes().len() + self.overhead
    }

    fn count_of(&mut self, item: &Item) -> &mut u64 {
        if item.kind() == ItemKind::Return { &mut self.returns } else { &mut self.others }
    }
}

fn oldest(lanes: &[Lane]) -> Option<Instant> {
    lanes.iter().filter_map(Lane::oldest).map(|(_, received)| received).min()
}

/// The same in each run, so that a seeded simulation repeats.
fn hash(text: &[u8]) -> u64 {
    FixedState::default().hash_one(text)
}
