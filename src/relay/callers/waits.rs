//! The waits of all recent jobs from above, and the way from what happens to the one that it concerns.

use std::collections::BTreeMap;

use super::context::CallersContext;
use super::polls::Polls;
use super::releases::Releases;
use super::signals::Signals;
use super::wait::{Wait, WaitContext};
use crate::config::{KeepCliWaiting, Settings};
use crate::relay::ids::UpperId;
use crate::relay::jobs::{Job, JobTable};
use crate::relay::outbox::Outbox;
use crate::relay::site::Site;
use crate::salt::ids::Jid;
use crate::salt::time::Now;

/// Past this many, the one with the oldest jid is forgotten.
const MOST_WAITS: usize = 10_000;

/// A wait lasts until its caller is surely gone, or until the job table forgets its job.
pub struct Waits {
    pub polls: Polls,
    pub releases: Releases,
    waits: BTreeMap<Jid, Wait>,
    relay_id: String,
    shares_id: bool,
    is_on: bool,
    has_shared_minions: bool,
}

impl Waits {
    pub fn new(settings: &Settings) -> Self {
        Self {
            polls: Polls::new(settings),
            releases: Releases::new(settings),
            waits: BTreeMap::new(),
            relay_id: settings.id.clone(),
            shares_id: !settings.has_own_id(),
            is_on: settings.relay.keep_cli_waiting != KeepCliWaiting::Never,
            has_shared_minions: false,
        }
    }

    /// Whether callers get any help.
    pub fn is_on(&self) -> bool {
        self.is_on
    }

    /// Whether a minion of this site has been seen to answer through another master.
    pub fn has_shared_minions(&self) -> bool {
        self.has_shared_minions
    }

    pub fn get_mut(&mut self, jid: &str) -> Option<&mut Wait> {
        self.waits.get_mut(jid)
    }

    pub fn add(&mut self, jid: &Jid, wait: Wait) {
        if self.waits.len() >= MOST_WAITS {
            self.waits.pop_first();
        }
        self.waits.insert(jid.clone(), wait);
    }

    /// Lends the job's wait all that it needs, if there is one.
    pub fn with(
        &mut self,
        job: &Job,
        site: &Site,
        outbox: &mut Outbox,
        now: Now,
        act: impl FnOnce(&mut Wait, &mut WaitContext),
    ) {
        let Some(wait) = self.waits.get_mut(&job.jid) else { return };
        let knows_site = site.is_known_to(wait.upper);
        let needs_help = self.releases.needs_help(wait.upper, knows_site);
        let mut cx = WaitContext {
            job,
            site,
            polls: &mut self.polls,
            signals: Signals { outbox, upper: wait.upper, jid: &job.jid, relay_id: &self.relay_id, now },
            needs_help: needs_help != Some(false),
            is_in_doubt: needs_help.is_none(),
            knows_site,
            shares_id: self.shares_id,
            now: now.mono,
        };
        act(wait, &mut cx);
        self.has_shared_minions |= wait.has_shared_minion;
    }

    /// Sees each return just before it is queued.
    pub fn on_return(&mut self, job: &Job, minion: &str, site: &Site, outbox: &mut Outbox, now: Now) {
        let was_last = self.get_mut(job.jid.as_str()).is_some_and(|wait| wait.on_return(minion));
        // To leave ahead of a return that has the relay's id would hide it.
        if was_last && minion != self.relay_id {
            self.with(job, site, outbox, now, Wait::answer_questions);
        }
    }

    /// The caller has been told of each minion that the lower master has for the job.
    pub fn account_for(&mut self, jid: &Jid, cx: &mut CallersContext) {
        let Some(mut job) = cx.jobs.get_mut(jid.as_str()) else { return };
        job.is_accounted_for = true;
        self.with(&job, cx.site, cx.outbox, cx.now, Wait::answer_questions);
    }

    pub fn on_link_back(&mut self, upper: UpperId, now: Now) {
        for wait in self.waits.values_mut().filter(|wait| wait.upper == upper) {
            wait.on_link_back(now.mono);
        }
    }

    /// Says whether one wants its next step sooner than the next ordinary tick.
    pub fn step(&mut self, jobs: &JobTable, site: &Site, outbox: &mut Outbox, now: Now) -> bool {
        let (mut busy, mut is_in_a_hurry) = (Vec::new(), false);
        self.waits.retain(|jid, wait| {
            if wait.is_idle() {
                let has_ended = wait.has_ended(now.mono);
                self.has_shared_minions |= wait.has_shared_minion;
                return !has_ended;
            }
            jobs.get(jid.as_str()).map(|job| busy.push(job)).is_some()
        });
        for job in busy {
            self.with(job, site, outbox, now, |wait, cx| {
                wait.step(cx);
                is_in_a_hurry |= wait.is_in_a_hurry();
            });
        }
        is_in_a_hurry
    }
}
