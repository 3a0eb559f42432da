//! Which upper masters the relay serves, as reloads change that.
//!
//! ```text
//! listed ──► leaving: gets its backlog and its own jobs' returns ──► closing: gets no new request ──► gone
//! ```
//!
//! A master that is put back on the list is listed again from any of these.

use std::time::{Duration, Instant};

use crate::relay::ids::{UpperId, UpperSet};

/// How long the requests that are in flight to a closing master may take. Without an answer their returns go to
/// another, and may arrive at both.
const LAST_ANSWERS: Duration = Duration::from_secs(15);

/// The masters that have a link.
pub struct Membership {
    /// In the order of `syndic_master`, each with the time since which it has been there. Never empty.
    listed: Vec<(UpperId, Instant)>,
    /// Each with the time from which it is closing.
    leaving: Vec<(UpperId, Instant)>,
    listed_set: UpperSet,
    linked_set: UpperSet,
}

impl Membership {
    pub fn new(uppers: usize, now: Instant) -> Self {
        let (listed, leaving, listed_set, linked_set) = Default::default();
        let mut members = Self { listed, leaving, listed_set, linked_set };
        members.change((0..uppers).map(UpperId::new), now, now);
        members
    }

    pub fn listed(&self) -> UpperSet {
        self.listed_set
    }

    /// Those that are listed, leaving or closing.
    pub fn linked(&self) -> UpperSet {
        self.linked_set
    }

    pub fn listed_in_order(&self) -> impl Iterator<Item = UpperId> {
        self.listed.iter().map(|(upper, _)| *upper)
    }

    pub fn linked_in_order(&self) -> impl Iterator<Item = UpperId> {
        self.listed.iter().chain(&self.leaving).map(|(upper, _)| *upper)
    }

    /// Whether one of those that are listed now was so before that time.
    pub fn was_any_listed_at(&self, time: Instant) -> bool {
        self.listed.iter().any(|(_, since)| *since < time)
    }

    pub fn is_closing(&self, upper: UpperId, now: Instant) -> bool {
        self.leaving.iter().any(|(leaver, from)| *leaver == upper && *from <= now)
    }

    /// Takes a new list. Those that are not on it are leaving until `closing_from`.
    pub fn change(&mut self, list: impl Iterator<Item = UpperId>, closing_from: Instant, now: Instant) {
        let earlier = std::mem::take(&mut self.listed);
        self.listed_set = UpperSet::NONE;
        for upper in list {
            self.listed
                .push(earlier.iter().find(|(known, _)| *known == upper).copied().unwrap_or((upper, now)));
            self.listed_set.add(upper);
        }
        self.leaving.extend(earlier.into_iter().map(|(upper, _)| (upper, closing_from)));
        self.leaving.retain(|(upper, _)| !self.listed_set.has(*upper));
        self.linked_set = self.linked_set.or(self.listed_set);
    }

    /// Ends the stay of one closing master, if it has answered all or has had its time for that.
    pub fn take_gone(&mut self, awaits_answers: impl Fn(UpperId) -> bool, now: Instant) -> Option<UpperId> {
        let is_done = |&(upper, from): &(UpperId, Instant)| {
            now >= if awaits_answers(upper) { from + LAST_ANSWERS } else { from }
        };
        let (upper, _) = self.leaving.remove(self.leaving.iter().position(is_done)?);
        self.linked_set.remove(upper);
        Some(upper)
    }
}
