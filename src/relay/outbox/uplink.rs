//! The way to one upper master.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::bare_tags::BareTags;
use super::counted_queue::CountedQueue;
use super::heartbeats::LatestHeartbeats;
use super::records::{gate, record_for, standing_in_for_record};
use super::sender::{BatchEnd, Sender};
use crate::config::Settings;
use crate::queue::{Item, ItemFlags, ItemKind, QueuedItem, Track};
use crate::relay::action::{Action, Actions};
use crate::relay::ids::UpperId;
use crate::relay::jobs::{Job, JobOrigin, JobTable, RecordSearch};
use crate::relay::limits::RelayLimits;
use crate::salt::ids::Jid;
use crate::salt::msgpack::MapBuilder;
use crate::salt::request::{DEMANDS_SIGNATURES, Outcome};
use crate::salt::time::Now;
use crate::status::{Counts, LinkState, UpperStatus};

/// One upper master's queue and requests, and the state of its link.
///
/// It also sees to it that the master learns of a job before its returns come: first the job's record, unless it
/// published the job itself, and then the minions to expect. Where there is no record, a return stands in for one.
pub struct Uplink {
    pub queue: CountedQueue,
    sender: Sender,
    heartbeats: LatestHeartbeats,
    /// Jobs whose returns the master fails on, and whose record the lower job cache has yet to give.
    pub wanted_records: BTreeSet<Jid>,
    state: LinkState,
    detail: String,
    since: Instant,
    connects: u64,
}

