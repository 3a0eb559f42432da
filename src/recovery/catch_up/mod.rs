//! Decides which returns to rebuild from the lower job cache. [`CatchUp`] has no IO and no clock.
//!
//! A stored return is owed unless the ledger has it as finished or the relay holds it. What was missed, dropped or
//! lost with the process leaves no trace of its own, only a stretch of time to search. So the memory and the
//! bookmark stay small however many returns are owed.
//!
//! For example, a relay is killed at 12:00:05 with 300 returns queued, and starts again at 12:01. Its bookmark lists
//! the returns that were delivered, and the time of the queued ones. A pass over the cache from then until 12:01
//! finds the 300 and those that came while it was down, and none of them is in the ledger.

mod bookmark;
mod finished;
mod held;
mod other_daemon;
mod rebuild;
mod scan;
mod search;
mod span;
mod spool_mark;
#[cfg(test)]
mod tests;

use std::time::SystemTime;

pub use bookmark::BookmarkFrame;
use finished::FinishedReturns;
use held::HeldReturns;
pub use other_daemon::{OtherDaemon, Traces, published_by_others};
pub use rebuild::Rebuilder;
pub use scan::{Scan, StoredReturn};
use search::Search;
pub use search::{Pass, PassEnd};
use serde::{Deserialize, Serialize};
use span::Spans;
pub use span::{Span, millis, system_time, time_text};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// The most memory that is spent on keeping track of one queued return.
pub const BYTES_PER_RETURN: usize = 48;

// All times here are in milliseconds.
const SECOND: u64 = 1000;

/// How far the master's workers may overtake each other on the bus: a gap is searched from this long before the
/// last return that was read.
const LOOK_BACK: u64 = 30 * SECOND;
/// How long after its event a return is usually stored at the latest, and how long it may take at worst.
const TAIL: u64 = 10 * SECOND;
const WRITE_DELAY: u64 = 60 * SECOND;
/// How far back the ledger reaches if it has room. A step of the clock within this costs nothing.
const HORIZON: u64 = 3600 * SECOND;
const PRUNE_INTERVAL: u64 = 600 * SECOND;
/// The bus is taken to be as far behind as its last return was, if that was read within this time.
const BUSY: u64 = 3 * SECOND;
/// No bus is further behind than this, so an older stamp is not believed.
const LONGEST_LAG: u64 = 600 * SECOND;

/// Set in the key of a return that is held until its route is known.
const PARKED: u64 = 1;

pub struct CatchUp {
    uppers: Vec<UpperSearch>,
    /// Whether each upper master gets a copy of each return, so that each has keys of its own in the ledger.
    copies_to_all: bool,
    finished: FinishedReturns,
    held: HeldReturns,
    /// The stamp of the last return from the bus, and the uptime at which it was read.
    last_read: Clock,
    /// How old that return was by then.
    lag: u64,
    in_gap: bool,
    /// No pass begins until these have been looked into.
    absences: Vec<Absence>,
    /// Whether there is news for the bookmark.
    changed: bool,
    next_prune: u64,
}

struct UpperSearch {
    name: String,
    /// Sets its keys apart. The name gives it, as the order of the masters may change.
    salt: u64,
    search: Option<Search>,
    /// The times that a pass is searching.
    searching: Option<Spans>,
}

/// One moment on the clock that dates events and files, and on one that is never set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock {
    pub wall: u64,
    /// Since the host started.
    pub uptime: u64,
}

/// A time in which the relay did not run, so that another daemon may have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Absence {
    /// None if there was no bookmark.
    pub from: Option<u64>,
    pub until: u64,
}

/// Stands for one minion's return to one job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReturnId {
    pub key: u64,
    fired: u64,
}

/// What has become of a return. The numbers are those of upper masters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// It came from the bus.
    Read,
    /// It waits for the job cache.
    Parked,
    Unparked,
    /// It stays below on purpose.
    Withheld,
    Queued(usize),
    /// It was delivered, or the master will never take it.
    Left(usize),
    /// It is now in the queue of another master.
    Moved(usize),
    TooLarge(usize),
    /// It found no room in this queue, or none to wait for its route.
    Missed(Option<usize>),
}

impl ReturnId {
    /// Keys are stored, so this function may never change. Their low bit is 0, as in the ledger of a version 1 spool.
    pub fn new(jid: &[u8], minion: &[u8], fired: SystemTime) -> Self {
        Self { key: xxh3_64_with_seed(minion, xxh3_64(jid)) & !1, fired: millis(fired) }
    }
}

