//! Keeps a caller waiting that has stopped asking the relay.
//!
//! A caller stops for good once a minion with the relay's id has returned, or once the relay has missed a question.
//! One of 3008 never begins to ask unless the relay has joined.
//! But it still gives each id that is new to it a whole timeout. So the relay sends it a new id, a *lease*, twice in
//! each timeout. A lease is a path of dots and slashes. Salt shows no id for which it finds a path in its folder of
//! syndics, and these lead to that folder itself.
//!
//! The batches of a 3008 CLI take turns to listen. If the command stalls, one batch reads a whole round of joins and
//! the others never ask. No question shows which batch it is from, so such batches get leases whatever they ask. Each
//! is repeated for a round of turns, and they come twice as often, since a stall can cost a batch a lease too.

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

/// Shorter than a batch's turn.
const REPEAT_PAUSE: Duration = Duration::from_millis(40);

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
    /// How long the batches that share the job's jid take to listen once each. Zero if there is one listener.
    round: Duration,
    repeat: Option<RepeatedLease>,
}

/// A lease that is sent again until each batch has had its turn.
struct RepeatedLease {
    lease: String,
    next: Instant,
    until: Instant,
}

impl Leases {
    pub fn is_idle(&self) -> bool {
        self.next.is_none()
    }

    pub fn is_repeating(&self) -> bool {
        self.repeat.is_some()
    }

    /// Whether they go to several batches, of which a question speaks for one only.
    pub fn are_shared(&self) -> bool {
        !self.round.is_zero()
    }

    pub fn begin_at(&mut self, time: Instant) {
        self.next = Some(self.next.map_or(time, |next| next.min(time)));
    }

    pub fn share_over(&mut self, round: Duration) {
        self.round = self.round.max(round);
    }

    pub fn stop(&mut self) {
        *self = Self { given: std::mem::take(&mut self.given), ..Self::default() };
    }

    pub fn take_out(&mut self, question: &Jid, cx: &mut WaitContext) {
        self.given.drain(..).for_each(|lease| cx.signals.stop_expecting(question, &lease));
    }

    pub fn step(&mut self, overdue: &mut Overdue, caller: &Caller, cx: &mut WaitContext) {
        self.repeat.take_if(|repeat| repeat.until <= cx.now);
        if let Some(repeat) = self.repeat.as_mut().filter(|repeat| repeat.next <= cx.now) {
            cx.signals.expect(&repeat.lease);
            repeat.next = cx.now + REPEAT_PAUSE;
        }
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
            self.give(caller.timeout, cx);
        }
    }

    fn give(&mut self, timeout: Duration, cx: &mut WaitContext) {
        let lease = lease_for(cx.signals.now.wall);
        cx.signals.expect(&lease);
        let in_each_timeout = if self.are_shared() { 4 } else { 2 };
        self.next = Some(cx.now + LEAST_LEASE_PAUSE.max(timeout / in_each_timeout));
        if self.are_shared() {
            // The command ends with its last return, whatever its batches expect, so none needs taking out.
            let (next, until) = (cx.now + REPEAT_PAUSE, cx.now + self.round);
            self.repeat = Some(RepeatedLease { lease, next, until });
        } else if self.given.len() < REMEMBERED {
            self.given.push(lease);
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
