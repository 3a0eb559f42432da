//! The job table: where each recent job came from, and what the upper masters know of it.
//!
//! It is a cache, bounded in bytes. A job that it forgot is looked up in the lower job cache again.

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::Instant;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::roster::Roster;
use super::route::UpperSet;
use crate::queue::Track;
use crate::salt::ids::Jid;

pub struct JobTable {
    /// Boxed, so that the map's spare room is cheap.
    jobs: IndexMap<Jid, Box<Job>, RandomState>,
    /// Where the last job that was asked for stood. The next question is mostly about it too.
    last: Cell<usize>,
    /// In the order of eviction.
    order: VecDeque<Jid>,
    newest: VecDeque<Jid>,
    bytes: usize,
    max_bytes: usize,
}

/// How many jobs `/status` shows.
const RECENT_JOBS: usize = 20;

/// What a job costs besides its own fields: its jid, and its places in the map and in the order.
const JOB_OVERHEAD: usize = 256;

pub struct Job {
    pub jid: Jid,
    pub origin: Origin,
    pub search: Search,
    /// The function's name, for people. Several are joined with commas.
    pub fun: String,
    /// What an upper master that did not publish the job is told of it: a packed map without credentials.
    pub record: Option<Box<[u8]>>,
    pub began: Instant,
    pub track: Track,
    /// Where its returns go if no upper master published it.
    pub home: Option<usize>,
    /// The upper masters that have been sent a record, or a return that stands in for one.
    pub recorded: UpperSet,
    /// The upper masters that have been sent the roster.
    pub listed: UpperSet,
    pub roster: Roster,
    /// How many publications were run under this jid.
    pub publications: u32,
    pub last_published: Instant,
    /// Whether its latest publication is a batch that a 3008 CLI runs beside an earlier one.
    pub has_overlap: bool,
    pub answered: u64,
    pub failed: u64,
    /// Whether it was used since eviction last passed it.
    is_in_use: bool,
    accounted_bytes: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// Published by the upper master with this index.
    Upper(usize),
    /// Begun on the lower master.
    Below,
    /// Recorded on the lower master by a relay under it. In a ring or a diamond it may yet come from above.
    Relayed,
    /// Scheduled on a minion, or without a record that can be trusted.
    Unknown,
}

/// How the search for the job's publication has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Search {
    Found,
    /// The lower master has none: the job was scheduled, or its record is gone.
    Unpublished,
    /// The lower job cache has yet to answer. The job's first event from `again_at` on asks again.
    Open {
        again_at: Instant,
    },
}

impl Job {
    pub fn new(jid: Jid, now: Instant) -> Self {
        Self {
            jid,
            origin: Origin::Unknown,
            search: Search::Open { again_at: now },
            fun: String::new(),
            record: None,
            began: now,
            track: Track::MAIN,
            home: None,
            recorded: UpperSet::NONE,
            listed: UpperSet::NONE,
            roster: Roster::default(),
            publications: 0,
            last_published: now,
            has_overlap: false,
            answered: 0,
            failed: 0,
            is_in_use: false,
            accounted_bytes: 0,
        }
    }

    /// Whether a master stores anything for the job. Schedules that ask not to be stored all share one jid.
    pub fn is_stored(&self) -> bool {
        self.jid.as_str() != "nocache"
    }

    fn bytes(&self) -> usize {
        let record = self.record.as_ref().map_or(0, |record| record.len());
        JOB_OVERHEAD + size_of::<Self>() + self.fun.len() + record + self.roster.bytes()
    }
}

impl JobTable {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            jobs: IndexMap::default(),
            last: Cell::new(0),
            order: VecDeque::new(),
            newest: VecDeque::new(),
            bytes: 0,
            max_bytes,
        }
    }

    pub fn get(&self, jid: &str) -> Option<&Job> {
        Some(&self.jobs[self.position(jid)?])
    }

    /// After a change in the job's size, call [`Self::account`].
    pub fn get_mut(&mut self, jid: &str) -> Option<&mut Job> {
        let position = self.position(jid)?;
        let job = &mut self.jobs[position];
        job.is_in_use = true;
        Some(job)
    }

    fn position(&self, jid: &str) -> Option<usize> {
        if self.jobs.get_index(self.last.get()).is_none_or(|(last, _)| last.as_str() != jid) {
            self.last.set(self.jobs.get_index_of(jid)?);
        }
        Some(self.last.get())
    }

    /// The job, which is added if it is new. Call [`Self::account`] when it is filled in.
    pub fn get_or_add(&mut self, jid: &Jid, now: Instant) -> &mut Job {
        self.jobs.entry(jid.clone()).or_insert_with(|| {
            self.order.push_back(jid.clone());
            self.newest.truncate(RECENT_JOBS - 1);
            self.newest.push_front(jid.clone());
            Box::new(Job::new(jid.clone(), now))
        })
    }

    /// Notes the job's size, and forgets other jobs, the longest unused first, until the table fits.
    pub fn account(&mut self, jid: &str) {
        let Some(job) = self.jobs.get_mut(jid) else { return };
        self.bytes = self.bytes - job.accounted_bytes + job.bytes();
        job.accounted_bytes = job.bytes();
        while self.bytes > self.max_bytes && self.order.len() > 1 {
            let Some(oldest) = self.order.pop_front() else { return };
            let is_in_use = self.jobs.get_mut(&oldest).is_some_and(|job| std::mem::take(&mut job.is_in_use));
            if is_in_use || oldest.as_str() == jid {
                self.order.push_back(oldest);
            } else if let Some(job) = self.jobs.swap_remove(&oldest) {
                self.bytes -= job.accounted_bytes;
            }
        }
    }

    /// The size at which a roster takes no more names, so that one job cannot outgrow the table.
    pub fn roster_limit(&self) -> usize {
        self.max_bytes / 2
    }

    pub fn newest(&self) -> impl Iterator<Item = &Job> {
        self.newest.iter().filter_map(|jid| self.get(jid.as_str()))
    }

    pub fn count(&self) -> usize {
        self.jobs.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
