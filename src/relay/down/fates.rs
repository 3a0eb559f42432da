//! Says what became of each job from above: in the counts, in the log, and to its upper master if it did not run.

use std::fmt;

use super::admitted::{AdmittedJob, JobPurpose};
use crate::queue::ItemFlags;
use crate::relay::action::{RecoveryUpdate, UnpublishedJob};
use crate::relay::counts::{Reason, ReasonCounts};
use crate::relay::ids::{PerUpper, UpperId};
use crate::relay::jobs::{HistoryChange, JobFate, JobTable, PublishState};
use crate::relay::outbox::Outbox;
use crate::salt::msgpack::MapBuilder;
use crate::salt::publish::Published;
use crate::salt::time::Now;

/// The counts of each upper master's publications, by their fate.
pub struct JobFates {
    pub counts: PerUpper<ReasonCounts<JobFate>>,
}

impl JobFates {
    pub fn new(uppers: usize) -> Self {
        Self { counts: std::iter::repeat_with(ReasonCounts::default).take(uppers).collect() }
    }

    /// Counts, logs and announces publications that never reached the relay.
    pub fn on_missed(&mut self, upper: UpperId, count: u64, outbox: &mut Outbox, now: Now) {
        let name = outbox.name(upper);
        let message =
            format_args!("{count} jobs that {name} published never reached the relay, and did not run here");
        self.counts[upper].warn_of(JobFate::Missed, count, message);
        let mut data = MapBuilder::new();
        data.put("count", count as usize);
        let event = outbox.own_event("missed", data, ItemFlags::empty(), now);
        outbox.push_express(upper, event, now);
    }

    pub fn on_answer(
        &mut self,
        job: AdmittedJob,
        answer: Published,
        jobs: &mut JobTable,
        outbox: &mut Outbox,
        now: Now,
    ) {
        if job.purpose == JobPurpose::Poll {
            return tracing::debug!("Poll {}: {answer:?}", job.jid);
        }
        let mut ran = |fate, how: fmt::Arguments| {
            self.counts[job.upper].trace(fate, format_args!("Job {} {how}", job.jid));
            if let Some(mut job) = jobs.get_mut(job.jid.as_str()) {
                job.publish_state = PublishState::Ended(fate);
            }
        };
        let (fate, why) = match answer {
            Published::Accepted { minions } => {
                return ran(
                    JobFate::Published,
                    format_args!("was published below, to {} minions", minions.len()),
                );
            }
            Published::NoMatch => return ran(JobFate::NoMatch, format_args!("matched no minion below")),
            Published::Refused { name, message } => (JobFate::Refused, format!("{name}: {message}")),
            Published::Unknown(why) | Published::Unreachable(why) => {
                (JobFate::Unconfirmed, format!("it may have run: {why}"))
            }
        };
        self.give_up(job, fate, &why, jobs, outbox, now);
    }

    /// Says, here and on the upper bus, that a job was not published. It is never tried as another user.
    pub fn give_up(
        &mut self,
        job: AdmittedJob,
        fate: JobFate,
        why: &str,
        jobs: &mut JobTable,
        outbox: &mut Outbox,
        now: Now,
    ) {
        match job.purpose {
            JobPurpose::Work => outbox.ask(job.survey(Some((fate, why.into())))),
            JobPurpose::Question => {}
            JobPurpose::Poll => return tracing::debug!("Poll {} was not published: {why}", job.jid),
        }
        // A job that surely did not run may come again.
        let is_withdrawn = fate != JobFate::Unconfirmed;
        if is_withdrawn {
            change_history(HistoryChange::Withdrawn { run: job.run }, jobs, outbox);
        }
        if let Some(mut job) = jobs.get_mut(job.jid.as_str()) {
            job.publish_state = PublishState::Ended(fate);
            job.publications = job.publications.saturating_sub(is_withdrawn.into());
        }
        if fate != JobFate::Forbidden {
            self.announce(&job.unpublished(Some((fate, why.into()))), outbox, now);
        }
    }

    /// A site gets the jobs of all other sites too. So one that its policy forbids is a refusal only if it
    /// `concerns_site`.
    pub fn on_targeted(
        &mut self,
        job: &UnpublishedJob,
        concerns_site: bool,
        jobs: &mut JobTable,
        outbox: &mut Outbox,
        now: Now,
    ) {
        match job.end {
            Some((JobFate::Forbidden, _)) if concerns_site => self.announce(job, outbox, now),
            Some((JobFate::Forbidden, _)) => {
                self.counts[job.upper]
                    .trace(JobFate::NoMatch, format_args!("Job {} is for no minion below", job.jid));
                if let Some(mut job) = jobs.get_mut(job.jid.as_str()) {
                    job.publish_state = PublishState::Ended(JobFate::NoMatch);
                }
            }
            _ => {}
        }
    }

    fn announce(&mut self, job: &UnpublishedJob, outbox: &mut Outbox, now: Now) {
        let UnpublishedJob { upper, jid, fun, user, end: Some((fate, why)), .. } = job else { return };
        let name = outbox.name(*upper);
        self.counts[*upper]
            .warn(*fate, format_args!("Job {jid} ({fun}, by {user}) from {name} was not published: {why}"));
        let mut data = MapBuilder::new();
        data.put("jid", jid).put("fun", fun).put("user", user).put("reason", fate.name()).put("message", why);
        let event = outbox.own_event("refused", data, ItemFlags::empty(), now);
        outbox.push_express(*upper, event, now);
    }
}

/// Changes the history in memory, and has the change stored.
pub fn change_history(change: HistoryChange, jobs: &mut JobTable, outbox: &mut Outbox) {
    jobs.history.apply(change);
    outbox.ask(RecoveryUpdate::History(change));
}
