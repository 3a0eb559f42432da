//! The requests in flight to one upper master, and what is done when one fails.

use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_64;

use super::bare_tags::BareTags;
use super::batch_size::BatchSize;
use super::counted_queue::{CountedQueue, ENVELOPE_BYTES};
use super::pace::Pace;
use crate::backoff::Backoff;
use crate::config::Settings;
use crate::log_limit::LineBudget;
use crate::queue::{self, BACKLOG_AGE, BatchLimits, Item, ItemFlags, ItemKind, QueuedItem};
use crate::relay::action::Actions;
use crate::salt::request::{DEMANDS_SIGNATURES, Outcome, Request};
use crate::salt::time::Now;

const PROBE_PAUSES: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));

/// An item that the master fails on is tried this often again, over five minutes. That outlasts a restart or a
/// stalled event bus. Each try can fire the item on the master's bus again, so there are few.
const RETRIES: u8 = 10;
const RETRY_PAUSES: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));

/// Each trace gets requests of its own, for the upper master's span, until items have waited this long. Then they
/// share requests, so that a flood of events with a trace each costs one request for each batch, not for each event.
const TRACES_APART: Duration = Duration::from_millis(250);

/// Takes batches from one queue, and remembers each until its outcome is known.
///
/// A batch that failed goes again. If the master raised on it, its items go one by one, to find the one that is to
/// blame. That one steps out of the line, is tried a few more times, and is then given up.
pub struct Sender {
    pub bare_tags: BareTags,
    relay_id: String,
    slots: usize,
    lanes_per_request: usize,
    batch_bytes: usize,
    request_bytes: usize,
    return_batches: BatchSize,
    event_batches: BatchSize,
    pace: Pace,
    in_flight: Vec<SentBatch>,
    next_ticket: u64,
    probing: Option<Probing>,
    /// Whether the master has `require_minion_sign_messages`, by its last answer to a probe.
    demands_signatures: bool,
    failure_log: LineBudget,
}

/// A request that has yet to be answered.
struct SentBatch {
    ticket: u64,
    /// Empty for a probe.
    items: Vec<QueuedItem>,
    sent: Instant,
    /// Whether its items are of those that may not take the last slot.
    is_old: bool,
    /// Whether the pace counts one of them as backlog.
    is_paced: bool,
}

/// On a new connection and after a failure, only probes go out until one is answered. So no return goes to a
/// master that would discard it, and a link which loses answers does not repeat items again and again.
struct Probing {
    ask_at: Instant,
    pauses: Backoff,
}

/// What the outcome of a request means for the jobs of its items.
pub enum BatchEnd {
    Delivered(Vec<QueuedItem>),
    /// This item will arrive late or never, so the rest of its job must do without it.
    Lacking(Item),
    NoChange,
}

impl Sender {
    pub fn new(settings: &Settings, request_bytes: usize, return_lanes: usize) -> Self {
        let own = &settings.relay;
        Self {
            bare_tags: BareTags::new(settings),
            relay_id: settings.id.clone(),
            slots: own.requests_in_flight,
            lanes_per_request: return_lanes.div_ceil(own.requests_in_flight),
            batch_bytes: own.batch_max_bytes.min(request_bytes - ENVELOPE_BYTES),
            request_bytes,
            return_batches: BatchSize::new(own.batch_max_items, own.request_timeout),
            event_batches: BatchSize::new(own.batch_max_items, own.request_timeout),
            pace: Pace::new(xxh3_64(settings.id.as_bytes())),
            in_flight: Vec::new(),
            next_ticket: 0,
            probing: None,
            demands_signatures: false,
            failure_log: LineBudget::default(),
        }
    }

    pub fn on_link_change(&mut self, now: Instant) {
        self.return_batches.forget_link();
        self.event_batches.forget_link();
        self.pace.on_link_change(now);
        self.probing = Some(Probing { ask_at: now, pauses: PROBE_PAUSES });
    }

    pub fn demands_signatures(&self) -> bool {
        self.demands_signatures
    }

