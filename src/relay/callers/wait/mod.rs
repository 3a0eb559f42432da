//! Makes the caller of one job wait for as long as the job runs at this site, and no longer.
//!
//! After its timeout a caller asks `saltutil.find_job` of the ids that it still misses, and again every 15 s while
//! one says that it runs. A 3008 caller asks only ids whose keys its master holds. Of this site that is the relay's.
//! Take `salt web1 test.sleep 30` under 3008:
//!
//! | Time | Caller | Relay |
//! |---|---|---|
//! | 4 s | | *joins*: has the caller expect the relay's id |
//! | 5 s, 20 s | asks that id | polls web1, and says that the job runs |
//! | 30 s | | *leaves*: takes its id out, just ahead of web1's return |
//!
//! A caller of any release expects the relay's id by itself if the target matches it, as `'*'` does. The relay
//! leaves then too. Under a master with the extension, which holds a key for each minion, that is all that it does.

mod context;
mod joining;
mod leases;
mod leave_rule;
mod overdue;
mod question;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

pub use context::WaitContext;
use joining::Joining;
use leases::Leases;
pub use leases::is_lease;
use leave_rule::LeaveRule;
use overdue::{Activity, Overdue};
pub use question::Question;
use question::Said;

use super::caller::{Caller, CallerKind};
use crate::lower::host_minion::HostMinion;
use crate::queue::BACKLOG_AGE;
use crate::relay::action::{Action, SiteQuery};
use crate::relay::ids::UpperId;
use crate::salt::target::{Match, Target};

/// How long after a timeout a question may still come. One that comes later is served from the lower job cache.
const PATIENCE: Duration = Duration::from_secs(60);

/// A caller that asks nobody at its timeout gives up 10 s later at the soonest, by Salt's defaults.
const FIRST_LEASE_AFTER: Duration = Duration::from_secs(8);

const MOST_QUESTIONS: usize = 256;

/// All that is kept for the caller of one job. The batches of a 3008 CLI share a jid, and so one `Wait`.
pub struct Wait {
    pub upper: UpperId,
    caller: Caller,
    overdue: Overdue,
    joining: Joining,
    leases: Leases,
    questions: Vec<Question>,
    host_minion: HostMinion,
    /// Ids that the caller expects only because a batch has them registered as the relay's resources.
    strays: Vec<String>,
    /// The ids of the site's other relays. One that is dead cannot take its own out.
    partners: Vec<String>,
    has_been_asked: bool,
    /// Whether the relay said that the job runs only to be asked again, so that it can leave then.
    has_stalled: bool,
    /// Whether it was taken up from the lower job cache, so that what an earlier run did is not known.
    is_resumed: bool,
    /// Whether a question may have been missed.
    has_gap: bool,
    /// Whether the relay stays expected so that no batch of the job ends while another runs.
    holds_batches: bool,
    /// Whether a minion has been seen to answer through another master.
    pub has_shared_minion: bool,
    forget_at: Instant,
}

impl Wait {
    pub fn new(upper: UpperId, caller: Caller, now: Instant) -> Self {
        Self {
            upper,
            forget_at: now + caller.timeout + PATIENCE,
            caller,
            overdue: Overdue::default(),
            joining: Joining::default(),
            leases: Leases::default(),
            questions: Vec::new(),
            host_minion: HostMinion::Unseen,
            strays: Vec::new(),
            partners: Vec::new(),
            has_been_asked: false,
            has_stalled: false,
            is_resumed: false,
            has_gap: false,
            holds_batches: false,
            has_shared_minion: false,
        }
    }

    /// Whether [`Self::step`] has nothing to do.
    pub fn is_idle(&self) -> bool {
        self.joining.is_idle() && self.leases.is_idle() && self.questions.is_empty()
    }

    pub fn target_uses_data(&self) -> bool {
        self.caller.target_uses_data
    }

    pub fn is_in_a_hurry(&self) -> bool {
        self.joining.is_repeating() || self.leases.is_repeating()
    }

    /// Whether it can be forgotten. A minion that is still silent then, though idle, has another master.
    pub fn has_ended(&mut self, now: Instant) -> bool {
        let has_ended = now >= self.forget_at && self.is_idle();
        self.has_shared_minion |= has_ended && self.overdue.are_all_idle() && !self.is_resumed;
        has_ended
    }

    pub fn on_first_publication(&mut self, strays: Vec<String>, partners: Vec<String>, cx: &mut WaitContext) {
        (self.strays, self.partners) = (strays, partners);
        self.look_at_host_minion(cx);
        self.joining.on_publication(cx.job, None, self.caller.timeout, 0, cx.now);
    }

