//! Lists the returns in the lower job cache, holding one job at a time. It blocks.

use std::io;
use std::time::{Duration, SystemTime};

use super::times::WRITE_DELAY;
use crate::lower::job_cache::{JobCache, JobFolder};
use crate::relay::ReturnId;
use crate::salt::ids::{Jid, MinionId};

/// A return that is in the cache.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredReturn {
    pub jid: Jid,
    pub minion: MinionId,
    pub at: SystemTime,
}

impl StoredReturn {
    pub fn id(&self) -> ReturnId {
        ReturnId::new(self.jid.as_str().as_bytes(), self.minion.as_str().as_bytes(), self.at)
    }
}

/// Gives each job's returns together, and goes on after an error.
pub struct Scan(Box<dyn Iterator<Item = io::Result<StoredReturn>> + Send>);

impl Scan {
    /// The returns stored at `since` or later.
    pub fn since(cache: &JobCache, since: SystemTime) -> io::Result<Self> {
        // A job's folder changes when a minion's is made, which is before the return is written.
        let jobs = cache.jobs_since(since - Duration::from_millis(WRITE_DELAY))?;
        Ok(Self::of(jobs, since))
    }

    /// The returns of these jobs that were stored at `since` or later.
    pub fn of(jobs: impl Iterator<Item = io::Result<JobFolder>> + Send + 'static, since: SystemTime) -> Self {
        Self(Box::new(jobs.flat_map(move |job| {
            let (listed, error) = match job.and_then(|job| Ok((job.entries()?, job))) {
                Ok(listed) => (Some(listed), None),
                Err(error) => (None, Some(Err(error))),
            };
            let returns = listed.map(|(entries, job)| {
                entries.filter_map(move |minion| {
                    let at = job.answered_at(&minion).map(|at| at.filter(|at| *at >= since)).transpose()?;
                    Some(at.map(|at| StoredReturn { jid: job.jid.clone(), minion, at }))
                })
            });
            returns.into_iter().flatten().chain(error)
        })))
    }
}

impl Iterator for Scan {
    type Item = io::Result<StoredReturn>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}
