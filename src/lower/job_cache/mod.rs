//! Reads the lower master's `local_cache` job cache. Every call blocks.
//!
//! ```text
//! <cachedir>/jobs/<2 hex digits>/<the rest of the jid's hash>/
//!     jid                                the jid, rewritten in place at every return
//!     .load.p                            the job as published; it can hold credentials
//!     .minions.p, .minions.<relay>.p     who is expected
//!     <minion>/return.p, <minion>/out.p  {return, retcode, success} and the outputter
//! ```
//!
//! Minions choose the ids in these paths, so below `jobs` no link is followed and every read is bounded.

mod progress;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use progress::JobProgress;

use super::folder::Folder;
use crate::config::{HashType, LowerSettings};
use crate::salt::ids::{Jid, MinionId};
use crate::salt::msgpack::{Fields, Value};

/// The largest file that is read. No upper master takes a request of this size.
pub const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_NAME_BYTES: u64 = 512;

/// Where the job cache lies and how its folders are named. It holds nothing open, and is cheap to copy.
#[derive(Debug, Clone)]
pub struct JobCache {
    cachedir: PathBuf,
    hash_type: HashType,
    no_returns: Option<CacheUnusable>,
}

/// Why the job cache cannot give what is asked of it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CacheUnusable {
    #[error("the lower master has `master_job_cache: {0}`, and only `local_cache` can be read")]
    OtherReturner(String),
    #[error("the lower master has `ext_job_cache: {0}`, so it keeps no returns in its local job cache")]
    External(String),
    #[error("the lower master has `job_cache: False`, so it keeps no returns")]
    Disabled,
}

/// What the lower master knows of a job.
#[derive(Clone, PartialEq, Eq)]
pub struct StoredJob {
    /// The packed map in `.load.p`, credentials included. For a job that was never published it is the first
    /// return, which a minion wrote.
    pub load: Vec<u8>,
    /// Sorted, and including those behind lower relays.
    pub minions: Vec<String>,
}

impl JobCache {
    /// Succeeds if the cache holds the records of jobs. For their returns, see [`Self::holds_returns`].
    pub fn open(lower: &LowerSettings) -> Result<Self, CacheUnusable> {
        if lower.master_job_cache != "local_cache" {
            return Err(CacheUnusable::OtherReturner(lower.master_job_cache.clone()));
        }
        let external = lower.ext_job_cache.clone().map(CacheUnusable::External);
        let no_returns = external.or((!lower.job_cache).then_some(CacheUnusable::Disabled));
        Ok(Self { cachedir: lower.cachedir.clone(), hash_type: lower.hash_type, no_returns })
    }

    /// Succeeds if the cache holds returns as well.
    pub fn open_for_returns(lower: &LowerSettings) -> Result<Self, CacheUnusable> {
        let cache = Self::open(lower)?;
        cache.holds_returns().map(|()| cache)
    }

    pub fn holds_returns(&self) -> Result<(), CacheUnusable> {
        self.no_returns.clone().map_or(Ok(()), Err)
    }

    pub fn load(&self, jid: &Jid) -> io::Result<Option<StoredJob>> {
        let Some(job) = self.job(jid)? else { return Ok(None) };
        let Some(load) = job.load()? else { return Ok(None) };
        let minions = job.expected(Value::parse(&load).is_ok_and(is_own_publication))?;
        Ok(Some(StoredJob { load, minions }))
    }

    /// The content of `return.p`, unchecked. The master writes it just after it fires the event.
    pub fn result(&self, jid: &Jid, minion: &MinionId) -> io::Result<Option<Vec<u8>>> {
        self.job(jid)?.map_or(Ok(None), |job| job.result(minion))
    }

    pub fn job(&self, jid: &Jid) -> io::Result<Option<JobFolder>> {
        let hash = self.hash(jid)?;
        let Some(jobs) = self.jobs()? else { return Ok(None) };
        let Some(group) = jobs.folder(&hash[..2])? else { return Ok(None) };
        Ok(group.folder(&hash[2..])?.map(|folder| JobFolder { jid: jid.clone(), folder }))
    }

    /// The jobs that were published or answered at `since` or later, in no order. It holds one at a time.
    pub fn jobs_since(
        &self,
        since: SystemTime,
    ) -> io::Result<impl Iterator<Item = io::Result<JobFolder>> + use<>> {
        let Some(jobs) = self.jobs()? else {
            let message = format!("{} does not exist", self.cachedir.join("jobs").display());
            return Err(io::Error::new(io::ErrorKind::NotFound, message));
        };
        let cache = self.clone();
        Ok(jobs.names()?.flat_map(move |prefix| {
            let listed = jobs.folder(&prefix).and_then(|group| match group {
                Some(group) => Ok(Some((group.names()?, group))),
                None => Ok(None),
            });
            let (listed, error) = listed.map_or_else(|error| (None, Some(Err(error))), |found| (found, None));
            let cache = cache.clone();
            let found = listed.map(|(names, group)| {
                names.filter_map(move |name| cache.job_at(&group, &prefix, &name, since).transpose())
            });
            found.into_iter().flatten().chain(error)
        }))
    }

