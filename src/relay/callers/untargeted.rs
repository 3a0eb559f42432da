//! Takes out of a caller's list the minions that only its own master took for targeted.
//!
//! A master with the extension has this site's ids, but none of their pillar and perhaps not all of their grains. For
//! `not I@role:db` it expects every one of them. The lower master knows better, and those that it leaves out would be
//! reported as silent.

use std::collections::BTreeSet;

use super::context::CallersContext;
use super::signals::Signals;
use crate::relay::ids::UpperId;
use crate::relay::jobs::{JobFate, PublishState};
use crate::salt::ids::Jid;

/// `asked` are the ids that the caller of the job `about` still misses, by its `question`.
pub fn take_out(
    question: &Jid,
    about: &Jid,
    asked: &BTreeSet<String>,
    upper: UpperId,
    relay_id: &str,
    cx: &mut CallersContext,
) {
    let (Some(job), Some(roster)) = (cx.jobs.get(about.as_str()), &cx.site.roster) else { return };
    let is_list_whole =
        matches!(job.publish_state, PublishState::Ended(JobFate::Published | JobFate::NoMatch))
            && job.expected.bytes() < cx.jobs.most_bytes_of_minions();
    // A master that a minion has left keeps its old grains and pillar. The members of a cluster share theirs.
    let may_be_outdated = cx.site.has_partner() && !cx.site.has_cluster_partner;
    // If an id of this site is also another minion's, the caller may be waiting for that one.
    if !is_list_whole || may_be_outdated || !cx.site.engines[upper].each_knows_all(roster) {
        return;
    }
    let mut signals = Signals { outbox: cx.outbox, upper, jid: about, relay_id, now: cx.now };
    for id in asked.iter().filter(|id| *id != relay_id && roster.has_minion(id) && !job.expected.contains(id))
    {
        signals.stop_expecting(question, id);
    }
}
