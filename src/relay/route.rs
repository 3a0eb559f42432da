//! Which upper masters get what, and what each must be told of a job before its returns.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::Notice;
use super::jobs::{Job, JobTable, Origin, Search};
use super::uplink::Uplink;
use crate::config::{Failover, Settings};
use crate::queue::{Item, ItemFlags, ItemHeader, ItemKind, Track};
use crate::salt::ids::Jid;
use crate::salt::msgpack::{Fields, MapBuilder};
use crate::salt::request::Outcome;
use crate::salt::time::Now;

/// The most upper masters that one relay serves.
pub const MAX_UPPERS: usize = u64::BITS as usize;

/// How long an upper master may be down before the returns that are not its own go to another.
const FAILOVER_AFTER: Duration = Duration::from_secs(5);

/// The most jobs that one search of a queue asks the lower job cache about.
const LOOKUPS_PER_SWEEP: usize = 1000;

/// Upper masters, by index.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct UpperSet(u64);

impl UpperSet {
    pub const NONE: Self = Self(0);

    pub fn only(upper: usize) -> Self {
        Self(1 << upper)
    }

    pub fn has(self, upper: usize) -> bool {
        self.0 & (1 << upper) != 0
    }

    pub fn add(&mut self, upper: usize) {
        self.0 |= 1 << upper;
    }

    pub fn remove(&mut self, upper: usize) {
        self.0 &= !(1 << upper);
    }

    pub fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..(u64::BITS - self.0.leading_zeros()) as usize).filter(move |&upper| self.has(upper))
    }
}

pub struct Uppers {
    pub links: Vec<Uplink>,
    pub notices: Vec<Notice>,
    failover: Failover,
    copies_to_all: bool,
    /// Those that are down and whose queue has been searched for returns that can go elsewhere, with nothing
    /// put back into it since.
    swept: UpperSet,
    random: fastrand::Rng,
}

