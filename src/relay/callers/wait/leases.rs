//! Keeps a caller waiting that has stopped asking the relay.
//!
//! A caller stops for good once a minion with the relay's id has returned, or once the relay has missed a question.
//! One of 3008 never begins to ask unless the relay has joined.
//! But it still gives each id that is new to it a whole timeout. So the relay sends it a new id, a *lease*, twice in
//! each timeout. A lease is a path of dots and slashes. Salt shows no id for which it finds a path in its folder of
//! syndics, and these lead to that folder itself.

use std::time::{Duration, Instant, SystemTime};

use super::context::WaitContext;
use super::overdue::{Activity, Overdue};
use crate::relay::callers::caller::Caller;
use crate::salt::ids::Jid;
use crate::salt::time::unix_seconds;

/// The minions are polled this long before the first lease is due.
const POLL_AHEAD: Duration = Duration::from_secs(3);
/// Nobody may be waiting at all, so the polls of an old job are further apart than this.
const LEAST_POLL_PAUSE: Duration = Duration::from_secs(15);
const LEAST_LEASE_PAUSE: Duration = Duration::from_secs(1);

/// A caller that asks again does so within a few leases, so no more are kept for taking out.
const REMEMBERED: usize = 64;

/// The leases of one job.
#[derive(Default)]
pub struct Leases {
    /// When the next is due, if no question comes first.
    next: Option<Instant>,
    polled: Option<Instant>,
    was_running: bool,
    given: Vec<String>,
}

impl Leases {
    pub fn is_idle(&self) -> bool {
        self.next.is_none()
    }

    pub fn begin_at(&mut self, time: Instant) {
        self.next = Some(self.next.map_or(time, |next| next.min(time)));
    }

    pub fn stop(&mut self) {
        (self.next, self.polled, self.was_running) = (None, None, false);
    }

    pub fn take_out(&mut self, question: &Jid, cx: &mut WaitContext) {
        self.given.drain(..).for_each(|lease| cx.signals.stop_expecting(question, &lease));
    }

    pub fn step(&mut self, overdue: &mut Overdue, caller: &Caller, cx: &mut WaitContext) {
        let Some(next) = self.next.filter(|next| cx.now + POLL_AHEAD >= *next) else { return };
        if !cx.signals.outbox.links()[cx.signals.upper].is_connected() {
            return;
        }
        let pause = LEAST_POLL_PAUSE.max((cx.now - cx.job.began) / 4);
        self.polled.take_if(|polled| *polled + pause <= cx.now);
        match overdue.activity(*self.polled.get_or_insert(cx.now), caller, cx) {
            Activity::Over => return self.stop(),
            Activity::Running => self.was_running = true,
            Activity::Unknown => {}
        }
        if self.was_running && cx.now >= next {
            let lease = lease_for(cx.signals.now.wall);
            cx.signals.expect(&lease);
            self.next = Some(cx.now + LEAST_LEASE_PAUSE.max(caller.timeout / 2));
            if self.given.len() < REMEMBERED {
                self.given.push(lease);
            }
        }
    }
}

/// Whether an id has the form of a lease.
pub fn is_lease(id: &str) -> bool {
    id.starts_with("./") && id.bytes().all(|byte| b"./".contains(&byte))
}

/// Spells the second in binary, so that a lease is new to the caller whichever run of which relay sends it.
fn lease_for(time: SystemTime) -> String {
    let second = unix_seconds(time);
    let digits = (0..18).map(|bit| if second >> bit & 1 == 1 { "./" } else { "/" });
    std::iter::once("./").chain(digits).collect()
}