    /// `is_registered` says that the upper master knows the minions of the batches by itself.
    pub fn on_next_batch(
        &mut self,
        mut caller: Caller,
        target: Target,
        is_registered: bool,
        cx: &mut WaitContext,
    ) {
        // A minion with the relay's id may still run an earlier batch.
        if self.caller.may_target_relay() && !caller.may_target_relay() {
            caller.matches_relay = Match::Maybe;
        }
        self.forget_at = cx.now + caller.timeout + PATIENCE;
        let askers = self.questions.iter().filter(|question| question.said == Said::Running).count();
        let minions = if let Target::Ids(ids) = target { Some(ids) } else { None };
        self.joining.on_publication(cx.job, minions, caller.timeout, askers, cx.now);
        self.caller = caller;
        self.look_at_host_minion(cx);
        if !is_registered && cx.needs_help {
            self.holds_batches = true;
            self.joining.join_at_once(cx);
        }
    }

    /// Takes up a job that was published at `published`, before the relay started or forgot it.
    pub fn resume(&mut self, published: Instant, cx: &mut WaitContext) {
        self.is_resumed = true;
        self.look_at_host_minion(cx);
        if cx.now < published + self.caller.timeout {
            return self.joining.on_publication(cx.job, None, self.caller.timeout, 0, published);
        }
        self.has_been_asked = true;
        self.overdue.add_silent(cx.job, None);
        self.on_link_back(cx.now);
    }

    /// The caller may have asked meanwhile, and be about to give up.
    pub fn on_link_back(&mut self, now: Instant) {
        if !self.overdue.is_empty() {
            self.has_gap = true;
            self.leases.begin_at(now);
        }
    }

    /// Keeps the caller from ending before the relay can say who did not get the job.
    pub fn hold(&mut self, cx: &mut WaitContext) {
        self.joining.join(Duration::ZERO, cx);
    }

    /// Whether a question for the relay's id can only be the work of another relay with that id.
    pub fn is_surprised_by_question(&self) -> bool {
        !(self.caller.may_target_relay() || self.joining.has_joined || self.is_resumed)
    }

    pub fn on_question(&mut self, mut question: Question, cx: &mut WaitContext) {
        if self.questions.len() >= MOST_QUESTIONS {
            return;
        }
        let link = &cx.signals.outbox.links()[self.upper];
        question.met_backlog = link.queue.lanes.oldest().is_some_and(|oldest| oldest + BACKLOG_AGE < cx.now)
            && link.returns_of(cx.job.jid.as_str()) > 0;
        // Only of a minion that is attached above can there be news.
        question.awaits_host_minion = matches!(self.host_minion, HostMinion::Idle | HostMinion::Running)
            && self.look_at_host_minion(cx);
        self.forget_at = cx.now + question.timeout + PATIENCE;
        if !self.leases.are_shared() {
            self.leases.stop();
        }
        self.questions.push(question);
        self.answer_questions(cx);
    }

    pub fn on_host_minion(&mut self, host_minion: HostMinion, cx: &mut WaitContext) {
        self.host_minion = host_minion;
        self.questions.iter_mut().for_each(|question| question.awaits_host_minion = false);
        self.answer_questions(cx);
    }

    /// Says whether that was the last overdue minion. [`Self::answer_questions`] must then come before its return.
    pub fn on_return(&mut self, minion: &str) -> bool {
        self.overdue.on_return(minion)
    }

    pub fn on_poll_answer(&mut self, poll: &str, minion: &str, is_running: bool) {
        self.overdue.on_poll_answer(poll, minion, is_running);
    }

    pub fn step(&mut self, cx: &mut WaitContext) {
        for question in self.joining.step(&mut self.overdue, &self.caller, cx) {
            self.leases.begin_at(question.at + FIRST_LEASE_AFTER);
            self.leases.share_over(question.round);
        }
        if self.leases.are_shared() {
            self.joining.keep_listeners(self.caller.timeout, cx.now);
        }
        self.answer_questions(cx);
        let may_go_unasked =
            self.has_gap || !self.joining.has_joined || (cx.shares_id && self.caller.may_target_relay());
        // `salt.state` would show a lease as a minion that failed, unless it runs in batches.
        let takes_leases = may_go_unasked && self.caller.kind != CallerKind::StateStep;
        if !takes_leases && !self.leases.are_shared() {
            self.leases.stop();
        } else if cx.needs_help {
            self.leases.step(&mut self.overdue, &self.caller, cx);
        } else if cx.now >= self.forget_at {
            self.leases.stop();
        }
    }

