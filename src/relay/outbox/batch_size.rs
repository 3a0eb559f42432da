//! Sizes batches by how long the upper master takes over them.
//!
//! A batch should not keep a worker from the master's other minions for long, and must be answered well within
//! `request_timeout`, or it would be sent again whole.

use std::time::{Duration, Instant};

/// How much longer than the quickest answer a request may take before batches shrink.
const FAIR_WORK: Duration = Duration::from_millis(500);
/// [`FAIR_WORK`] alone shrinks batches no further than this. A busy master makes each request wait whatever its
/// size, and smaller batches would only slow delivery down.
const LEAST_FAIR_ITEMS: usize = 32;
/// The size while the master's speed is not known. A timeout can repeat no more than this.
const FIRST_ITEMS: usize = 16;
const GROWTH: usize = 4;
/// A size that no full batch has confirmed for this long is not trusted.
const TRUSTED_FOR: Duration = Duration::from_secs(10);

/// How many items the next request may hold. It starts small, grows fourfold with each full batch that is
/// answered in good time, and shrinks to fit when one is slow.
pub struct BatchSize {
    items: usize,
    most_items: usize,
    /// The longest that an answer should take: a quarter of `request_timeout`.
    safe_time: Duration,
    /// The quickest recent answer. It is taken for the delay of the link, which smaller batches would not shorten.
    /// The small batches at the start of a burst measure it afresh.
    quickest: Duration,
    trusted_until: Option<Instant>,
}

impl BatchSize {
    pub fn new(most_items: usize, request_timeout: Duration) -> Self {
        Self {
            items: FIRST_ITEMS.min(most_items),
            most_items,
            safe_time: request_timeout / 4,
            quickest: Duration::MAX,
            trusted_until: None,
        }
    }

    pub fn items(&self, now: Instant) -> usize {
        if Some(now) < self.trusted_until { self.items } else { self.items.min(FIRST_ITEMS) }
    }

    /// Starts small again, since a new connection may be slower or lead to another member of a cluster.
    pub fn forget_link(&mut self) {
        self.trusted_until = None;
    }

    pub fn answered(&mut self, items: usize, sent: Instant, now: Instant) {
        let fitting = |budget: Duration, spent: Duration| {
            (items as f64 * budget.div_duration_f64(spent.max(Duration::from_micros(1)))) as usize
        };
        let (took, allowed) = (now - sent, self.items(sent));
        self.quickest = if Some(sent) < self.trusted_until { self.quickest.min(took) } else { took };
        let work = took - self.quickest;
        let fit = fitting(FAIR_WORK, work).max(LEAST_FAIR_ITEMS).min(fitting(self.safe_time, took)).max(1);
        if items >= allowed {
            self.items = fit.min(items * GROWTH).min(self.most_items);
            self.trusted_until = Some(now + TRUSTED_FOR);
        } else if work > FAIR_WORK || took > self.safe_time {
            self.items = self.items.min(fit);
        }
    }

    /// A request with this many items got no answer, perhaps for its size.
    pub fn unanswered(&mut self, items: usize) {
        self.items = self.items.min(FIRST_ITEMS).min(items / GROWTH).max(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled_size(link: Duration, per_item: Duration) -> usize {
        let (mut size, mut now) = (BatchSize::new(1000, Duration::from_secs(180)), Instant::now());
        size.answered(1, now, now);
        for _ in 0..20 {
            let (items, sent) = (size.items(now), now);
            now += link + per_item * items as u32;
            size.answered(items, sent, now);
        }
        size.items(now)
    }

    #[test]
    fn a_slow_master_gets_small_batches_but_a_distant_one_does_not() {
        assert_eq!(settled_size(Duration::ZERO, Duration::from_millis(8)), 78);
        assert_eq!(settled_size(Duration::ZERO, Duration::from_secs(2)), 22);
        assert_eq!(settled_size(Duration::ZERO, Duration::from_secs(60)), 1);
        assert_eq!(settled_size(Duration::from_secs(2), Duration::from_micros(100)), 1000);
    }
}
