//! The way to one upper master: its queue, its requests in flight, and what is done when one fails.

use std::time::{Duration, Instant};

use super::Notice;
use super::down::JobFate;
use super::pace::Pace;
use super::tally::{Tally, Throttle, reasons};
use crate::config::Settings;
use crate::lower::job_cache::return_key;
use crate::queue::{self, BACKLOG_AGE, Entry, Flags, Item, Kind, Limits, Queue, Track};
use crate::salt::request::{Outcome, Request};
use crate::spool;
use crate::status::{DELAY_BUCKETS, Delay, Flow, LinkState, UpperStatus};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

reasons! {
    /// Why an item left a queue undelivered.
    Dropped {
        QueueFull = "queue_full",
        /// Larger than a request or the whole queue.
        TooLarge = "too_large",
        /// The upper master failed on it, alone in its request.
        Rejected = "rejected",
        /// Handed to the queue of another upper master, so not lost.
        FailedOver = "failed_over",
    }
}

pub struct Uplink {
    pub name: String,
    pub queue: Queue,
    pub jobs: Tally<JobFate>,
    index: usize,
    relay_id: String,
    is_spooled: bool,
    slots: usize,
    lanes_per_request: usize,
    batch_bytes: usize,
    item_bytes: usize,
    state: LinkState,
    detail: String,
    since: Instant,
    connects: u64,
    flights: Vec<Flight>,
    next_ticket: u64,
    pace: Pace,
    doubt: Option<Doubt>,
    returns: Account,
    events: Account,
    delay: Delay,
    retry_log: Throttle,
}

struct Flight {
    ticket: u64,
    batch: Vec<Entry>,
    sent: Instant,
    is_backlog: bool,
}

/// After a failure only an empty request goes out, until one is answered, so that a link which loses answers
/// does not repeat items again and again.
struct Doubt {
    ask_at: Instant,
    pause: Duration,
}

#[derive(Default)]
struct Account {
    received: u64,
    delivered: u64,
    resent: u64,
    rebuilt: u64,
    dropped: Tally<Dropped>,
}

impl Uplink {
    pub fn new(settings: &Settings, index: usize, request_bytes: usize, now: Instant) -> Self {
        let own = &settings.relay;
        let return_lanes = own.requests_in_flight.min(64) * 3;
        let overhead = if own.spool_dir.is_some() { spool::BYTES_PER_ITEM } else { 0 };
        Self {
            name: settings.uppers[index].name.clone(),
            queue: Queue::new(own.queue_max_bytes, overhead, return_lanes),
            jobs: Tally::default(),
            index,
            relay_id: settings.id.clone(),
            is_spooled: own.spool_dir.is_some(),
            slots: own.requests_in_flight,
            lanes_per_request: return_lanes.div_ceil(own.requests_in_flight),
            batch_bytes: own.batch_max_bytes.min(request_bytes - 1024),
            item_bytes: request_bytes - 1024,
            state: LinkState::Connecting,
            detail: String::new(),
            since: now,
            connects: 0,
            flights: Vec::new(),
            next_ticket: 0,
            pace: Pace::new(own.batch_max_items),
            doubt: None,
            returns: Account::default(),
            events: Account::default(),
            delay: Delay::default(),
            retry_log: Throttle::default(),
        }
    }

    pub fn is_connected(&self) -> bool {
        self.state == LinkState::Connected
    }

    /// How long the link has been down, if it is.
    pub fn down_for(&self, now: Instant) -> Option<Duration> {
        (!self.is_connected()).then(|| now - self.since)
    }

    pub fn set_state(&mut self, state: LinkState, detail: String, now: Instant) {
        if state != self.state {
            self.since = now;
            self.connects += u64::from(state == LinkState::Connected);
            self.pace.forget_link();
            if let Some(doubt) = &mut self.doubt {
                doubt.ask_at = now;
            }
        }
        (self.state, self.detail) = (state, detail);
    }

    /// The size of the largest item that can be sent.
    pub fn largest_item(&self) -> usize {
        self.item_bytes.min(self.queue.max_bytes().saturating_sub(1024))
    }

    /// Whether an item fits, or might once plain events have made way.
    pub fn may_take(&self, item: &Item, track: Track) -> bool {
        self.queue.fits(item, track) || self.queue.has_events()
    }

