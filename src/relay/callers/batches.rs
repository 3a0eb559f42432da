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

use super::context::CallersContext;
use crate::queue::{ItemFlags, ItemHeader, ItemKind};
use crate::relay::ids::UpperId;
use crate::relay::jobs::{Job, JobTable, Publication};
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
const MOST_RUNS: usize = 1000;

/// The batches of one upper master, and what is registered there for them.
pub struct Batches {
    upper: UpperId,
    relay_id: String,
    pings: VecDeque<RecentPing>,
    runs: VecDeque<BatchRun>,
    /// What the master has of this relay. None if an earlier run of the relay has left something there.
    registered: Option<BTreeSet<String>>,
}

/// The batches of one command.
struct BatchRun {
    jid: Jid,
    /// Those to keep registered. It is emptied once all have returned.
    minions: BTreeSet<String>,
    /// When the command is surely gone, unless it shows again.
    ends_at: Instant,
}

/// A ping that may be the start of a batch.
struct RecentPing {
    jid: Jid,
    target: Target,
    user: Option<String>,
    timeout: Duration,
    at: Instant,
    /// Whether a batch has followed it.
    is_used: bool,
}

impl Batches {
    pub fn new(upper: UpperId, relay_id: &str) -> Self {
        let (pings, runs, registered) = (VecDeque::new(), VecDeque::new(), Some(BTreeSet::new()));
        Self { upper, relay_id: relay_id.into(), pings, runs, registered }
    }

    /// Whether the master knows the minions of this job's batches.
    pub fn covers(&self, jid: &Jid) -> bool {
        self.runs.iter().any(|run| run.jid == *jid)
    }

    /// The ids that the master counts for this job because this relay has registered them.
    pub fn registered_among<'a>(&self, job: &'a Publication) -> impl Iterator<Item = &'a str> {
        let owners = job.fields().get(OWNERS_KEY).into_iter().flat_map(Value::entries);
        let own = [Some(RESOURCE_TYPE), Some(self.relay_id.as_str())];
        let owned = owners.filter(move |(_, claim)| claim.items().map(Value::as_str).eq(own));
        owned.filter_map(|(id, _)| id.as_str())
    }

    pub fn on_publication(&mut self, job: &Publication, target: &Target, cx: &mut CallersContext) {
        let (jobs, outbox, now) = (&*cx.jobs, &mut *cx.outbox, cx.now);
        let (fields, timeout) = (job.fields(), job.timeout());
        let user = fields.text("user");
        // What an earlier run has left stays for a while, since its batch may still run.
        let is_inherited =
            self.runs.is_empty() && !self.registered_among(job).all(|id| self.is_registered(id));
        let may_be_new = fields.text("tgt_type") == Some("list")
            && !self.covers(&job.jid)
            && !cx.site.is_known_to(self.upper);
        let minions = match target {
            Target::Ids(ids) if may_be_new => self.pinged_with(ids, user, timeout, jobs),
            _ => None,
        };
        if is_inherited {
            self.registered = None;
        }
        if is_inherited || minions.is_some() {
            let minions = minions.unwrap_or_default();
            let is_new = !minions.iter().all(|id| self.is_registered(id));
            self.runs.push_back(BatchRun { jid: job.jid.clone(), minions, ends_at: now.mono });
            self.runs.drain(..self.runs.len().saturating_sub(MOST_RUNS));
            if is_new {
                self.register(job.jid.as_str(), outbox, now);
            }
        }
        self.on_sign_of_life(&job.jid, timeout, now.mono);
        if fields.text("fun") == Some("test.ping") {
            let (jid, target, user) = (job.jid.clone(), target.clone(), user.map(String::from));
            self.pings.push_back(RecentPing { jid, target, user, timeout, at: now.mono, is_used: false });
            self.pings.drain(..self.pings.len().saturating_sub(MOST_PINGS));
        }
    }

    /// The job's caller has published or asked something, with this timeout.
    pub fn on_sign_of_life(&mut self, jid: &Jid, timeout: Duration, now: Instant) {
        if let Some(run) = self.runs.iter_mut().find(|run| run.jid == *jid) {
            run.ends_at = run.ends_at.max(now + timeout + LONGEST_PAUSE);
        }
    }

    pub fn tick(&mut self, jobs: &JobTable, outbox: &mut Outbox, now: Now) {
        self.pings.retain(|ping| now.mono < ping.at + ping.timeout + LONGEST_PAUSE);
        let mut has_fewer = false;
        self.runs.retain_mut(|run| {
            let is_gone = run.ends_at <= now.mono;
            let is_done = |job: &Job| {
                job.expected.silent_count() == 0 && run.minions.iter().all(|id| job.expected.contains(id))
            };
            if !run.minions.is_empty() && (is_gone || jobs.get(run.jid.as_str()).is_some_and(is_done)) {
                run.minions.clear();
                has_fewer = true;
            }
            !is_gone
        });
        if has_fewer || (self.registered.is_none() && self.runs.is_empty()) {
            self.register("", outbox, now);
        }
    }

    fn is_registered(&self, id: &str) -> bool {
        self.registered.as_ref().is_some_and(|ids| ids.contains(id))
    }

    /// The minions to register if a job for `ids` is the first batch after a ping. None if it follows no such ping.
    fn pinged_with(
        &mut self,
        ids: &BTreeSet<String>,
        user: Option<&str>,
        timeout: Duration,
        jobs: &JobTable,
    ) -> Option<BTreeSet<String>> {
        let may_lead_here = |ping: &&mut RecentPing| {
            (ping.user.as_deref(), ping.timeout) == (user, timeout)
                && ids.iter().all(|id| ping.target.matches(id, MinionData::default()) != Match::No)
        };
        let (mut used, mut pings): (Vec<_>, Vec<_>) =
            self.pings.iter_mut().filter(may_lead_here).partition(|ping| ping.is_used);
        // Of two commands that begin together, the first takes both pings.
        if pings.is_empty() {
            pings.push(used.pop()?);
        }
        pings.iter_mut().for_each(|ping| ping.is_used = true);
        let pinged = pings.iter().filter_map(|ping| jobs.get(ping.jid.as_str())).map(|ping| &ping.expected);
        let answered = pinged.flat_map(|minions| minions.names().filter(|id| !minions.is_silent(id)));
        let answered: BTreeSet<_> = answered.map(String::from).collect();
        // If this list has them all, no later batch has any.
        Some(if answered.is_subset(ids) { BTreeSet::new() } else { answered })
    }

    /// Replaces what the master has of this relay. The job's returns wait for that, and so does its next batch.
    fn register(&mut self, jid: &str, outbox: &mut Outbox, now: Now) {
        let minions = self.runs.iter().flat_map(|run| run.minions.iter().cloned()).collect();
        let mut fields = MapBuilder::new();
        let ids: Vec<_> = self.registered.insert(minions).iter().collect();
        fields.put("resources", MapBuilder::new().put(RESOURCE_TYPE, ids)).put("chunk_rtype", RESOURCE_TYPE);
        let mut flags = ItemFlags::TRANSIENT | ItemFlags::ALONE;
        flags.set(ItemFlags::GATE, !jid.is_empty());
        let header = ItemHeader { kind: ItemKind::Resources, flags, stamp: now.wall, jid, name: "" };
        outbox.push_express(self.upper, header.item(&fields.finish()), now);
    }
}
