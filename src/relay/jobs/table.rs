//! The job table: the recent jobs, by jid.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::time::Instant;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::history::JobHistory;
use super::job::Job;
use crate::config::Settings;
use crate::salt::ids::Jid;

/// What a job costs besides its own fields: its jid, and its places in the map and in the order.
const JOB_OVERHEAD: usize = 256;

/// A cache of jobs that keeps itself within `job_table_max_bytes`.
///
/// A job can be changed only through a [`JobMut`], and the table measures it again when that is dropped. It then
/// forgets other jobs, the longest unused first, until it fits. A job that it forgot is looked up in the lower job
/// cache when it is next heard of.
pub struct JobTable {
    /// Reaches much further back, for the jobs that came from above.
    pub history: JobHistory,
    /// Boxed, so that the map's spare room is cheap.
    slots: IndexMap<Jid, Box<JobSlot>, RandomState>,
    /// Where the last job that was asked for stood. Returns come in runs of one job, so this saves most hashing.
    last: Cell<usize>,
    /// In the order of eviction.
    order: VecDeque<Jid>,
    added: u64,
    bytes: usize,
    max_bytes: usize,
}

/// A job, with what the table needs to measure and evict it.
struct JobSlot {
    job: Job,
    /// How many jobs were added before it.
    number: u64,
    bytes: usize,
    /// Whether it was used since eviction last passed it.
    is_in_use: bool,
}

/// A job of the table that is being changed.
pub struct JobMut<'a> {
    table: &'a mut JobTable,
    index: usize,
}

impl JobTable {
    pub fn new(settings: &Settings) -> Self {
        Self {
            history: JobHistory::new(&settings.uppers),
            slots: IndexMap::default(),
            last: Cell::new(0),
            order: VecDeque::new(),
            added: 0,
            bytes: 0,
            max_bytes: settings.relay.job_table_max_bytes,
        }
    }

    pub fn get(&self, jid: &str) -> Option<&Job> {
        Some(&self.slots[self.position(jid)?].job)
    }

    pub fn get_mut(&mut self, jid: &str) -> Option<JobMut<'_>> {
        let index = self.position(jid)?;
        self.slots[index].is_in_use = true;
        Some(JobMut { table: self, index })
    }

    pub fn get_or_add(&mut self, jid: &Jid, now: Instant) -> JobMut<'_> {
        let index = self.position(jid.as_str()).unwrap_or_else(|| {
            let slot =
                JobSlot { job: Job::new(jid.clone(), now), number: self.added, bytes: 0, is_in_use: false };
            self.added += 1;
            self.order.push_back(jid.clone());
            self.slots.insert_full(jid.clone(), slot.into()).0
        });
        JobMut { table: self, index }
    }

    /// The size at which a job takes no more expected minions, so that one job cannot outgrow the table.
    pub fn most_bytes_of_minions(&self) -> usize {
        self.max_bytes / 2
    }

    /// The `count` newest of the jobs that `is_wanted` picks, the newest first.
    pub fn newest(&self, count: usize, is_wanted: impl Fn(&Job) -> bool) -> impl Iterator<Item = &Job> {
        let wanted = self.slots.values().filter(|slot| is_wanted(&slot.job));
        let mut wanted: Vec<_> = wanted.map(|slot| (slot.number, &slot.job)).collect();
        wanted.sort_unstable_by_key(|(number, _)| *number);
        wanted.into_iter().rev().take(count).map(|(_, job)| job)
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn position(&self, jid: &str) -> Option<usize> {
        if self.slots.get_index(self.last.get()).is_none_or(|(last, _)| last.as_str() != jid) {
            self.last.set(self.slots.get_index_of(jid)?);
        }
        Some(self.last.get())
    }

    /// Forgets any job but `kept` until the table fits. One that is in use goes to the back of the line, once.
    fn evict(&mut self, kept: &Jid) {
        while self.bytes > self.max_bytes && self.order.len() > 1 {
            let Some(oldest) = self.order.pop_front() else { return };
            if std::mem::take(&mut self.slots[&oldest].is_in_use) || oldest == *kept {
                self.order.push_back(oldest);
            } else if let Some(slot) = self.slots.swap_remove(&oldest) {
                self.bytes -= slot.bytes;
            }
        }
    }
}

impl Deref for JobMut<'_> {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.table.slots[self.index].job
    }
}

impl DerefMut for JobMut<'_> {
    fn deref_mut(&mut self) -> &mut Job {
        &mut self.table.slots[self.index].job
    }
}

impl Drop for JobMut<'_> {
    fn drop(&mut self) {
        let table = &mut *self.table;
        let slot = &mut table.slots[self.index];
        let bytes = JOB_OVERHEAD + size_of::<JobSlot>() + slot.job.heap_bytes();
        table.bytes = table.bytes - std::mem::replace(&mut slot.bytes, bytes) + bytes;
        if table.bytes > table.max_bytes {
            let kept = slot.job.jid.clone();
            table.evict(&kept);
        }
    }
}
