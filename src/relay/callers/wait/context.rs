//! What one job's wait borrows from the rest of the relay.

use std::time::Instant;

use crate::relay::callers::polls::Polls;
use crate::relay::callers::signals::Signals;
use crate::relay::jobs::Job;
use crate::relay::site::Site;

/// The job and the ways to act on it, lent for the length of one call.
pub struct WaitContext<'a> {
    pub job: &'a Job,
    pub site: &'a Site,
    pub polls: &'a mut Polls,
    pub signals: Signals<'a>,
    /// Whether the caller may give up on minions whose keys its master lacks.
    pub needs_help: bool,
    /// Whether that is only assumed, since its master's release is not known yet.
    pub is_in_doubt: bool,
    /// Whether its master has the extension, and a placeholder for each minion below the relay.
    pub knows_site: bool,
    /// Whether a minion may have the relay's id.
    pub shares_id: bool,
    pub now: Instant,
}