impl CatchUp {
    /// Starts with no bookmark: what is stored by now was for the daemon before this one.
    pub fn new(uppers: impl IntoIterator<Item = String>, copies_to_all: bool, now: Clock) -> Self {
        let upper = |name: String| UpperSearch {
            salt: xxh3_64(name.as_bytes()) & !1,
            name,
            search: None,
            searching: None,
        };
        Self {
            uppers: uppers.into_iter().map(upper).collect(),
            copies_to_all,
            finished: FinishedReturns::new(now.wall.saturating_sub(HORIZON)),
            held: HeldReturns::default(),
            last_read: now,
            lag: 0,
            in_gap: false,
            absences: vec![Absence { from: None, until: now.wall }],
            changed: true,
            next_prune: now.uptime + PRUNE_INTERVAL,
        }
    }

    /// The bus was lost, or could not be reached.
    pub fn on_bus_lost(&mut self) {
        self.in_gap = true;
    }

    pub fn on_bus_connected(&mut self, now: Clock) {
        if std::mem::take(&mut self.in_gap) {
            self.owe_gap(now);
        }
    }

    /// Owes every master the time since the last return was read.
    fn owe_gap(&mut self, now: Clock) {
        // If the host has started since, the gap is at least as long as it has been up.
        let length = now.uptime.checked_sub(self.last_read.uptime).unwrap_or(now.uptime);
        // The clock may have been set in the gap, so it is dated from each of its ends.
        let from = self.last_read.wall.min(now.wall.saturating_sub(length)).saturating_sub(LOOK_BACK);
        self.owe(None, Span { from, until: now.wall.max(self.last_read.wall + length) + TAIL }, now);
        (self.last_read, self.lag) = (now, 0);
    }

    fn owe(&mut self, only: Option<usize>, span: Span, now: Clock) {
        let uppers = self.uppers.iter_mut().enumerate();
        for (_, upper) in uppers.filter(|(index, _)| only.is_none_or(|only| only == *index)) {
            Search::grow(&mut upper.search, [span], now);
        }
        self.changed = true;
    }

    pub fn on_step(&mut self, ReturnId { key, fired }: ReturnId, step: Step, now: Clock) {
        self.changed = true;
        match step {
            Step::Read => {
                self.lag = now.wall.saturating_sub(fired).min(LONGEST_LAG);
                self.last_read = Clock { wall: now.wall - self.lag, uptime: now.uptime };
            }
            Step::Parked => self.held.add(key | PARKED, None, fired),
            Step::Unparked => self.held.remove(key | PARKED, None, fired),
            Step::Withheld => self.finish_return(key, fired, now),
            Step::Queued(upper) => self.held.add(self.key_for(upper, key), Some(upper), fired),
            Step::Moved(upper) => self.held.remove(self.key_for(upper, key), Some(upper), fired),
            Step::Left(upper) => {
                self.held.remove(self.key_for(upper, key), Some(upper), fired);
                self.finish_return(self.key_for(upper, key), fired, now);
            }
            Step::TooLarge(upper) => self.finish_return(self.key_for(upper, key), fired, now),
            Step::Missed(upper) => self.owe(upper, stored_within(Span { from: fired, until: fired }), now),
        }
    }

    fn finish_return(&mut self, key: u64, fired: u64, now: Clock) {
        self.finished.add(key, fired);
        if self.finished.is_full() || now.uptime >= self.next_prune {
            self.prune(now);
        }
    }

    /// Keeps longest what a debt, or a gap that began now, would ask about.
    fn prune(&mut self, now: Clock) {
        let read = self.last_read.wall;
        let owed =
            (0..self.uppers.len()).flat_map(|upper| self.owed_if_stopped(upper).iter().collect::<Vec<_>>());
        let mut needed = Spans::default();
        for Span { from, until } in owed.chain([Span { from: read.saturating_sub(LOOK_BACK), until: read }]) {
            needed.add(Span { from: from.saturating_sub(WRITE_DELAY), until: until + SECOND });
        }
        self.finished.prune(read.saturating_sub(HORIZON), &needed);
        self.next_prune = now.uptime + PRUNE_INTERVAL;
    }

    /// The times that a later run would have to search for this master, apart from the gap.
    fn owed_if_stopped(&self, upper: usize) -> Spans {
        let UpperSearch { search, searching, .. } = &self.uppers[upper];
        let mut spans = searching.clone().unwrap_or_default();
        spans.extend(search.iter().flat_map(|search| search.spans.iter()));
        spans.extend(self.held.times(upper).map(stored_within));
        spans
    }

