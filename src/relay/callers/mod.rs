//! What is done only so that a caller on an upper master gets the verdict that direct minions would give it.
//!
//! | Part | Sees to it that the caller |
//! |---|---|
//! | `lists` | expects the minions of this site |
//! | `wait` | waits while they run the job, and does not wait for the relay itself |
//! | `batches` | does not take them for missing in a batch |
//! | `not_run` | counts them as failed if the job never reached them |

mod batches;
mod caller;
pub mod list_events;
mod lists;
mod not_run;
mod polls;
mod releases;
mod signals;
mod wait;
mod waits;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use batches::{Batches, OWNERS_KEY};
use caller::Caller;
pub use lists::MinionLists;
pub use polls::Poll;
use releases::Release;
use signals::Signals;
use wait::{Question, Wait};
use waits::Waits;

use super::action::{Action, SiteAnswer, SiteQuery, UnpublishedJob};
use super::ids::{PerUpper, UpperId, UpperSet};
use super::jobs::{Job, JobFate, JobOrigin, JobTable, Publication, load};
use super::outbox::Outbox;
use super::site::Site;
use crate::config::Settings;
use crate::log_limit::LineBudget;
use crate::lower::inventory::Targeted;
use crate::lower::job_cache::JobProgress;
use crate::salt::ids::Jid;
use crate::salt::msgpack::{Fields, Kind, Value};
use crate::salt::target::Target;
use crate::salt::time::Now;

/// Hands each thing that happens to the parts above.
pub struct Callers {
    pub lists: MinionLists,
    pub waits: Waits,
    batches: PerUpper<Batches>,
    /// The latest question about each job that is being looked up in the lower job cache.
    early_questions: BTreeMap<Jid, Question>,
    /// Questions for the relay's id that another relay with that id must have caused.
    pub id_clashes: u64,
    clash_log: LineBudget,
    is_in_a_hurry: bool,
    settings: Rc<Settings>,
}

/// The parts that the callers' helps use, lent for the length of one call.
pub struct CallersContext<'a> {
    pub site: &'a Site,
    pub jobs: &'a mut JobTable,
    pub outbox: &'a mut Outbox,
    pub now: Now,
}

impl Callers {
    pub fn new(settings: Rc<Settings>) -> Self {
        let batches = |index| Batches::new(UpperId::new(index), &settings.id);
        Self {
            lists: MinionLists::default(),
            waits: Waits::new(&settings),
            batches: (0..settings.uppers.len()).map(batches).collect(),
            early_questions: BTreeMap::new(),
            id_clashes: 0,
            clash_log: LineBudget::default(),
            is_in_a_hurry: false,
            settings,
        }
    }

    /// Sees each publication the moment it arrives, since the answer to a question may not wait.
    pub fn on_arrival(&mut self, upper: UpperId, publication: &Publication, cx: &mut CallersContext) {
        if !self.waits.is_on() {
            return;
        }
        let is_late = publication.fields().get(OWNERS_KEY).is_some();
        self.waits.releases.note(upper, if is_late { Release::Late3008 } else { Release::Unknown });
        let Some(about) = publication.asks_about() else { return };
        self.batches[upper].on_sign_of_life(&about, publication.timeout(), cx.now.mono);
        let Target::Ids(asked) = Target::of(publication.fields().as_value()) else { return };
        if let Some(job) = cx.jobs.get(about.as_str()) {
            let mut silent = job.expected.silent().filter(|id| *id != self.settings.id).peekable();
            if silent.peek().is_some() && silent.all(|id| asked.contains(id)) {
                self.waits.releases.note(upper, Release::Before3008);
            }
        }
        if !asked.contains(&self.settings.id) || cx.jobs.history.origin(about.as_str()) != Some(upper) {
            return;
        }
        let question = Question::new(publication.jid.clone(), asked, publication.timeout(), cx.now.mono);
        let (Some(wait), Some(job)) = (self.waits.get_mut(about.as_str()), cx.jobs.get(about.as_str()))
        else {
            if self.early_questions.insert(about.clone(), question).is_none() {
                cx.outbox.ask(Action::Survey(SiteQuery::Progress(Some(about))));
            }
            return;
        };
        if wait.is_surprised_by_question() {
            self.id_clashes += 1;
            self.clash_log.warn(format_args!(
                "{} waits for the id {} in job {about} without this relay's doing, so another seems to have that id; \
                 give each its own with syndic_relay.id",
                cx.outbox.name(upper),
                self.settings.id
            ));
        }
        self.waits.with(job, cx.site, cx.outbox, cx.now, |wait, cx| wait.on_question(question, cx));
    }

