//! Reads the site's files for the relay's callers, off the relay's thread.

use std::sync::Arc;
use std::time::SystemTime;

use crate::config::Settings;
use crate::lower::host_minion::{self, HostMinion};
use crate::lower::job_cache::JobCache;
use crate::lower::targeted::{self, Targeted};
use crate::process::disk;
use crate::relay::{SiteAnswer, SiteQuery};

/// What cannot be read is answered as not known.
pub async fn read(query: SiteQuery, settings: Arc<Settings>, cache: Option<JobCache>) -> SiteAnswer {
    match query {
        SiteQuery::HostMinion(jid) => {
            let asked = jid.clone();
            let found = disk::KEY_FILES.run(move || Ok(host_minion::look(&settings, &asked))).await;
            SiteAnswer::HostMinion(jid, found.unwrap_or(HostMinion::Unseen))
        }
        SiteQuery::Targeted(job) => {
            let (target, uses_data) = (job.target.clone(), !job.is_limited);
            let found =
                disk::MINION_DATA.run(move || targeted::find(&settings.lower, &target, uses_data)).await;
            let targeted = found.unwrap_or_else(|error| {
                tracing::warn!("Cannot tell which minions job {} is for: {error}", job.jid);
                Targeted { minions: Vec::new(), may_be_more: true }
            });
            SiteAnswer::Targeted(job, targeted)
        }
        SiteQuery::Progress(jid) => {
            let found = match (cache, jid.clone()) {
                (None, _) => Ok(Vec::new()),
                (Some(cache), None) => {
                    disk::JOB_SCANS.run(move || cache.unfinished_jobs(SystemTime::now())).await
                }
                (Some(cache), Some(jid)) => {
                    disk::JOB_LOOKUPS.run(move || Ok(Vec::from_iter(cache.progress(&jid)?))).await
                }
            };
            let found = found.inspect_err(|error| tracing::debug!("Cannot take up running jobs: {error}"));
            SiteAnswer::Progress(jid, found.unwrap_or_default())
        }
    }
}
