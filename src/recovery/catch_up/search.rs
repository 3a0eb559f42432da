//! A search for the returns that one upper master is owed, and its passes over the job cache.
//!
//! The master fires a return's event first and stores it afterwards. So a search has two passes: one as soon as
//! possible, and a last one for the returns that were still being written or whose events were still on their way.

use std::time::{Duration, SystemTime};

use super::span::{Span, Spans, system_time};
use super::times::{Clock, SECOND, TAIL};
use crate::backoff::Backoff;
use crate::relay::UpperId;

/// How long the event of a return that was stored before a search's end gets to arrive by itself.
const SHORT_GRACE: u64 = 3 * SECOND;
/// The same for a return stored later, which is most likely a live one.
const LONG_GRACE: u64 = 10 * SECOND;
/// A file's time can be this far ahead without the clock having been set back.
const AHEAD: u64 = 2 * SECOND;
const FIRST_PASS_AFTER: u64 = SHORT_GRACE + SECOND / 2;
const LAST_PASS_AFTER: u64 = TAIL + LONG_GRACE - SHORT_GRACE;
/// A pass that could not read everything is made again this often, over a quarter of an hour.
const RETRIES: u32 = 8;
const RETRY_PAUSES: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(300));

/// The times that are to be searched, and when the next pass over them is due.
#[derive(Debug, Clone)]
pub(super) struct Search {
    /// When the returns that it is about were stored.
    pub spans: Spans,
    /// When it last grew, by the wall clock.
    end: u64,
    /// The uptime at which its next pass may begin.
    pub due: u64,
    /// Given once the first pass is over: the times that are still to be searched.
    rest: Option<Span>,
    retries: Backoff,
}

/// One pass over the job cache.
#[derive(Debug)]
pub struct Pass {
    pub upper: UpperId,
    search: Search,
    began: u64,
    since: u64,
    /// The oldest return that was not sent because its event may yet come.
    undecided: Option<u64>,
}

/// How a pass ended.
#[derive(Debug, PartialEq, Eq)]
pub enum PassEnd {
    Done,
    /// It could not read everything, and is made again after this many seconds.
    Retry(Span, u64),
    GivenUp(Span),
}

impl Search {
    /// Adds times to a search, which then starts again with its first pass.
    pub fn grow(search: &mut Option<Self>, spans: impl IntoIterator<Item = Span>, now: Clock) {
        let mut all = search.take().map(|search| search.spans).unwrap_or_default();
        all.extend(spans);
        *search = all.hull().map(|_| Self {
            spans: all,
            end: now.wall,
            due: now.uptime + FIRST_PASS_AFTER,
            rest: None,
            retries: RETRY_PAUSES,
        });
    }

    /// A first pass also searches all the time for which all finished returns are known. That costs no repeats, and finds
    /// the returns whose files have other times than expected, as after a step of the clock.
    pub fn begin(&self, upper: UpperId, complete_from: u64, now: Clock) -> Pass {
        let earliest = self.spans.hull().map_or(complete_from, |all| all.from.min(complete_from));
        let since = self.rest.map_or(earliest, |rest| rest.from);
        Pass { upper, search: self.clone(), began: now.wall, since, undecided: None }
    }
}

impl Pass {
    pub fn since(&self) -> SystemTime {
        system_time(self.since)
    }

    pub(super) fn covers(&self, stored: u64, complete_from: u64) -> bool {
        stored >= complete_from || self.search.spans.contains(stored)
    }

    /// Whether the event of a return would have been read by now, if it were to come. The bus is `lag` behind.
    pub(super) fn is_overdue(&mut self, stored: u64, lag: u64, now: Clock) -> bool {
        let grace = if stored <= self.search.end { SHORT_GRACE } else { LONG_GRACE };
        let is_overdue = stored + grace + lag <= now.wall || stored > now.wall + AHEAD;
        if !is_overdue {
            self.undecided = Some(self.undecided.map_or(stored, |oldest| oldest.min(stored)));
        }
        is_overdue
    }

    /// Gives what is still owed after it.
    pub(super) fn finish(self, read_all: bool, now: Clock) -> (Option<Search>, PassEnd) {
        let Self { mut search, began, undecided, .. } = self;
        if !read_all {
            let span = search.spans.hull().unwrap_or(Span { from: self.since, until: began });
            if search.retries.pauses() == RETRIES {
                return (None, PassEnd::GivenUp(span));
            }
            let pause = search.retries.pause().as_secs();
            search.due = now.uptime + pause * SECOND;
            return (Some(search), PassEnd::Retry(span, pause));
        }
        let (rest, pause) = match (search.rest, undecided) {
            (None, _) => {
                let from = undecided.unwrap_or(began).min(began.saturating_sub(AHEAD));
                (Span { from, until: began + TAIL - SHORT_GRACE }, LAST_PASS_AFTER)
            }
            (Some(rest), Some(from)) if from <= rest.until => (Span { from, ..rest }, SHORT_GRACE),
            _ => return (None, PassEnd::Done),
        };
        search.spans.remove(Span { from: 0, until: rest.from.saturating_sub(1) });
        (search.rest, search.due) = (Some(rest), now.uptime + pause);
        (Some(search), PassEnd::Done)
    }
}