    /// Sees each job that is about to be published below. `cx.now` is when it arrived.
    pub fn on_admitted(&mut self, upper: UpperId, publication: &Publication, cx: &mut CallersContext) {
        let Some(job) = cx.jobs.get(publication.jid.as_str()) else { return };
        if !self.waits.is_on() || publication.asks_about().is_some() || job.origin != JobOrigin::Upper(upper)
        {
            return;
        }
        let load = publication.fields().as_value();
        let target = Target::of(load);
        let caller = Caller::of(load, &target, publication.timeout(), &self.settings.id);
        let batches = &mut self.batches[upper];
        if self.waits.releases.of(upper) == Release::Late3008 {
            batches.on_publication(publication, &target, cx.jobs, cx.outbox, cx.now);
        }
        if self.waits.get_mut(job.jid.as_str()).is_some() {
            self.waits.releases.note(upper, Release::Early3008);
            let is_registered = batches.covers(&job.jid);
            return self.waits.with(job, cx.site, cx.outbox, cx.now, |wait, cx| {
                wait.on_next_batch(caller, target, is_registered, cx);
            });
        }
        let strays = batches.registered_among(publication).filter(|id| !target.names(id)).map(String::from);
        self.waits.add(&job.jid, Wait::new(upper, caller, cx.now.mono));
        self.waits.with(job, cx.site, cx.outbox, cx.now, |wait, cx| {
            wait.on_first_publication(strays.collect(), cx)
        });
    }

    /// The lower master has published the job to these minions, or to none.
    pub fn on_published(&mut self, jid: &Jid, minions: &[String], cx: &mut CallersContext) {
        let minions = minions.iter().map(String::as_str);
        self.lists.expect(jid.as_str(), minions, &cx.site.relays_below, cx.jobs, cx.outbox, cx.now);
        self.account_for(jid, cx);
    }

    /// Sees each return just before it is queued.
    pub fn on_return(&mut self, job: &Job, minion: &str, site: &Site, outbox: &mut Outbox, now: Now) {
        let was_last = self.waits.get_mut(job.jid.as_str()).is_some_and(|wait| wait.on_return(minion));
        // To leave ahead of a return that has the relay's id would hide it.
        if was_last && minion != self.settings.id {
            self.waits.with(job, site, outbox, now, Wait::answer_questions);
        }
    }

    /// Takes a minion's return to one of the relay's own polls.
    pub fn on_poll_answer(&mut self, poll: &str, minion: &str, answer: &Fields) {
        let about = answer.get("fun_args").and_then(|arguments| arguments.items().next()?.as_str());
        let is_running =
            answer.get("return").is_some_and(|found| found.kind() == Kind::Map && !found.is_empty());
        if let Some(wait) = about.and_then(|jid| self.waits.get_mut(jid)) {
            wait.on_poll_answer(poll, minion, is_running);
        }
    }

    /// Has the jobs looked up that were running when the relay started.
    pub fn resume(&self, outbox: &mut Outbox) {
        if self.waits.is_on() {
            outbox.ask(Action::Survey(SiteQuery::Progress(None)));
        }
    }

    pub fn on_surveyed(&mut self, answer: SiteAnswer, cx: &mut CallersContext) {
        match answer {
            SiteAnswer::HostMinion(jid, host_minion) => {
                let Some(job) = cx.jobs.get(jid.as_str()) else { return };
                self.waits
                    .with(job, cx.site, cx.outbox, cx.now, |wait, cx| wait.on_host_minion(host_minion, cx));
            }
            SiteAnswer::Targeted(job, targeted) => self.on_targeted(&job, targeted, cx),
            SiteAnswer::Progress(asked_about, jobs) => {
                jobs.iter().for_each(|progress| self.take_up(progress, cx));
                if let Some((jid, question)) =
                    asked_about.and_then(|jid| self.early_questions.remove_entry(&jid))
                    && let Some(job) = cx.jobs.get(jid.as_str())
                {
                    self.waits
                        .with(job, cx.site, cx.outbox, cx.now, |wait, cx| wait.on_question(question, cx));
                }
            }
        }
    }

    pub fn tick(&mut self, cx: &mut CallersContext) {
        self.lists.send_due(cx.jobs, cx.outbox, cx.now);
        self.batches.values_mut().for_each(|batches| batches.tick(cx.jobs, cx.outbox, cx.now));
        self.is_in_a_hurry = self.waits.step(cx.jobs, cx.site, cx.outbox, cx.now);
    }

