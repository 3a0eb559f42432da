//! What the relay asks of the world around it.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use super::ids::{ReturnId, UpperId};
use super::jobs::{HistoryChange, JobFate};
use crate::config::UpperMaster;
use crate::contract::Violation;
use crate::inventory::InventoryTask;
use crate::lower::host_minion::HostMinion;
use crate::lower::job_cache::{JobProgress, StoredJob};
use crate::lower::targeted::Targeted;
use crate::salt::ids::{Jid, MinionId};
use crate::salt::publish::Publish;
use crate::salt::request::Request;
use crate::salt::target::Target;

/// Something for the daemon, or a simulation, to do. Actions are to be begun in the order in which they come.
pub enum Action {
    /// Send this to an upper master, and give the outcome to `Relay::on_outcome` with the ticket.
    Send { upper: UpperId, ticket: u64, request: Request },
    /// Start a link to this upper master, which has joined the list.
    Connect(UpperId, UpperMaster),
    /// End the link to this upper master. The relay awaits no more outcomes from it.
    Disconnect(UpperId),
    /// Publish this job on the lower master, and tell `Relay::on_published`.
    Publish(Publish),
    /// Fire the event with this body on the lower bus, if that can be done at once.
    FireBelow(Vec<u8>),
    /// Find out whether the lower master's request port answers, and tell `Relay::on_ping`.
    PingLowerMaster,
    /// Wait this long, read the lower job cache once, and tell `Relay::on_lookup`.
    LookUp { lookup: Lookup, after: Duration },
    /// Wait this long, read the lower master's list of its syndics, and tell `Relay::on_relays_listed`.
    ListRelays { after: Duration },
    /// Read this from the site's files, and tell `Relay::on_surveyed`.
    Survey(SiteQuery),
    /// Run this, and tell `Relay::on_inventory`. There is one at a time.
    Inventory(InventoryTask),
    /// For recovery, which takes these out when the actions are read through it.
    UpdateRecovery(RecoveryUpdate),
}

/// The actions that have been asked for and not yet taken, oldest first.
pub type Actions = VecDeque<Action>;

/// A question for the lower job cache.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Lookup {
    /// The job's stored load and minions, which say where it came from.
    Record(Jid),
    /// A stored result, from which a trimmed return can be made whole.
    Result(Jid, MinionId),
}

/// What one read of the lower job cache gave.
pub enum LookupAnswer {
    Record(StoredJob),
    /// With the job's stored load, if there is one.
    Result {
        result: Vec<u8>,
        load: Option<Vec<u8>>,
    },
    /// It is not there, or not yet.
    Absent,
    /// The lower master keeps no such thing where the relay can read it.
    NotKept,
    Failed(io::Error),
}

/// What must be read in order to tell an upper caller the truth.
pub enum SiteQuery {
    /// Whether a minion with the relay's id runs this job.
    HostMinion(Jid),
    /// The minions that the lower master would have given this job to.
    Targeted(Box<UnpublishedJob>),
    /// How far one job has come or, with none, each recent job that is unfinished.
    Progress(Option<Jid>),
}

/// A [`SiteQuery`] with what was found.
pub enum SiteAnswer {
    HostMinion(Jid, HostMinion),
    Targeted(Box<UnpublishedJob>, Targeted),
    Progress(Option<Jid>, Vec<JobProgress>),
}

/// A job from above that the lower master has not taken, or not yet.
pub struct UnpublishedJob {
    pub upper: UpperId,
    pub jid: Jid,
    pub fun: String,
    pub user: String,
    pub target: Target,
    /// The packed load with which it was to be published.
    pub load: Vec<u8>,
    /// Whether its user's ACL is for some minions only. That user may learn no other's name or data.
    pub is_limited: bool,
    /// Its fate with the cause, or none while it may yet be published.
    pub end: Option<(JobFate, String)>,
}

/// What recovery must know in order to bring back what a gap, a full queue or a crash would lose.
pub enum RecoveryUpdate {
    /// The lower bus was lost, or could not be reached.
    BusLost,
    BusConnected,
    Return(ReturnId, ReturnStep),
    /// A relay on another member of the cluster read the bus in this time, and answers for it to this master.
    PartnerListened {
        upper: UpperId,
        from: SystemTime,
        until: SystemTime,
    },
    History(HistoryChange),
    /// An upper master with this name has joined the list. Its id is the next, or the one that it has had before.
    UpperAdded(UpperId, String),
    /// An upper master has left, and its queue is empty for good.
    UpperGone(UpperId),
    /// An item was queued. Given only with `spool_dir`. The payload shares the queue's memory.
    Queued {
        upper: UpperId,
        id: u64,
        payload: Bytes,
    },
    /// An item was delivered or dropped, or `has_moved` to another queue. Given only with `spool_dir`.
    Left {
        upper: UpperId,
        id: u64,
        has_moved: bool,
    },
    /// A return is to be kept for the operator instead of being sent.
    Quarantine {
        body: Vec<u8>,
        violations: Vec<Violation>,
    },
}

/// A step of a return on its way up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReturnStep {
    /// It came from the bus.
    Read,
    /// It waits for the job cache, or for a partner to deliver it.
    Parked,
    Unparked,
    /// It stays below on purpose.
    Withheld,
    Queued(UpperId),
    /// It was delivered, or the master will never take it.
    Left(UpperId),
    /// It is now in the queue of another master.
    Moved(UpperId),
    TooLarge(UpperId),
    /// A relay on another member of the cluster has delivered it, or will.
    LeftToPartner(UpperId),
    /// It found no room in this master's queue or, with none, no room to wait for its route.
    Missed(Option<UpperId>),
}

impl From<RecoveryUpdate> for Action {
    fn from(update: RecoveryUpdate) -> Self {
        Self::UpdateRecovery(update)
    }
}

impl Lookup {
    pub fn jid(&self) -> &Jid {
        let (Self::Record(jid) | Self::Result(jid, _)) = self;
        jid
    }
}
