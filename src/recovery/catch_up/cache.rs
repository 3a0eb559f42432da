//! The lower job cache as catch-up sees it, so that a simulation can put a pretend one in its place.

use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use super::other_daemon::{OtherPublishers, Traces};
use super::rebuild::Rebuilder;
use super::scan::{Scan, StoredReturn};
use super::span::Span;
use crate::config::Settings;
use crate::lower::job_cache::{CacheUnusable, JobCache};

/// How many entries of a listing are read at a time.
const PAGE_ENTRIES: usize = 256;

/// Entries that are read from the disk as they are asked for.
pub type Listing<T> = Box<dyn Iterator<Item = T> + Send>;

/// Gives the body of a stored return's event, as [`Rebuilder::rebuild`] does.
pub type Rebuild = Box<dyn FnMut(&StoredReturn) -> io::Result<Option<Vec<u8>>> + Send>;

/// A bounded piece of reading, to be done on another thread.
pub type CacheRead<Reply> = Box<dyn FnOnce() -> io::Result<Reply> + Send>;

/// Every call blocks, and so does what it gives.
pub trait ReturnCache: Send + Sync {
    /// The returns stored at `since` or later, those of a job together.
    fn returns_since(&self, since: SystemTime) -> io::Result<Listing<io::Result<StoredReturn>>>;

    fn rebuilder(&self) -> Rebuild;

    /// What `salt-syndic` left outside the job cache in this time.
    fn traces(&self, absence: Span) -> Traces;

    /// For each job of this time, when it was published if another daemon did that in this relay's place.
    fn jobs_of_others(&self, absence: Span) -> io::Result<Listing<Option<u64>>>;
}

/// The `local_cache` of a real master.
pub struct LocalCache {
    cache: JobCache,
    syndic_cachedir: PathBuf,
    syndic_log: PathBuf,
    others: OtherPublishers,
}

/// The next entries of a listing, and the listing if it may have more.
pub struct Page<T> {
    pub entries: Vec<T>,
    pub rest: Option<Listing<T>>,
}

impl LocalCache {
    pub fn open(settings: &Settings) -> Result<Self, CacheUnusable> {
        Ok(Self {
            cache: JobCache::open_for_returns(&settings.lower)?,
            syndic_cachedir: settings.syndic_cachedir(),
            syndic_log: settings.process.log_file.clone(),
            others: OtherPublishers::new(settings),
        })
    }
}

impl ReturnCache for LocalCache {
    fn returns_since(&self, since: SystemTime) -> io::Result<Listing<io::Result<StoredReturn>>> {
        Ok(Box::new(Scan::since(&self.cache, since)?))
    }

    fn rebuilder(&self) -> Rebuild {
        let mut rebuilder = Rebuilder::new(self.cache.clone());
        Box::new(move |stored| rebuilder.rebuild(stored))
    }

    fn traces(&self, absence: Span) -> Traces {
        Traces::read(&self.syndic_cachedir, &self.syndic_log, absence)
    }

    fn jobs_of_others(&self, absence: Span) -> io::Result<Listing<Option<u64>>> {
        Ok(Box::new(self.others.jobs(&self.cache, absence)?))
    }
}

impl<T> Page<T> {
    /// It blocks.
    pub fn read(mut listing: Listing<T>) -> Self {
        let entries: Vec<_> = listing.by_ref().take(PAGE_ENTRIES).collect();
        Self { rest: (entries.len() == PAGE_ENTRIES).then_some(listing), entries }
    }
}
