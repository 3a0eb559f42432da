//! The way to one upper master: the state of its link, what enters and leaves its queue, and the counts of both.

mod heartbeats;
mod pace;
mod requests;

use std::time::{Duration, Instant};

use heartbeats::Heartbeats;
use pace::Pace;
use requests::{Flight, Probing};

use super::Notice;
use super::down::JobFate;
use super::tally::{Tally, Throttle, reasons};
use crate::config::Settings;
use crate::queue::{Item, ItemFlags, ItemKind, Queue, QueuedItem, Track};
use crate::recovery::catch_up::{self, ReturnId, Step};
use crate::recovery::spool;
use crate::salt::request::DEMANDS_SIGNATURES;
use crate::status::{Delay, Flow, LinkState, UpperStatus};

reasons! {
    /// Why an item left a queue undelivered.
    Dropped {
        QueueFull = "queue_full",
        /// Larger than a request or the whole queue.
        TooLarge = "too_large",
        /// The upper master cannot take it, or kept failing on it when it was alone in its request.
        Rejected = "rejected",
        /// Handed to the queue of another upper master, so not lost.
        FailedOver = "failed_over",
        /// A heartbeat whose request failed. The next one takes its place.
        Stale = "stale",
    }
}

pub struct Uplink {
    pub name: String,
    pub queue: Queue,
    pub jobs: Tally<JobFate>,
    pub heartbeats: Heartbeats,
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
    probing: Option<Probing>,
    /// Whether the master has `require_minion_sign_messages`, by its last answer to a probe.
    demands_signatures: bool,
    returns: Account,
    events: Account,
    delay: Delay,
    retry_log: Throttle,
}

/// The counts and the batch size of either the returns or all else.
struct Account {
    received: u64,
    delivered: u64,
    resent: u64,
    rebuilt: u64,
    dropped: Tally<Dropped>,
    pace: Pace,
}

impl Uplink {
    pub fn new(settings: &Settings, index: usize, request_bytes: usize, now: Instant) -> Self {
        let own = &settings.relay;
        let return_lanes = own.requests_in_flight.min(64) * 3;
        let overhead =
            catch_up::BYTES_PER_RETURN + if own.spool_dir.is_some() { spool::BYTES_PER_ITEM } else { 0 };
        let account = || Account {
            received: 0,
            delivered: 0,
            resent: 0,
            rebuilt: 0,
            dropped: Tally::default(),
            pace: Pace::new(own.batch_max_items, own.request_timeout),
        };
        Self {
            name: settings.uppers[index].name.clone(),
            queue: Queue::new(own.queue_max_bytes, overhead, return_lanes),
            jobs: Tally::default(),
            heartbeats: Heartbeats::default(),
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
            probing: None,
            demands_signatures: false,
            returns: account(),
            events: account(),
            delay: Delay::default(),
            retry_log: Throttle::default(),
        }
    }

    pub fn is_connected(&self) -> bool {
        self.state == LinkState::Connected
    }

    pub fn takes_returns(&self) -> bool {
        self.is_connected() && !self.demands_signatures
    }

    /// How long the master has taken no returns, if it takes none.
    pub fn down_for(&self, now: Instant) -> Option<Duration> {
        (!self.takes_returns()).then(|| now - self.since)
    }

    pub fn set_state(&mut self, state: LinkState, detail: String, now: Instant) {
        if state != self.state {
            self.since = now;
            self.connects += u64::from(state == LinkState::Connected);
            self.returns.pace.forget_link();
            self.events.pace.forget_link();
            self.probing = Some(Probing::from(now));
        }
        (self.state, self.detail) = (state, detail);
    }

    /// Sends a heartbeat ahead of any backlog, unless a later one of the same relay replaces it first.
    pub fn push_heartbeat(
        &mut self,
        item: Item,
        interval: Duration,
        now: Instant,
        notices: &mut Vec<Notice>,
    ) {
        if let Err(item) = self.heartbeats.keep(item, interval, now) {
            self.push(item, Track::MAIN, now, notices);
        }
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
        let id = self.admit(item, track, received, notices)?;
        notices.extend(payload.map(|payload| Notice::Queued { upper: self.index, id, payload }));
        Some(id)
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
        account.rebuilt += u64::from(item.flags().contains(ItemFlags::REBUILT));
        if item.bytes().len() > self.largest_item() {
            let why =
                format!("it has {} bytes, and the limit is {}", item.bytes().len(), self.largest_item());
            self.count_drop(&item, Dropped::TooLarge, &why);
            note_step(&item, Step::TooLarge(self.index), notices);
            return None;
        }
        while !self.queue.fits(&item, track) {
            let why = "its queue has reached queue_max_bytes";
            let Some(evicted) = self.queue.evict_event() else {
                self.count_drop(&item, Dropped::QueueFull, why);
                note_step(&item, Step::Missed(Some(self.index)), notices);
                return None;
            };
            self.count_drop(&evicted.item, Dropped::QueueFull, why);
            self.note_left(&evicted, false, notices);
        }
        note_step(&item, Step::Queued(self.index), notices);
        Some(self.queue.push(item, track, received))
    }

    /// Gives up the waiting items that `is_wanted` picks, for another upper master to take.
    pub fn hand_over(
        &mut self,
        is_wanted: impl FnMut(&Item) -> bool,
        notices: &mut Vec<Notice>,
    ) -> Vec<QueuedItem> {
        let entries = self.queue.extract(is_wanted);
        for entry in &entries {
            self.account(&entry.item).dropped.count(Dropped::FailedOver);
            self.note_left(entry, true, notices);
        }
        entries
    }

    fn count_drop(&mut self, item: &Item, reason: Dropped, why: &str) {
        let account = if item.kind() == ItemKind::Return { &mut self.returns } else { &mut self.events };
        account.dropped.warn(reason, format_args!("Dropped {item} for {}: {why}", self.name));
    }

    fn note_left(&self, entry: &QueuedItem, has_moved: bool, notices: &mut Vec<Notice>) {
        note_step(
            &entry.item,
            if has_moved { Step::Moved(self.index) } else { Step::Left(self.index) },
            notices,
        );
        if self.is_journaled(&entry.item) {
            notices.push(Notice::Left { upper: self.index, id: entry.id, has_moved });
        }
    }

    fn is_journaled(&self, item: &Item) -> bool {
        self.is_spooled && !item.flags().contains(ItemFlags::TRANSIENT)
    }

    /// Records travel in the requests of returns.
    fn pace_of(&mut self, item: &Item) -> &mut Pace {
        let is_stored = matches!(item.kind(), ItemKind::Return | ItemKind::Record);
        if is_stored { &mut self.returns.pace } else { &mut self.events.pace }
    }

    fn account(&mut self, item: &Item) -> &mut Account {
        if item.kind() == ItemKind::Return { &mut self.returns } else { &mut self.events }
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
        let holds_returns = self.is_connected() && self.demands_signatures;
        UpperStatus {
            name: self.name.clone(),
            state: self.state,
            detail: if holds_returns {
                format!("returns wait: {DEMANDS_SIGNATURES}")
            } else {
                self.detail.clone()
            },
            holds_returns,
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

fn note_step(item: &Item, step: Step, notices: &mut Vec<Notice>) {
    if item.kind() == ItemKind::Return {
        notices.push(Notice::Return(ReturnId::new(item.jid_bytes(), item.name_bytes(), item.stamp()), step));
    }
}