    pub fn requests_in_flight(&self) -> usize {
        self.in_flight.len()
    }

    pub fn tickets_in_flight(&self) -> Vec<u64> {
        self.in_flight.iter().map(|batch| batch.ticket).collect()
    }

    pub fn items_in_flight(&self) -> impl Iterator<Item = &QueuedItem> {
        self.in_flight.iter().flat_map(|batch| &batch.items)
    }

    /// Whether the last request was answered, and none has been waiting for its answer since before `time`.
    pub fn is_answered_since(&self, time: Option<Instant>) -> bool {
        self.probing.is_none() && self.in_flight.iter().all(|batch| Some(batch.sent) >= time)
    }

    /// Whether the next request would hold items, if there were any.
    pub fn is_ready_for_items(&self) -> bool {
        self.in_flight.len() < self.slots && self.probing.is_none()
    }

    /// The next request and its ticket, if a slot is free and something may go. `record_for` gives the record that
    /// a master may lack for a return.
    pub fn next_request(
        &mut self,
        queue: &mut CountedQueue,
        record_for: impl FnOnce(&Item) -> Option<Item>,
        Now { mono: now, wall, .. }: Now,
    ) -> Option<(u64, Request)> {
        if self.in_flight.len() >= self.slots {
            return None;
        }
        let is_probe_flying = || self.in_flight.iter().any(|batch| batch.items.is_empty());
        let items = match &self.probing {
            Some(probing) if now < probing.ask_at || is_probe_flying() => return None,
            Some(_) => Vec::new(),
            None if self.may_measure(queue, now) => Vec::new(),
            None => self.next_batch(queue, now)?,
        };
        let is_paced = items.iter().any(|queued| self.pace.is_backlog(queued.received, now));
        if is_paced {
            self.pace.on_backlog_sent(now);
        }
        let record = match items.first() {
            Some(first) if may_lack_record(first) => record_for(&first.item).filter(|record| {
                record.bytes().len() + first.item.bytes().len() + 2 * ENVELOPE_BYTES < self.request_bytes
            }),
            _ => None,
        };
        let copies: Vec<_> = items.iter().map(|queued| self.bare_tags.copy_of(&queued.item, wall)).collect();
        let leaving = items.iter().zip(&copies).map(|(queued, copy)| copy.as_ref().unwrap_or(&queued.item));
        let all: Vec<_> = record.iter().chain(leaving).collect();
        let request = queue::request(&all, &self.relay_id);
        let is_old = items.first().is_some_and(|queued| now > queued.received + BACKLOG_AGE);
        self.next_ticket += 1;
        self.in_flight.push(SentBatch { ticket: self.next_ticket, items, sent: now, is_old, is_paced });
        Some((self.next_ticket, request))
    }

    fn has_backlog(&self, queue: &CountedQueue, now: Instant) -> bool {
        queue.lanes.oldest().is_some_and(|received| self.pace.is_backlog(received, now))
    }

    /// A probe that stood behind the relay's own backlog would measure that.
    fn may_measure(&self, queue: &CountedQueue, now: Instant) -> bool {
        let is_live = |batch: &SentBatch| !batch.items.is_empty() && !batch.is_paced;
        self.pace.wants_measurement(now) && self.in_flight.iter().all(is_live) && self.has_backlog(queue, now)
    }

