//! The jobs that wait for the lower master.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::admitted::{AdmittedJob, JobPurpose};
use crate::relay::action::Action;
use crate::salt::ids::Jid;
use crate::salt::publish::Published;

const RETRY_PAUSE: Duration = Duration::from_millis(500);
const PING_PAUSE: Duration = Duration::from_secs(1);

/// A lower master that takes this long over one job has stalled. Salt's own client waits no longer by default.
const STALL: Duration = Duration::from_secs(5);

/// A caller that has heard of no minion here may end at its `syndic_wait`, 5 s by default, and report success. So
/// it is told the minions of a job that has been held for this long.
const HELD: Duration = Duration::from_millis(1500);

/// How long minions may take to find a master that has restarted. A job published sooner misses them.
const MINIONS_RETURN: Duration = Duration::from_secs(12);

/// Hands jobs to the lower master one at a time, which keeps them in order, and notices when that master stops
/// answering. A job expires only while the master is away or stalled, never because it waits its turn.
#[derive(Default)]
pub struct PublishQueue {
    waiting: VecDeque<AdmittedJob>,
    /// With the time at which it left.
    publishing: Option<(AdmittedJob, Instant)>,
    bytes: usize,
    /// Whether the last attempt got no answer from the lower master.
    is_unreachable: bool,
    resume_at: Option<Instant>,
    is_pinging: bool,
    ping_at: Option<Instant>,
}

impl PublishQueue {
    pub fn count(&self) -> usize {
        self.waiting.len() + usize::from(self.publishing.is_some())
    }

    /// The memory of the jobs that wait.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether the lower master's request port has stopped answering.
    pub fn is_stalled(&self, now: Instant) -> bool {
        self.is_unreachable || self.publishing.as_ref().is_some_and(|(_, sent)| now >= *sent + STALL)
    }

    pub fn is_unreachable(&self) -> bool {
        self.is_unreachable
    }

    pub fn push(&mut self, job: AdmittedJob) {
        self.bytes += job.bytes();
        self.waiting.push_back(job);
    }

    /// Gives the minions time to come back as well, though no job more than half the time it has left.
    pub fn on_master_back(&mut self, now: Instant) {
        let halfway = self.waiting.iter().map(|job| now + (job.deadline - now) / 2).min();
        self.resume_at = halfway.map(|halfway| halfway.min(now + MINIONS_RETURN));
    }

    /// The next job to publish. None goes while the bus is lost, since its returns would not be heard. With no job
    /// left to show that an unreachable master is back, it is pinged instead.
    pub fn next_action(&mut self, is_bus_connected: bool, now: Instant) -> Option<Action> {
        if self.is_unreachable && self.count() == 0 && !self.is_pinging && self.ping_at <= Some(now) {
            self.is_pinging = true;
            return Some(Action::PingLowerMaster);
        }
        if self.publishing.is_some() || !is_bus_connected || Some(now) < self.resume_at {
            return None;
        }
        let job = self.waiting.pop_front()?;
        self.bytes -= job.bytes();
        Some(Action::Publish(self.publishing.insert((job, now)).0.publish.clone()))
    }

    /// Gives the job that the answer settles. One that never reached the master goes back to the head of the line.
    pub fn on_published(&mut self, answer: &Published, now: Instant) -> Option<AdmittedJob> {
        let (job, sent) = self.publishing.take()?;
        let Published::Unreachable(why) = answer else {
            self.is_unreachable = matches!(answer, Published::Unknown(_)) && now >= sent + STALL;
            return Some(job);
        };
        if !std::mem::replace(&mut self.is_unreachable, true) {
            tracing::warn!("Jobs are held, each for its timeout, until the lower master answers: {why}");
        }
        self.resume_at = Some(now + RETRY_PAUSE);
        self.bytes += job.bytes();
        self.waiting.push_front(job);
        None
    }

    pub fn on_ping(&mut self, is_answered: bool, now: Instant) {
        (self.is_pinging, self.ping_at) = (false, Some(now + PING_PAUSE));
        // A job that has come meanwhile will show for itself whether the master is back.
        if is_answered && self.count() == 0 {
            self.is_unreachable = false;
        }
    }

    /// The job's caller has asked about it. It may have published the job with a longer timeout than it waits.
    pub fn on_timeout_passed(&mut self, jid: &Jid, now: Instant) {
        self.waiting
            .iter_mut()
            .filter(|job| job.jid == *jid)
            .for_each(|job| job.deadline = job.deadline.min(now));
    }

    /// The jobs that wait for a master that is away or slow, each once.
    pub fn newly_held(&mut self, is_bus_connected: bool, now: Instant) -> Vec<&AdmittedJob> {
        let is_slow = self.publishing.as_ref().is_some_and(|(_, sent)| now >= *sent + HELD);
        if is_bus_connected && !self.is_unreachable && !is_slow && Some(now) >= self.resume_at {
            return Vec::new();
        }
        let all = self.publishing.iter_mut().map(|(job, _)| job).chain(&mut self.waiting);
        let held = all.filter(|job| job.purpose == JobPurpose::Work && now >= job.arrived + HELD);
        held.filter_map(|job| (!std::mem::replace(&mut job.is_named_above, true)).then_some(&*job)).collect()
    }

    /// Removes the jobs whose callers have stopped waiting, if the master is away or stalled.
    pub fn take_expired(&mut self, is_bus_connected: bool, now: Instant) -> VecDeque<AdmittedJob> {
        let is_away = !is_bus_connected || self.is_stalled(now);
        if !is_away || self.waiting.iter().all(|job| job.deadline >= now) {
            return VecDeque::new();
        }
        let expired: VecDeque<_>;
        (expired, self.waiting) = self.waiting.drain(..).partition(|job| job.deadline < now);
        self.bytes -= expired.iter().map(AdmittedJob::bytes).sum::<usize>();
        expired
    }
}
