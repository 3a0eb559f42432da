//! All that the relay decides, with no socket and no clock.
//!
//! A [`Relay`] is told what happened and when (the `on_*` methods and [`Relay::tick`]), and is asked what to do
//! next (the `next_*` and `take_*` methods). The daemon's tasks do that over real connections, and the
//! simulation does it over imagined ones.

mod annotation;
mod announce;
mod below;
mod down;
mod events;
mod expect;
mod exposure;
mod history;
mod jobs;
mod keep_waiting;
mod lookups;
mod notice;
mod publication;
mod record;
mod report;
mod returns;
mod ring;
mod roster;
mod route;
mod tally;
#[cfg(test)]
mod tests;
mod uplink;
mod violations;
mod waiting;

use std::fmt::Display;
use std::time::{Duration, Instant};

use bytes::Bytes;
pub use history::{Change, REMEMBERED_JOBS};
pub use notice::Notice;
pub use route::MAX_UPPERS;
use tally::{Tally, reasons};
pub use waiting::{Lookup, Unanswered};

use crate::config::Settings;
use crate::queue::Item;
use crate::salt::event::{BadEvent, Event, Tag};
use crate::salt::msgpack::Malformed;
use crate::salt::request::{Outcome, Request};
use crate::salt::time::Now;
use crate::status::{LinkState, SpoolStatus};

/// How often [`Relay::tick`] wants to be called. No return waits for it.
pub const TICK: Duration = Duration::from_millis(200);

/// How often the log says how many lines it has held back.
const LOG_REFILL: Duration = Duration::from_secs(10);

/// So many returns are several tenths of a second's work for a master.
const BEHIND: u64 = 500;

pub struct Relay {
    /// The state of the spool, for [`Relay::status`]. Whoever keeps the spool sets it.
    pub spool: Option<SpoolStatus>,
    /// How many stretches of time catch-up has yet to search, likewise.
    pub catching_up: u64,
    settings: Settings,
    uppers: route::Uppers,
    down: down::Downlink,
    jobs: jobs::JobTable,
    history: history::History,
    waiting: waiting::Waiting,
    below: below::RelaysBelow,
    ring: ring::Ring,
    stale_rosters: expect::StaleRosters,
    keep_waiting: keep_waiting::KeepWaiting,
    violations: violations::Violations,
    filtered: Tally<Filtered>,
    skipped: Tally<Skipped>,
    is_bus_connected: bool,
    has_stopped_sending: bool,
    bus_gaps: u64,
    events_read: u64,
    repaired: u64,
    restored: u64,
    started: Instant,
    next_heartbeat: Instant,
    next_log_refill: Instant,
}

reasons! {
    /// Why an event was left out on purpose.
    Filtered {
        /// By `events_include` or `events_exclude`.
        Excluded = "excluded",
        ClusterMode = "cluster_mode",
        /// The upper master fires it again by itself.
        StateError = "state_error",
        /// The relay sends its own list instead.
        MinionList = "minion_list",
        RetriedPublish = "retried_publish",
        /// An order for the lower master's reactor, with that master's key in it.
        ReactorOrder = "reactor_order",
        /// A later heartbeat of the same relay took its place, or it waited until it was out of date.
        StaleHeartbeat = "stale_heartbeat",
        Looped = "looped",
        /// It was rebuilt for one upper master, and belongs to another.
        OtherMaster = "other_master",
    }
}

reasons! {
    /// Why an event reached no queue.
    Skipped {
        /// The bus frame was broken or oversized.
        BadFrame = "bad_frame",
        Truncated = "truncated",
        TooDeep = "too_deep",
        NotAMap = "not_a_map",
        Malformed = "malformed",
        BadId = "bad_id",
        Mismatch = "id_mismatch",
        NoReturn = "no_return",
        Quarantined = "quarantined",
        /// Only the job cache knew its upper master, and too many events waited for that.
        NoRoom = "waiting_room_full",
    }
}

