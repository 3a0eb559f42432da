//! The lower master's job cache, in memory.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use crate::config::Settings;
use crate::lower::job_cache::StoredJob;
use crate::recovery::catch_up::{
    Listing, OtherPublishers, Rebuild, ReturnCache, ReturnTemplate, Span, StoredReturn, Traces, millis,
};
use crate::relay::{Lookup, LookupAnswer};
use crate::salt::ids::{Jid, MinionId};

#[derive(Clone)]
pub struct PretendCache {
    state: Arc<Mutex<CacheState>>,
    others: OtherPublishers,
}

#[derive(Default)]
pub struct CacheState {
    pub is_failing: bool,
    jobs: BTreeMap<Jid, CachedJob>,
}

struct CachedJob {
    record: StoredJob,
    loaded_at: SystemTime,
    results: BTreeMap<MinionId, (Vec<u8>, SystemTime)>,
}

impl PretendCache {
    pub fn new(settings: &Settings) -> Self {
        Self { state: Arc::default(), others: OtherPublishers::new(settings) }
    }

    pub fn state(&self) -> MutexGuard<'_, CacheState> {
        self.state.lock().unwrap()
    }

    pub fn look_up(&self, lookup: &Lookup) -> LookupAnswer {
        let found = self.read(|state| {
            let job = state.jobs.get(lookup.jid())?;
            Some(match lookup {
                Lookup::Record(_) => LookupAnswer::Record(job.record.clone()),
                Lookup::Result(_, minion) => LookupAnswer::Result {
                    result: job.results.get(minion)?.0.clone(),
                    load: Some(job.record.load.clone()),
                },
            })
        });
        found.map_or_else(LookupAnswer::Failed, |found| found.unwrap_or(LookupAnswer::Absent))
    }

    fn read<T>(&self, read: impl FnOnce(&CacheState) -> T) -> io::Result<T> {
        let state = self.state();
        if state.is_failing { Err(ErrorKind::StaleNetworkFileHandle.into()) } else { Ok(read(&state)) }
    }
}

impl CacheState {
    /// Keeps the first load of a job, which for a job that was never published is its first return.
    pub fn store_load(&mut self, jid: &Jid, record: StoredJob, at: SystemTime) {
        self.jobs.entry(jid.clone()).or_insert(CachedJob { record, loaded_at: at, results: BTreeMap::new() });
    }

    /// Keeps a minion's first result.
    pub fn store_result(&mut self, jid: &Jid, minion: &str, result: Vec<u8>, at: SystemTime) {
        let results = &mut self.jobs.get_mut(jid).expect("a load comes first").results;
        results.entry(MinionId::new(minion).unwrap()).or_insert((result, at));
    }
}

impl ReturnCache for PretendCache {
    fn returns_since(&self, since: SystemTime) -> io::Result<Listing<io::Result<StoredReturn>>> {
        let listed: Vec<_> = self.read(|state| {
            let all =
                state.jobs.iter().flat_map(|(jid, job)| job.results.iter().map(move |result| (jid, result)));
            let recent = all.filter(|(_, (_, (_, at)))| *at >= since);
            recent
                .map(|(jid, (minion, (_, at)))| {
                    Ok(StoredReturn { jid: jid.clone(), minion: minion.clone(), at: *at })
                })
                .collect()
        })?;
        Ok(Box::new(listed.into_iter()))
    }

    fn rebuilder(&self) -> Rebuild {
        let cache = self.clone();
        Box::new(move |stored| {
            cache.read(|state| {
                let job = &state.jobs[&stored.jid];
                ReturnTemplate::new(&job.record.load).event(stored, &job.results[&stored.minion].0, &[])
            })?
        })
    }

    /// No other daemon ever runs here.
    fn traces(&self, _: Span) -> Traces {
        Traces::default()
    }

    fn jobs_of_others(&self, absence: Span) -> io::Result<Listing<Option<u64>>> {
        let listed: Vec<_> = self.read(|state| {
            let within = state.jobs.iter().filter(|(_, job)| absence.contains(millis(job.loaded_at)));
            within
                .map(|(_, job)| self.others.have_published(&job.record.load).then(|| millis(job.loaded_at)))
                .collect()
        })?;
        Ok(Box::new(listed.into_iter()))
    }
}