    fn next_batch(&self, queue: &mut CountedQueue, now: Instant) -> Option<Vec<QueuedItem>> {
        if queue.lanes.is_empty() {
            return None;
        }
        queue.lanes.resume_due(now);
        // A backlog never takes the last slot, which leaves the upper master a worker and live jobs a way past.
        let backlog_slots = (self.slots - 1).max(1);
        let is_at_quota = self.in_flight.iter().filter(|batch| batch.is_old).count() >= backlog_slots;
        let small_batch = self.pace.small_batch().filter(|_| self.has_backlog(queue, now));
        let (returns, events) = small_batch.unwrap_or((usize::MAX, usize::MAX));
        let limits = BatchLimits {
            returns: if self.demands_signatures { 0 } else { self.return_batches.items(now).min(returns) },
            events: self.event_batches.items(now).min(events),
            holds_bare_events: self.bare_tags.are_events_held(now),
            bytes: self.batch_bytes,
            lanes: self.lanes_per_request,
            not_before: now.checked_sub(BACKLOG_AGE).filter(|_| is_at_quota).max(self.pace.holds_before(now)),
            one_trace_from: now.checked_sub(TRACES_APART),
        };
        let items = queue.lanes.take(limits, |item| queue::weight(item, &self.relay_id));
        if self.in_flight.iter().any(|batch| races(&batch.items, &items) || races(&items, &batch.items)) {
            queue.lanes.put_back(items);
            return None;
        }
        (!items.is_empty()).then_some(items)
    }

    pub fn on_outcome(
        &mut self,
        ticket: u64,
        outcome: &Outcome,
        queue: &mut CountedQueue,
        now: Instant,
        actions: &mut Actions,
    ) -> BatchEnd {
        let Some(at) = self.in_flight.iter().position(|batch| batch.ticket == ticket) else {
            return BatchEnd::NoChange;
        };
        let SentBatch { mut items, sent, is_paced, .. } = self.in_flight.swap_remove(at);
        match outcome {
            Outcome::NotProcessed(why) | Outcome::Unknown(why) | Outcome::Unfinished(why) => {
                self.probe_again(now);
                if let Some(first) = items.first() {
                    self.batch_size_for(&first.item).unanswered(items.len());
                }
                if let (Outcome::Unfinished(_), [only]) = (outcome, &mut items[..]) {
                    // One timeout may be the link's fault. A second, after a probe was answered, is the item's.
                    if only.failures > 0 {
                        return self.retry_later(items.remove(0), why, queue, now, actions);
                    }
                    only.failures = 1;
                }
                if matches!(outcome, Outcome::Unfinished(_)) {
                    // Quick items that overtake these let batches grow again, so a smaller size alone is no cure.
                    for queued in &mut items {
                        queued.is_alone |= std::mem::replace(&mut queued.was_late, true);
                    }
                }
                self.resend(items, why, !matches!(outcome, Outcome::NotProcessed(_)), queue);
            }
            _ if items.is_empty() => {
                self.pace.on_probe_answered(now - sent, now);
                self.on_probe_answered(*outcome == Outcome::Declined, &queue.name);
            }
            Outcome::Done => {
                self.pace.on_batch_answered(now - sent, is_paced, now);
                self.batch_size_for(&items[0].item).answered(items.len(), sent, now);
                queue.deliver(&items, now, actions);
                return BatchEnd::Delivered(items);
            }
            _ if items.len() > 1 => {
                items.iter_mut().for_each(|queued| queued.is_alone = true);
                match outcome {
                    Outcome::Undecodable => {
                        self.resend(items, "the master cannot decode an item", false, queue)
                    }
                    _ => self.resend(items, "the master raised an exception part of the way", true, queue),
                }
            }
            Outcome::Undecodable => {
                return reject(items.remove(0), "that master cannot decode it", queue, actions);
            }
            Outcome::Raised | Outcome::Declined => {
                let why = "that master failed on it; its log has the cause";
                return self.retry_later(items.remove(0), why, queue, now, actions);
            }
        }
        BatchEnd::NoChange
    }

    pub fn refill_log(&mut self, name: &str) {
        self.failure_log.refill(format_args!("requests to {name} failed"));
    }

    fn on_probe_answered(&mut self, demands_signatures: bool, name: &str) {
        self.probing = None;
        if demands_signatures && !self.demands_signatures {
            tracing::error!("Returns for {name} wait: {DEMANDS_SIGNATURES}");
        } else if self.demands_signatures && !demands_signatures {
            tracing::warn!("{name} takes returns again");
        }
        self.demands_signatures = demands_signatures;
    }

