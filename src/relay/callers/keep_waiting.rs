//! Keeps a 3008 CLI waiting for a long job.
//!
//! That CLI asks `saltutil.find_job` only of ids whose keys its master holds, so it gives up on minions behind
//! a relay. The relay takes three steps:
//!
//! 1. Just before the CLI would first ask, it *joins* the expected minions.
//! 2. It passes each question that comes for its id on to the minions that have not answered.
//! 3. When none of them is running any more, it *leaves*. Otherwise the CLI would wait up to 30 s more for the
//!    relay's own return, and `state.orchestrate` would fail for want of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use glob::Pattern;

use crate::config::{KeepCliWaiting, Settings};
use crate::queue::{ItemFlags, ItemHeader};
use crate::relay::ids::{UpperId, UpperSet};
use crate::relay::jobs::{FIND_JOB, Job, JobOrigin, JobTable, Publication};
use crate::relay::outbox::Outbox;
use crate::salt::ids::Jid;
use crate::salt::msgpack::{Fields, Kind, MapBuilder, Pack, Value};
use crate::salt::time::Now;

/// Past this many jobs, the ones with the latest timeouts are not watched.
const MAX_WATCHED: usize = 10_000;

/// How long a `find_job` may be overdue before its CLI is taken to be gone.
const PATIENCE: Duration = Duration::from_secs(300);

/// The jobs whose CLI may need keeping, and how far each has come through the three steps.
pub struct KeepWaiting {
    relay_id: String,
    setting: KeepCliWaiting,
    /// When to look at a job, and the upper master whose CLI waits for it.
    watched: BTreeSet<(Instant, Jid, UpperId)>,
    joined: BTreeMap<Jid, JoinedJob>,
    /// The upper masters that have been seen asking for lower minions, and so need no help.
    ask_by_themselves: UpperSet,
}

/// A job whose expected minions the relay has joined.
struct JoinedJob {
    upper: UpperId,
    latest_question: Option<FindJob>,
    forget_at: Instant,
}

/// A CLI's question whether a job still runs.
struct FindJob {
    jid: Jid,
    /// When to take the minions for dead. It is cleared once one says that it is running.
    deadline: Option<Instant>,
    has_left: bool,
}

impl KeepWaiting {
    pub fn new(settings: &Settings) -> Self {
        Self {
            relay_id: settings.id.clone(),
            setting: settings.relay.keep_cli_waiting,
            watched: BTreeSet::new(),
            joined: BTreeMap::new(),
            ask_by_themselves: UpperSet::NONE,
        }
    }

    /// A master that was away may be back as another release.
    pub fn on_link_lost(&mut self, upper: UpperId) {
        self.ask_by_themselves.remove(upper);
    }

    /// Arranges to look at a job just before its CLI would first ask.
    pub fn watch(&mut self, upper: UpperId, job: &Publication, at: Now) {
        // A CLI that expects the relay's id by itself may mean a minion of that name, which must not be left out.
        if self.helps(upper) && !targets(&job.fields(), &self.relay_id) {
            self.watched.insert((at.mono + just_before(job.timeout()), job.jid.clone(), upper));
            if self.watched.len() > MAX_WATCHED {
                self.watched.pop_last();
            }
        }
    }

    /// For a `find_job` that asks the relay `about` a job, gives a packed `tgt` with the silent minions added.
    pub fn on_find_job(
        &mut self,
        upper: UpperId,
        question: &Publication,
        about: &str,
        jobs: &JobTable,
        at: Now,
    ) -> Option<Vec<u8>> {
        let asked: BTreeSet<_> = question.fields().get("tgt")?.items().filter_map(Value::as_str).collect();
        if !asked.contains(self.relay_id.as_str()) || self.setting == KeepCliWaiting::Never {
            return None;
        }
        if let Some(joined) = self.joined.get_mut(about).filter(|joined| joined.upper == upper) {
            let due = at.mono + just_before(question.timeout());
            joined.latest_question =
                Some(FindJob { jid: question.jid.clone(), deadline: Some(due), has_left: false });
            joined.forget_at = due + PATIENCE;
        }
        // Batches that were kept waiting would pile up in their CLI, which polls each of them in turn.
        let is_awaited = |job: &&Job| job.origin == JobOrigin::Upper(upper) && !job.has_overlap;
        let expected = &jobs.get(about).filter(is_awaited)?.expected;
        let unasked: Vec<_> = expected.silent().filter(|minion| !asked.contains(minion)).collect();
        if unasked.is_empty() && expected.silent_count() > 0 {
            self.ask_by_themselves.add(upper);
        }
        Some(asked.into_iter().chain(unasked).collect::<Vec<_>>().packed())
    }

