//! Which upper masters get a job's returns, and what happens to them while their master is down.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::membership::Membership;
use super::uplink::Uplink;
use crate::config::{Failover, Settings};
use crate::queue::{Item, ItemFlags, ItemHeader, ItemKind, QueuedItem};
use crate::relay::action::Actions;
use crate::relay::ids::{PerUpper, UpperId, UpperSet};
use crate::relay::jobs::{Job, JobOrigin, JobTable};
use crate::salt::ids::Jid;
use crate::salt::msgpack::Fields;
use crate::salt::time::Now;

/// How long an upper master may be down before the returns that are not its own go to another.
const FAILOVER_AFTER: Duration = Duration::from_secs(5);

/// The most jobs that one search of a queue asks the lower job cache about.
const LOOKUPS_PER_SEARCH: usize = 1000;

/// Chooses among the upper masters. A job from above belongs to the master that published it, and its returns wait
/// for that one. Any other job gets a *home* by `syndic_failover`, and moves when that master is down. So does
/// the job of a master that is gone.
pub struct Router {
    pub members: Membership,
    failover: Failover,
    copies_to_all: bool,
    /// The masters that are down and whose queues hold nothing that could go elsewhere.
    searched: UpperSet,
    random: fastrand::Rng,
}

impl Router {
    pub fn new(settings: &Settings, seed: u64, now: Instant) -> Self {
        Self {
            members: Membership::new(settings.uppers.len(), now),
            failover: settings.failover,
            copies_to_all: settings.forward_all_events,
            searched: UpperSet::NONE,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Whether a return can go to the wrong master.
    pub fn has_choice(&self) -> bool {
        self.members.linked().count() > 1 && !self.copies_to_all
    }

    /// The master that published the job, unless that is gone.
    pub fn owner(&self, job: &Job) -> Option<UpperId> {
        match job.origin {
            JobOrigin::Upper(upper) if self.members.linked().has(upper) => Some(upper),
            _ => None,
        }
    }

    /// Where a job's returns and lists go. `named` is the upper master that the return names,
    /// which never outranks the one that published the job.
    pub fn route(&mut self, job: &mut Job, named: Option<UpperId>, links: &PerUpper<Uplink>) -> UpperSet {
        match self.owner(job) {
            owner if self.copies_to_all => {
                self.members.listed().or(owner.map_or(UpperSet::NONE, UpperSet::only))
            }
            Some(owner) => UpperSet::only(owner),
            None => UpperSet::only(named.unwrap_or_else(|| self.home(job, links))),
        }
    }

    fn home(&mut self, job: &mut Job, links: &PerUpper<Uplink>) -> UpperId {
        let earlier = job.home.filter(|&home| self.members.listed().has(home));
        if let Some(home) = earlier.filter(|&home| links[home].takes_returns()) {
            return home;
        }
        let mut up = self.members.listed_in_order().filter(|&upper| links[upper].takes_returns());
        let chosen = match self.failover {
            Failover::Ordered => up.next(),
            Failover::Random => self.random.choice(up.collect::<Vec<_>>()),
        };
        let home = chosen.or(earlier).or_else(|| self.members.listed_in_order().next());
        *job.home.insert(home.expect("syndic_master is never empty"))
    }

    /// Has these masters' queues searched again, since a link has changed or a request has come back.
    pub fn search_again(&mut self, uppers: UpperSet) {
        self.searched = self.searched.without(uppers);
    }

    /// Moves the returns that belong to no upper master from one that is down to one that is up. Gives the jobs
    /// that must be looked up before their returns can move.
    pub fn fail_over(
        &mut self,
        links: &mut PerUpper<Uplink>,
        jobs: &mut JobTable,
        now: Now,
        actions: &mut Actions,
    ) -> BTreeSet<Jid> {
        let mut unknown = BTreeSet::new();
        if !self.has_choice()
            || links.those(Uplink::takes_returns).and(self.members.listed()) == UpperSet::NONE
        {
            return unknown;
        }
        for upper in self.members.linked().without(self.searched).iter() {
            if links[upper].down_for(now.mono) < Some(FAILOVER_AFTER) {
                continue;
            }
            let (name, mut knows_all) = (links[upper].queue.name.clone(), true);
            let may_move = |item: &Item| {
                if item.kind() != ItemKind::Return || item.flags().contains(ItemFlags::BOUND) {
                    return false;
                }
                let Some(job) = jobs.get(item.jid()) else {
                    knows_all = false;
                    if unknown.len() < LOOKUPS_PER_SEARCH {
                        unknown.extend(Jid::new(item.jid()));
                    }
                    return false;
                };
                self.owner(job).is_none()
                    && Fields::scan(item.map()).is_ok_and(|fields| fields.text("master_id") != Some(&name))
            };
            let mut removals = Actions::new();
            let moved = links[upper].queue.hand_over(may_move, &mut removals);
            if knows_all {
                self.searched.add(upper);
            }
            if !moved.is_empty() {
                let count = moved.len();
                tracing::warn!(
                    "{name} is down: {count} returns of jobs begun below go to another upper master"
                );
            }
            for queued in moved {
                links[upper].do_without(&queued.item, jobs);
                let Some(mut job) = jobs.get_mut(queued.item.jid()) else { continue };
                let home = self.home(&mut job, links);
                links[home].push_return(&mut job, queued.item, Now { mono: queued.received, ..now }, actions);
            }
            // Recovery hears of the new copies before it forgets the old ones.
            actions.append(&mut removals);
        }
        unknown
    }

    /// Empties the queue of a master that is gone, and gives its returns to those that stay. Says how many plain
    /// events that cost.
    pub fn bequeath(
        &mut self,
        gone: UpperId,
        links: &mut PerUpper<Uplink>,
        jobs: &mut JobTable,
        now: Now,
        actions: &mut Actions,
    ) -> u64 {
        let (mut removals, mut returns, mut events) = (Actions::new(), 0, 0);
        for QueuedItem { item, received, .. } in links[gone].queue.hand_over(|_| true, &mut removals) {
            // If the master comes back, it must be told of the job anew.
            if let Some(mut job) = jobs.get_mut(item.jid()) {
                job.recorded.remove(gone);
                job.listed.remove(gone);
            }
            let is_real_return =
                item.kind() == ItemKind::Return && !item.flags().contains(ItemFlags::NOT_RUN);
            let has_copy = self.copies_to_all && self.members.was_any_listed_at(received);
            let Some(jid) = Jid::new(item.jid()).filter(|_| is_real_return && !has_copy) else {
                events += u64::from(item.jid().is_empty() && !item.flags().contains(ItemFlags::TRANSIENT));
                continue;
            };
            let (mut job, item) = (jobs.get_or_add(&jid, now.mono), unbound(&item));
            for heir in self.route(&mut job, None, links).iter() {
                links[heir].push_return(&mut job, item.clone(), Now { mono: received, ..now }, actions);
            }
            returns += 1;
        }
        actions.append(&mut removals);
        if returns > 0 {
            tracing::warn!(
                "{returns} returns that waited for {} go to another master",
                links[gone].queue.name
            );
        }
        events
    }
}

/// The return as one that any master may have.
fn unbound(item: &Item) -> Item {
    ItemHeader { flags: item.flags() - ItemFlags::BOUND, ..item.header() }.item(item.map())
}
