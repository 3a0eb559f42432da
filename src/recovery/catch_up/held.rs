//! The returns that the relay holds in memory: in a queue, or waiting for the job cache.
//!
//! A search must not send these again. If the process ends, their times are what the next run has to search.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::span::Span;
use crate::relay::UpperId;

/// Times are kept to this precision, so that a long backlog takes few.
const STEP: u64 = 10_000;

/// The keys of the held returns, and roughly when they were fired.
#[derive(Default)]
pub(super) struct HeldReturns {
    /// How many copies there are of each key.
    keys: HashMap<u64, u32>,
    /// How many are held for each upper master and step of time. One that is yet to be routed is for none.
    times: BTreeMap<(Option<UpperId>, u64), u32>,
}

impl HeldReturns {
    pub fn add(&mut self, key: u64, upper: Option<UpperId>, fired: u64) {
        *self.keys.entry(key).or_default() += 1;
        *self.times.entry((upper, fired / STEP)).or_default() += 1;
    }

    pub fn remove(&mut self, key: u64, upper: Option<UpperId>, fired: u64) {
        if let Entry::Occupied(mut copies) = self.keys.entry(key) {
            *copies.get_mut() -= 1;
            if *copies.get() == 0 {
                copies.remove();
            }
        }
        let time = (upper, fired / STEP);
        if let Some(count) = self.times.get_mut(&time) {
            *count -= 1;
            if *count == 0 {
                self.times.remove(&time);
                self.keys.shrink_to(1024.max(self.keys.len() * 2));
            }
        }
    }

    pub fn contains(&self, key: u64) -> bool {
        self.keys.contains_key(&key)
    }

    /// When the returns were fired that are, or may turn out to be, for this upper master.
    pub fn times(&self, upper: UpperId) -> impl Iterator<Item = Span> {
        let of = |upper| self.times.range((upper, 0)..=(upper, u64::MAX));
        of(None)
            .chain(of(Some(upper)))
            .map(|(&(_, step), _)| Span { from: step * STEP, until: (step + 1) * STEP })
    }
}