impl Uplink {
    pub fn new(settings: &Settings, upper: UpperId, limits: RelayLimits, now: Instant) -> Self {
        // More lanes than requests, so that one slow request holds up few of the minions.
        let return_lanes = settings.relay.requests_in_flight.min(64) * 3;
        Self {
            queue: CountedQueue::new(settings, upper, limits, return_lanes),
            sender: Sender::new(settings, limits.request_bytes, return_lanes),
            heartbeats: LatestHeartbeats::default(),
            wanted_records: BTreeSet::new(),
            state: LinkState::Connecting,
            detail: String::new(),
            since: now,
            connects: 0,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.state == LinkState::Connected
    }

    pub fn takes_returns(&self) -> bool {
        self.is_connected() && !self.sender.demands_signatures()
    }

    /// Whether it takes returns, and has left no request unanswered for longer than `patience`.
    pub fn is_flowing(&self, patience: Duration, now: Instant) -> bool {
        self.takes_returns() && self.sender.is_answered_since(now.checked_sub(patience))
    }

    pub fn bare_tags(&mut self) -> &mut BareTags {
        &mut self.sender.bare_tags
    }

    /// How long the master has taken no returns, if it takes none.
    pub fn down_for(&self, now: Instant) -> Option<Duration> {
        (!self.takes_returns()).then(|| now - self.since)
    }

    /// Whether an answer is awaited that decides if something must be sent again.
    pub fn awaits_answers(&self) -> bool {
        let matters = |queued: &QueuedItem| !queued.item.flags().contains(ItemFlags::TRANSIENT);
        self.is_connected() && self.sender.items_in_flight().any(matters)
    }

    pub fn set_state(&mut self, state: LinkState, detail: String, now: Instant) {
        if state != self.state {
            self.since = now;
            self.connects += u64::from(state == LinkState::Connected);
            self.sender.on_link_change(now);
            if state == LinkState::Connected {
                self.sender.bare_tags.on_connected(now);
            }
        }
        (self.state, self.detail) = (state, detail);
    }

    /// Sends a heartbeat ahead of any backlog, unless a later one of the same relay replaces it first.
    pub fn push_heartbeat(&mut self, item: Item, interval: Duration, now: Instant, actions: &mut Actions) {
        if let Err(item) = self.heartbeats.keep(item, interval, now) {
            self.queue.push(item, Track::MAIN, now, actions);
        }
    }

    /// Queues the job's record and its expected minions, unless the master has been sent them.
    pub fn introduce(&mut self, job: &mut Job, now: Now, actions: &mut Actions) {
        let upper = self.queue.upper;
        if job.origin == JobOrigin::Upper(upper) || !job.is_stored() {
            job.recorded.add(upper);
        }
        self.queue.lanes.resume_record(job.jid.as_str());
        if !job.recorded.has(upper)
            && let Some(record) = &job.record
            && self.queue.push(gate(ItemKind::Record, job, now).item(record), job.track, now.mono, actions)
        {
            job.recorded.add(upper);
        }
        if !job.listed.has(upper) && !job.expected.is_empty() {
            let mut list = MapBuilder::new();
            list.put("jid", &job.jid).put("minions", job.expected.names().collect::<Vec<_>>());
            if self.queue.push(
                gate(ItemKind::List, job, now).item(&list.finish()),
                job.track,
                now.mono,
                actions,
            ) {
                job.listed.add(upper);
            }
        }
    }

    pub fn push_return(&mut self, job: &mut Job, item: Item, received: Now, actions: &mut Actions) {
        // While the queue is full, no record or list is built for a return that will be dropped.
        if self.queue.may_take(&item, job.track) {
            self.introduce(job, received, actions);
        }
        let upper = self.queue.upper;
        let item = if job.recorded.has(upper) { item } else { standing_in_for_record(&item) };
        if self.queue.push(item, job.track, received.mono, actions) {
            job.recorded.add(upper);
        }
    }

    /// Queues an item from the spool, and gives its new id. Which return stood in for a record was known in memory
    /// only, so the first to come back does it again.
    pub fn restore(
        &mut self,
        item: Item,
        jobs: &mut JobTable,
        now: Instant,
        actions: &mut Actions,
    ) -> Option<u64> {
        let (true, Some(jid)) = (item.flags().contains(ItemFlags::UNRECORDED), Jid::new(item.jid())) else {
            return self.queue.push_spooled(item, Track::MAIN, now, actions);
        };
        let (mut job, upper) = (jobs.get_or_add(&jid, now), self.queue.upper);
        let item =
            if job.recorded.has(upper) || !job.is_stored() { item } else { standing_in_for_record(&item) };
        let id = self.queue.push_spooled(item, Track::MAIN, now, actions)?;
        job.recorded.add(upper);
        Some(id)
    }

    /// Asks for as many requests as there are free slots and items that may go.
    pub fn start_requests(&mut self, jobs: &JobTable, now: Now, actions: &mut Actions) {
        let upper = self.queue.upper;
        while self.is_connected() {
            if self.sender.is_ready_for_items() && !self.queue.lanes.is_express_flying() {
                for heartbeat in self.heartbeats.take(now.mono) {
                    self.queue.push(heartbeat, Track::EXPRESS, now.mono, actions);
                }
            }
            let record_for = |ret: &Item| {
                let job = jobs.get(ret.jid())?;
                if matches!(job.search, RecordSearch::Open { .. }) {
                    self.wanted_records.insert(job.jid.clone());
                }
                record_for(upper, ret, job, now)
            };
            let Some((ticket, request)) = self.sender.next_request(&mut self.queue, record_for, now) else {
                return;
            };
            actions.push_back(Action::Send { upper, ticket, request });
        }
    }

    /// Gives the items that were delivered.
    pub fn on_outcome(
        &mut self,
        ticket: u64,
        outcome: &Outcome,
        jobs: &mut JobTable,
        now: Instant,
        actions: &mut Actions,
    ) -> Vec<QueuedItem> {
        match self.sender.on_outcome(ticket, outcome, &mut self.queue, now, actions) {
            BatchEnd::Delivered(items) => {
                for run in items.chunk_by(|one, other| one.item.jid_bytes() == other.item.jid_bytes()) {
                    let returns = run.iter().filter(|queued| queued.item.kind() == ItemKind::Return).count();
                    if returns > 0
                        && let Some(mut job) = jobs.get_mut(run[0].item.jid())
                    {
                        job.delivered += returns as u64;
                    }
                }
                return items;
            }
            BatchEnd::Lacking(item) => {
                if item.kind() == ItemKind::Record
                    && *outcome == Outcome::Undecodable
                    && let Some(mut job) = jobs.get_mut(item.jid())
                {
                    (job.record, job.search) = (None, RecordSearch::Unpublished);
                }
                self.do_without(&item, jobs);
            }
            BatchEnd::NoChange => {}
        }
        Vec::new()
    }

    /// Gives up on the requests in flight, since the link is about to end.
    pub fn abandon_requests(&mut self, jobs: &mut JobTable, now: Instant, actions: &mut Actions) {
        for ticket in self.sender.tickets_in_flight() {
            self.on_outcome(ticket, &Outcome::Unknown("its link was closed".into()), jobs, now, actions);
        }
    }

    /// Makes up for an item that will arrive late or never, if it is a job's record or stood in for one.
    pub fn do_without(&mut self, item: &Item, jobs: &mut JobTable) {
        let needs_another = match item.kind() {
            ItemKind::Record => true,
            ItemKind::Return => {
                item.flags().contains(ItemFlags::GATE)
                    && !self.queue.lanes.replace_gate(item, standing_in_for_record)
            }
            _ => false,
        };
        if needs_another && let Some(mut job) = jobs.get_mut(item.jid()) {
            job.recorded.remove(self.queue.upper);
        }
    }

    /// How many returns of the job are waiting or in flight. It looks at each item of the queue.
    pub fn returns_of(&self, jid: &str) -> usize {
        let items =
            self.queue.lanes.waiting().chain(self.sender.items_in_flight()).map(|queued| &queued.item);
        items.filter(|item| item.kind() == ItemKind::Return && item.jid_bytes() == jid.as_bytes()).count()
    }

    pub fn stale_heartbeats(&self) -> u64 {
        self.heartbeats.stale_count()
    }

    pub fn refill_logs(&mut self) {
        self.queue.refill_logs();
        self.sender.refill_log(&self.queue.name);
    }

    /// `jobs` counts what became of the master's publications.
    pub fn status(&self, jobs: Counts, now: Instant) -> UpperStatus {
        let (returns, events, delay) = self.queue.status();
        let holds_returns = self.is_connected() && self.sender.demands_signatures();
        UpperStatus {
            name: self.queue.name.clone(),
            state: self.state,
            detail: if holds_returns {
                format!("returns wait: {DEMANDS_SIGNATURES}")
            } else {
                self.detail.clone()
            },
            holds_returns,
            has_extension: false,
            state_seconds: (now - self.since).as_secs_f64(),
            connects: self.connects,
            requests_in_flight: self.sender.requests_in_flight() as u64,
            queue_bytes: self.queue.lanes.bytes() as u64,
            queue_max_bytes: self.queue.lanes.max_bytes() as u64,
            oldest_seconds: self.queue.lanes.oldest().map_or(0.0, |received| (now - received).as_secs_f64()),
            returns,
            events,
            jobs,
            delay,
        }
    }
}