    fn probe_again(&mut self, now: Instant) {
        match &mut self.probing {
            Some(probing) => probing.ask_at = now + probing.pauses.pause(),
            None => self.probing = Some(Probing { ask_at: now, pauses: PROBE_PAUSES }),
        }
    }

    /// For an item that failed alone in its request. The master's fault may pass, unless the item is known to
    /// cause it.
    fn retry_later(
        &mut self,
        mut queued: QueuedItem,
        why: &str,
        queue: &mut CountedQueue,
        now: Instant,
        actions: &mut Actions,
    ) -> BatchEnd {
        if queued.failures >= RETRIES
            || queued.item.flags().intersects(ItemFlags::ALONE | ItemFlags::TRANSIENT)
        {
            return reject(queued, why, queue, actions);
        }
        let pause = RETRY_PAUSES.nth(queued.failures.into());
        queue.count_resend(&queued.item);
        let (item, name, seconds) = (&queued.item, &queue.name, pause.as_secs());
        self.failure_log.warn(format_args!("Sending {item} to {name} again in {seconds} s: {why}"));
        // A postponed record is brought forward when its job needs it, so nothing must take its place.
        let end = match !queued.was_postponed && item.kind() == ItemKind::Return {
            true => BatchEnd::Lacking(item.clone()),
            false => BatchEnd::NoChange,
        };
        (queued.failures, queued.is_alone, queued.was_postponed) = (queued.failures + 1, true, true);
        queue.lanes.postpone(queued, now + pause);
        end
    }

    fn resend(&mut self, items: Vec<QueuedItem>, why: &str, may_repeat: bool, queue: &mut CountedQueue) {
        let kept = || items.iter().filter(|queued| !queued.item.flags().contains(ItemFlags::PERISHABLE));
        if may_repeat {
            kept().for_each(|queued| queue.count_resend(&queued.item));
        }
        let cost = match kept().count() {
            0 => String::new(),
            count if may_repeat => format!(". Its {count} items go again, and may arrive twice"),
            count => format!(". Its {count} items go again"),
        };
        self.failure_log.warn(format_args!("A request to {} failed: {why}{cost}", queue.name));
        for queued in kept().filter(|queued| queued.item.is_of_a_job()) {
            tracing::debug!("Sending {} to {} again", queued.item, queue.name);
        }
        queue.put_back(items);
    }

    /// Records travel in the requests of returns.
    fn batch_size_for(&mut self, item: &Item) -> &mut BatchSize {
        match item.kind() {
            ItemKind::Return | ItemKind::Record => &mut self.return_batches,
            _ => &mut self.event_batches,
        }
    }
}

fn reject(queued: QueuedItem, why: &str, queue: &mut CountedQueue, actions: &mut Actions) -> BatchEnd {
    queue.reject(&queued, why, actions);
    // The job of a postponed return has been doing without it since then.
    match !queued.was_postponed || queued.item.kind() == ItemKind::Record {
        true => BatchEnd::Lacking(queued.item),
        false => BatchEnd::NoChange,
    }
}

/// A master fails on each return of a job whose record it has stored in part or not at all, as after a full disk.
/// So a return from a failed request goes with the record. Every other try goes without, in case that is the cause.
fn may_lack_record(queued: &QueuedItem) -> bool {
    let is_suspect = queued.is_alone && !queued.item.flags().contains(ItemFlags::ALONE);
    queued.item.kind() == ItemKind::Return && is_suspect && queued.failures.is_multiple_of(2)
}

/// Whether the first batch has a late record that the second could undo. A worker of the master that has found no
/// record for a return stores the return in its place, even if another worker has stored the record since.
fn races(first: &[QueuedItem], second: &[QueuedItem]) -> bool {
    let mut late =
        first.iter().filter(|queued| queued.was_postponed && queued.item.kind() == ItemKind::Record);
    late.any(|record| second.iter().any(|queued| queued.item.jid_bytes() == record.item.jid_bytes()))
}