    /// Sees each return, for the answers to a `find_job` that was passed on.
    pub fn on_return(&mut self, fields: &Fields, outbox: &mut Outbox, now: Now) {
        if self.joined.is_empty() {
            return;
        }
        let is_running =
            fields.get("return").is_some_and(|found| found.kind() == Kind::Map && !found.is_empty());
        let (true, Some(about)) = (is_running, asked_about(fields, "fun_args")) else { return };
        let Some(JoinedJob { upper, latest_question: Some(question), .. }) = self.joined.get_mut(about)
        else {
            return;
        };
        // If the relay has left for want of this answer, it was only slow, and the relay joins again.
        let was_given_up = question.deadline.take().is_some_and(|deadline| deadline <= now.mono);
        if was_given_up && std::mem::take(&mut question.has_left) {
            let upper = *upper;
            self.join(about, upper, outbox, now);
        }
    }

    pub fn tick(&mut self, jobs: &JobTable, outbox: &mut Outbox, now: Now) {
        while self.watched.first().is_some_and(|(due, ..)| *due <= now.mono) {
            let Some((_, jid, upper)) = self.watched.pop_first() else { break };
            // A jid that comes again is a 3008 batch's, and that CLI gives up by its own clock whatever it is told.
            let is_batch = jobs.get(jid.as_str()).is_some_and(|job| job.publications > 1);
            if !is_batch && self.is_needed(&jid, upper, jobs) && self.joined.len() < MAX_WATCHED {
                self.join(jid.as_str(), upper, outbox, now);
                self.joined
                    .insert(jid, JoinedJob { upper, latest_question: None, forget_at: now.mono + PATIENCE });
            }
        }

        let mut joined = std::mem::take(&mut self.joined);
        joined.retain(|jid, JoinedJob { upper, latest_question, forget_at }| {
            if let Some(question) = latest_question
                && !question.has_left
                && (question.deadline.is_some_and(|deadline| deadline <= now.mono)
                    || !self.is_needed(jid, *upper, jobs))
            {
                question.has_left = true;
                self.leave(&question.jid, *upper, outbox, now);
            }
            now.mono < *forget_at
        });
        self.joined = joined;
    }

    /// Adds the relay to the minions that the job's CLI expects.
    pub fn join(&self, jid: &str, upper: UpperId, outbox: &mut Outbox, now: Now) {
        // With a `jid` in it, the upper job cache would list the relay as a minion.
        let mut data = MapBuilder::new();
        data.put("minions", [&self.relay_id]);
        let event = outbox.own_event(jid, data, ItemFlags::TRANSIENT, now);
        outbox.push_express(upper, event, now);
    }

    /// A CLI stops expecting an id in one case only: an event of its `find_job` has that id and a `retcode` above 0.
    /// The tag is not a return's, so that no reactor or job cache takes it for one.
    fn leave(&self, question: &Jid, upper: UpperId, outbox: &mut Outbox, now: Now) {
        let mut data = MapBuilder::new();
        data.put("id", &self.relay_id).put("retcode", 1);
        let event = outbox.own_event("", data, ItemFlags::TRANSIENT, now);
        let name = &format!("salt/job/{question}/leave/{}", self.relay_id);
        outbox.push_express(upper, ItemHeader { name, ..event.header() }.item(event.map()), now);
    }

    fn is_needed(&self, jid: &Jid, upper: UpperId, jobs: &JobTable) -> bool {
        self.helps(upper) && jobs.get(jid.as_str()).is_some_and(|job| job.expected.silent_count() > 0)
    }

    fn helps(&self, upper: UpperId) -> bool {
        match self.setting {
            KeepCliWaiting::Auto => !self.ask_by_themselves.has(upper),
            KeepCliWaiting::Always => true,
            KeepCliWaiting::Never => false,
        }
    }
}

/// Early enough for an event to reach the CLI before its timeout, and late enough to leave quick jobs alone.
fn just_before(timeout: Duration) -> Duration {
    timeout.saturating_sub((timeout / 5).clamp(Duration::from_millis(400), Duration::from_secs(5)))
}

/// The job that a `find_job`, or an answer to one, is about.
pub fn asked_about<'a>(fields: &Fields<'a>, arguments: &str) -> Option<&'a str> {
    fields.text("fun").filter(|&fun| fun == FIND_JOB)?;
    fields.get(arguments)?.items().next()?.as_str()
}

/// Whether a job's glob or list names `id`. Other kinds of target need data that only masters have.
fn targets(job: &Fields, id: &str) -> bool {
    let Some(target) = job.get("tgt") else { return false };
    match (job.text("tgt_type").unwrap_or("glob"), target.as_str()) {
        ("glob", Some(glob)) => Pattern::new(glob).is_ok_and(|glob| glob.matches(id)),
        ("list", Some(list)) => list.split(',').any(|name| name == id),
        ("list", None) => target.items().any(|name| name.as_str() == Some(id)),
        _ => false,
    }
}
