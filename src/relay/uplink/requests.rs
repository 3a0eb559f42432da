//! The requests in flight to one upper master, and what is done when one fails.

use std::time::{Duration, Instant};

use super::{Dropped, Uplink};
use crate::queue::{self, BACKLOG_AGE, BatchLimits, Item, ItemFlags, ItemKind, QueuedItem, Track};
use crate::relay::Notice;
use crate::salt::request::{DEMANDS_SIGNATURES, Outcome, Request};
use crate::status::DELAY_BUCKETS;

const FIRST_PROBE_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PROBE_PAUSE: Duration = Duration::from_secs(5);

/// The seconds before each further try of an item that the master fails on: five minutes in all, which outlasts a
/// restart or a stalled event bus. Each try can fire the item on the master's bus again, so there are few.
const RETRY_PAUSES: [u64; 10] = [1, 2, 4, 8, 15, 30, 60, 60, 60, 60];

pub struct Flight {
    ticket: u64,
    /// Empty for a probe.
    batch: Vec<QueuedItem>,
    sent: Instant,
    is_backlog: bool,
}

/// On a new connection and after a failure, only probes go out until one is answered. So no return goes to a
/// master that would discard it, and a link which loses answers does not repeat items again and again.
pub struct Probing {
    ask_at: Instant,
    pause: Duration,
}

impl Probing {
    pub fn from(now: Instant) -> Self {
        Self { ask_at: now, pause: FIRST_PROBE_PAUSE }
    }
}

impl Uplink {
    /// The next request and its ticket, if a slot is free and something may go. `record_for` gives the record that
    /// a master may lack for a return.
    pub fn next_request(
        &mut self,
        now: Instant,
        record_for: impl FnOnce(&Item) -> Option<Item>,
        notices: &mut Vec<Notice>,
    ) -> Option<(u64, Request)> {
        if !self.is_connected() || self.flights.len() >= self.slots {
            return None;
        }
        let is_probe_flying = || self.flights.iter().any(|flight| flight.batch.is_empty());
        let batch = match &self.probing {
            Some(probing) if now < probing.ask_at || is_probe_flying() => return None,
            Some(_) => Vec::new(),
            None => Some(self.next_batch(now, notices)).filter(|batch| !batch.is_empty())?,
        };
        let fits =
            |record: &Item| record.bytes().len() + batch[0].item.bytes().len() + 1024 < self.item_bytes;
        let record = batch.first().filter(|entry| may_lack_record(entry));
        let record = record.and_then(|entry| record_for(&entry.item)).filter(fits);
        let items: Vec<_> = record.iter().chain(batch.iter().map(|entry| &entry.item)).collect();
        let request = queue::request(&items, &self.relay_id);
        let is_backlog = batch.first().is_some_and(|entry| now > entry.received + BACKLOG_AGE);
        self.next_ticket += 1;
        self.flights.push(Flight { ticket: self.next_ticket, batch, sent: now, is_backlog });
        Some((self.next_ticket, request))
    }

    /// Whether an answer is awaited that decides if something must be sent again.
    pub fn awaits_answers(&self) -> bool {
        let mut items = self.flights.iter().flat_map(|flight| &flight.batch);
        self.is_connected() && items.any(|entry| !entry.item.flags().contains(ItemFlags::TRANSIENT))
    }

    fn next_batch(&mut self, now: Instant, notices: &mut Vec<Notice>) -> Vec<QueuedItem> {
        if !self.queue.is_express_flying() {
            for heartbeat in self.heartbeats.take(now) {
                self.push(heartbeat, Track::EXPRESS, now, notices);
            }
        }
        if self.queue.is_empty() {
            return Vec::new();
        }
        self.queue.resume_due(now);
        // A backlog never takes the last slot, which leaves the upper master a worker and live jobs a way past.
        let backlog_slots = (self.slots - 1).max(1);
        let is_at_quota = self.flights.iter().filter(|flight| flight.is_backlog).count() >= backlog_slots;
        let limits = BatchLimits {
            returns: if self.demands_signatures { 0 } else { self.returns.pace.items(now) },
            events: self.events.pace.items(now),
            bytes: self.batch_bytes,
            lanes: self.lanes_per_request,
            not_before: now.checked_sub(BACKLOG_AGE).filter(|_| is_at_quota),
        };
        let batch = self.queue.take(limits, |item| queue::weight(item, &self.relay_id));
        if self.flights.iter().any(|flight| races(&flight.batch, &batch) || races(&batch, &flight.batch)) {
            self.queue.put_back(batch);
            return Vec::new();
        }
        batch
    }

    /// Gives the item that the rest of its job must now do without, if there is one.
    pub fn on_outcome(
        &mut self,
        ticket: u64,
        outcome: Outcome,
        now: Instant,
        notices: &mut Vec<Notice>,
    ) -> Option<Item> {
        let at = self.flights.iter().position(|flight| flight.ticket == ticket)?;
        let Flight { mut batch, sent, .. } = self.flights.swap_remove(at);
        match outcome {
            Outcome::NotProcessed(ref why) | Outcome::Unknown(ref why) | Outcome::Unfinished(ref why) => {
                self.probe_again(now);
                if let Some(first) = batch.first() {
                    self.pace_of(&first.item).unanswered(batch.len());
                }
                if let (Outcome::Unfinished(_), [entry]) = (&outcome, &mut batch[..]) {
                    // Once may be the link. Twice, with a probe answered in between, points to the item.
                    if entry.failures > 0 {
                        return self.retry_later(batch.pop()?, why, now, notices);
                    }
                    entry.failures = 1;
                }
                self.resend(batch, why, !matches!(outcome, Outcome::NotProcessed(_)));
            }
            _ if batch.is_empty() => self.on_probe_answered(outcome == Outcome::Declined),
            Outcome::Done => {
                self.pace_of(&batch[0].item).answered(batch.len(), sent, now);
                batch.iter().for_each(|entry| self.count_delivery(entry, now));
                self.finish(&batch, notices);
            }
            _ if batch.len() > 1 => {
                batch.iter_mut().for_each(|entry| entry.is_alone = true);
                match outcome {
                    Outcome::Undecodable => self.resend(batch, "the master cannot decode an item", false),
                    _ => self.resend(batch, "the master raised an exception part of the way", true),
                }
            }
            Outcome::Undecodable => {
                return self.reject(batch.pop()?, "that master cannot decode it", notices);
            }
            Outcome::Raised | Outcome::Declined => {
                return self.retry_later(
                    batch.pop()?,
                    "that master failed on it; its log has the cause",
                    now,
                    notices,
                );
            }
        }
        None
    }