/// How and when an event reached the relay.
#[derive(Clone, Copy)]
struct Arrival {
    at: Now,
    source: Source,
    wholeness: Wholeness,
    /// Whether it has waited for the job cache and comes again.
    is_resumed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Bus,
    /// Rebuilt from the lower job cache. With `only_upper`, it is left out if another master has a claim to it.
    JobCache {
        only_upper: Option<usize>,
    },
    /// Sent by the operator, who has seen its violations.
    Operator,
}

/// What has been done about a return's trimmed values.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wholeness {
    AsRead,
    Restored,
    /// The job cache has nothing better.
    Final,
}

impl Relay {
    /// `request_bytes` is the most that the upper transport takes in one request. `seed` must be secret.
    /// There are at most [`MAX_UPPERS`] upper masters.
    pub fn new(settings: &Settings, request_bytes: usize, seed: u64, now: Now) -> Self {
        Self {
            spool: None,
            catching_up: 0,
            settings: settings.clone(),
            uppers: route::Uppers::new(settings, request_bytes, seed, now.mono),
            down: Default::default(),
            jobs: jobs::JobTable::new(settings.relay.job_table_max_bytes),
            history: history::History::new(&settings.uppers),
            waiting: Default::default(),
            below: Default::default(),
            ring: ring::Ring::new(seed),
            stale_rosters: Default::default(),
            keep_waiting: Default::default(),
            violations: Default::default(),
            filtered: Tally::default(),
            skipped: Tally::default(),
            is_bus_connected: false,
            has_stopped_sending: false,
            bus_gaps: 0,
            events_read: 0,
            repaired: 0,
            restored: 0,
            started: now.mono,
            next_heartbeat: now.mono,
            next_log_refill: now.mono + LOG_REFILL,
        }
    }

    /// `relays` are the ids that the lower master has on file as syndics.
    pub fn on_bus_connected(&mut self, relays: &[String], now: Now) {
        self.is_bus_connected = true;
        relays.iter().for_each(|id| self.below.add(id));
        self.down.on_master_back(now.mono);
    }

    pub fn on_bus_lost(&mut self) {
        self.is_bus_connected = false;
        self.bus_gaps += 1;
    }

    pub fn on_bad_frame(&mut self, fault: impl Display) {
        self.events_read += 1;
        self.skipped.warn(Skipped::BadFrame, format_args!("Skipped a message on the lower bus: {fault}"));
    }

    /// Takes the body of an event: its tag, a blank line and a packed map.
    pub fn on_event(&mut self, body: &[u8], source: Source, now: Now) {
        self.events_read += u64::from(source == Source::Bus);
        let wholeness =
            if matches!(source, Source::JobCache { .. }) { Wholeness::Final } else { Wholeness::AsRead };
        self.dispatch(body, Arrival { at: now, source, wholeness, is_resumed: false }, now);
    }

    fn dispatch(&mut self, body: &[u8], arrival: Arrival, now: Now) {
        let event = match Event::parse(body) {
            Ok(event) => event,
            Err(fault) => return self.skip(body, fault),
        };
        match Tag::of(event.tag) {
            Tag::Return { jid, minion } => {
                self.on_return(&returns::Return { jid, minion, fields: &event.fields, body, arrival }, now);
            }
            _ => self.on_plain_event(&event, body, arrival, now),
        }
    }

    fn skip(&mut self, body: &[u8], fault: BadEvent) {
        let reason = match fault {
            BadEvent::Data(Malformed::Truncated) => Skipped::Truncated,
            BadEvent::Data(Malformed::TooDeep) => Skipped::TooDeep,
            BadEvent::Data(Malformed::NotAMap) => Skipped::NotAMap,
            _ => Skipped::Malformed,
        };
        let tag = Event::split(body).map_or("without a tag", |(tag, _)| tag);
        self.skipped.warn(reason, format_args!("Skipped the event {tag}, of {} bytes: {fault}", body.len()));
    }

