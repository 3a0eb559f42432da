//! Reads the lower job cache for the relay, off the relay's thread.

use std::path::Path;
use std::time::Duration;

use crate::lower::job_cache::{JobCache, relays_on_file};
use crate::process::disk;
use crate::relay::{Lookup, LookupAnswer};

/// Reads once, `after` a pause.
pub async fn read(cache: Option<&JobCache>, lookup: &Lookup, after: Duration) -> LookupAnswer {
    let keeps_it = |cache: &&JobCache| matches!(lookup, Lookup::Record(_)) || cache.holds_returns().is_ok();
    let Some(cache) = cache.filter(keeps_it).cloned() else { return LookupAnswer::NotKept };
    if !after.is_zero() {
        tokio::time::sleep(after).await;
    }
    let lookup = lookup.clone();
    let read = disk::JOB_LOOKUPS.run(move || match lookup {
        Lookup::Record(jid) => Ok(cache.load(&jid)?.map_or(LookupAnswer::Absent, LookupAnswer::Record)),
        Lookup::Result(jid, minion) => match cache.result(&jid, &minion)? {
            Some(result) => Ok(LookupAnswer::Result { result, load: cache.load(&jid)?.map(|job| job.load) }),
            None => Ok(LookupAnswer::Absent),
        },
    });
    read.await.unwrap_or_else(LookupAnswer::Failed)
}

/// The lower master's list of its syndics, `after` a pause. It is empty if it cannot be read.
pub async fn list_relays(cachedir: &Path, after: Duration) -> Vec<String> {
    tokio::time::sleep(after).await;
    let cachedir = cachedir.to_owned();
    disk::JOB_LOOKUPS.run(move || Ok(relays_on_file(&cachedir))).await.unwrap_or_default()
}
