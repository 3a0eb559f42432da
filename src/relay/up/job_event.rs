//! The events that belong to a job, once they have been parsed and checked.

use std::fmt;
use std::time::SystemTime;

use crate::contract::{Cause, Violation};
use crate::relay::callers::list_events::ListKind;
use crate::relay::ids::{ReturnId, UpperId};
use crate::salt::ids::{Jid, MinionId};
use crate::salt::msgpack::{Fields, OwnedFields};
use crate::salt::time::Now;

/// An event that cannot be routed before its job is known. It borrows the bytes that were read.
#[derive(Clone, Copy)]
pub enum JobEvent<'a> {
    Return(Return<'a>),
    List(ListEvent<'a>),
}

/// A return that an upper master can take, with the ids from its tag.
#[derive(Clone, Copy)]
pub struct Return<'a> {
    pub jid: &'a str,
    pub minion: &'a str,
    pub fields: &'a Fields<'a>,
    pub facts: &'a ReturnFacts,
}

/// What was found out about a return when it arrived. It stays with the return if that has to wait.
#[derive(Clone)]
pub struct ReturnFacts {
    pub id: ReturnId,
    /// When the lower master fired it.
    pub stamp: SystemTime,
    pub violations: Vec<Violation>,
    pub source: Source,
    pub received: Now,
    pub restoration: Restoration,
}

/// How an event reached the relay.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Bus,
    /// Rebuilt from the lower job cache. With `only_upper`, it is left out if another master has a claim to it.
    JobCache {
        only_upper: Option<UpperId>,
    },
    /// Sent by the operator, who has seen its violations.
    Operator,
}

/// What has been done about values that the lower master trimmed from a return.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Restoration {
    Untried,
    Restored,
    /// The job cache has nothing better, or could not be waited for.
    Impossible,
}

/// An event whose `minions` are those of a job.
#[derive(Clone, Copy)]
pub struct ListEvent<'a> {
    pub jid: &'a str,
    pub kind: ListKind,
    pub fields: &'a Fields<'a>,
}

/// A [`JobEvent`] that owns its bytes, so that it can wait for the lower job cache.
pub struct ParkedEvent {
    pub jid: Jid,
    pub fields: OwnedFields,
    pub rest: ParkedKind,
}

/// The part of a [`ParkedEvent`] that depends on its kind.
pub enum ParkedKind {
    Return(MinionId, ReturnFacts),
    List(ListKind),
}

impl<'a> JobEvent<'a> {
    pub fn jid(self) -> &'a str {
        let (Self::Return(Return { jid, .. }) | Self::List(ListEvent { jid, .. })) = self;
        jid
    }

    pub fn fields(self) -> &'a Fields<'a> {
        let (Self::Return(Return { fields, .. }) | Self::List(ListEvent { fields, .. })) = self;
        fields
    }

    pub fn return_id(self) -> Option<ReturnId> {
        match self {
            Self::Return(ret) => Some(ret.facts.id),
            Self::List(_) => None,
        }
    }

    pub fn to_parked(self) -> ParkedEvent {
        let rest = match self {
            Self::Return(ret) => ParkedKind::Return(ret.ids().1, ret.facts.clone()),
            Self::List(list) => ParkedKind::List(list.kind),
        };
        ParkedEvent { jid: self.owned_jid(), fields: self.fields().into(), rest }
    }

    pub fn owned_jid(self) -> Jid {
        Jid::new(self.jid()).expect("the jid of a job's event has been checked")
    }
}

impl Return<'_> {
    pub fn ids(self) -> (Jid, MinionId) {
        Jid::new(self.jid).zip(MinionId::new(self.minion)).expect("the ids of a return have been checked")
    }

    /// Whether the lower job cache may have values that were trimmed from it.
    pub fn may_be_restored(self) -> bool {
        self.facts.restoration == Restoration::Untried
            && self.facts.violations.iter().any(|violation| violation.cause == Cause::Trimmed)
    }
}

impl ParkedEvent {
    /// `fields` are its own, which cannot be lent from inside.
    pub fn as_event<'a>(&'a self, fields: &'a Fields<'a>) -> JobEvent<'a> {
        let jid = self.jid.as_str();
        match &self.rest {
            ParkedKind::Return(minion, facts) => {
                JobEvent::Return(Return { jid, minion: minion.as_str(), fields, facts })
            }
            ParkedKind::List(kind) => JobEvent::List(ListEvent { jid, kind: *kind, fields }),
        }
    }
}

/// Names the return for a log line, without its payload.
impl fmt::Display for Return<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the return of {} for job {}", self.minion, self.jid)
    }
}

impl fmt::Display for JobEvent<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Return(ret) => ret.fmt(f),
            Self::List(list) => write!(f, "a minion list of job {}", list.jid),
        }
    }
}