    /// Whether [`Self::tick`] is wanted more often than usual.
    pub fn is_in_a_hurry(&self) -> bool {
        self.is_in_a_hurry
    }

    pub fn refill_log(&mut self) {
        self.clash_log.refill(format_args!("signs of another relay with this id"));
    }

    fn account_for(&mut self, jid: &Jid, cx: &mut CallersContext) {
        let Some(mut job) = cx.jobs.get_mut(jid.as_str()) else { return };
        job.is_accounted_for = true;
        self.waits.with(&job, cx.site, cx.outbox, cx.now, Wait::answer_questions);
    }

    /// Tells the caller of a job that was not published whom it was meant for.
    fn on_targeted(&mut self, unpublished: &UnpublishedJob, targeted: Targeted, cx: &mut CallersContext) {
        let (UnpublishedJob { upper, jid, .. }, relay_id) = (unpublished, &self.settings.id.clone());
        let Targeted { mut minions, may_be_more } =
            not_run::concerned(unpublished, targeted, &cx.site.relays_below);
        let Some(job) = cx.jobs.get(jid.as_str()) else { return };
        if unpublished.end.is_none() && job.is_accounted_for {
            return;
        }
        let is_batch = job.publications > 1;
        // A minion that has another master may have had the job from there, unless that one refuses it as well.
        let surely_not_run = unpublished.end.as_ref().filter(|(fate, _)| match fate {
            JobFate::Refused => true,
            JobFate::Unconfirmed => false,
            _ => !self.waits.has_shared_minions(),
        });
        match surely_not_run {
            Some(_) if may_be_more => minions.push(relay_id.clone()),
            None if may_be_more => self.waits.with(job, cx.site, cx.outbox, cx.now, Wait::hold),
            _ => {}
        }
        let names = minions.iter().map(String::as_str);
        self.lists.expect(jid.as_str(), names, &cx.site.relays_below, cx.jobs, cx.outbox, cx.now);
        let Some((fate, why)) = surely_not_run else {
            // In a batch, a minion that is called missing fails though it may still be running.
            if !minions.is_empty() && !is_batch {
                Signals { outbox: cx.outbox, upper: *upper, jid, relay_id, now: cx.now }
                    .fail_if_silent(&minions);
            }
            if !may_be_more {
                self.account_for(jid, cx);
            }
            return;
        };
        let Some(mut job) = cx.jobs.get_mut(jid.as_str()) else { return };
        job.is_accounted_for = true;
        for minion in &minions {
            if !job.expected.answer(minion)
                && let Some(failure) = not_run::failure(unpublished, minion, (*fate, why), relay_id, cx.now)
            {
                (job.answered, job.failed) = (job.answered + 1, job.failed + 1);
                self.on_return(&job, minion, cx.site, cx.outbox, cx.now);
                cx.outbox.push_return(UpperSet::only(*upper), &mut job, failure, cx.now);
            }
        }
    }

    /// Begins a wait for a job of which the relay has none, since it has restarted or forgotten the job.
    fn take_up(&mut self, progress: &JobProgress, cx: &mut CallersContext) {
        let (JobProgress { jid, minions, .. }, now) = (progress, cx.now);
        let (Some(upper), Ok(load)) = (cx.jobs.history.origin(jid.as_str()), Fields::scan(&progress.load))
        else {
            return;
        };
        let is_in_table = cx.jobs.get(jid.as_str()).is_some();
        if is_in_table && self.waits.get_mut(jid.as_str()).is_some() {
            return;
        }
        let age = now.wall.duration_since(progress.published).unwrap_or_default();
        let published = now.mono.checked_sub(age).unwrap_or(now.mono);
        let mut job = cx.jobs.get_or_add(jid, published);
        if !is_in_table {
            load::apply(&load, false, &self.settings.uppers, &mut job);
        }
        for (minion, has_returned) in
            minions.iter().filter(|(id, _)| cx.site.relays_below.only_a_relay(id).is_none())
        {
            job.expected.add(minion);
            if *has_returned && !job.expected.answer(minion) {
                job.answered += 1;
            }
        }
        // Each tier takes a second off the timeout.
        let timeout = load.get("to").and_then(Value::as_i64).map_or(0, i64::unsigned_abs).min(86_400) + 1;
        let target = Target::of(load.as_value());
        let caller = Caller::of(load.as_value(), &target, Duration::from_secs(timeout), &self.settings.id);
        self.waits.add(jid, Wait::new(upper, caller, now.mono));
        self.waits.with(&job, cx.site, cx.outbox, now, |wait, cx| wait.resume(published, cx));
    }
}
