//! The minions that have not answered a job in time, and whether they still run it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::context::WaitContext;
use crate::relay::callers::caller::Caller;
use crate::relay::callers::polls::Poll;
use crate::relay::jobs::Job;
use crate::salt::ids::Jid;

/// How long minions have to answer a poll. A caller gives them 10 s by default.
const PATIENCE: Duration = Duration::from_secs(8);

/// That a minion runs the job counts for a question that comes this much later, which saves a poll.
const STILL_TRUE: Duration = Duration::from_secs(3);

/// The overdue minions of one job, with the latest poll of them.
#[derive(Default)]
pub struct Overdue {
    minions: BTreeSet<String>,
    poll: Option<PollAnswers>,
}

/// What one poll has brought so far.
struct PollAnswers {
    jid: Jid,
    sent: Instant,
    unanswered: BTreeSet<String>,
    is_running: bool,
}

/// Whether a job still runs at this site.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Running,
    /// Each minion has returned, says that it does not run the job, or is dead.
    Over,
    Unknown,
}

impl Overdue {
    pub fn count(&self) -> usize {
        self.minions.len()
    }

    pub fn is_empty(&self) -> bool {
        self.minions.is_empty()
    }

    /// Adds the job's silent minions, or those of them that are `among` some. Says whether there are any.
    pub fn add_silent(&mut self, job: &Job, among: Option<&BTreeSet<String>>) -> bool {
        let (before, mut has_any) = (self.count(), false);
        for minion in job.expected.silent().filter(|minion| among.is_none_or(|ids| ids.contains(*minion))) {
            has_any = true;
            self.minions.insert(minion.into());
        }
        if self.count() > before {
            self.poll = None;
        }
        has_any
    }

    /// Keeps only those that a caller still misses. Says whether it has found some by another way.
    pub fn keep_only(&mut self, missed: &BTreeSet<String>) -> bool {
        self.minions.extract_if(.., |minion| !missed.contains(minion)).count() > 0
    }

    /// Says whether that was the last.
    pub fn on_return(&mut self, minion: &str) -> bool {
        if let Some(poll) = &mut self.poll {
            poll.unanswered.remove(minion);
        }
        self.minions.remove(minion) && self.minions.is_empty()
    }

    /// An earlier poll's word that the job runs counts too, since it may only have been slow.
    pub fn on_poll_answer(&mut self, jid: &str, minion: &str, is_running: bool) {
        let Some(poll) = &mut self.poll else { return };
        poll.is_running |= is_running && self.minions.contains(minion);
        if poll.jid.as_str() == jid {
            poll.unanswered.remove(minion);
        }
    }

    /// Whether there are some, and all have said that they do not run the job. Such minions have mostly answered
    /// through another master.
    pub fn are_all_idle(&self) -> bool {
        !self.is_empty()
            && self.poll.as_ref().is_some_and(|poll| !poll.is_running && poll.unanswered.is_empty())
    }

    /// The activity at the time `since` or later. It begins a poll if that is needed to tell.
    pub fn activity(&mut self, since: Instant, caller: &Caller, cx: &mut WaitContext) -> Activity {
        if !cx.job.is_accounted_for {
            return Activity::Unknown;
        }
        if self.is_empty() {
            return Activity::Over;
        }
        match &self.poll {
            Some(poll) if poll.is_running && poll.sent + STILL_TRUE >= since => Activity::Running,
            Some(poll) if poll.sent < since => self.begin_poll(caller, cx),
            Some(poll) if poll.unanswered.is_empty() || cx.now >= poll.sent + PATIENCE => Activity::Over,
            Some(_) => Activity::Unknown,
            None => self.begin_poll(caller, cx),
        }
    }

    fn begin_poll(&mut self, caller: &Caller, cx: &mut WaitContext) -> Activity {
        let jid = cx.polls.new_jid(cx.signals.now.wall);
        cx.polls.push(Poll {
            jid: jid.clone(),
            about: cx.job.jid.clone(),
            minions: self.minions.iter().cloned().collect(),
            upper: cx.signals.upper,
            user: caller.user.clone(),
        });
        self.poll =
            Some(PollAnswers { jid, sent: cx.now, unanswered: self.minions.clone(), is_running: false });
        Activity::Unknown
    }
}
