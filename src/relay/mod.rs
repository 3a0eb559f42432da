//! All that the relay decides about jobs, returns and events, with no socket, file or clock.
//!
//! A [`Relay`] is told what happened and when (the `on_*` methods and [`Relay::tick`]), and says what to do next
//! through [`Relay::next_action`]. The daemon does that over real connections, and the simulation over pretend ones.
//!
//! Each part owns its state, and is lent the others that it needs. A part uses only those listed before it:
//!
//! | Part | Owns |
//! |---|---|
//! | `jobs` | The job table and the history |
//! | `site` | The lower master as last seen, and how much of it the masters above know |
//! | `outbox` | The queue and requests of each upper master, and the actions |
//! | `loops` | What is known of rings |
//! | `enrolment` | The exchange with the engines above |
//! | `callers` | What each upper caller has been told to wait for |
//! | `cluster` | What the relays on the other members of a lower cluster are to deliver |
//! | `reports` | The heartbeat's timer |
//! | `up` | Returns and events until they are queued |
//! | `down` | Jobs until they are published |

mod action;
mod annotation;
mod callers;
mod cluster;
mod counts;
mod down;
mod enrolment;
mod ids;
mod jobs;
mod limits;
mod loops;
mod outbox;
mod reports;
mod site;
#[cfg(test)]
pub(crate) mod tests;
mod up;

use std::fmt::Display;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

pub use action::{Action, Lookup, LookupAnswer, RecoveryUpdate, ReturnStep, SiteAnswer, SiteQuery};
use bytes::Bytes;
use callers::{Callers, CallersContext};
use cluster::Cluster;
use counts::Reason;
use down::{DownContext, Downstream};
use enrolment::Enrolment;
pub use ids::{MAX_UPPERS, PerUpper, ReturnId, TooManyUppers, UpperId};
pub use jobs::{HistoryChange, REMEMBERED_JOBS};
use jobs::{JobFate, JobTable};
pub use limits::RelayLimits;
use loops::RingGuard;
use outbox::{BEHIND_RETURNS, Outbox};
use reports::HeartbeatTimer;
use site::{EnginesAbove, Site};
pub use up::Source;
use up::{Filtered, UpContext, Upstream};

use crate::config::Settings;
use crate::inventory::InventoryOutcome;
use crate::queue::{Item, Queue};
use crate::salt::publish::Published;
use crate::salt::request::Outcome;
use crate::salt::time::Now;
use crate::status::{
    FORMAT_VERSION, JobDetail, JobTableStatus, LinkState, LowerStatus, RecoveryStatus, Status, UpperStatus,
};

/// How often [`Relay::tick`] wants to be called as a rule. No return waits for it.
pub const TICK: Duration = Duration::from_millis(200);
const HURRIED_TICK: Duration = Duration::from_millis(25);

/// How often the log says how many lines it has held back.
const LOG_REFILL: Duration = Duration::from_secs(10);

/// The parts of the logic, wired together. It decides nothing itself.
pub struct Relay {
    jobs: JobTable,
    site: Site,
    outbox: Outbox,
    rings: RingGuard,
    enrolment: Enrolment,
    callers: Callers,
    cluster: Cluster,
    heartbeat: HeartbeatTimer,
    up: Upstream,
    down: Downstream,
    settings: Rc<Settings>,
    started: Instant,
    next_log_refill: Instant,
}

impl Relay {
    /// `seed` must be secret. There are at most [`MAX_UPPERS`] upper masters.
    pub fn new(settings: &Settings, limits: RelayLimits, seed: u64, now: Now) -> Self {
        let settings = Rc::new(settings.clone());
        Self {
            jobs: JobTable::new(&settings),
            site: Site::new(settings.uppers.len()),
            outbox: Outbox::new(&settings, limits, seed, now.mono),
            rings: RingGuard::new(&settings.id, seed),
            enrolment: Enrolment::new(settings.clone(), seed, now.mono),
            callers: Callers::new(settings.clone()),
            cluster: Cluster::new(&settings, now.mono),
            heartbeat: HeartbeatTimer::new(settings.relay.heartbeat_interval, now.mono),
            up: Upstream::new(settings.clone(), limits.waiting_room_bytes),
            down: Downstream::new(settings.clone()),
            settings,
            started: now.mono,
            next_log_refill: now.mono + LOG_REFILL,
        }
    }