impl Uppers {
    pub fn new(settings: &Settings, request_bytes: usize, seed: u64, now: Instant) -> Self {
        Self {
            links: (0..settings.uppers.len())
                .map(|index| Uplink::new(settings, index, request_bytes, now))
                .collect(),
            notices: Vec::new(),
            failover: settings.failover,
            copies_to_all: settings.forward_all_events,
            swept: UpperSet::NONE,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn all(&self) -> UpperSet {
        UpperSet(u64::MAX >> (MAX_UPPERS - self.links.len()))
    }

    /// Whether a return can go to the wrong master.
    pub fn has_choice(&self) -> bool {
        self.links.len() > 1 && !self.copies_to_all
    }

    /// Where a job's returns and lists go. `named` is the upper master that the return names,
    /// which never outranks the one that published the job.
    pub fn route(&mut self, job: &mut Job, named: Option<usize>) -> UpperSet {
        match job.origin {
            _ if self.copies_to_all => self.all(),
            Origin::Upper(upper) => UpperSet::only(upper),
            _ => UpperSet::only(named.unwrap_or_else(|| self.home(job))),
        }
    }

    /// The upper master that a return's `master_id` names.
    pub fn named_by(&self, fields: &Fields) -> Option<usize> {
        let master_id = fields.text("master_id")?;
        self.links.iter().position(|link| link.name == master_id)
    }

    /// A job that belongs to no upper master stays with one for as long as that one is up.
    fn home(&mut self, job: &mut Job) -> usize {
        if let Some(home) = job.home.filter(|&home| self.links[home].takes_returns()) {
            return home;
        }
        let mut connected = (0..self.links.len()).filter(|&upper| self.links[upper].takes_returns());
        let chosen = match self.failover {
            Failover::Ordered => connected.next(),
            Failover::Random => self.random.choice(connected.collect::<Vec<_>>()),
        };
        *job.home.insert(chosen.or(job.home).unwrap_or(0))
    }

    /// Whether the item found room.
    pub fn push(&mut self, upper: usize, item: Item, track: Track, received: Instant) -> bool {
        self.links[upper].push(item, track, received, &mut self.notices).is_some()
    }

    pub fn push_to_each(&mut self, uppers: UpperSet, item: Item, track: Track, received: Instant) {
        for (upper, item) in copies(uppers, item) {
            self.push(upper, item, track, received);
        }
    }

    pub fn push_heartbeat(&mut self, uppers: UpperSet, item: Item, interval: Duration, now: Instant) {
        for (upper, item) in copies(uppers, item) {
            self.links[upper].push_heartbeat(item, interval, now, &mut self.notices);
        }
    }

    /// Sends an upper master the job's record and roster, unless it has them.
    pub fn introduce(&mut self, upper: usize, job: &mut Job, now: Now) {
        if job.origin == Origin::Upper(upper) || !job.is_stored() {
            job.recorded.add(upper);
        }
        self.links[upper].queue.resume_record(job.jid.as_str());
        if let Some(record) = job.record.as_ref().filter(|_| !job.recorded.has(upper)) {
            let item = gate(ItemKind::Record, job, now).item(record);
            if self.push(upper, item, job.track, now.mono) {
                job.recorded.add(upper);
            }
        }
        if !job.listed.has(upper) && !job.roster.is_empty() {
            let mut list = MapBuilder::new();
            list.put("jid", &job.jid).put("minions", job.roster.names().collect::<Vec<_>>());
            if self.push(upper, gate(ItemKind::List, job, now).item(&list.finish()), job.track, now.mono) {
                job.listed.add(upper);
            }
        }
    }

    pub fn push_return(&mut self, uppers: UpperSet, job: &mut Job, item: Item, received: Now) {
        for (upper, item) in copies(uppers, item) {
            // While the queue is full, no record or list is built for a return that will be dropped.
            if self.links[upper].may_take(&item, job.track) {
                self.introduce(upper, job, received);
            }
            let item = if job.recorded.has(upper) { item } else { standing_in_for_record(&item) };
            if self.push(upper, item, job.track, received.mono) {
                job.recorded.add(upper);
            }
        }
    }

    /// Queues an item from the spool. Which return stood in for a record was known in memory only, so the
    /// first to come back does it again.
    pub fn restore(&mut self, upper: usize, item: Item, jobs: &mut JobTable, now: Now) -> Option<u64> {
        let link = &mut self.links[upper];
        let Some(jid) = Jid::new(item.jid()).filter(|_| item.flags().contains(ItemFlags::UNRECORDED)) else {
            return link.admit(item, Track::MAIN, now.mono, &mut self.notices);
        };
        let job = jobs.get_or_add(&jid, now.mono);
        let item =
            if job.recorded.has(upper) || !job.is_stored() { item } else { standing_in_for_record(&item) };
        let id = link.admit(item, Track::MAIN, now.mono, &mut self.notices);
        if id.is_some() {
            job.recorded.add(upper);
        }
        jobs.account(jid.as_str());
        id
    }

    pub fn on_outcome(&mut self, upper: usize, ticket: u64, outcome: Outcome, jobs: &mut JobTable, now: Now) {
        if outcome != Outcome::Done {
            self.swept.remove(upper);
        }
        let link = &mut self.links[upper];
        let (took_returns, is_undecodable) = (link.takes_returns(), outcome == Outcome::Undecodable);
        let missing = link.on_outcome(ticket, outcome, now.mono, &mut self.notices);
        if link.takes_returns() != took_returns {
            self.on_link_change();
        }
        let Some(item) = missing else { return };
        if let Some(job) =
            jobs.get_mut(item.jid()).filter(|_| item.kind() == ItemKind::Record && is_undecodable)
        {
            (job.record, job.search) = (None, Search::Unpublished);
        }
        self.do_without(upper, &item, jobs);
    }

    /// Makes up for an item that will arrive late or never, if it is a job's record or stood in for one.
    fn do_without(&mut self, upper: usize, item: &Item, jobs: &mut JobTable) {
        let queue = &mut self.links[upper].queue;
        let needs_another = match item.kind() {
            ItemKind::Record => true,
            ItemKind::Return => {
                item.flags().contains(ItemFlags::GATE) && !queue.replace_gate(item, standing_in_for_record)
            }
            _ => false,
        };
        if needs_another && let Some(job) = jobs.get_mut(item.jid()) {
            job.recorded.remove(upper);
        }
    }

    pub fn on_link_change(&mut self) {
        self.swept = UpperSet::NONE;
    }

    /// Moves the returns that belong to no upper master from one that is down to one that is up. Gives the jobs
    /// that must be looked up before their returns can move.
    pub fn fail_over(&mut self, jobs: &mut JobTable, now: Now) -> BTreeSet<Jid> {
        let mut unknown = BTreeSet::new();
        if !self.has_choice() || !self.links.iter().any(Uplink::takes_returns) {
            return unknown;
        }
        for upper in self.all().without(self.swept).iter() {
            let link = &mut self.links[upper];
            if link.down_for(now.mono) < Some(FAILOVER_AFTER) {
                continue;
            }
            let (name, mut is_complete) = (link.name.clone(), true);
            let is_free = |item: &Item| {
                if item.kind() != ItemKind::Return || item.flags().contains(ItemFlags::BOUND) {
                    return false;
                }
                let Some(job) = jobs.get(item.jid()) else {
                    is_complete = false;
                    if unknown.len() < LOOKUPS_PER_SWEEP {
                        unknown.extend(Jid::new(item.jid()));
                    }
                    return false;
                };
                !matches!(job.origin, Origin::Upper(_))
                    && Fields::scan(item.map()).is_ok_and(|fields| fields.text("master_id") != Some(&name))
            };
            let mut left = Vec::new();
            let moved = link.hand_over(is_free, &mut left);
            if is_complete {
                self.swept.add(upper);
            }
            if !moved.is_empty() {
                tracing::warn!(
                    "{name} is down: {} returns of jobs begun below go to another upper master",
                    moved.len()
                );
            }
            for entry in moved {
                self.do_without(upper, &entry.item, jobs);
                let Some(job) = jobs.get_mut(entry.item.jid()) else { continue };
                let route = self.route(job, None);
                self.push_return(route, job, entry.item, Now { mono: entry.received, ..now });
            }
            // The new copies are noted before the old ones are forgotten.
            self.notices.append(&mut left);
        }
        unknown
    }
}

/// The record to send with a return that `upper` has failed on. A job that it may have published gets none, since
/// that would replace its own.
pub fn record_for(upper: usize, ret: &Item, job: &Job, now: Now) -> Option<Item> {
    let label = gate(ItemKind::Record, job, now);
    match &job.record {
        _ if job.origin == Origin::Upper(upper) || !job.is_stored() => None,
        Some(record) => Some(label.item(record)),
        None if job.search == Search::Unpublished => {
            let fields = Fields::scan(ret.map()).ok()?;
            let mut record = MapBuilder::new();
            record.put("jid", &job.jid).put("tgt", ret.name()).put("tgt_type", "glob");
            record.put_some("fun", fields.get("fun")).put_some("arg", fields.get("fun_args"));
            Some(label.item(&record.finish()))
        }
        None => None,
    }
}

/// The label of an item that the later returns of its job wait for.
pub fn gate(kind: ItemKind, job: &Job, now: Now) -> ItemHeader<'_> {
    ItemHeader {
        kind,
        flags: ItemFlags::GATE,
        stamp: now.wall,
        jid: job.jid.as_str(),
        name: job.jid.as_str(),
    }
}

/// The item once for each upper master. The last gets the original, which spares sharing it when there is one.
fn copies(uppers: UpperSet, item: Item) -> impl Iterator<Item = (usize, Item)> {
    uppers.iter().zip(std::iter::repeat_n(item, uppers.0.count_ones() as usize))
}

/// A master that has no record of a job stores its first return as one, and fails on every later return
/// unless that had a target. These are the keys that it adds to a scheduled job's return itself.
fn standing_in_for_record(item: &Item) -> Item {
    let Ok(fields) = Fields::scan(item.map()) else { return item.clone() };
    let mut added = MapBuilder::new();
    let needs_target = !fields.get("tgt").is_some_and(|target| target.is_truthy());
    if needs_target {
        added.put("tgt", item.name()).put("tgt_type", "glob");
        added.put_some("arg", fields.get("fun_args").filter(|_| fields.get("arg").is_none()));
    }
    let label = ItemHeader { flags: item.flags() | ItemFlags::GATE, ..item.header() };
    label.splice(&fields, |key| !(needs_target && matches!(key, b"tgt" | b"tgt_type")), added)
}