    fn job_at(
        &self,
        group: &Folder,
        prefix: &str,
        name: &str,
        since: SystemTime,
    ) -> io::Result<Option<JobFolder>> {
        if group.modified(name)?.is_none_or(|modified| modified < since) {
            return Ok(None);
        }
        let Some(folder) = group.folder(name)? else { return Ok(None) };
        let fits = |text: &[u8]| {
            let jid = Jid::new(str::from_utf8(text).ok()?)?;
            (self.hash(&jid).ok()?.strip_prefix(prefix) == Some(name)).then_some(jid)
        };
        // The `jid` file is empty for a moment at each return.
        let jid = match folder.read("jid", MAX_NAME_BYTES)?.and_then(|text| fits(&text)) {
            Some(jid) => Some(jid),
            None => (folder.read(".load.p", MAX_FILE_BYTES)?)
                .and_then(|load| fits(Value::parse(&load).ok()?.get("jid")?.as_bytes()?)),
        };
        Ok(jid.map(|jid| JobFolder { jid, folder }))
    }

    fn jobs(&self) -> io::Result<Option<Folder>> {
        let path = self.cachedir.join("jobs");
        Folder::at(&path)
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
    }

    fn hash(&self, jid: &Jid) -> io::Result<String> {
        Ok(hex::encode(openssl::hash::hash(self.hash_type.digest(), jid.as_str().as_bytes())?))
    }
}

/// The ids of the relays and syndics that have sent a master a return, sorted. It lists them whatever its job cache.
pub fn relays_on_file(cachedir: &Path) -> Vec<String> {
    let names = Folder::at(&cachedir.join("syndics")).ok().flatten().and_then(|all| all.names().ok());
    let mut relays: Vec<_> = names.into_iter().flatten().collect();
    relays.sort();
    relays
}

/// One job's open folder.
pub struct JobFolder {
    pub jid: Jid,
    folder: Folder,
}

impl JobFolder {
    /// The packed map in `.load.p`. Older masters write it in place, so half a file counts as none.
    pub fn load(&self) -> io::Result<Option<Vec<u8>>> {
        let is_map = |load: &Vec<u8>| Fields::scan(load).is_ok();
        Ok(self.folder.read(".load.p", MAX_FILE_BYTES)?.filter(is_map))
    }

    /// When the job was last published, or its first return stored in the place of a load.
    pub fn loaded_at(&self) -> io::Result<Option<SystemTime>> {
        self.folder.modified(".load.p")
    }

    pub fn result(&self, minion: &MinionId) -> io::Result<Option<Vec<u8>>> {
        self.minion_file(minion, "return.p", MAX_FILE_BYTES)
    }

    /// The packed name of the outputter that the minion asked for.
    pub fn outputter(&self, minion: &MinionId) -> io::Result<Option<Vec<u8>>> {
        self.minion_file(minion, "out.p", MAX_NAME_BYTES)
    }

    /// When the minion's return was stored, if it was.
    pub fn answered_at(&self, minion: &MinionId) -> io::Result<Option<SystemTime>> {
        self.folder.folder(minion.as_str())?.map_or(Ok(None), |folder| folder.modified("return.p"))
    }

    /// Each name that may be a minion's. [`Self::answered_at`] tells which are.
    pub fn entries(&self) -> io::Result<impl Iterator<Item = MinionId> + use<>> {
        Ok(self.folder.names()?.filter_map(|name| MinionId::new(&name)))
    }

    fn minion_file(&self, minion: &MinionId, name: &str, limit: u64) -> io::Result<Option<Vec<u8>>> {
        self.folder.folder(minion.as_str())?.map_or(Ok(None), |folder| folder.read(name, limit))
    }

    /// For a job that it did not publish, a master fills `.minions.p` with minions that never got the job.
    fn expected(&self, with_own_list: bool) -> io::Result<Vec<String>> {
        let (mut minions, mut budget) = (Vec::new(), MAX_FILE_BYTES);
        let is_list = |name: &String| name.starts_with(".minions.") && name.ends_with(".p");
        for name in self.folder.names()?.filter(is_list).filter(|name| with_own_list || name != ".minions.p")
        {
            let packed = self.folder.read(&name, budget)?.unwrap_or_default();
            budget -= packed.len() as u64;
            let ids = Value::parse(&packed).into_iter().flat_map(Value::items).filter_map(Value::as_str);
            minions.extend(ids.filter(|id| MinionId::is_valid(id)).map(str::to_owned));
        }
        minions.sort_unstable();
        minions.dedup();
        Ok(minions)
    }
}

/// Whether the master that stored this load published the job. A load from a relay under it has no `cmd`, and
/// one from `salt-syndic` has `Minions`.
pub fn is_own_publication(load: Value) -> bool {
    load.get("cmd").and_then(Value::as_str) == Some("publish") && load.get("Minions").is_none()
}
