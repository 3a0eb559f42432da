//! Reads how far the jobs from above have come, so that a relay can take up their callers. Every call blocks.

use std::io;
use std::time::{Duration, SystemTime};

use super::{JobCache, JobFolder};
use crate::salt::ids::{Jid, MinionId};
use crate::salt::msgpack::Value;
use crate::salt::publish::{FIND_JOB, RELAY_KEY};

/// The search for unfinished jobs reaches this far back, and looks into this many. A job beyond that is taken up
/// when its caller next asks.
const REACH: Duration = Duration::from_secs(3600);
const NEWEST: usize = 100;

/// A job that a relay published on the lower master.
pub struct JobProgress {
    pub jid: Jid,
    /// The packed map in `.load.p`.
    pub load: Vec<u8>,
    pub published: SystemTime,
    /// Each with whether it has returned.
    pub minions: Vec<(String, bool)>,
}

impl JobCache {
    pub fn progress(&self, jid: &Jid) -> io::Result<Option<JobProgress>> {
        self.job(jid)?.map_or(Ok(None), |job| progress(&job))
    }

    /// The recent jobs to which a minion has yet to return.
    pub fn unfinished_jobs(&self, now: SystemTime) -> io::Result<Vec<JobProgress>> {
        if self.holds_returns().is_err() {
            return Ok(Vec::new());
        }
        let jobs = self.jobs_since(now - REACH)?.flatten();
        let mut recent: Vec<_> = jobs.filter_map(|job| Some((job.loaded_at().ok()??, job.jid))).collect();
        recent.sort_unstable();
        let newest = recent.iter().rev().filter_map(|(_, jid)| self.progress(jid).ok()?).take(NEWEST);
        Ok(newest.filter(|job| job.minions.iter().any(|(_, has_returned)| !has_returned)).collect())
    }
}

fn progress(job: &JobFolder) -> io::Result<Option<JobProgress>> {
    let is_awaited = |load: Value| {
        let is_relayed = load.get("kwargs").is_some_and(|kwargs| kwargs.get(RELAY_KEY).is_some());
        is_relayed && load.get("fun").and_then(Value::as_str) != Some(FIND_JOB)
    };
    let load = job.load()?.filter(|load| Value::parse(load).is_ok_and(is_awaited));
    let Some((load, published)) = load.zip(job.loaded_at()?) else { return Ok(None) };
    let mut minions = Vec::new();
    for minion in job.expected(true)?.iter().filter_map(|id| MinionId::new(id)) {
        minions.push((minion.to_string(), job.answered_at(&minion)?.is_some()));
    }
    Ok(Some(JobProgress { jid: job.jid.clone(), load, published, minions }))
}
