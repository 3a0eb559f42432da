//! What is done only so that a caller on an upper master gets the verdict that direct minions would give it.
//!
//! | Part | Sees to it that the caller |
//! |---|---|
//! | `lists` | expects the minions of this site |
//! | `wait` | waits while they run the job, and does not wait for the relay itself |
//! | `batches` | does not take them for missing in a batch |
//! | `untargeted` | does not expect those that only its own master took for targeted |
//! | `not_run` | counts them as failed if the job never reached them |

mod batches;
mod caller;
mod context;
pub mod list_events;
mod lists;
mod not_run;
mod polls;
mod releases;
mod resume;
mod signals;
mod untargeted;
mod wait;
mod waits;

use std::collections::BTreeMap;
use std::rc::Rc;

use batches::{Batches, OWNERS_KEY};
use caller::Caller;
pub use context::CallersContext;
pub use lists::MinionLists;
pub use polls::{Poll, poll_suffix};
use releases::Release;
use wait::{Question, Wait};
use waits::Waits;

use super::action::{Action, SiteQuery, UnpublishedJob};
use super::ids::{PerUpper, UpperId};
use super::jobs::{JobOrigin, Publication};
use super::outbox::Outbox;
use crate::config::Settings;
use crate::log_limit::LineBudget;
use crate::lower::host_minion::HostMinion;
use crate::lower::job_cache::JobProgress;
use crate::lower::targeted::Targeted;
use crate::salt::ids::Jid;
use crate::salt::msgpack::{Fields, Kind};
use crate::salt::target::Target;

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

    pub fn reload(&mut self, settings: Rc<Settings>) {
        self.batches.grow_to(settings.uppers.len(), |upper| Batches::new(upper, &settings.id));
        self.waits.releases.grow_to(settings.uppers.len());
        self.settings = settings;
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
        if let Some(job) = cx.jobs.get(about.as_str())
            && !cx.site.engines[upper].has_any()
        {
            let mut silent = job.expected.silent().filter(|id| *id != self.settings.id).peekable();
            if silent.peek().is_some() && silent.all(|id| asked.contains(id)) {
                self.waits.releases.note(upper, Release::Before3008);
            }
        }
        if self
            .waits
            .get_mut(about.as_str())
            .is_some_and(|wait| wait.upper == upper && wait.target_uses_data())
        {
            untargeted::take_out(&publication.jid, &about, &asked, upper, &self.settings.id, cx);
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
        let origin = cx.jobs.get(publication.jid.as_str()).map(|job| job.origin);
        if !self.waits.is_on()
            || publication.asks_about().is_some()
            || origin != Some(JobOrigin::Upper(upper))
        {
            return;
        }
        let load = publication.fields().as_value();
        let target = Target::of(load);
        let caller = Caller::of(load, &target, publication.timeout(), &self.settings.id);
        let batches = &mut self.batches[upper];
        if self.waits.releases.of(upper) == Release::Late3008 {
            batches.on_publication(publication, &target, cx);
        }
        let Some(job) = cx.jobs.get(publication.jid.as_str()) else { return };
        if self.waits.get_mut(job.jid.as_str()).is_some() {
            self.waits.releases.note(upper, Release::Early3008);
            let is_registered = batches.covers(&job.jid);
            return self.waits.with(job, cx.site, cx.outbox, cx.now, |wait, cx| {
                wait.on_next_batch(caller, target, is_registered, cx);
            });
        }
        let strays = batches.registered_among(publication).filter(|id| !target.names(id)).map(String::from);
        let partners = cx.site.engines[upper].idle_ids().filter(|id| !target.names(id)).cloned().collect();
        self.waits.add(&job.jid, Wait::new(upper, caller, cx.now.mono));
        self.waits.with(job, cx.site, cx.outbox, cx.now, |wait, cx| {
            wait.on_first_publication(strays.collect(), partners, cx)
        });
    }

    /// The lower master has published the job to these minions, or to none.
    pub fn on_published(&mut self, jid: &Jid, minions: &[String], cx: &mut CallersContext) {
        let minions = minions.iter().map(String::as_str);
        self.lists.expect(jid.as_str(), minions, cx.site, cx.jobs, cx.outbox, cx.now);
        self.waits.account_for(jid, cx);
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

    pub fn on_host_minion(&mut self, jid: &Jid, host_minion: HostMinion, cx: &mut CallersContext) {
        let Some(job) = cx.jobs.get(jid.as_str()) else { return };
        self.waits.with(job, cx.site, cx.outbox, cx.now, |wait, cx| wait.on_host_minion(host_minion, cx));
    }

    /// See [`not_run::tell_caller`].
    pub fn on_targeted(&mut self, job: &UnpublishedJob, targeted: Targeted, cx: &mut CallersContext) -> bool {
        not_run::tell_caller(job, targeted, &mut self.lists, &mut self.waits, &self.settings.id, cx)
    }

    pub fn on_progress(&mut self, asked_about: Option<Jid>, jobs: &[JobProgress], cx: &mut CallersContext) {
        jobs.iter().for_each(|progress| resume::take_up(progress, &mut self.waits, &self.settings, cx));
        if let Some((jid, question)) = asked_about.and_then(|jid| self.early_questions.remove_entry(&jid))
            && let Some(job) = cx.jobs.get(jid.as_str())
        {
            self.waits.with(job, cx.site, cx.outbox, cx.now, |wait, cx| wait.on_question(question, cx));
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
}
