//! A first-in, first-out line of items with at most one request in flight, which is what keeps it in order.

use std::collections::VecDeque;
use std::time::Instant;

use super::Item;

/// Items that must arrive in their order. While some are in flight, the rest wait.
#[derive(Default)]
pub struct Lane {
    pub waiting: VecDeque<QueuedItem>,
    /// The number and arrival of the first entry that is in flight.
    pub flying: Option<(u64, Instant)>,
}

/// An item with its place in a queue, and what is known of its tries.
pub struct QueuedItem {
    pub item: Item,
    /// Rises with each entry of a queue, and stays the same when the entry is postponed.
    pub id: u64,
    pub received: Instant,
    pub(super) place: Place,
    /// Whether it takes a request to itself, being known or suspected to make one fail.
    pub is_alone: bool,
    /// How often the master has failed on it, or timed out, with no other item in the request.
    pub failures: u8,
    pub was_postponed: bool,
    /// Whether it has been in a request that timed out.
    pub was_late: bool,
}

/// Where an entry stands, and the gate that it waits for.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub lane: u16,
    /// Rises from the head of the lane to its end.
    pub seq: u64,
    pub after: Option<Gate>,
}

/// Where an item stands that the later items of its job wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Gate {
    pub lane: u16,
    pub seq: u64,
}

impl Lane {
    /// The number and arrival of the oldest entry that is not yet acknowledged.
    pub fn oldest(&self) -> Option<(u64, Instant)> {
        self.flying.or_else(|| self.waiting.front().map(|entry| (entry.place.seq, entry.received)))
    }

    /// Removes the waiting entries whose items `is_wanted` picks.
    pub fn extract(&mut self, mut is_wanted: impl FnMut(&Item) -> bool) -> Vec<QueuedItem> {
        let (wanted, kept): (Vec<_>, Vec<_>) =
            self.waiting.drain(..).partition(|entry| is_wanted(&entry.item));
        self.waiting = kept.into();
        wanted
    }

    /// Gives back the memory of a burst.
    pub fn shrink(&mut self) {
        if self.waiting.capacity() > 1024.max(self.waiting.len() * 3) {
            self.waiting.shrink_to(512.max(self.waiting.len() * 2));
        }
    }
}
