//! The one way out of the relay's logic: into the queues of the upper masters, and to the daemon as actions.
//!
//! ```text
//! Outbox ── Router                 which masters, and failover
//!    │         └── Membership      which masters there are
//!    └───── Uplink, one for each   record and list before returns; the state of the link
//!              ├── CountedQueue    what waits, and the counts
//!              └── Sender          requests in flight, their pace, and retries
//!                     └── BareTags whether events go as copies for an engine
//! ```

mod bare_tags;
mod batch_size;
mod counted_queue;
mod heartbeats;
mod membership;
mod pace;
mod records;
mod router;
mod sender;
mod uplink;

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime};

pub use records::gate;
use router::Router;
use uplink::Uplink;

use super::action::{Action, Actions, RecoveryUpdate};
use super::annotation;
use super::ids::{PerUpper, UpperId, UpperSet};
use super::jobs::{Job, JobTable};
use super::limits::RelayLimits;
use crate::config::Settings;
use crate::queue::{Item, ItemFlags, ItemHeader, ItemKind, Queue, QueuedItem, Track};
use crate::salt::ids::Jid;
use crate::salt::msgpack::{Fields, MapBuilder};
use crate::salt::request::Outcome;
use crate::salt::time::Now;
use crate::status::LinkState;

/// With this many returns queued the master is the bottleneck: it has several tenths of a second of work.
pub const BEHIND_RETURNS: u64 = 500;

/// Everything that is on its way out. The other parts put items and actions in, and can only read the queues.
pub struct Outbox {
    links: PerUpper<Uplink>,
    router: Router,
    limits: RelayLimits,
    actions: Actions,
    relay_id: String,
    annotates: bool,
    has_stopped_sending: bool,
}

impl Outbox {
    pub fn new(settings: &Settings, limits: RelayLimits, seed: u64, now: Instant) -> Self {
        let link = |index| Uplink::new(settings, UpperId::new(index), limits, now);
        Self {
            links: (0..settings.uppers.len()).map(link).collect(),
            router: Router::new(settings, seed, now),
            limits,
            actions: Actions::new(),
            relay_id: settings.id.clone(),
            annotates: settings.relay.annotate,
            has_stopped_sending: false,
        }
    }

    /// `settings` have each master that this run has met, and `list` those that are to be served from now on.
    pub fn reload(&mut self, settings: &Settings, list: &[UpperId], now: Instant) {
        self.links.grow_to(settings.uppers.len(), |upper| Uplink::new(settings, upper, self.limits, now));
        let members = &mut self.router.members;
        let (were_listed, were_linked) = (members.listed(), members.linked());
        members.change(list.iter().copied(), now + settings.relay.drain_timeout, now);
        for upper in were_listed.without(members.listed()).iter() {
            let (name, time) = (&self.links[upper].queue.name, settings.relay.drain_timeout);
            tracing::warn!(
                "{name} has left syndic_master: its jobs are refused, and its link ends in {time:?}"
            );
        }
        for upper in members.linked().without(were_linked).iter() {
            let master = settings.uppers[upper.index()].clone();
            self.actions.push_back(RecoveryUpdate::UpperAdded(upper, master.name.clone()).into());
            self.actions.push_back(Action::Connect(upper, master));
        }
        self.router.search_again(self.links.all());
    }

    /// Ends the link of a master that has left and has had its time. Gives it, and how many plain events are lost.
    pub fn close_link(&mut self, jobs: &mut JobTable, now: Now) -> Option<(UpperId, u64)> {
        let gone = self.router.members.take_gone(|upper| self.links[upper].awaits_answers(), now.mono)?;
        self.links[gone].abandon_requests(jobs, now.mono, &mut self.actions);
        let events = self.router.bequeath(gone, &mut self.links, jobs, now, &mut self.actions);
        self.actions.extend([RecoveryUpdate::UpperGone(gone).into(), Action::Disconnect(gone)]);
        Some((gone, events))
    }

    /// The masters that `syndic_master` names now.
    pub fn listed(&self) -> UpperSet {
        self.router.members.listed()
    }

    /// Those in their order, and then the ones that have left it and still have a link.
    pub fn linked(&self) -> impl Iterator<Item = UpperId> {
        self.router.members.linked_in_order()
    }

    /// See [`Router::owner`].
    pub fn owner(&self, job: &Job) -> Option<UpperId> {
        self.router.owner(job)
    }

    pub fn links(&self) -> &PerUpper<Uplink> {
        &self.links
    }

    pub fn name(&self, upper: UpperId) -> &str {
        &self.links[upper].queue.name
    }

    pub fn queue(&self, upper: UpperId) -> &Queue {
        &self.links[upper].queue.lanes
    }