    pub fn on_link(&mut self, upper: usize, state: LinkState, detail: String, now: Now) {
        self.uppers.links[upper].set_state(state, detail, now.mono);
        self.uppers.on_link_change();
        if state == LinkState::Connected {
            self.next_heartbeat = now.mono;
        } else {
            self.keep_waiting.on_link_lost(upper);
        }
    }

    /// A request to send to this upper master, and the ticket for [`Self::on_outcome`].
    pub fn next_request(&mut self, upper: usize, now: Now) -> Option<(u64, Request)> {
        if self.has_stopped_sending {
            return None;
        }
        let record_for = |ret: &Item| route::record_for(upper, ret, self.jobs.get(ret.jid())?, now);
        self.uppers.links[upper].next_request(now.mono, record_for, &mut self.uppers.notices)
    }

    pub fn on_outcome(&mut self, upper: usize, ticket: u64, outcome: Outcome, now: Now) {
        self.uppers.on_outcome(upper, ticket, outcome, &mut self.jobs, now);
    }

    /// From now on no request goes up, so that those in flight are the last.
    pub fn stop_sending(&mut self) {
        self.has_stopped_sending = true;
    }

    /// Whether requests are in flight whose items would be sent again if the relay stopped now.
    pub fn awaits_answers(&self) -> bool {
        self.uppers.links.iter().any(uplink::Uplink::awaits_answers)
    }

    /// Queues the payload of an earlier [`Notice::Queued`] again, and gives its new number. It gives none for a
    /// payload that is damaged or finds no room.
    pub fn restore(&mut self, upper: usize, payload: Bytes, now: Now) -> Option<u64> {
        let Some(item) = Item::from_bytes(payload) else {
            self.skipped.warn(Skipped::Malformed, format_args!("Skipped a spooled item that cannot be read"));
            return None;
        };
        self.uppers.restore(upper, item, &mut self.jobs, now)
    }

    /// What has happened since the last call, in order.
    pub fn take_notices(&mut self) -> impl Iterator<Item = Notice> {
        self.uppers.notices.drain(..)
    }

    /// Whether more can be fed in for this upper master without crowding out what comes from the bus.
    pub fn has_room(&self, upper: usize) -> bool {
        let queue = &self.uppers.links[upper].queue;
        queue.bytes() + self.waiting.bytes() <= queue.max_bytes() / 2 && !self.waiting.is_half_full()
    }

    /// Whether each upper master has so much queued that what comes now is in no hurry.
    pub fn is_behind(&self) -> bool {
        self.uppers.links.iter().all(|link| link.queue.counts().0 >= BEHIND)
    }

    /// The memory that all queues use.
    pub fn queued_bytes(&self) -> usize {
        self.uppers.links.iter().map(|link| link.queue.bytes()).sum()
    }

    /// Whether nothing waits to go up.
    pub fn is_drained(&self) -> bool {
        self.waiting.is_empty() && self.stale_rosters.is_empty() && self.queued_bytes() == 0
    }

    pub fn tick(&mut self, now: Now) {
        self.admit_jobs(now);
        self.expire_jobs(now);
        self.send_stale_rosters(now);
        self.keep_clis_waiting(now);
        for jid in self.uppers.fail_over(&mut self.jobs, now) {
            self.waiting.ask(Lookup::Record { jid, is_announced: false, decides_route: true });
        }
        for link in &mut self.uppers.links {
            self.filtered.add(Filtered::StaleHeartbeat, link.heartbeats.take_stale_count());
        }
        self.send_heartbeat(now);
        self.send_probes(now);
        if now.mono >= self.next_log_refill {
            self.next_log_refill = now.mono + LOG_REFILL;
            self.refill_logs();
        }
    }

    /// Logs how many lines were held back. The daemon calls it once more as it stops.
    pub fn refill_logs(&mut self) {
        self.skipped.refill(format_args!("events were skipped"));
        self.violations.log.refill(format_args!("returns broke the contract"));
        self.uppers.links.iter_mut().for_each(uplink::Uplink::refill_logs);
    }
}
