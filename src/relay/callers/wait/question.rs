//! A caller's `saltutil.find_job` that names the relay, and what the relay has said to it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::context::WaitContext;
use crate::salt::ids::Jid;

/// A caller listens for answers for the question's timeout and its `syndic_wait`, which is 5 s by default.
const LISTENS_LONGER: Duration = Duration::from_secs(6);

/// How long a minion with the relay's id gets to answer, on a busy host too. The caller may have nothing else to wait
/// for, so the time is a quarter of the job's age, within these.
const SHORTEST_GUARD: Duration = Duration::from_secs(3);
const LONGEST_GUARD: Duration = Duration::from_secs(5);

/// One question. Each batch of a 3008 CLI asks its own.
pub struct Question {
    pub jid: Jid,
    pub at: Instant,
    pub timeout: Duration,
    /// The ids that the caller still misses and asks, until the relay has first weighed the question.
    pub asked: Option<BTreeSet<String>>,
    /// Whether it waits for a look at the minion on the relay's host.
    pub awaits_host_minion: bool,
    /// Whether returns of the job were held up in the relay's queue when it came.
    pub met_backlog: bool,
    pub said: Said,
    guard: Option<LeaveGuard>,
}

/// The relay's last word to a question.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Said {
    Nothing,
    Running,
    Left,
}

/// Keeps the caller from ending between the relay's leaving and the answer of a minion with the same id. Any silent
/// minion does that. When there is none, the caller is given a stand-in to expect.
struct LeaveGuard {
    until: Instant,
    has_stand_in: bool,
}

impl Question {
    /// For this long after a question, no minion can have started a process and answered it.
    pub const MOMENT: Duration = Duration::from_millis(50);

    pub fn new(jid: Jid, asked: BTreeSet<String>, timeout: Duration, at: Instant) -> Self {
        let (asked, said) = (Some(asked), Said::Nothing);
        Self { jid, at, timeout, asked, awaits_host_minion: false, met_backlog: false, said, guard: None }
    }

    pub fn is_open(&self, now: Instant) -> bool {
        now < self.at + self.timeout + LISTENS_LONGER
    }

    pub fn is_guarded(&self) -> bool {
        self.guard.is_some()
    }

    /// The last moment at which an answer surely still counts.
    pub fn last_call(&self) -> Instant {
        self.at + self.timeout * 4 / 5
    }

    pub fn say_running(&mut self, cx: &mut WaitContext) {
        self.said = Said::Running;
        cx.signals.still_running(&self.jid);
    }

    pub fn leave(&mut self, cx: &mut WaitContext) {
        self.said = Said::Left;
        cx.signals.stop_expecting(&self.jid, cx.signals.relay_id);
    }

    /// Comes just before [`Self::leave`]. `has_silent` says whether the caller surely waits for another minion.
    pub fn begin_guard(&mut self, has_silent: bool, cx: &mut WaitContext) {
        let time = ((cx.now - cx.job.began) / 4).clamp(SHORTEST_GUARD, LONGEST_GUARD).min(self.timeout / 2);
        self.guard = Some(LeaveGuard { until: cx.now + time, has_stand_in: !has_silent });
        if !has_silent {
            cx.signals.expect_for(&self.jid, &stand_in(cx));
        }
    }

    pub fn step_guard(&mut self, has_silent: bool, cx: &mut WaitContext) {
        if self.guard.take_if(|guard| guard.until <= cx.now).is_some_and(|guard| guard.has_stand_in) {
            cx.signals.stop_expecting(&self.jid, &stand_in(cx));
        }
        if let Some(guard) = self.guard.as_mut().filter(|guard| !has_silent && !guard.has_stand_in) {
            guard.has_stand_in = true;
            cx.signals.expect(&stand_in(cx));
        }
    }
}

/// No minion can have this id, and it says whose it is.
fn stand_in(cx: &WaitContext) -> String {
    format!("./{}", cx.signals.relay_id)
}
