//! A job that is to run below.

use std::time::{Duration, Instant};

use crate::relay::action::{Action, SiteQuery, UnpublishedJob};
use crate::relay::ids::UpperId;
use crate::relay::jobs::JobFate;
use crate::salt::ids::Jid;
use crate::salt::msgpack::Value;
use crate::salt::publish::{FIND_JOB, Publish};
use crate::salt::target::Target;

/// What a waiting job costs besides its load.
pub const JOB_OVERHEAD: usize = 512;

/// The answers to a poll that has waited longer would come too late.
const POLL_TIMEOUT: Duration = Duration::from_secs(8);

/// The request that publishes a job, with what it takes to say what became of it.
pub struct AdmittedJob {
    pub upper: UpperId,
    pub jid: Jid,
    pub fun: String,
    pub user: String,
    /// Its key in the history.
    pub run: u64,
    pub arrived: Instant,
    /// When its caller stops waiting.
    pub deadline: Instant,
    pub publish: Publish,
    pub purpose: JobPurpose,
    /// Whether its minions have been looked up for the caller while it was held.
    pub is_named_above: bool,
}

/// Who is owed word of a job that could not be published.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JobPurpose {
    /// The operator and its caller.
    Work,
    /// The operator alone. It is a caller's `find_job`, and a failure would take the minion off that caller's list.
    Question,
    /// Nobody. It is the relay's own.
    Poll,
}

impl AdmittedJob {
    pub fn poll(upper: UpperId, jid: Jid, publish: Publish, now: Instant) -> Self {
        Self {
            upper,
            jid,
            fun: FIND_JOB.into(),
            user: String::new(),
            run: 0,
            arrived: now,
            deadline: now + POLL_TIMEOUT,
            publish,
            purpose: JobPurpose::Poll,
            is_named_above: false,
        }
    }

    pub fn bytes(&self) -> usize {
        self.publish.body.len() + JOB_OVERHEAD
    }

    /// Asks whom the job is meant for. `end` is its fate with the cause, if it has one.
    pub fn survey(&self, end: Option<(JobFate, String)>) -> Action {
        Action::Survey(SiteQuery::Targeted(self.unpublished(end).into()))
    }

    pub fn unpublished(&self, end: Option<(JobFate, String)>) -> UnpublishedJob {
        let load = self.publish.load();
        let parsed = Value::parse(&load).ok();
        let target = parsed.map_or(Target::Opaque, Target::of);
        // A rule that is a bare function holds for every minion, so its user can try any target anyway.
        let is_for_all = |rule: Value| rule.as_str().is_some_and(|rule| !rule.starts_with('@'));
        let rules = parsed.and_then(|load| load.get("kwargs")?.get("auth_list"));
        let is_limited = rules.is_some_and(|rules| !rules.items().any(is_for_all));
        let (upper, jid, fun, user) = (self.upper, self.jid.clone(), self.fun.clone(), self.user.clone());
        UnpublishedJob { upper, jid, fun, user, target, load, is_limited, end }
    }
}