    /// Queues an item, at the cost of plain events if need be, and gives its number if it found room.
    pub fn push(
        &mut self,
        item: Item,
        track: Track,
        received: Instant,
        notices: &mut Vec<Notice>,
    ) -> Option<u64> {
        let payload = self.is_journaled(&item).then(|| item.bytes().clone());
        let seq = self.admit(item, track, received, notices)?;
        notices.extend(payload.map(|payload| Notice::Queued { upper: self.index, seq, payload }));
        Some(seq)
    }

    /// As [`Self::push`], for an item that is in the spool already.
    pub fn admit(
        &mut self,
        item: Item,
        track: Track,
        received: Instant,
        notices: &mut Vec<Notice>,
    ) -> Option<u64> {
        let account = self.account(&item);
        account.received += 1;
        account.rebuilt += u64::from(item.flags().has(Flags::REBUILT));
        if item.bytes().len() > self.largest_item() {
            let why =
                format!("it has {} bytes, and the limit is {}", item.bytes().len(), self.largest_item());
            self.count_drop(&item, Dropped::TooLarge, &why);
            return None;
        }
        while !self.queue.fits(&item, track) {
            let why = "its queue has reached queue_max_bytes";
            let Some(evicted) = self.queue.evict_event() else {
                self.count_drop(&item, Dropped::QueueFull, why);
                if item.kind() == Kind::Return {
                    let key = return_key(item.jid(), item.name());
                    notices.push(Notice::Missed { upper: self.index, key, stamp: item.label().stamp });
                }
                return None;
            };
            self.count_drop(&evicted.item, Dropped::QueueFull, why);
            self.note_left(&evicted, notices);
        }
        Some(self.queue.push(item, track, received))
    }

    /// Gives up the waiting items that `is_wanted` picks, for another upper master to take.
    pub fn hand_over(&mut self, is_wanted: impl Fn(&Item) -> bool, notices: &mut Vec<Notice>) -> Vec<Entry> {
        let entries = self.queue.extract(is_wanted);
        for entry in &entries {
            self.account(&entry.item).dropped.count(Dropped::FailedOver);
            self.note_left(entry, notices);
        }
        entries
    }

    /// The next request and its ticket, if a slot is free and something may go.
    pub fn next_request(&mut self, now: Instant) -> Option<(u64, Request)> {
        if !self.is_connected() || self.flights.len() >= self.slots {
            return None;
        }
        let batch = match &self.doubt {
            Some(doubt)
                if now < doubt.ask_at || self.flights.iter().any(|flight| flight.batch.is_empty()) =>
            {
                return None;
            }
            Some(_) => Vec::new(),
            None => Some(self.next_batch(now)).filter(|batch| !batch.is_empty())?,
        };
        let request = queue::request(&batch, &self.relay_id);
        let is_backlog = batch.first().is_some_and(|entry| now > entry.received + BACKLOG_AGE);
        self.next_ticket += 1;
        self.flights.push(Flight { ticket: self.next_ticket, batch, sent: now, is_backlog });
        Some((self.next_ticket, request))
    }

    fn next_batch(&mut self, now: Instant) -> Vec<Entry> {
        if self.queue.is_empty() {
            return Vec::new();
        }
        // A backlog never takes the last slot, which leaves the upper master a worker and live jobs a way past.
        let backlog_slots = (self.slots - 1).max(1);
        let is_at_quota = self.flights.iter().filter(|flight| flight.is_backlog).count() >= backlog_slots;
        let limits = Limits {
            items: self.pace.items(),
            bytes: self.batch_bytes,
            lanes: self.lanes_per_request,
            not_before: now.checked_sub(BACKLOG_AGE).filter(|_| is_at_quota),
        };
        self.queue.take(limits, |item| queue::weight(item, &self.relay_id))
    }

