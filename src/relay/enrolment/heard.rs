//! When each of the site's minions was last heard, and which of those times the engines have yet to get.

use foldhash::HashMap;

use crate::inventory::Roster;
use crate::salt::msgpack::MapBuilder;

/// A time is news once it is this many seconds past the last that went up, so a busy minion costs little.
const PRECISION: u64 = 30;

/// The most in one message. The rest go in the next.
const MAX_NEWS_BYTES: usize = 256 << 10;

/// It has an entry for each minion of the roster and for no other id, since any minion can make ids up.
#[derive(Default)]
pub struct LastHeard {
    minions: HashMap<Box<str>, HeardTimes>,
    has_news: bool,
}

/// In seconds since 1970, or 0.
#[derive(Default, Clone, Copy)]
struct HeardTimes {
    latest: u64,
    sent: u64,
}

impl LastHeard {
    pub fn follow(&mut self, roster: &Roster) {
        let times = |id: &str| (id.into(), self.minions.get(id).copied().unwrap_or_default());
        self.minions = roster.minions().map(times).collect();
    }

    pub fn count(&self) -> usize {
        self.minions.len()
    }

    #[inline]
    pub fn note(&mut self, id: &str, second: impl FnOnce() -> u64) {
        if !self.minions.is_empty()
            && let Some(times) = self.minions.get_mut(id)
        {
            times.latest = second();
            self.has_news |= times.is_news();
        }
    }

    /// For an engine that may have none of them.
    pub fn send_all_again(&mut self) {
        self.minions.values_mut().for_each(|times| times.sent = 0);
        self.has_news = self.minions.values().any(HeardTimes::is_news);
    }

    pub fn has_news(&self) -> bool {
        self.has_news
    }

    pub fn take_news(&mut self) -> MapBuilder {
        let mut news = MapBuilder::new();
        self.has_news = false;
        for (id, times) in self.minions.iter_mut().filter(|(_, times)| times.is_news()) {
            match news.put_within(id, times.latest, MAX_NEWS_BYTES) {
                true => times.sent = times.latest,
                false => self.has_news = true,
            }
        }
        news
    }
}

impl HeardTimes {
    fn is_news(&self) -> bool {
        self.latest >= self.sent + PRECISION
    }
}
