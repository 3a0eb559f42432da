//! When the relay may take its id out of those that a caller expects.
//!
//! The caller knows one id, which the relay may share with a minion on its host. To take the id out is to stop
//! waiting for that minion too, and a failure of it would then go unseen.

use std::time::Duration;

use super::context::WaitContext;
use crate::lower::host_minion::HostMinion;
use crate::relay::callers::caller::Caller;
use crate::salt::target::Match;

/// A relay below that has no minion for a job says nothing of it. It counts as alive for two default heartbeats.
const RELAY_LIVES: Duration = Duration::from_secs(130);

/// What is safe, by all that is known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LeaveRule {
    Never,
    /// Only just as a question comes. A minion that runs the job then answers after the relay, and the caller
    /// expects it again.
    AtQuestion,
    AnyTime,
}

impl LeaveRule {
    pub fn of(caller: &Caller, has_joined: bool, host_minion: HostMinion, cx: &WaitContext) -> Self {
        if caller.names_relay || awaits_return_under_its_id(cx) {
            return Self::Never;
        }
        if !caller.may_target_relay() {
            // If this relay has not joined, another with the same id has.
            return if has_joined { Self::AnyTime } else { Self::Never };
        }
        if !cx.knows_site && has_silent_relay_below(caller, cx) {
            return Self::Never;
        }
        match host_minion {
            _ if !cx.shares_id => Self::AnyTime,
            HostMinion::NotAbove => Self::AnyTime,
            // Unless the relay has joined, the caller has the id from that minion's own key and grains.
            HostMinion::Idle if has_joined && caller.matches_relay == Match::Maybe => Self::AnyTime,
            HostMinion::Idle | HostMinion::Running => Self::Never,
            // A minion has answered a ping by the timeout, or never will.
            HostMinion::Unseen if caller.is_ping => Self::AnyTime,
            HostMinion::Unseen if cx.site.engines[cx.signals.upper].rules_out_twin() => Self::AnyTime,
            HostMinion::Unseen => Self::AtQuestion,
        }
    }
}

/// Such a return takes the id out by itself, and a leave could overtake it. Only a later batch needs one.
fn awaits_return_under_its_id(cx: &WaitContext) -> bool {
    let (job, id, link) = (cx.job, cx.signals.relay_id, &cx.signals.outbox.links()[cx.signals.upper]);
    job.expected.contains(id)
        && (job.publications <= 1 || job.expected.is_silent(id) || link.returns_of(job.jid.as_str()) > 0)
}

/// The relay's id is then the caller's only sign that part of the site may not have had the job.
fn has_silent_relay_below(caller: &Caller, cx: &WaitContext) -> bool {
    let grace = if caller.matches_relay == Match::Yes { Duration::ZERO } else { RELAY_LIVES };
    let is_silent = |id| cx.site.relays_below.last_heard(id).is_none_or(|heard| heard + grace < cx.job.began);
    cx.job.relays.iter().any(is_silent)
}