    /// Gives the entry that was set aside, if one was.
    pub fn on_outcome(
        &mut self,
        ticket: u64,
        outcome: Outcome,
        now: Instant,
        notices: &mut Vec<Notice>,
    ) -> Option<Entry> {
        let at = self.flights.iter().position(|flight| flight.ticket == ticket)?;
        let Flight { mut batch, sent, .. } = self.flights.swap_remove(at);
        match outcome {
            Outcome::Done if batch.is_empty() => self.doubt = None,
            Outcome::Done => {
                self.pace.answered(batch.len(), now - sent);
                batch.iter().for_each(|entry| self.count_delivery(entry, now));
                self.finish(&batch, notices);
            }
            Outcome::Raised if batch.len() == 1 => {
                self.count_drop(
                    &batch[0].item,
                    Dropped::Rejected,
                    "that master failed on it; its log has the cause",
                );
                self.finish(&batch, notices);
                return batch.pop();
            }
            Outcome::Raised if !batch.is_empty() => {
                batch.iter_mut().for_each(|entry| entry.is_alone = true);
                self.resend(batch, "the master raised an exception part of the way", true);
            }
            Outcome::Raised => self.doubt(now),
            Outcome::NotProcessed(ref why) | Outcome::Unknown(ref why) => {
                self.resend(batch, why, matches!(outcome, Outcome::Unknown(_)));
                self.doubt(now);
            }
        }
        None
    }

    fn doubt(&mut self, now: Instant) {
        self.doubt = Some(match self.doubt.take() {
            None => Doubt { ask_at: now, pause: FIRST_PAUSE },
            Some(Doubt { pause, .. }) => Doubt { ask_at: now + pause, pause: (pause * 2).min(LONGEST_PAUSE) },
        });
    }

    fn resend(&mut self, batch: Vec<Entry>, why: &str, may_repeat: bool) {
        batch.iter().for_each(|entry| self.account(&entry.item).resent += u64::from(may_repeat));
        if self.retry_log.admits() {
            let cost = match batch.len() {
                0 => String::new(),
                items if may_repeat => format!(". Its {items} items go again, and may arrive twice"),
                items => format!(". Its {items} items go again"),
            };
            tracing::warn!("A request to {} failed: {why}{cost}", self.name);
        }
        self.queue.put_back(batch);
    }

    fn finish(&mut self, batch: &[Entry], notices: &mut Vec<Notice>) {
        self.queue.finish(batch);
        batch.iter().for_each(|entry| self.note_left(entry, notices));
    }

    fn count_delivery(&mut self, entry: &Entry, now: Instant) {
        self.account(&entry.item).delivered += 1;
        if entry.item.kind() == Kind::Return {
            let seconds = (now - entry.received).as_secs_f64();
            self.delay.buckets[DELAY_BUCKETS.partition_point(|&bound| bound < seconds)] += 1;
            self.delay.sum_seconds += seconds;
        }
    }

    fn count_drop(&mut self, item: &Item, reason: Dropped, why: &str) {
        let account = if item.kind() == Kind::Return { &mut self.returns } else { &mut self.events };
        account.dropped.warn(reason, format_args!("Dropped {item} for {}: {why}", self.name));
    }

    fn note_left(&self, entry: &Entry, notices: &mut Vec<Notice>) {
        if self.is_journaled(&entry.item) {
            notices.push(Notice::Left { upper: self.index, seq: entry.seq });
        }
    }

    fn is_journaled(&self, item: &Item) -> bool {
        self.is_spooled && !item.flags().has(Flags::TRANSIENT)
    }

    fn account(&mut self, item: &Item) -> &mut Account {
        if item.kind() == Kind::Return { &mut self.returns } else { &mut self.events }
    }

    pub fn refill_logs(&mut self) {
        let name = &self.name;
        self.returns.dropped.refill(format_args!("returns for {name} were dropped"));
        self.events.dropped.refill(format_args!("events for {name} were dropped"));
        self.jobs.refill(format_args!("jobs from {name} were not run"));
        self.retry_log.refill(format_args!("requests to {name} failed"));
    }

    pub fn status(&self, now: Instant) -> UpperStatus {
        let flow = |account: &Account, queued| Flow {
            received: account.received,
            delivered: account.delivered,
            queued,
            dropped: account.dropped.counts(),
            resent: account.resent,
            rebuilt: account.rebuilt,
        };
        let (returns, events) = self.queue.counts();
        UpperStatus {
            name: self.name.clone(),
            state: self.state,
            detail: self.detail.clone(),
            state_seconds: (now - self.since).as_secs_f64(),
            connects: self.connects,
            requests_in_flight: self.flights.len() as u64,
            queue_bytes: self.queue.bytes() as u64,
            queue_max_bytes: self.queue.max_bytes() as u64,
            oldest_seconds: self.queue.oldest().map_or(0.0, |received| (now - received).as_secs_f64()),
            returns: flow(&self.returns, returns),
            events: flow(&self.events, events),
            jobs: self.jobs.counts(),
            delay: self.delay.clone(),
        }
    }
}
