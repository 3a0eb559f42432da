//! Takes up the jobs that still run below, from what the lower job cache has of them.

use std::time::Duration;

use super::caller::Caller;
use super::context::CallersContext;
use super::wait::Wait;
use super::waits::Waits;
use crate::config::Settings;
use crate::lower::job_cache::JobProgress;
use crate::relay::jobs::{load, timeout_of};
use crate::salt::msgpack::Fields;
use crate::salt::target::Target;

/// Begins a wait for a job of which the relay has none, since it has restarted or forgotten the job.
pub fn take_up(progress: &JobProgress, waits: &mut Waits, settings: &Settings, cx: &mut CallersContext) {
    let (JobProgress { jid, minions, .. }, now) = (progress, cx.now);
    let (Some(upper), Ok(load)) = (cx.jobs.history.origin(jid.as_str()), Fields::scan(&progress.load)) else {
        return;
    };
    let is_in_table = cx.jobs.get(jid.as_str()).is_some();
    if is_in_table && waits.get_mut(jid.as_str()).is_some() {
        return;
    }
    let age = now.wall.duration_since(progress.published).unwrap_or_default();
    let published = now.mono.checked_sub(age).unwrap_or(now.mono);
    let mut job = cx.jobs.get_or_add(jid, published);
    if !is_in_table {
        load::apply(&load, false, &settings.uppers, &mut job);
    }
    for (minion, has_returned) in
        minions.iter().filter(|(id, _)| cx.site.relays_below.only_a_relay(id).is_none())
    {
        job.expected.add(minion);
        if *has_returned && !job.expected.answer(minion) {
            job.answered += 1;
        }
    }
    // Each tier takes a second off the timeout.
    let timeout = timeout_of(&load) + Duration::from_secs(1);
    let target = Target::of(load.as_value());
    let caller = Caller::of(load.as_value(), &target, timeout, &settings.id);
    waits.add(jid, Wait::new(upper, caller, now.mono));
    waits.with(&job, cx.site, cx.outbox, now, |wait, cx| wait.resume(published, cx));
}