    fn on_probe_answered(&mut self, demands_signatures: bool) {
        self.probing = None;
        if demands_signatures && !self.demands_signatures {
            tracing::error!("Returns for {} wait: {DEMANDS_SIGNATURES}", self.name);
        } else if self.demands_signatures && !demands_signatures {
            tracing::warn!("{} takes returns again", self.name);
        }
        self.demands_signatures = demands_signatures;
    }

    fn probe_again(&mut self, now: Instant) {
        self.probing = Some(match self.probing.take() {
            None => Probing::from(now),
            Some(Probing { pause, .. }) => {
                Probing { ask_at: now + pause, pause: (pause * 2).min(LONGEST_PROBE_PAUSE) }
            }
        });
    }

    /// For an entry that failed alone in its request. The master's fault may pass, unless the item is known to
    /// cause it.
    fn retry_later(
        &mut self,
        mut entry: QueuedItem,
        why: &str,
        now: Instant,
        notices: &mut Vec<Notice>,
    ) -> Option<Item> {
        let is_futile = entry.item.flags().intersects(ItemFlags::ALONE | ItemFlags::TRANSIENT);
        let pause = match RETRY_PAUSES.get(usize::from(entry.failures)) {
            Some(&pause) if !is_futile => pause,
            _ => return self.reject(entry, why, notices),
        };
        self.account(&entry.item).resent += 1;
        if self.retry_log.admits() {
            tracing::warn!("Sending {} to {} again in {pause} s: {why}", entry.item, self.name);
        }
        // A postponed record is brought forward when its job needs it, so nothing must take its place.
        let is_missed = !entry.was_postponed && entry.item.kind() == ItemKind::Return;
        let missing = is_missed.then(|| entry.item.clone());
        entry.was_postponed = true;
        (entry.failures, entry.is_alone) = (entry.failures + 1, true);
        self.queue.postpone(entry, now + Duration::from_secs(pause));
        missing
    }

    fn reject(&mut self, entry: QueuedItem, why: &str, notices: &mut Vec<Notice>) -> Option<Item> {
        self.count_drop(&entry.item, Dropped::Rejected, why);
        self.finish(std::slice::from_ref(&entry), notices);
        (!entry.was_postponed || entry.item.kind() == ItemKind::Record).then_some(entry.item)
    }

    fn resend(&mut self, batch: Vec<QueuedItem>, why: &str, may_repeat: bool) {
        let is_kept = |entry: &&QueuedItem| !entry.item.flags().contains(ItemFlags::PERISHABLE);
        let kept = batch.iter().filter(is_kept);
        let kept = kept.map(|entry| self.account(&entry.item).resent += u64::from(may_repeat)).count();
        if self.retry_log.admits() {
            let cost = match kept {
                0 => String::new(),
                items if may_repeat => format!(". Its {items} items go again, and may arrive twice"),
                items => format!(". Its {items} items go again"),
            };
            tracing::warn!("A request to {} failed: {why}{cost}", self.name);
        }
        self.queue.put_back(batch);
        for _ in self.queue.extract_perishable() {
            self.events.dropped.count(Dropped::Stale);
        }
    }

    fn finish(&mut self, batch: &[QueuedItem], notices: &mut Vec<Notice>) {
        self.queue.finish(batch);
        batch.iter().for_each(|entry| self.note_left(entry, false, notices));
    }

    fn count_delivery(&mut self, entry: &QueuedItem, now: Instant) {
        self.account(&entry.item).delivered += 1;
        if entry.item.kind() == ItemKind::Return {
            let seconds = (now - entry.received).as_secs_f64();
            self.delay.buckets[DELAY_BUCKETS.partition_point(|&bound| bound < seconds)] += 1;
            self.delay.sum_seconds += seconds;
        }
    }
}

/// A master fails on each return of a job whose record it has stored in part or not at all, as after a full disk.
/// So a return from a failed request goes with the record. Every other try goes without, in case that is the cause.
fn may_lack_record(entry: &QueuedItem) -> bool {
    let is_suspect = entry.is_alone && !entry.item.flags().contains(ItemFlags::ALONE);
    entry.item.kind() == ItemKind::Return && is_suspect && entry.failures.is_multiple_of(2)
}

/// Whether the first batch has a late record that the second could undo. A worker of the master that has found no
/// record for a return stores the return in its place, even if another worker has stored the record since.
fn races(first: &[QueuedItem], second: &[QueuedItem]) -> bool {
    let mut late = first.iter().filter(|entry| entry.was_postponed && entry.item.kind() == ItemKind::Record);
    late.any(|record| second.iter().any(|entry| entry.item.jid_bytes() == record.item.jid_bytes()))
}
