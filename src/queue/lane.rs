//! A first-in, first-out line of items with at most one request in flight, which is what keeps it in order.

use std::collections::VecDeque;
use std::time::Instant;

use super::Item;

#[derive(Default)]
pub struct Lane {
    pub waiting: VecDeque<Entry>,
    /// The number and arrival of the first entry that is in flight.
    pub flying: Option<(u64, Instant)>,
}

pub struct Entry {
    pub item: Item,
    /// Rises with each entry of a queue.
    pub seq: u64,
    pub received: Instant,
    pub(super) place: Place,
    /// Whether it takes a request to itself, being known or suspected to make one fail.
    pub is_alone: bool,
}

/// Where an entry stands, and the gate that it waits for.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub lane: u16,
    pub after: Option<Gate>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Gate {
    pub lane: u16,
    pub seq: u64,
}

impl Lane {
    /// The number and arrival of the oldest entry that is not yet acknowledged.
    pub fn oldest(&self) -> Option<(u64, Instant)> {
        self.flying.or_else(|| self.waiting.front().map(|entry| (entry.seq, entry.received)))
    }

    /// Gives back the memory of a burst.
    pub fn shrink(&mut self) {
        if self.waiting.capacity() > 1024.max(self.waiting.len() * 3) {
            self.waiting.shrink_to(512.max(self.waiting.len() * 2));
        }
    }
}
