//! The heartbeats that wait for one upper master: only the latest of each relay, and none that is out of date.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::queue::Item;

/// Room for a few thousand relays. Minions can make up tags, so there must be a bound.
const MAX_BYTES: usize = 4 << 20;
const OVERHEAD: usize = 256;

/// Holds heartbeats outside the queue until a request is about to leave, so that a later one can still replace
/// them.
#[derive(Default)]
pub struct LatestHeartbeats {
    /// By tag, each with the time at which it is out of date.
    latest: BTreeMap<String, (Item, Instant)>,
    bytes: usize,
    /// How many were replaced or went out of date.
    stale: u64,
}

impl LatestHeartbeats {
    /// Keeps a heartbeat whose sender fires one each `interval`, or gives it back for lack of room.
    pub fn keep(&mut self, item: Item, interval: Duration, now: Instant) -> Result<(), Item> {
        if self.bytes + cost(&item) > MAX_BYTES {
            return Err(item);
        }
        self.bytes += cost(&item);
        // A relay that lives will have replaced it by then.
        if let Some((earlier, _)) = self.latest.insert(item.name().into(), (item, now + interval * 2)) {
            self.bytes -= cost(&earlier);
            self.stale += 1;
        }
        Ok(())
    }

    /// Removes them all, and gives those that are still news.
    pub fn take(&mut self, now: Instant) -> Vec<Item> {
        let (kept, count) = (self.latest.len(), &mut self.stale);
        let all = std::mem::take(&mut self.latest).into_values();
        let fresh: Vec<_> = all.filter(|(_, stale_at)| now < *stale_at).map(|(item, _)| item).collect();
        *count += (kept - fresh.len()) as u64;
        self.bytes = 0;
        fresh
    }

    pub fn stale_count(&self) -> u64 {
        self.stale
    }
}

fn cost(item: &Item) -> usize {
    item.bytes().len() + item.name().len() + OVERHEAD
}
