//! The jobs that came from above: which have run, and which upper master published each.
//!
//! It holds only hashes, so it reaches much further back than the job table, and nothing that a minion fires can
//! push a job out of it. Recovery stores each [`HistoryChange`], so it outlives the process too.

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::config::UpperMaster;
use crate::relay::ids::{PerUpper, UpperId};

/// At least this many publications are remembered, at about 70 bytes each.
pub const REMEMBERED_JOBS: usize = 50_000;

/// Keeps a job from running twice, and sends its returns to the right master when nothing else knows of it.
pub struct JobHistory {
    /// The hash of each upper master's name, which outlives a change in their order.
    uppers: PerUpper<u64>,
    /// The newer, then the older. The older goes when the newer is full.
    generations: [Generation; 2],
}

/// Up to [`REMEMBERED_JOBS`] publications, which are forgotten together.
#[derive(Default)]
struct Generation {
    runs: HashSet<u64>,
    /// The upper master of each job, by the hash of the jid.
    origins: HashMap<u64, UpperId>,
}

/// One change of the history. These are stored, so the hashes in them may never be made in another way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum HistoryChange {
    Admitted {
        run: u64,
        job: u64,
        upper: u64,
    },
    /// The publication surely did not run after all, and may come again.
    Withdrawn {
        run: u64,
    },
}

/// Stands for one publication: its jid, and the digest of its target, function and arguments.
pub fn run_key(jid: &str, digest: u64) -> u64 {
    xxh3_64_with_seed(jid.as_bytes(), digest)
}

impl JobHistory {
    pub fn new(uppers: &[UpperMaster]) -> Self {
        Self { uppers: uppers.iter().map(name_hash).collect(), generations: Default::default() }
    }

    /// `uppers` begin with those that it has.
    pub fn add_uppers(&mut self, uppers: &[UpperMaster]) {
        self.uppers.grow_to(uppers.len(), |upper| name_hash(&uppers[upper.index()]));
    }

    pub fn has_run(&self, run: u64) -> bool {
        self.generations.iter().any(|generation| generation.runs.contains(&run))
    }

    /// The upper master that first published the job.
    pub fn origin(&self, jid: &str) -> Option<UpperId> {
        let job = xxh3_64(jid.as_bytes());
        self.generations.iter().find_map(|generation| generation.origins.get(&job)).copied()
    }

    /// The change that notes a publication.
    pub fn admission(&self, run: u64, jid: &str, upper: UpperId) -> HistoryChange {
        HistoryChange::Admitted { run, job: xxh3_64(jid.as_bytes()), upper: self.uppers[upper] }
    }

    pub fn apply(&mut self, change: HistoryChange) {
        match change {
            HistoryChange::Admitted { run, job, upper } => {
                if self.generations[0].runs.len() >= REMEMBERED_JOBS {
                    self.generations[1] = std::mem::take(&mut self.generations[0]);
                }
                self.generations[0].runs.insert(run);
                if let Some(upper) = self.uppers.find(|&name| name == upper) {
                    self.generations[0].origins.insert(job, upper);
                }
            }
            HistoryChange::Withdrawn { run } => {
                self.generations.iter_mut().for_each(|generation| _ = generation.runs.remove(&run));
            }
        }
    }
}

fn name_hash(upper: &UpperMaster) -> u64 {
    xxh3_64(upper.name.as_bytes())
}