    /// How many stretches of time are still to be searched, for the master that has the most.
    pub fn open_spans(&self) -> usize {
        let count = |upper: &UpperSearch| {
            let all = upper.search.iter().map(|search| &search.spans).chain(&upper.searching);
            all.map(|spans| spans.iter().len().max(1)).sum()
        };
        self.uppers.iter().map(count).max().unwrap_or(0)
    }

    /// The least span that holds all that is owed.
    pub fn owed(&self) -> Option<Span> {
        self.uppers.iter().filter_map(|upper| upper.search.as_ref()?.spans.hull()).reduce(Span::hull)
    }

    /// Gives up all that is owed, for want of a job cache.
    pub fn abandon(&mut self) -> Option<Span> {
        let owed = self.owed();
        self.uppers.iter_mut().for_each(|upper| upper.search = None);
        self.changed |= owed.is_some() || !std::mem::take(&mut self.absences).is_empty();
        owed
    }

    /// The first absence that has not been looked into.
    pub fn absence(&self) -> Option<Absence> {
        self.absences.first().copied()
    }

    /// The part of another daemon's time whose returns must be [passed over](Self::pass_over).
    pub fn recent_part(carried: Span) -> Span {
        Span { from: carried.from.max(carried.until.saturating_sub(HORIZON)), ..carried }
    }

    /// Takes a stored return for finished: another daemon carried it, or it can never be rebuilt.
    pub fn pass_over(&mut self, stored: &StoredReturn, now: Clock) {
        self.on_step(stored.id(), Step::Withheld, now);
    }

    /// Ends the first absence. Nothing is owed for the part of it in which another daemon ran.
    pub fn end_absence(&mut self, carried: Option<Span>) {
        self.absences.remove(0);
        self.changed = true;
        let Some(carried) = carried else { return };
        for search in self.uppers.iter_mut().filter_map(|upper| upper.search.as_mut()) {
            search.spans.remove(carried);
        }
        let recent = Self::recent_part(carried);
        if recent != carried {
            self.finished.complete_from = self.finished.complete_from.max(recent.from);
        }
    }

    /// Starts a pass that is due for that upper master. Each has one at a time.
    pub fn begin(&mut self, index: usize, now: Clock) -> Option<Pass> {
        let upper = &mut self.uppers[index];
        let search = upper.search.take_if(|search| search.due <= now.uptime && self.absences.is_empty())?;
        let pass = search.begin(index, self.finished.complete_from, now);
        upper.searching = Some(search.spans);
        Some(pass)
    }

    /// Whether the return waits for its route, so that nothing can be said of it yet. It may have been rebuilt for
    /// another master, and turn out to be owed to this one after all.
    pub fn is_parked(&self, stored: &StoredReturn) -> bool {
        self.held.contains(stored.id().key | PARKED)
    }

    pub fn is_owed(&mut self, pass: &mut Pass, stored: &StoredReturn, now: Clock) -> bool {
        let ReturnId { key, fired: at } = stored.id();
        let keys = [key, key ^ self.uppers[pass.upper].salt];
        let lag = if now.uptime < self.last_read.uptime + BUSY { self.lag } else { 0 };
        pass.covers(at, self.finished.complete_from)
            && !self.is_parked(stored)
            && !keys.into_iter().any(|key| self.held.contains(key) || self.finished.contains(key))
            && pass.is_overdue(at, lag, now)
    }

    pub fn finish(&mut self, pass: Pass, read_all: bool, now: Clock) -> PassEnd {
        let upper = &mut self.uppers[pass.upper];
        let (left, verdict) = pass.finish(read_all, now);
        match (left, &mut upper.search) {
            (Some(left), Some(newer)) => newer.spans.extend(left.spans.iter()),
            (left, none @ None) => *none = left,
            (None, Some(_)) => {}
        }
        (upper.searching, self.changed) = (None, true);
        if self.open_spans() == 0 {
            self.finished.drop_index();
        }
        verdict
    }

    fn key_for(&self, upper: usize, key: u64) -> u64 {
        if self.copies_to_all { key ^ self.uppers[upper].salt } else { key }
    }
}

/// When returns are stored that were fired in this time. A file's time comes from a coarser clock, and so can be
/// just before its event's.
fn stored_within(fired: Span) -> Span {
    Span { from: fired.from.saturating_sub(SECOND), until: fired.until + TAIL }
}
