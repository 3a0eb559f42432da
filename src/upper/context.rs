//! What the tasks of one link share, and what they report to its owner.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::error::LinkError;
use super::shared_session::SharedSession;
use super::sign_in::RequestPort;
use crate::config::UpperMaster;
use crate::salt::publication::{Inbox, Refusal, Seen};
use crate::salt::request::Outcome;
use crate::status::LinkState;

/// What a link tells its owner. It logs each change of state and each refusal itself.
#[derive(Debug)]
pub enum LinkEvent {
    /// The state has changed, or the reason for it has. A sign-in for a rotated key changes neither.
    State(LinkState, String),
    /// The packed load of a job that is verified and was not seen before. `missed` counts those that should have
    /// come before it, and `seen` is for the next run's [`Link::start`](super::Link::start).
    Publication { load: Bytes, missed: u64, seen: Option<Seen> },
    /// A publication that must not run.
    Refused(Refusal),
    /// What became of the request with this ticket.
    Outcome(u64, Outcome),
    /// The only upper master rejected our key or failed `syndic_finger`. The link has stopped.
    Fatal(LinkError),
}

/// What the tasks of a link have in common.
pub(super) struct LinkContext {
    pub master: UpperMaster,
    pub port: RequestPort,
    pub session: SharedSession,
    pub inbox: RefCell<Inbox>,
    pub request_timeout: Duration,
    /// Over `ws`, requests take turns: a 3008 master's worker pools mix up the replies to simultaneous ones.
    pub turns: Semaphore,
    /// Cancelled to give up on the requests that were in flight when the link fell silent.
    pub abandon: RefCell<CancellationToken>,
    /// Set by each request that the master handled. It shows that the last sign-in was of use.
    pub has_delivered: Cell<bool>,
    /// Only the one master of a relay's start may end it by a refusal. Otherwise others have work to be done.
    pub may_give_up: Cell<bool>,
    pub on_event: Box<dyn Fn(LinkEvent)>,
}