    /// Takes [reloaded](Settings::reloaded) settings. On an error nothing has changed.
    pub fn reload(&mut self, settings: &Settings, now: Now) -> Result<(), TooManyUppers> {
        let mut uppers = self.settings.uppers.clone();
        let list = ids::place(&settings.uppers, &mut uppers)?;
        let settings = Rc::new(Settings { uppers, ..settings.clone() });
        self.jobs.history.add_uppers(&settings.uppers);
        self.site.engines.grow_to(settings.uppers.len(), |_| EnginesAbove::default());
        self.outbox.reload(&settings, &list, now.mono);
        self.enrolment.reload(settings.clone());
        self.callers.reload(settings.clone());
        self.up.reload(settings.clone());
        self.down.reload(settings.clone());
        self.settings = settings;
        Ok(())
    }

    /// The next thing to do. After any other call that changes the relay, call this until it gives none.
    pub fn next_action(&mut self, now: Now) -> Option<Action> {
        self.outbox.take_action().or_else(|| {
            let (down, _, mut cx) = self.way_down(now);
            down.start_publish(&mut cx);
            let asked_before = self.site.uppers_with_engine();
            self.enrolment.start_task(&mut self.site, &mut self.outbox, now);
            if self.site.uppers_with_engine() != asked_before {
                self.heartbeat.hurry(now.mono);
            }
            self.outbox.start_requests(&self.jobs, now);
            self.cluster.beat(&mut self.outbox, now);
            self.outbox.take_action()
        })
    }

    /// `recovery` is for the heartbeat.
    pub fn tick(&mut self, recovery: &RecoveryStatus, now: Now) {
        self.down.stalls.on_running(now.mono);
        self.cluster.tick(&mut self.jobs, &mut self.outbox, now);
        self.up.on_standby_full(self.cluster.take_lost_events());
        self.admit_jobs(now);
        let (down, _, mut cx) = self.way_down(now);
        down.expire(&mut cx);
        let (callers, mut cx) = self.callers(now);
        callers.tick(&mut cx);
        while let Some((upper, lost_events)) = self.outbox.close_link(&mut self.jobs, now) {
            self.up.on_master_gone(self.outbox.name(upper), lost_events);
            self.on_link(upper, LinkState::Connecting, String::new(), now);
        }
        for jid in self.outbox.fail_over(&mut self.jobs, now) {
            self.up.resolver.ask_for_record(jid, true, &mut self.outbox, now);
        }
        for jid in self.outbox.take_wanted_records() {
            self.up.resolver.ask_for_record(jid, false, &mut self.outbox, now);
        }
        if self.heartbeat.is_due(&self.outbox, now.mono) {
            self.heartbeat.send(&self.summary(recovery, now), &self.site, &mut self.outbox, now);
        }
        self.rings.send_probes(&mut self.outbox, now);
        if now.mono >= self.next_log_refill {
            self.next_log_refill = now.mono + LOG_REFILL;
            self.refill_logs();
        }
    }

    /// How long after a tick the next is wanted.
    pub fn tick_pause(&self) -> Duration {
        if self.callers.is_in_a_hurry() { HURRIED_TICK } else { TICK }
    }

    // From the lower master.

    /// `relays` are the ids that the lower master has on file as syndics.
    pub fn on_bus_connected(&mut self, relays: &[String], now: Now) {
        if self.site.bus_gaps() == 0 {
            self.callers.resume(&mut self.outbox);
        }
        self.site.on_bus_connected(relays);
        self.down.queue.on_master_back(now.mono);
        self.cluster.on_bus_connected(now);
        self.outbox.on_bus_connected(now.wall);
        self.outbox.ask(RecoveryUpdate::BusConnected);
    }

    /// The bus was lost, or could not be reached.
    pub fn on_bus_lost(&mut self) {
        self.site.on_bus_lost();
        self.cluster.on_bus_lost(&mut self.outbox);
        self.outbox.ask(RecoveryUpdate::BusLost);
    }

    /// Takes the text of the private key of the lower master's cluster.
    pub fn on_cluster_key(&mut self, key: &[u8]) {
        self.cluster.on_key(key);
    }

    pub fn on_bad_frame(&mut self, fault: impl Display) {
        self.up.on_bad_frame(fault);
    }

    /// Takes the body of an event: its tag, a blank line and a packed map.
    pub fn on_event(&mut self, body: &[u8], source: Source, now: Now) {
        let (up, mut cx) = self.way_up(now);
        up.on_event(body, source, &mut cx);
    }

    pub fn on_lookup(&mut self, lookup: Lookup, answer: LookupAnswer, now: Now) {
        let arriving_from = self.down.arriving_from(lookup.jid());
        let (up, mut cx) = self.way_up(now);
        up.on_lookup(lookup, answer, arriving_from, &mut cx);
        self.admit_jobs(now);
    }

