//! Which stored returns each upper master is owed.

use super::finished::FinishedReturns;
use super::frame::{self, Absence, BookmarkFrame, Position};
use super::held::HeldReturns;
use super::scan::StoredReturn;
use super::search::{Pass, PassEnd, Search};
use super::span::{Span, Spans};
use super::spool_mark;
use super::times::{Clock, LOOK_BACK, SECOND, TAIL, WRITE_DELAY};
use crate::relay::{PerUpper, ReturnId, ReturnStep, UpperId};

/// The most memory that is spent on keeping track of one queued return.
pub const BYTES_PER_RETURN: usize = 48;

/// How far back the finished returns reach if there is room. A step of the clock within this costs nothing.
const HORIZON: u64 = 3600 * SECOND;
const PRUNE_INTERVAL: u64 = 600 * SECOND;
/// The bus is taken to be as far behind as its last return was, if that was read within this time.
const BUSY: u64 = 3 * SECOND;
/// No bus is further behind than this, so an older stamp is not believed.
const LONGEST_LAG: u64 = 600 * SECOND;

/// As a rule, a return is stored within this time of its event.
const STORED_WITHIN: u64 = 2 * SECOND;

/// Set in the key of a return that is held until its route is known.
const PARKED: u64 = 1;

/// Follows each return's steps, and so knows which returns are finished, which the relay holds, and in which times
/// others may have been missed. That is all that the bookmark stores, and all that a pass asks about.
pub struct CatchUp {
    pub(super) uppers: PerUpper<UpperSearch>,
    /// Whether each upper master gets a copy of each return, so that each has keys of its own.
    pub(super) copies_to_all: bool,
    pub(super) finished: FinishedReturns,
    held: HeldReturns,
    /// The stamp of the last return from the bus, and the uptime at which it was read.
    last_read: Clock,
    /// How old that return was by then.
    lag: u64,
    /// When the clock was last looked at, to notice that it has been set back.
    last_seen: Clock,
    in_gap: bool,
    /// No pass begins until these have been looked into.
    absences: Vec<Absence>,
    /// Whether there is news for the bookmark.
    changed: bool,
    next_prune: u64,
}

/// What is still to be searched for one upper master.
#[derive(Clone)]
pub(super) struct UpperSearch {
    name: String,
    /// Sets its keys apart. The name gives it, as the order of the masters may change.
    salt: u64,
    pub search: Option<Search>,
    /// The times that a pass is searching.
    searching: Option<Spans>,
    /// The last time in which a partner read the bus and this relay may not have.
    partners_time: Option<Span>,
    is_gone: bool,
}

impl UpperSearch {
    fn new(name: String) -> Self {
        Self {
            salt: spool_mark::salt_of(&name),
            name,
            search: None,
            searching: None,
            partners_time: None,
            is_gone: false,
        }
    }
}

impl CatchUp {
    /// Starts with no bookmark: what is stored by now was for the daemon before this one.
    pub fn new(uppers: impl IntoIterator<Item = String>, copies_to_all: bool, now: Clock) -> Self {
        Self {
            uppers: uppers.into_iter().map(UpperSearch::new).collect(),
            copies_to_all,
            finished: FinishedReturns::new(now.wall.saturating_sub(HORIZON)),
            held: HeldReturns::default(),
            last_read: now,
            lag: 0,
            last_seen: now,
            in_gap: false,
            absences: vec![Absence { from: None, until: now.wall }],
            changed: true,
            next_prune: now.uptime + PRUNE_INTERVAL,
        }
    }

    pub fn add_upper(&mut self, upper: UpperId, name: &str) {
        self.uppers.grow_to(upper.index() + 1, |_| UpperSearch::new(name.into()));
        (self.uppers[upper].is_gone, self.changed) = (false, true);
    }

