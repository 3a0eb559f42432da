//! Puts the relay's id among those that a caller expects, just before that caller's timeout.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::context::WaitContext;
use super::overdue::Overdue;
use crate::relay::callers::caller::{Caller, CallerKind};
use crate::relay::jobs::Job;

/// Up to this many silent minions are polled first. They may have answered through another master, and a needless
/// join costs the caller time and an error line. Among more, one nearly always runs.
const FEW: usize = 32;
/// A minion that has had a job for less may not have begun it, and would deny that it runs it.
const SURELY_BEGUN: Duration = Duration::from_secs(2);

/// A 3008 CLI listens for each of its batches in turn, for this long, and an event goes to the one that is
/// listening. So a join is repeated for a whole round of turns.
const TURN: Duration = Duration::from_millis(70);
/// A batch that is not kept waiting listens for at most this long after its timeout, by Salt's defaults.
const LINGERS: Duration = Duration::from_secs(16);
const MOST_PUBLICATIONS: usize = 1000;

/// The publications of one job whose timeouts are still to come, and whether the relay has joined for any.
#[derive(Default)]
pub struct Joining {
    pub has_joined: bool,
    checks: VecDeque<TimeoutCheck>,
    /// When each recent publication's batch stops listening.
    listeners: VecDeque<Instant>,
    /// Until then none stops, since what keeps one batch waiting keeps them all.
    kept_until: Option<Instant>,
    repeat_until: Option<Instant>,
}

/// When to see whether the minions of one publication have answered.
struct TimeoutCheck {
    /// None for all of the job's.
    minions: Option<BTreeSet<String>>,
    poll_at: Option<Instant>,
    join_at: Instant,
    timeout_at: Instant,
    round: Duration,
}

/// A publication whose minions will be overdue.
pub struct QuestionDue {
    /// When its caller should ask about them.
    pub at: Instant,
    /// How long all that listen under its jid take to have a turn each. Zero if there is one.
    pub round: Duration,
}

impl Joining {
    pub fn is_idle(&self) -> bool {
        self.checks.is_empty() && !self.is_repeating()
    }

    pub fn is_repeating(&self) -> bool {
        self.repeat_until.is_some()
    }

    /// `batch` has the minions of a publication that follows others under the same jid. `askers` counts the batches
    /// that are being kept waiting.
    pub fn on_publication(
        &mut self,
        job: &Job,
        batch: Option<BTreeSet<String>>,
        timeout: Duration,
        askers: usize,
        at: Instant,
    ) {
        // The first publication turns out to be a batch, and the minions so far are its own.
        if let Some(first) = self.checks.front_mut().filter(|check| check.minions.is_none()) {
            (first.minions, first.poll_at) = (Some(job.expected.names().map(String::from).collect()), None);
            first.round = TURN * 8;
        }
        self.listeners.retain(|until| Some(at) < self.kept_until.max(Some(*until)));
        self.listeners.drain(..self.listeners.len().saturating_sub(MOST_PUBLICATIONS));
        let others = (self.listeners.len() + askers) as u32;
        let round = if others == 0 { Duration::ZERO } else { (TURN * (others + 1)).min(timeout / 2) };
        // Early enough for an event to reach the caller, and late enough to leave quick jobs alone.
        let lead = (timeout / 5).clamp(Duration::from_millis(400), Duration::from_secs(5));
        let join_in = timeout.saturating_sub(lead.max(round + lead / 2));
        let poll_in = timeout.saturating_sub(lead * 5 / 2);
        let poll_at = (batch.is_none() && poll_in >= SURELY_BEGUN).then_some(at + poll_in);
        if self.checks.len() < MOST_PUBLICATIONS {
            self.listeners.push_back(at + timeout + LINGERS);
            let (join_at, timeout_at) = (at + join_in, at + timeout);
            let place = self.checks.partition_point(|check| check.join_at <= join_at);
            self.checks.insert(place, TimeoutCheck { minions: batch, poll_at, join_at, timeout_at, round });
        }
    }

    /// The batches are being kept waiting, and may go on listening after their own minions have returned.
    pub fn keep_listeners(&mut self, timeout: Duration, now: Instant) {
        self.kept_until = Some(now + timeout + LINGERS);
    }

    /// Joins the latest publication's batch without waiting for its timeout.
    pub fn join_at_once(&mut self, cx: &mut WaitContext) {
        self.join((TURN * (self.listeners.len() as u32 + 1)).min(SURELY_BEGUN), cx);
    }

    pub fn join(&mut self, repeat_for: Duration, cx: &mut WaitContext) {
        self.has_joined = true;
        if !self.is_repeating() {
            cx.signals.expect(cx.signals.relay_id);
        }
        if !repeat_for.is_zero() {
            self.repeat_until = self.repeat_until.max(Some(cx.now + repeat_for));
        }
    }

    /// Joins if minions are about to be overdue.
    pub fn step(&mut self, overdue: &mut Overdue, caller: &Caller, cx: &mut WaitContext) -> Vec<QuestionDue> {
        if self.is_repeating() {
            cx.signals.expect(cx.signals.relay_id);
            self.repeat_until.take_if(|until| *until <= cx.now);
        }
        // A needless join costs an error line. Leases cost none, and serve every caller but `salt.state`.
        let may_join = cx.needs_help && (!cx.is_in_doubt || caller.kind == CallerKind::StateStep);
        if let Some(check) = self.checks.front_mut()
            && check.poll_at.take_if(|at| *at <= cx.now).is_some()
            && may_join
            && cx.job.expected.silent_count() <= FEW
            && overdue.add_silent(cx.job, None)
        {
            overdue.activity(cx.now, caller, cx);
        }
        let mut due = Vec::new();
        while let Some(check) = self.checks.pop_front_if(|check| check.join_at <= cx.now) {
            if cx.needs_help && overdue.add_silent(cx.job, check.minions.as_ref()) {
                due.push(QuestionDue { at: check.timeout_at, round: check.round });
                if may_join && !overdue.are_all_idle() {
                    self.join(check.round, cx);
                }
            }
        }
        due
    }
}
