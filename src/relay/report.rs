//! The relay's state as a [`Status`].

use super::Relay;
use super::jobs::{Job, Origin};
use crate::salt::time::Now;
use crate::status::{FORMAT_VERSION, JobStatus, JobTableStatus, LowerStatus, Status};

/// How many silent minions are named for each job.
const SILENT_NAMES: usize = 10;

impl Relay {
    pub fn status(&self, now: Now) -> Status {
        Status {
            recent_jobs: self.jobs.newest().map(|job| self.job_status(job, now)).collect(),
            recent_violations: self.violations.recent(now.mono),
            ..self.summary(now)
        }
    }

    /// The status without its lists of jobs and violations.
    pub(super) fn summary(&self, now: Now) -> Status {
        Status {
            v: FORMAT_VERSION,
            id: self.settings.id.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: (now.mono - self.started).as_secs_f64(),
            lower: LowerStatus {
                connected: self.is_bus_connected,
                stalled: self.down.is_stalled(now.mono),
                gaps: self.bus_gaps,
                catching_up: self.catching_up,
                read: self.events_read,
                waiting: self.waiting.count() as u64,
                filtered: self.filtered.counts(),
                skipped: self.skipped.counts(),
                jobs_held: self.down.count() as u64,
                relays: self.below.ids(),
            },
            uppers: self.uppers.links.iter().map(|link| link.status(now.mono)).collect(),
            violations: self.violations.by_field.clone(),
            warnings: self.violations.warnings,
            repaired: self.repaired,
            restored: self.restored,
            job_table: JobTableStatus { jobs: self.jobs.count() as u64, bytes: self.jobs.bytes() as u64 },
            spool: self.spool.clone(),
            ..Status::default()
        }
    }

    fn job_status(&self, job: &Job, now: Now) -> JobStatus {
        JobStatus {
            jid: job.jid.to_string(),
            fun: job.fun.clone(),
            origin: match job.origin {
                Origin::Upper(upper) => Some(self.uppers.links[upper].name.clone()),
                _ => None,
            },
            age_seconds: (now.mono - job.began).as_secs_f64(),
            expected: job.roster.len() as u64,
            answered: job.answered,
            failed: job.failed,
            silent: job.roster.silent_count() as u64,
            silent_minions: job.roster.silent().take(SILENT_NAMES).map(str::to_owned).collect(),
        }
    }
}
