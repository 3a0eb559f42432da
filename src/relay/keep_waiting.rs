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

use super::Relay;
use super::jobs::{Job, Origin};
use super::publication::Publication;
use super::route::UpperSet;
use crate::config::KeepCliWaiting;
use crate::queue::{ItemFlags, ItemHeader, Track};
use crate::salt::ids::Jid;
use crate::salt::msgpack::{Fields, Kind, MapBuilder, Pack, Value};
use crate::salt::time::Now;

/// Past this many jobs, the ones with the latest timeouts are not watched.
const MAX_WATCHED: usize = 10_000;

/// How long a question may be overdue before its CLI is taken to be gone.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct KeepWaiting {
    /// When to look at a job, and the upper master whose CLI waits for it.
    watched: BTreeSet<(Instant, Jid, usize)>,
    joined: BTreeMap<Jid, Joined>,
    /// The upper masters that have been seen asking for lower minions.
    ask_by_themselves: UpperSet,
}

/// A job whose expected minions the relay has joined.
struct Joined {
    upper: usize,
    /// The CLI's latest `find_job`.
    question: Option<Question>,
    forget_at: Instant,
}

struct Question {
    jid: Jid,
    /// When to take the minions for dead. It is cleared once one says that it is running.
    deadline: Option<Instant>,
    has_left: bool,
}

impl Default for KeepWaiting {
    fn default() -> Self {
        Self { watched: BTreeSet::new(), joined: BTreeMap::new(), ask_by_themselves: UpperSet::NONE }
    }
}

impl KeepWaiting {
    /// A master that was away may be back as another release.
    pub fn on_link_lost(&mut self, upper: usize) {
        self.ask_by_themselves = self.ask_by_themselves.without(UpperSet::only(upper));
    }
}

impl Relay {
    /// Sees each job that is about to be published below, and gives another packed `tgt` for it if need be.
    pub(super) fn watch_publication(&mut self, upper: usize, job: &Publication, at: Now) -> Option<Vec<u8>> {
        let due = at.mono + just_before(job.timeout());
        let Some(about) = asked_about(&job.fields, "arg") else {
            if self.note_batch(job.jid.as_str(), at) {
                self.join(job.jid.as_str(), upper, at);
            }
            // A CLI that expects the relay's id by itself may mean a minion of that name, which must not be left out.
            if self.keeps_cli_waiting(upper) && !targets(&job.fields, &self.settings.id) {
                let watched = &mut self.keep_waiting.watched;
                watched.insert((due, job.jid.clone(), upper));
                if watched.len() > MAX_WATCHED {
                    watched.pop_last();
                }
            }
            return None;
        };
        let asked: BTreeSet<_> = job.fields.get("tgt")?.items().filter_map(Value::as_str).collect();
        if !asked.contains(self.settings.id.as_str())
            || self.settings.relay.keep_cli_waiting == KeepCliWaiting::Never
        {
            return None;
        }
        if let Some(joined) = self.keep_waiting.joined.get_mut(about).filter(|joined| joined.upper == upper) {
            joined.question = Some(Question { jid: job.jid.clone(), deadline: Some(due), has_left: false });
            joined.forget_at = due + PATIENCE;
        }
        // Batches that were kept waiting would pile up in their CLI, which polls each of them in turn.
        let is_awaited = |job: &&Job| job.origin == Origin::Upper(upper) && !job.has_overlap;
        let roster = &self.jobs.get(about).filter(is_awaited)?.roster;
        let unasked: Vec<_> = roster.silent().filter(|minion| !asked.contains(minion)).collect();
        if unasked.is_empty() && roster.silent_count() > 0 {
            self.keep_waiting.ask_by_themselves.add(upper);
        }
        Some(asked.into_iter().chain(unasked).collect::<Vec<_>>().packed())
    }