    pub fn answer_questions(&mut self, cx: &mut WaitContext) {
        let mut questions = std::mem::take(&mut self.questions);
        questions.retain_mut(|question| {
            if !question.awaits_host_minion {
                self.answer(question, cx);
            }
            let is_done = question.said == Said::Left && self.overdue.is_empty() && !question.is_guarded();
            question.is_open(cx.now) && !is_done
        });
        self.questions = questions;
    }

    fn answer(&mut self, question: &mut Question, cx: &mut WaitContext) {
        if !cx.job.is_accounted_for {
            return;
        }
        let has_joined = self.joining.has_joined || (self.is_resumed && cx.needs_help);
        let rule = match self.holds_batches {
            true => LeaveRule::Never,
            false => LeaveRule::of(&self.caller, has_joined, self.host_minion, cx),
        };
        if let Some(asked) = question.asked.take() {
            self.weigh(question, &asked, rule, cx);
        }
        question.step_guard(self.has_silent(), cx);
        if !cx.needs_help {
            return;
        }
        let activity = match question.met_backlog {
            true => Activity::Running,
            false => self.overdue.activity(question.at, &self.caller, cx),
        };
        match (activity, question.said, rule) {
            (Activity::Running, Said::Nothing, _) => self.say_running(question, cx),
            // The later the relay joins again, the more jobs have ended without it.
            (Activity::Running, Said::Left, _) if cx.now >= question.last_call() => {
                self.say_running(question, cx)
            }
            (Activity::Over, Said::Nothing | Said::Running, LeaveRule::AnyTime) => self.leave(question, cx),
            (Activity::Over, Said::Nothing, LeaveRule::AtQuestion)
                if self.caller.kind != CallerKind::Command && !self.has_stalled =>
            {
                self.has_stalled = true;
                question.say_running(cx);
            }
            _ => {}
        }
    }

    /// What is done once for each question, as soon as it can be.
    fn weigh(
        &mut self,
        question: &mut Question,
        asked: &BTreeSet<String>,
        rule: LeaveRule,
        cx: &mut WaitContext,
    ) {
        let is_first = !std::mem::replace(&mut self.has_been_asked, true);
        let is_batch = cx.job.publications > 1;
        for stray in self.strays.drain(..).filter(|id| !cx.job.expected.contains(id)) {
            cx.signals.stop_expecting(&question.jid, &stray);
        }
        for partner in self.partners.iter().filter(|id| cx.knows_site && asked.contains(*id)) {
            cx.signals.stop_expecting(&question.jid, partner);
        }
        if !is_batch {
            self.overdue.add_silent(cx.job, None);
        }
        let leaves = if cx.needs_help {
            let is_over = self.overdue.is_empty() || self.has_stalled;
            // Leaving at the first question spares a job of a few seconds the wait for the second.
            rule == LeaveRule::AtQuestion && !question.met_backlog && (is_over || (is_first && !is_batch))
        } else {
            self.has_shared_minion |= self.overdue.keep_only(asked) && !self.is_resumed;
            // This caller asks the minions by itself. After a long job the `salt` command is left to wait for the
            // relay's id, as it does for a stock syndic's, which spares it the error line. The extension hides that.
            let is_of_use = self.caller.kind != CallerKind::Command
                || cx.site.engines[self.upper].has_own()
                || (is_first && self.overdue.is_empty());
            rule != LeaveRule::Never && (is_of_use || self.joining.has_joined)
        };
        if leaves && rule == LeaveRule::AnyTime {
            self.leave(question, cx);
        } else if leaves && cx.now < question.at + Question::MOMENT {
            question.begin_guard(self.has_silent(), cx);
            self.leave(question, cx);
        }
    }

    /// Says whether an answer is to come.
    fn look_at_host_minion(&mut self, cx: &mut WaitContext) -> bool {
        let matters = cx.shares_id && self.caller.may_target_relay();
        if matters {
            cx.signals.outbox.ask(Action::Survey(SiteQuery::HostMinion(cx.job.jid.clone())));
        }
        matters
    }

    fn has_silent(&self) -> bool {
        !self.overdue.is_empty() && !self.overdue.are_all_idle()
    }

    fn say_running(&mut self, question: &mut Question, cx: &mut WaitContext) {
        (self.joining.has_joined, self.has_stalled) =
            (self.joining.has_joined || question.said == Said::Left, false);
        question.say_running(cx);
        self.leases.begin_at(question.last_call() + question.timeout);
    }

    fn leave(&mut self, question: &mut Question, cx: &mut WaitContext) {
        self.leases.take_out(&question.jid, cx);
        question.leave(cx);
    }
}
