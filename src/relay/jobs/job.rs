//! One job, as the relay knows it.

use std::time::Instant;

use super::expected::ExpectedMinions;
use crate::queue::Track;
use crate::relay::counts::reasons;
use crate::relay::ids::{UpperId, UpperSet};
use crate::salt::ids::{Jid, MinionId};
use crate::salt::trace::TraceParent;

/// All that is kept under one jid: where the job came from, who is to answer it, and what each upper master has
/// been told of it so far. The batches of a 3008 CLI share a jid, and so one `Job`.
pub struct Job {
    pub jid: Jid,
    pub origin: JobOrigin,
    pub search: RecordSearch,
    /// The function's name, for people. Several are joined with commas.
    pub fun: String,
    /// What an upper master that did not publish the job is told of it: a packed map without credentials.
    pub record: Option<Box<[u8]>>,
    /// The span of the upper master that published it, if that has `tracing` on.
    pub trace: Option<Box<TraceParent>>,
    /// When the relay first heard of it.
    pub began: Instant,
    pub track: Track,
    /// Where its returns go if no upper master published it.
    pub home: Option<UpperId>,
    /// The upper masters that have been sent a record, or a return that stands in for one.
    pub recorded: UpperSet,
    /// The upper masters that have been sent the list of expected minions.
    pub listed: UpperSet,
    pub expected: ExpectedMinions,
    /// How many publications were run under this jid.
    pub publications: u32,
    pub publish_state: PublishState,
    /// Whether the caller of the latest publication has been told of each minion that the lower master has for it.
    pub is_accounted_for: bool,
    /// The relays below that the lower master counts among the job's minions.
    pub relays: Vec<MinionId>,
    pub answered: u64,
    pub failed: u64,
    /// How many of its returns were acknowledged. One that goes to several upper masters counts for each.
    pub delivered: u64,
}

/// Who began a job. It decides which upper master gets the returns, and whether that one needs a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobOrigin {
    Upper(UpperId),
    /// Begun on the lower master.
    Below,
    /// Recorded on the lower master by a relay under it. In a ring or a diamond it may yet come from above.
    Relayed,
    /// Scheduled on a minion, or without a record that can be trusted.
    Unknown,
}

/// How far the search for a job's publication has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RecordSearch {
    Found,
    /// The lower master has none: the job was scheduled, or its record is gone.
    Unpublished,
    /// The lower job cache has yet to answer. The job's first event from `again_at` on asks again.
    Open {
        again_at: Instant,
    },
}

/// Where the latest publication of a job stands on its way down.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PublishState {
    /// None has come from above in this run of the relay.
    NotSeen,
    /// It waits for the lower master.
    Waiting,
    Ended(JobFate),
}

reasons! {
    /// What became of a publication.
    JobFate {
        Published = "published",
        NoMatch = "no_match",
        /// By the lower master's ACL or blacklist.
        Refused = "refused",
        /// By the site's own policy.
        Forbidden = "forbidden",
        /// Its timeout passed while the lower master was away or stalled.
        Expired = "expired",
        Overflow = "overflow",
        /// The lower master's answer was lost.
        Unconfirmed = "unconfirmed",
        /// It began on the lower master and has come round.
        Looped = "looped",
        /// It was run already, for this upper master or another.
        Duplicate = "duplicate",
        /// An engine's ask, which the relay answers itself.
        Inventory = "inventory",
        Malformed = "malformed",
        /// It failed verification or was replayed.
        Unverified = "unverified",
        /// It never reached the relay.
        Missed = "missed",
    }
}

impl Job {
    pub fn new(jid: Jid, now: Instant) -> Self {
        Self {
            jid,
            origin: JobOrigin::Unknown,
            search: RecordSearch::Open { again_at: now },
            fun: String::new(),
            record: None,
            trace: None,
            began: now,
            track: Track::MAIN,
            home: None,
            recorded: UpperSet::NONE,
            listed: UpperSet::NONE,
            expected: ExpectedMinions::default(),
            publications: 0,
            publish_state: PublishState::NotSeen,
            is_accounted_for: true,
            relays: Vec::new(),
            answered: 0,
            failed: 0,
            delivered: 0,
        }
    }

    /// Whether a master stores anything for the job. Schedules that ask not to be stored all share one jid.
    pub fn is_stored(&self) -> bool {
        self.jid.as_str() != "nocache"
    }

    /// The parent under which a return with this one of its own goes up. A minion of 3008.7 begins a new trace for
    /// each return, which would leave the job's trace without its way back.
    pub fn trace_of_return(&self, own: Option<TraceParent>) -> Option<TraceParent> {
        let Some(published) = self.trace.as_deref() else { return own };
        own.filter(|own| own.trace_id() == published.trace_id()).or(Some(*published))
    }

    /// The memory that it takes beyond its own size.
    pub(super) fn heap_bytes(&self) -> usize {
        let record = self.record.as_ref().map_or(0, |record| record.len());
        let trace = self.trace.as_deref().map_or(0, size_of_val);
        self.fun.len() + record + trace + self.expected.bytes() + size_of_val(&*self.relays)
    }
}
