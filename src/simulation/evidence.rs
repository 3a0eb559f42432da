//! What was fired below and what became of it, as the masters saw it. The relay has no say in any of it.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::salt::ids::Jid;
use crate::salt::msgpack::Value;

#[derive(Default)]
pub struct Evidence {
    pub jobs: Vec<JobFacts>,
    /// Each return and plain event, by the number `n` in its data.
    pub fired: Vec<FiredFacts>,
    /// Whether a lost bus, a full queue or the end of a process may have kept something from going up at once.
    pub has_missed: bool,
    pub has_failed_over: bool,
    pub has_dropped_events: bool,
    /// The sum of the lengths of the clock's steps.
    pub clock_steps: Duration,
    /// The last run of the relay whose probe the first master has fired, and the last that has read it again.
    pub probed_by: Option<u32>,
    pub ring_proved_to: Option<u32>,
    pub hardships: BTreeSet<&'static str>,
}

pub struct JobFacts {
    pub jid: Jid,
    /// The upper master that published it.
    pub origin: Option<usize>,
    pub is_announced: bool,
    /// How often the lower master ran it, and how often it may.
    pub runs: u32,
    pub allowed_runs: u32,
    /// When the relay last had it published, and in which of its runs.
    pub published: Option<(Duration, u32)>,
    /// Whether the history has lost it, by a fault of the disk.
    pub is_forgotten: bool,
    /// The run of the relay that read its announcement.
    pub announced_to: Option<u32>,
}

#[derive(Default)]
pub struct FiredFacts {
    /// The job's index and the minion, for a return.
    pub source: Option<(usize, &'static str)>,
    /// Whether its minion returns twice for the job. The job cache keeps only one of the two.
    pub has_twin: bool,
    pub is_poison: bool,
    pub fired_at: Duration,
    pub read_at: Option<Duration>,
    /// For each upper master.
    pub copies: Vec<CopyFacts>,
    /// Repeats for reasons that are not tied to one master.
    pub allowed_repeats: u32,
    pub has_arrived_trimmed: bool,
}

#[derive(Clone, Default)]
pub struct CopyFacts {
    pub arrivals: u32,
    pub allowed_repeats: u32,
    /// When the relay had each acknowledgement for it.
    pub acknowledged_at: Vec<Duration>,
    /// A master whose job cache is full fires a return, acknowledges it and does not store it.
    pub has_met_full_cache: bool,
    /// For a plain event: whether it was in memory only when a process ended.
    pub may_be_lost: bool,
}

/// The number of a return or plain event, but not of its prefixed copy. A rebuilt return has it only in its
/// result, and a trimmed one only outside.
pub fn number(tag: &str, data: &[u8]) -> Option<usize> {
    if tag.starts_with("syndic/") {
        return None;
    }
    let data = Value::parse(data).ok()?;
    data.get("n").or_else(|| data.get("return")?.get("n"))?.as_i64().map(|n| n as usize)
}