    /// What a master that is gone was owed may be another's to take.
    pub fn remove_upper(&mut self, upper: UpperId, now: Clock) {
        let owed = self.owed_if_stopped(upper);
        (self.uppers[upper].is_gone, self.uppers[upper].search, self.changed) = (true, None, true);
        owed.iter().for_each(|span| self.owe(None, span, now));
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

    /// A relay on another member of the cluster read the bus in this time, which ends where this one began to. So
    /// no two relays leave the same time to each other. A return is stored a little after it was fired.
    pub fn on_partner_listened(&mut self, upper: UpperId, Span { from, until }: Span) {
        let (span, known) = (
            Span { from: from + STORED_WITHIN, until: until + STORED_WITHIN },
            &mut self.uppers[upper].partners_time,
        );
        if from + SECOND < until {
            *known =
                Some(known.filter(|known| known.until == span.until).map_or(span, |known| known.hull(span)));
        }
    }

    /// Notices a step of the clock to before the time that each first pass covers. A return that was fired just
    /// before such a step is stored just after it, where no search for the time of its event would look.
    pub fn watch_clock(&mut self, now: Clock) {
        let before = std::mem::replace(&mut self.last_seen, now);
        let stepped_to = now.wall.saturating_sub(now.uptime.saturating_sub(before.uptime));
        if stepped_to + SECOND < before.wall && stepped_to < self.finished.complete_from {
            self.owe(None, stored_within(Span { from: stepped_to, until: now.wall }), now);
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

    fn owe(&mut self, only: Option<UpperId>, span: Span, now: Clock) {
        let uppers = self.uppers.all().iter().zip(self.uppers.values_mut());
        for (_, upper) in
            uppers.filter(|(index, upper)| !upper.is_gone && only.is_none_or(|only| only == *index))
        {
            Search::grow(&mut upper.search, [span], now);
        }
        self.changed = true;
    }

    pub fn on_step(&mut self, ReturnId { key, fired }: ReturnId, step: ReturnStep, now: Clock) {
        self.changed = true;
        match step {
            ReturnStep::Read => {
                self.lag = now.wall.saturating_sub(fired).min(LONGEST_LAG);
                self.last_read = Clock { wall: now.wall - self.lag, uptime: now.uptime };
            }
            ReturnStep::Parked => self.held.add(key | PARKED, None, fired),
            ReturnStep::Unparked => self.held.remove(key | PARKED, None, fired),
            ReturnStep::Withheld => self.finish_return(key, fired, now),
            ReturnStep::Queued(upper) => self.held.add(self.key_for(upper, key), Some(upper), fired),
            ReturnStep::Moved(upper) => self.held.remove(self.key_for(upper, key), Some(upper), fired),
            ReturnStep::Left(upper) => {
                self.held.remove(self.key_for(upper, key), Some(upper), fired);
                self.finish_return(self.key_for(upper, key), fired, now);
            }
            ReturnStep::TooLarge(upper) | ReturnStep::LeftToPartner(upper) => {
                self.finish_return(self.key_for(upper, key), fired, now)
            }
            ReturnStep::Missed(upper) => {
                self.owe(upper, stored_within(Span { from: fired, until: fired }), now)
            }
        }
    }

    fn finish_return(&mut self, key: u64, fired: u64, now: Clock) {
        self.finished.add(key, fired);
        if self.finished.is_full() || now.uptime >= self.next_prune {
            self.prune(now);
        }
    }

    /// Keeps longest what a search, or a gap that began now, would ask about.
    fn prune(&mut self, now: Clock) {
        let read = self.last_read.wall;
        let owed =
            self.uppers.all().iter().flat_map(|upper| self.owed_if_stopped(upper).iter().collect::<Vec<_>>());
        let mut needed = Spans::default();
        for Span { from, until } in owed.chain([Span { from: read.saturating_sub(LOOK_BACK), until: read }]) {
            needed.add(Span { from: from.saturating_sub(WRITE_DELAY), until: until + SECOND });
        }
        self.finished.prune(read.saturating_sub(HORIZON), &needed);
        self.next_prune = now.uptime + PRUNE_INTERVAL;
    }

    /// The times that a later run would have to search for this master, apart from the gap.
    fn owed_if_stopped(&self, upper: UpperId) -> Spans {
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
        self.uppers.values().map(count).max().unwrap_or(0)
    }

    /// The least span that holds all that is owed.
    pub fn owed(&self) -> Option<Span> {
        self.uppers.values().filter_map(|upper| upper.search.as_ref()?.spans.hull()).reduce(Span::hull)
    }

    /// Gives up all that is owed, for want of a job cache.
    pub fn abandon(&mut self) -> Option<Span> {
        let owed = self.owed();
        self.uppers.values_mut().for_each(|upper| upper.search = None);
        self.changed |= !std::mem::take(&mut self.absences).is_empty() || owed.is_some();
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
        self.on_step(stored.id(), ReturnStep::Withheld, now);
    }

    /// Ends the first absence. Nothing is owed for the part of it in which another daemon ran.
    pub fn end_absence(&mut self, carried: Option<Span>) {
        self.absences.remove(0);
        self.changed = true;
        let Some(carried) = carried else { return };
        for search in self.uppers.values_mut().filter_map(|upper| upper.search.as_mut()) {
            search.spans.remove(carried);
        }
        let recent = Self::recent_part(carried);
        if recent != carried {
            self.finished.complete_from = self.finished.complete_from.max(recent.from);
        }
    }

    /// Starts a pass that is due for that upper master. Each has one at a time.
    pub fn begin(&mut self, index: UpperId, now: Clock) -> Option<Pass> {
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

    /// Whether the pass is to send this return now. If it is too recent to tell, the pass notes that for the next.
    pub fn is_owed(&mut self, pass: &mut Pass, stored: &StoredReturn, now: Clock) -> bool {
        let ReturnId { key, fired: at } = stored.id();
        let keys = [key, key ^ self.uppers[pass.upper].salt];
        let lag = if now.uptime < self.last_read.uptime + BUSY { self.lag } else { 0 };
        let is_missing = pass.covers(at, self.finished.complete_from)
            && !self.is_parked(stored)
            && !keys.into_iter().any(|key| self.held.contains(key) || self.finished.contains(key));
        if is_missing && self.uppers[pass.upper].partners_time.is_some_and(|time| time.contains(at)) {
            self.on_step(stored.id(), ReturnStep::LeftToPartner(pass.upper), now);
            return false;
        }
        is_missing && pass.is_overdue(at, lag, now)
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

    /// Whether the bookmark is out of date.
    pub fn has_news(&self) -> bool {
        self.changed
    }

    /// The next frame of the bookmark.
    pub fn take_bookmark_frame(&mut self, wants_whole: bool, now: Clock) -> BookmarkFrame {
        self.changed = false;
        let position = Position {
            saved_at: now.wall,
            last_read: self.last_read,
            complete_from: self.finished.complete_from,
            owed: self
                .uppers
                .iter()
                .filter(|(_, upper)| !upper.is_gone)
                .map(|(id, upper)| (upper.name.clone(), self.owed_if_stopped(id)))
                .collect(),
            absences: self.absences.clone(),
        };
        frame::encode(&position, &mut self.finished, wants_whole)
    }

    /// Continues from the frames of an earlier run, and gives the time of the last. With none, nothing changes.
    pub fn restore(&mut self, frames: &[Vec<u8>], now: Clock) -> Option<u64> {
        let (position, finished) = frame::decode(frames)?;
        let saved_at = position.saved_at;
        self.resume(position, finished, now);
        Some(saved_at)
    }

    /// Continues from the marks of a version 1 spool, unless a bookmark was saved later. Says whether it did.
    pub fn restore_spooled(
        &mut self,
        marks: &[Vec<u8>],
        records: &[Vec<u8>],
        bookmarked: Option<u64>,
        now: Clock,
    ) -> bool {
        let names: Vec<_> = self.uppers.values().map(|upper| upper.name.as_str()).collect();
        let converted = spool_mark::convert(marks, records, &names, bookmarked, now);
        converted.map(|(position, finished)| self.resume(position, finished, now)).is_some()
    }

    /// The time since the position was saved is a gap, and all that the relay then held is owed.
    fn resume(&mut self, position: Position, finished: FinishedReturns, now: Clock) {
        self.finished = finished;
        self.finished.complete_from = position.complete_from;
        self.uppers.values_mut().for_each(|upper| upper.search = None);
        for (name, spans) in &position.owed {
            // What was held for a master that is no longer configured may be another's to take.
            let is_gone = self.uppers.values().all(|upper| upper.name != *name);
            for upper in self.uppers.values_mut().filter(|upper| is_gone || upper.name == *name) {
                Search::grow(&mut upper.search, spans.iter(), now);
            }
        }
        let is_new = |upper: &UpperSearch| position.owed.iter().all(|(known, _)| *known != upper.name);
        if self.copies_to_all && self.uppers.values().any(is_new) {
            // Nothing is listed under a new master's keys, so it would be sent the whole last hour.
            self.finished.complete_from = position.complete_from.max(position.saved_at);
        }
        self.absences = position.absences;
        self.absences.push(Absence { from: Some(position.saved_at + SECOND / 10), until: now.wall });
        self.last_read = position.last_read;
        self.owe_gap(now);
        self.in_gap = true;
    }

    fn key_for(&self, upper: UpperId, key: u64) -> u64 {
        if self.copies_to_all { key ^ self.uppers[upper].salt } else { key }
    }
}

/// When returns are stored that were fired in this time. A file's time comes from a coarser clock, and so can be
/// just before its event's.
fn stored_within(fired: Span) -> Span {
    Span { from: fired.from.saturating_sub(SECOND), until: fired.until + TAIL }
}
