//! Keeps a 3008 CLI waiting for a long job.
//!
//! That CLI asks `saltutil.find_job` only of ids whose keys its master holds, so it gives up on minions behind
//! a relay. Just before it would ask, the relay adds its own id to the expected minions. It then passes the
//! question that comes for that id on to the minions that have not answered.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::Relay;
use super::publication::Publication;
use super::route::UpperSet;
use crate::config::KeepCliWaiting;
use crate::queue::{Flags, Track};
use crate::salt::ids::Jid;
use crate::salt::msgpack::{MapBuilder, Pack, Value};
use crate::salt::time::Now;

/// How long before the CLI's timeout the relay steps in.
const LEAD: Duration = Duration::from_secs(1);

/// Past this many jobs, the ones with the latest timeouts are not watched.
const MAX_WATCHED: usize = 10_000;

pub struct KeepWaiting {
    /// When to look at a job, and the upper master whose CLI waits for it.
    watched: BTreeSet<(Instant, Jid, usize)>,
    /// The upper masters that have been seen asking for lower minions.
    ask_by_themselves: UpperSet,
}

impl Default for KeepWaiting {
    fn default() -> Self {
        Self { watched: BTreeSet::new(), ask_by_themselves: UpperSet::NONE }
    }
}

impl Relay {
    /// Sees each job that is about to be published below, and gives another packed `tgt` for it if need be.
    pub(super) fn watch_publication(
        &mut self,
        upper: usize,
        job: &Publication,
        received: Now,
    ) -> Option<Vec<u8>> {
        if job.fields.text("fun") != Some("saltutil.find_job") {
            let watched = &mut self.keep_waiting.watched;
            watched.insert((received.mono + job.timeout().saturating_sub(LEAD), job.jid.clone(), upper));
            if watched.len() > MAX_WATCHED {
                watched.pop_last();
            }
            return None;
        }
        let asked_about = self.jobs.get(job.fields.get("arg")?.items().next()?.as_str()?)?;
        let asked: Vec<_> = job.fields.get("tgt")?.items().filter_map(Value::as_str).collect();
        if asked.iter().any(|&id| id != self.settings.id && asked_about.roster.contains(id)) {
            self.keep_waiting.ask_by_themselves.add(upper);
        }
        let is_for_us = self.keeps_cli_waiting(upper) && asked.contains(&self.settings.id.as_str());
        is_for_us.then(|| asked.into_iter().chain(asked_about.roster.silent()).collect::<Vec<_>>().packed())
    }

    pub(super) fn keep_clis_waiting(&mut self, now: Now) {
        while self.keep_waiting.watched.first().is_some_and(|(due, ..)| *due <= now.mono) {
            let Some((_, jid, upper)) = self.keep_waiting.watched.pop_first() else { return };
            let is_running = self.jobs.get(jid.as_str()).is_some_and(|job| job.roster.silent_count() > 0);
            if is_running && self.keeps_cli_waiting(upper) {
                // With a `jid` in it, the upper job cache would list the relay as a minion.
                let mut data = MapBuilder::new();
                data.put("minions", [&self.settings.id]);
                let event = self.own_event(jid.as_str(), data, Flags::TRANSIENT, now);
                self.uppers.push(upper, event, Track::EXPRESS, now.mono);
            }
        }
    }

    fn keeps_cli_waiting(&self, upper: usize) -> bool {
        match self.settings.relay.keep_cli_waiting {
            KeepCliWaiting::Auto => !self.keep_waiting.ask_by_themselves.has(upper),
            KeepCliWaiting::Always => true,
            KeepCliWaiting::Never => false,
        }
    }
}