    pub fn on_relays_listed(&mut self, relays: &[String], now: Now) {
        if let Some(listing) = self.site.relays_below.on_listed(relays, now.mono) {
            self.outbox.ask(listing);
        }
    }

    pub fn on_published(&mut self, answer: Published, now: Now) {
        let (down, _, mut cx) = self.way_down(now);
        down.on_published(answer, &mut cx);
    }

    pub fn on_surveyed(&mut self, answer: SiteAnswer, now: Now) {
        let (callers, mut cx) = self.callers(now);
        match answer {
            SiteAnswer::HostMinion(jid, host_minion) => callers.on_host_minion(&jid, host_minion, &mut cx),
            SiteAnswer::Progress(asked_about, jobs) => callers.on_progress(asked_about, &jobs, &mut cx),
            SiteAnswer::Targeted(job, targeted) => {
                let (down, _, mut cx) = self.way_down(now);
                down.on_targeted(&job, targeted, &mut cx);
            }
        }
    }

    pub fn on_inventory(&mut self, outcome: io::Result<InventoryOutcome>, now: Now) {
        self.enrolment.on_outcome(outcome, &mut self.site, &mut self.outbox, now);
    }

    pub fn on_ping(&mut self, is_answered: bool, now: Now) {
        self.down.queue.on_ping(is_answered, now.mono);
    }

    // From the upper masters.

    pub fn on_link(&mut self, upper: UpperId, state: LinkState, detail: String, now: Now) {
        self.outbox.on_link(upper, state, detail, now);
        if state != LinkState::Connected {
            self.site.engines[upper].on_link_lost();
            return self.callers.waits.releases.on_link_lost(upper);
        }
        self.heartbeat.hurry(now.mono);
        self.callers.waits.on_link_back(upper, now);
    }

    /// Fires the start events on a link that has just been connected.
    pub fn greet(&mut self, upper: UpperId, now: Now) {
        reports::greet(upper, &self.settings, &mut self.outbox, now);
        // Only a master that has relays under it can be part of a ring.
        if self.settings.lower.order_masters {
            self.rings.ask_for_probe();
        }
    }

    /// Takes the load of a publication that the link has verified.
    pub fn on_publication(&mut self, upper: UpperId, load: &[u8], now: Now) {
        let (down, _, mut cx) = self.way_down(now);
        down.on_publication(upper, load, &mut cx);
        self.admit_jobs(now);
    }

    /// Counts a publication that the link turned down, and has logged.
    pub fn on_unverified(&mut self, upper: UpperId) {
        self.down.fates.counts[upper].count(JobFate::Unverified);
    }

    /// Takes the count of publications that never reached the relay.
    pub fn on_missed_jobs(&mut self, upper: UpperId, count: u64, now: Now) {
        self.down.fates.on_missed(upper, count, &mut self.outbox, now);
    }

    pub fn on_outcome(&mut self, upper: UpperId, ticket: u64, outcome: &Outcome, now: Now) {
        let delivered = self.outbox.on_outcome(upper, ticket, outcome, &mut self.jobs, now);
        self.cluster.on_delivered(upper, &delivered);
    }

    // From recovery, and at the end.

    /// Takes back a change that an earlier run gave as a [`RecoveryUpdate::History`].
    pub fn restore_history(&mut self, change: HistoryChange) {
        self.jobs.history.apply(change);
    }

    /// Queues the payload of an earlier [`RecoveryUpdate::Queued`] again, and gives its new id. It gives none for a
    /// payload that is damaged or finds no room.
    pub fn restore_item(&mut self, upper: UpperId, payload: Bytes, now: Now) -> Option<u64> {
        let Some(item) = Item::from_bytes(payload) else {
            self.up.on_bad_spooled_item();
            return None;
        };
        self.outbox.restore(upper, item, &mut self.jobs, now)
    }

    /// From now on no request goes up, so that those in flight are the last.
    pub fn stop_sending(&mut self) {
        self.outbox.stop_sending();
    }

    /// Logs how many lines were held back. The daemon calls it once more as it stops.
    pub fn refill_logs(&mut self) {
        self.up.refill_logs();
        self.down.refill_logs();
        self.enrolment.refill_log();
        self.callers.refill_log();
        self.cluster.refill_log();
        self.outbox.refill_logs();
    }

    // Questions, which change nothing.

