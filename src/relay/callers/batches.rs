//! Makes the minions of a running batch known to an upper master from 3008.7 on.
//!
//! The batches of a 3008 CLI share a jid and take each other's events. Each has a list for its target, and the master
//! announces the ids on it that it does not know as `missing`. A batch that has taken a later one's announcement
//! reports those ids as failed when it ends. With `--failhard` the CLI then stops, and exits with 0.
//!
//! No event from the relay can undo that. But a master also knows an id that a minion has registered as one of its
//! *resources*. So the relay registers its minions for as long as a batch runs. It tells a batch by the way in which
//! each begins: a `test.ping`, and then a job of the same user for a list of some of those who answered.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use crate::queue::{ItemFlags, ItemHeader, ItemKind};
use crate::relay::ids::UpperId;
use crate::relay::jobs::{JobTable, Publication};
use crate::relay::outbox::Outbox;
use crate::salt::ids::Jid;
use crate::salt::msgpack::{MapBuilder, Value};
use crate::salt::target::{Match, MinionData, Target};
use crate::salt::time::Now;

/// In each publication from 3008.7 on: the type and the owner of each resource among the job's targets.
pub const OWNERS_KEY: &str = "resource_owners";

const RESOURCE_TYPE: &str = "syndic_relay";

/// By Salt's defaults a CLI that waits publishes something, or asks about it, within this time after its timeout.
const LONGEST_PAUSE: Duration = Duration::from_secs(25);

const MOST_PINGS: usize = 256;
const MOST_BATCHES: usize = 1000;

/// The batches of one upper master, and what is registered there for them.
pub struct Batches {
    upper: UpperId,
    relay_id: String,
    pings: VecDeque<RecentPing>,
    jids: VecDeque<Jid>,
    registered: BTreeSet<String>,
    /// When to take all back. None while the master has nothing of this relay's.
    ends_at: Option<Instant>,
}

/// A ping that may be the start of a batch.
struct RecentPing {
    jid: Jid,
    target: Target,
    user: Option<String>,
    timeout: Duration,
    at: Instant,
}

impl Batches {
    pub fn new(upper: UpperId, relay_id: &str) -> Self {
        let (pings, jids, registered) = Default::default();
        Self { upper, relay_id: relay_id.into(), pings, jids, registered, ends_at: None }
    }

    /// Whether the master knows the minions of this job's batches.
    pub fn covers(&self, jid: &Jid) -> bool {
        self.jids.contains(jid)
    }

    /// The ids that the master counts for this job because this relay has registered them.
    pub fn registered_among<'a>(&self, job: &'a Publication) -> impl Iterator<Item = &'a str> {
        let owners = job.fields().get(OWNERS_KEY).into_iter().flat_map(Value::entries);
        let own = [Some(RESOURCE_TYPE), Some(self.relay_id.as_str())];
        let owned = owners.filter(move |(_, claim)| claim.items().map(Value::as_str).eq(own));
        owned.filter_map(|(id, _)| id.as_str())
    }

    pub fn on_publication(
        &mut self,
        job: &Publication,
        target: &Target,
        jobs: &JobTable,
        outbox: &mut Outbox,
        now: Now,
    ) {
        let (fields, timeout) = (job.fields(), job.timeout());
        let user = fields.text("user");
        // What an earlier run has left is taken over, since its batch may still run.
        let is_inherited = self.registered_among(job).any(|id| !self.registered.contains(id));
        if is_inherited {
            self.ends_at.get_or_insert(now.mono + timeout + LONGEST_PAUSE);
        }
        if let (Some("list"), Target::Ids(ids), false) =
            (fields.text("tgt_type"), target, self.covers(&job.jid))
        {
            let may_lead_here = |ping: &&RecentPing| {
                (ping.user.as_deref(), ping.timeout) == (user, timeout)
                    && ids.iter().all(|id| ping.target.matches(id, MinionData::default()) != Match::No)
            };
            let pings: Vec<_> =
                self.pings.iter().filter(may_lead_here).map(|ping| ping.jid.as_str()).collect();
            let pinged = pings.iter().filter_map(|jid| jobs.get(jid)).map(|ping| &ping.expected);
            let answered: BTreeSet<_> =
                pinged.flat_map(|minions| minions.names().filter(|id| !minions.is_silent(id))).collect();
            if is_inherited || !pings.is_empty() {
                self.jids.push_back(job.jid.clone());
                self.jids.drain(..self.jids.len().saturating_sub(MOST_BATCHES));
            }
            // If this list has them all, no later batch has any.
            let has_more = answered.iter().any(|id| !ids.contains(*id));
            if has_more && !answered.iter().all(|id| self.registered.contains(*id)) {
                self.registered.extend(answered.into_iter().map(String::from));
                self.register(job.jid.as_str(), outbox, now);
                self.ends_at.get_or_insert(now.mono);
            }
        }
        self.on_sign_of_life(&job.jid, timeout, now.mono);
        if fields.text("fun") == Some("test.ping") {
            let (jid, target, user) = (job.jid.clone(), target.clone(), user.map(String::from));
            self.pings.push_back(RecentPing { jid, target, user, timeout, at: now.mono });
            self.pings.drain(..self.pings.len().saturating_sub(MOST_PINGS));
        }
    }

    /// The job's caller has published or asked something, with this timeout.
    pub fn on_sign_of_life(&mut self, jid: &Jid, timeout: Duration, now: Instant) {
        if let Some(ends_at) = self.ends_at.filter(|_| self.covers(jid)) {
            self.ends_at = Some(ends_at.max(now + timeout + LONGEST_PAUSE));
        }
    }

    pub fn tick(&mut self, outbox: &mut Outbox, now: Now) {
        self.pings.retain(|ping| now.mono < ping.at + ping.timeout + LONGEST_PAUSE);
        if self.ends_at.take_if(|ends_at| *ends_at <= now.mono).is_some() {
            self.jids.clear();
            self.registered.clear();
            self.register("", outbox, now);
        }
    }

    /// Replaces what the master has of this relay. The job's returns wait for that, and so does its next batch.
    fn register(&self, jid: &str, outbox: &mut Outbox, now: Now) {
        let mut fields = MapBuilder::new();
        let ids: Vec<_> = self.registered.iter().collect();
        fields.put("resources", MapBuilder::new().put(RESOURCE_TYPE, ids)).put("chunk_rtype", RESOURCE_TYPE);
        let mut flags = ItemFlags::TRANSIENT | ItemFlags::ALONE;
        flags.set(ItemFlags::GATE, !jid.is_empty());
        let header = ItemHeader { kind: ItemKind::Resources, flags, stamp: now.wall, jid, name: "" };
        outbox.push_express(self.upper, header.item(&fields.finish()), now);
    }
}