    /// Sees each return, for the answers to a question that was passed on.
    pub(super) fn watch_return(&mut self, fields: &Fields, now: Now) {
        if self.keep_waiting.joined.is_empty() {
            return;
        }
        let is_running =
            fields.get("return").is_some_and(|found| found.kind() == Kind::Map && !found.is_empty());
        let Some(about) = asked_about(fields, "fun_args").filter(|_| is_running) else { return };
        let Some(Joined { upper, question: Some(question), .. }) = self.keep_waiting.joined.get_mut(about)
        else {
            return;
        };
        // The answer was slow, not lacking.
        let was_given_up = question.deadline.take().is_some_and(|deadline| deadline <= now.mono);
        if was_given_up && std::mem::take(&mut question.has_left) {
            let upper = *upper;
            self.join(about, upper, now);
        }
    }

    pub(super) fn keep_clis_waiting(&mut self, now: Now) {
        while self.keep_waiting.watched.first().is_some_and(|(due, ..)| *due <= now.mono) {
            let Some((_, jid, upper)) = self.keep_waiting.watched.pop_first() else { break };
            // A jid that comes again is a 3008 batch's, and that CLI gives up by its own clock whatever it is told.
            let is_batch = self.jobs.get(jid.as_str()).is_some_and(|job| job.publications > 1);
            if !is_batch && self.is_needed(&jid, upper) && self.keep_waiting.joined.len() < MAX_WATCHED {
                self.join(jid.as_str(), upper, now);
                self.keep_waiting
                    .joined
                    .insert(jid, Joined { upper, question: None, forget_at: now.mono + PATIENCE });
            }
        }

        let mut joined = std::mem::take(&mut self.keep_waiting.joined);
        joined.retain(|jid, Joined { upper, question, forget_at }| {
            if let Some(question) = question.as_mut().filter(|question| !question.has_left)
                && (question.deadline.is_some_and(|deadline| deadline <= now.mono)
                    || !self.is_needed(jid, *upper))
            {
                question.has_left = true;
                self.leave(&question.jid, *upper, now);
            }
            now.mono < *forget_at
        });
        self.keep_waiting.joined = joined;
    }

    fn is_needed(&self, jid: &Jid, upper: usize) -> bool {
        self.keeps_cli_waiting(upper)
            && self.jobs.get(jid.as_str()).is_some_and(|job| job.roster.silent_count() > 0)
    }

    fn keeps_cli_waiting(&self, upper: usize) -> bool {
        match self.settings.relay.keep_cli_waiting {
            KeepCliWaiting::Auto => !self.keep_waiting.ask_by_themselves.has(upper),
            KeepCliWaiting::Always => true,
            KeepCliWaiting::Never => false,
        }
    }

    fn join(&mut self, jid: &str, upper: usize, now: Now) {
        // With a `jid` in it, the upper job cache would list the relay as a minion.
        let mut data = MapBuilder::new();
        data.put("minions", [&self.settings.id]);
        let event = self.own_event(jid, data, ItemFlags::TRANSIENT, now);
        self.uppers.push(upper, event, Track::EXPRESS, now.mono);
    }

    /// A CLI stops expecting an id in one case only: an event of its `find_job` has that id and a `retcode` above 0.
    /// The tag is not a return's, so that no reactor or job cache takes it for one.
    fn leave(&mut self, question: &Jid, upper: usize, now: Now) {
        let id = &self.settings.id;
        let mut data = MapBuilder::new();
        data.put("id", id).put("retcode", 1);
        let event = self.own_event("", data, ItemFlags::TRANSIENT, now);
        let event = ItemHeader { name: &format!("salt/job/{question}/leave/{id}"), ..event.header() }
            .item(event.map());
        self.uppers.push(upper, event, Track::EXPRESS, now.mono);
    }
}

/// Early enough for an event to reach the CLI before its timeout, and late enough to leave quick jobs alone.
fn just_before(timeout: Duration) -> Duration {
    timeout.saturating_sub((timeout / 5).clamp(Duration::from_millis(400), Duration::from_secs(5)))
}

/// The job that a `find_job`, or an answer to one, is about.
fn asked_about<'a>(fields: &Fields<'a>, arguments: &str) -> Option<&'a str> {
    fields.text("fun").filter(|&fun| fun == "saltutil.find_job")?;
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