    /// Whether more can be fed in for this upper master without crowding out what comes from the bus.
    pub fn has_room(&self, upper: UpperId) -> bool {
        let (queue, room) = (self.outbox.queue(upper), &self.up.resolver.room);
        queue.bytes() + room.bytes() <= queue.max_bytes() / 2 && !room.is_half_full()
    }

    /// Whether each upper master has so much queued that what comes now is in no hurry.
    pub fn is_behind(&self) -> bool {
        self.outbox.queues().all(|queue| queue.counts().0 >= BEHIND_RETURNS)
    }

    /// The memory that all queues use.
    pub fn queued_bytes(&self) -> usize {
        self.outbox.queues().map(Queue::bytes).sum()
    }

    /// Whether nothing waits to go up.
    pub fn is_drained(&self) -> bool {
        self.up.resolver.room.count() == 0
            && self.callers.lists.is_idle()
            && self.queued_bytes() == 0
            && self.cluster.is_drained()
    }

    /// Whether requests are in flight whose items would be sent again if the relay stopped now.
    pub fn awaits_answers(&self) -> bool {
        self.outbox.links().values().any(|link| link.awaits_answers())
    }

    /// One job, if it is in the table.
    pub fn job(&self, jid: &str, now: Now) -> Option<JobDetail> {
        Some(reports::job_detail(self.jobs.get(jid)?, &self.outbox, now))
    }

    pub fn status(&self, recovery: &RecoveryStatus, now: Now) -> Status {
        Status {
            recent_jobs: reports::recent_jobs(&self.jobs, &self.outbox, now),
            recent_violations: self.up.violations.recent(now.mono),
            ..self.summary(recovery, now)
        }
    }

    /// The status without its lists of jobs and violations.
    pub fn summary(&self, recovery: &RecoveryStatus, now: Now) -> Status {
        let (up, down, links) = (&self.up, &self.down, self.outbox.links());
        let mut filtered = up.left_out.filtered.counts();
        filtered.insert(
            Filtered::StaleHeartbeat.name().into(),
            links.values().map(|link| link.stale_heartbeats()).sum(),
        );
        Status {
            v: FORMAT_VERSION,
            id: self.settings.id.clone(),
            site: self.settings.site.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: (now.mono - self.started).as_secs_f64(),
            lower: LowerStatus {
                connected: self.site.is_bus_connected(),
                stalled: down.queue.is_stalled(now.mono),
                gaps: self.site.bus_gaps(),
                catching_up: recovery.catching_up,
                read: up.events_read,
                waiting: up.resolver.room.count() as u64,
                filtered,
                skipped: up.left_out.skipped.counts(),
                jobs_held: down.count() as u64,
                relays: self.site.relays_below.ids(),
                cluster: self.cluster.status(),
            },
            uppers: (self.outbox.linked())
                .map(|upper| UpperStatus {
                    has_extension: self.site.engines[upper].has_own(),
                    ..links[upper].status(down.fates.counts[upper].counts(), now.mono)
                })
                .collect(),
            violations: up.violations.by_field.clone(),
            warnings: up.violations.warnings,
            repaired: up.returns.repaired,
            restored: up.returns.restored,
            id_clashes: self.callers.id_clashes,
            job_table: JobTableStatus { jobs: self.jobs.count() as u64, bytes: self.jobs.bytes() as u64 },
            inventory: self.enrolment.status(&self.site),
            spool: recovery.spool.clone(),
            ..Status::default()
        }
    }

    fn admit_jobs(&mut self, now: Now) {
        let (down, up, mut cx) = self.way_down(now);
        if let Some(jid) = down.admit_arrived(|jid| up.resolver.awaits_record(jid), &mut cx) {
            self.up.resolver.ask_for_record(jid, false, &mut self.outbox, now);
        }
    }

    fn callers(&mut self, now: Now) -> (&mut Callers, CallersContext<'_>) {
        let Self { callers, site, jobs, outbox, .. } = self;
        (callers, CallersContext { site, jobs, outbox, now })
    }

    fn way_up(&mut self, now: Now) -> (&mut Upstream, UpContext<'_>) {
        let Self { up, site, jobs, rings, enrolment, callers, cluster, outbox, .. } = self;
        (up, UpContext { site, jobs, rings, enrolment, callers, cluster, outbox, now })
    }

    fn way_down(&mut self, now: Now) -> (&mut Downstream, &Upstream, DownContext<'_>) {
        let Self { down, up, site, jobs, rings, enrolment, callers, outbox, .. } = self;
        (down, up, DownContext { site, jobs, rings, enrolment, callers, outbox, now })
    }
}
