//! Which upper masters get a job's returns, and what happens to them while their master is down.

use std::collections::BTreeSet;
use std::time::Duration;

use super::uplink::Uplink;
use crate::config::{Failover, Settings};
use crate::queue::{Item, ItemFlags, ItemKind};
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
/// for that one. Any other job gets a *home* by `syndic_failover`, and moves when that master is down.
pub struct Router {
    failover: Failover,
    copies_to_all: bool,
    has_choice: bool,
    /// The masters that are down and whose queues hold nothing that could go elsewhere.
    searched: UpperSet,
    random: fastrand::Rng,
}

impl Router {
    pub fn new(settings: &Settings, seed: u64) -> Self {
        Self {
            failover: settings.failover,
            copies_to_all: settings.forward_all_events,
            has_choice: settings.uppers.len() > 1 && !settings.forward_all_events,
            searched: UpperSet::NONE,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Whether a return can go to the wrong master.
    pub fn has_choice(&self) -> bool {
        self.has_choice
    }

    /// Where a job's returns and lists go. `named` is the upper master that the return names,
    /// which never outranks the one that published the job.
    pub fn route(&mut self, job: &mut Job, named: Option<UpperId>, links: &PerUpper<Uplink>) -> UpperSet {
        match job.origin {
            _ if self.copies_to_all => links.all(),
            JobOrigin::Upper(upper) => UpperSet::only(upper),
            _ => UpperSet::only(named.unwrap_or_else(|| self.home(job, links))),
        }
    }

    fn home(&mut self, job: &mut Job, links: &PerUpper<Uplink>) -> UpperId {
        if let Some(home) = job.home.filter(|&home| links[home].takes_returns()) {
            return home;
        }
        let mut up = links.all().iter().filter(|&upper| links[upper].takes_returns());
        let chosen = match self.failover {
            Failover::Ordered => up.next(),
            Failover::Random => self.random.choice(up.collect::<Vec<_>>()),
        };
        *job.home.insert(chosen.or(job.home).unwrap_or(UpperId::new(0)))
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
        if !self.has_choice || !links.values().any(Uplink::takes_returns) {
            return unknown;
        }
        for upper in links.all().without(self.searched).iter() {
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
                !matches!(job.origin, JobOrigin::Upper(_))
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
}
