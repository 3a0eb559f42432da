//! Jobs as `status` shows them.

use crate::relay::counts::Reason;
use crate::relay::jobs::{Job, JobFate, JobOrigin, JobTable, PublishState};
use crate::relay::outbox::Outbox;
use crate::salt::publish::FIND_JOB;
use crate::salt::time::Now;
use crate::status::{JobDetail, JobStatus};

const RECENT_JOBS: usize = 20;

/// How many silent minions are named for each recent job, and for a job that is asked for by its jid.
const SILENT_NAMES: usize = 10;
const SILENT_NAMES_IN_DETAIL: usize = 1000;

/// The newest jobs that an operator would look for.
pub fn recent_jobs(jobs: &JobTable, outbox: &Outbox, now: Now) -> Vec<JobStatus> {
    let is_shown = |job: &Job| job.fun != FIND_JOB && !matched_nobody(job);
    jobs.newest(RECENT_JOBS, is_shown).map(|job| job_status(job, SILENT_NAMES, outbox, now)).collect()
}

pub fn job_detail(job: &Job, outbox: &Outbox, now: Now) -> JobDetail {
    let queued = outbox
        .links()
        .iter()
        .map(|(upper, link)| (outbox.name(upper).into(), link.returns_of(job.jid.as_str()) as u64));
    JobDetail {
        job: job_status(job, SILENT_NAMES_IN_DETAIL, outbox, now),
        publication: match job.publish_state {
            PublishState::NotSeen => None,
            PublishState::Waiting => Some("waiting".into()),
            PublishState::Ended(fate) => Some(fate.name().into()),
        },
        delivered: job.delivered,
        queued: queued.collect(),
    }
}

/// An upper master sends most jobs to every site, so these are many. One that waits or was refused is not among them.
fn matched_nobody(job: &Job) -> bool {
    let has_run = matches!(
        job.publish_state,
        PublishState::NotSeen | PublishState::Ended(JobFate::Published | JobFate::NoMatch)
    );
    has_run && job.expected.is_empty() && job.answered == 0
}

fn job_status(job: &Job, names: usize, outbox: &Outbox, now: Now) -> JobStatus {
    JobStatus {
        jid: job.jid.to_string(),
        fun: job.fun.clone(),
        origin: match job.origin {
            JobOrigin::Upper(upper) => Some(outbox.name(upper).into()),
            _ => None,
        },
        age_seconds: (now.mono - job.began).as_secs_f64(),
        expected: job.expected.len() as u64,
        answered: job.answered,
        failed: job.failed,
        silent: job.expected.silent_count() as u64,
        silent_minions: job.expected.silent().take(names).map(str::to_owned).collect(),
    }
}
