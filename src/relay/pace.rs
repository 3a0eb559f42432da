//! Sizes batches so that none keeps a worker of the upper master from its other minions for long.

use std::time::Duration;

/// How much longer than the quickest answer a request may take before batches shrink.
const TARGET: Duration = Duration::from_millis(500);
const FIRST_ITEMS: usize = 128;
const LEAST_ITEMS: usize = 32;

pub struct Pace {
    items: usize,
    most_items: usize,
    /// Stands for the delay of the link, which smaller batches would not shorten.
    quickest: Duration,
}

impl Pace {
    pub fn new(most_items: usize) -> Self {
        Self { items: FIRST_ITEMS.min(most_items), most_items, quickest: Duration::MAX }
    }

    pub fn items(&self) -> usize {
        self.items
    }

    /// A new connection may take another way.
    pub fn forget_link(&mut self) {
        self.quickest = Duration::MAX;
    }

    pub fn answered(&mut self, items: usize, took: Duration) {
        self.quickest = self.quickest.min(took);
        let work = took - self.quickest;
        if work > TARGET && items > self.items / 2 {
            self.items = (self.items / 2).max(LEAST_ITEMS).min(self.most_items);
        } else if work < TARGET / 2 && items >= self.items {
            self.items = (self.items * 2).min(self.most_items);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled_size(link: Duration, per_item: Duration) -> usize {
        let mut pace = Pace::new(1000);
        pace.answered(1, link);
        for _ in 0..20 {
            pace.answered(pace.items(), link + per_item * pace.items() as u32);
        }
        pace.items()
    }

    #[test]
    fn a_slow_master_gets_small_batches_but_a_distant_one_does_not() {
        assert_eq!(settled_size(Duration::ZERO, Duration::from_millis(5)), 64);
        assert_eq!(settled_size(Duration::from_secs(2), Duration::from_micros(100)), 1000);
    }
}