    pub fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.linked().map(|upper| self.queue(upper))
    }

    /// The size of the largest item that every upper master can be sent.
    pub fn largest_item(&self) -> usize {
        self.links.values().map(|link| link.queue.largest_item()).min().unwrap_or(0)
    }

    /// Whether what goes up gets a `_relay`.
    pub fn annotates(&self) -> bool {
        self.annotates
    }

    /// Overrules `annotate: false`. In a ring the hops in `_relay` are what ends a loop.
    pub fn always_annotate(&mut self) {
        self.annotates = true;
    }

    /// Whether a return can go to the wrong master.
    pub fn has_choice(&self) -> bool {
        self.router.has_choice()
    }

    /// The upper master that a return's `master_id` names.
    pub fn named_by(&self, fields: &Fields) -> Option<UpperId> {
        self.called(fields.text("master_id")?)
    }

    /// The upper master with this entry in `syndic_master`.
    pub fn called(&self, name: &str) -> Option<UpperId> {
        self.linked().find(|&upper| self.name(upper) == name)
    }

    pub fn route(&mut self, job: &mut Job, named: Option<UpperId>) -> UpperSet {
        self.router.route(job, named, &self.links)
    }

    /// Makes the event `syndic/<id>/<name>`, in which the relay speaks for itself.
    pub fn own_event(&self, name: &str, mut data: MapBuilder, flags: ItemFlags, now: Now) -> Item {
        data.put_some(annotation::KEY, self.annotates.then(|| annotation::through(&[&self.relay_id])));
        let name = &format!("syndic/{}/{name}", self.relay_id);
        ItemHeader { kind: ItemKind::Verbatim, flags, stamp: now.wall, jid: "", name }.item(&data.finish())
    }

    pub fn push(&mut self, uppers: UpperSet, item: Item, track: Track, now: Now) {
        for (upper, item) in copies(uppers.and(self.router.members.linked()), item) {
            self.links[upper].queue.push(item, track, now.mono, &mut self.actions);
        }
    }

    /// Queues an item for one master, ahead of any backlog.
    pub fn push_express(&mut self, upper: UpperId, item: Item, now: Now) {
        self.push(UpperSet::only(upper), item, Track::EXPRESS, now);
    }

    pub fn push_heartbeat(&mut self, uppers: UpperSet, item: Item, interval: Duration, now: Now) {
        for (upper, item) in copies(uppers.and(self.router.members.linked()), item) {
            self.links[upper].push_heartbeat(item, interval, now.mono, &mut self.actions);
        }
    }

    /// Queues the job's record and its expected minions, unless the master has been sent them.
    pub fn introduce(&mut self, upper: UpperId, job: &mut Job, now: Now) {
        self.links[upper].introduce(job, now, &mut self.actions);
    }

    pub fn push_return(&mut self, uppers: UpperSet, job: &mut Job, item: Item, received: Now) {
        for (upper, item) in copies(uppers.and(self.router.members.linked()), item) {
            self.links[upper].push_return(job, item, received, &mut self.actions);
        }
    }

    /// Queues an item from the spool, and gives its new id if it found room.
    pub fn restore(&mut self, upper: UpperId, item: Item, jobs: &mut JobTable, now: Now) -> Option<u64> {
        self.links[upper].restore(item, jobs, now.mono, &mut self.actions)
    }

    /// Sets memory aside in each queue for events that have yet to be routed.
    pub fn lend(&mut self, bytes: usize) {
        self.links.values_mut().for_each(|link| link.queue.lanes.lend(bytes));
    }

    pub fn on_link(&mut self, upper: UpperId, state: LinkState, detail: String, now: Now) {
        self.links[upper].set_state(state, detail, now.mono);
        self.router.search_again(self.links.all());
    }

    pub fn on_bus_connected(&mut self, now: SystemTime) {
        self.links.values_mut().for_each(|link| link.bare_tags().listening_since = Some(now));
    }

    /// The engine on that master has said whether it fires the bare tags of this site's events.
    pub fn leave_bare_tags_to_engine(&mut self, upper: UpperId, does_engine_fire: bool) {
        self.links[upper].bare_tags().on_word(does_engine_fire);
    }

    /// Takes the waiting items out that another relay has delivered to that master.
    pub fn withdraw(&mut self, upper: UpperId, is_delivered: impl Fn(&Item) -> bool, jobs: &mut JobTable) {
        for queued in self.links[upper].queue.hand_over(is_delivered, &mut self.actions) {
            self.links[upper].do_without(&queued.item, jobs);
        }
    }

    /// Gives the items that were delivered.
    pub fn on_outcome(
        &mut self,
        upper: UpperId,
        ticket: u64,
        outcome: &Outcome,
        jobs: &mut JobTable,
        now: Now,
    ) -> Vec<QueuedItem> {
        let link = &mut self.links[upper];
        let took_returns = link.takes_returns();
        let delivered = link.on_outcome(ticket, outcome, jobs, now.mono, &mut self.actions);
        if link.takes_returns() != took_returns {
            self.router.search_again(self.links.all());
        } else if *outcome != Outcome::Done {
            self.router.search_again(UpperSet::only(upper));
        }
        delivered
    }

    /// See [`Router::fail_over`].
    pub fn fail_over(&mut self, jobs: &mut JobTable, now: Now) -> BTreeSet<Jid> {
        self.router.fail_over(&mut self.links, jobs, now, &mut self.actions)
    }

    /// The jobs to look up again, since their returns cannot be stored above without a record.
    pub fn take_wanted_records(&mut self) -> BTreeSet<Jid> {
        self.links.values_mut().flat_map(|link| std::mem::take(&mut link.wanted_records)).collect()
    }

    /// Asks for each request that may go now.
    pub fn start_requests(&mut self, jobs: &JobTable, now: Now) {
        let members = &self.router.members;
        let may_send = |upper: &UpperId| !self.has_stopped_sending && !members.is_closing(*upper, now.mono);
        for upper in members.linked_in_order().filter(may_send) {
            self.links[upper].start_requests(jobs, now, &mut self.actions);
        }
    }

    pub fn stop_sending(&mut self) {
        self.has_stopped_sending = true;
    }

    pub fn ask(&mut self, action: impl Into<Action>) {
        self.actions.push_back(action.into());
    }

    /// The oldest action that has been asked for.
    pub fn take_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn refill_logs(&mut self) {
        self.links.values_mut().for_each(Uplink::refill_logs);
    }
}

/// The item once for each upper master. The last gets the original, so that an only copy is never shared.
fn copies(uppers: UpperSet, item: Item) -> impl Iterator<Item = (UpperId, Item)> {
    uppers.iter().zip(std::iter::repeat_n(item, uppers.count()))
}
