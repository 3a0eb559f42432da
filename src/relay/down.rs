//! Jobs on their way down: guarded against loops, held while the lower master is away, and run in order.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::history::{Change, run_key};
use super::jobs::{Origin, Search};
use super::publication::Publication;
use super::tally::{Reason, reasons};
use super::{Notice, Relay, record};
use crate::config::OnViolation;
use crate::queue::{ItemFlags, Track};
use crate::salt::ids::Jid;
use crate::salt::msgpack::MapBuilder;
use crate::salt::publish::{Publish, Published};
use crate::salt::time::Now;

/// The memory for jobs that wait. One job of any size is taken when none waits.
const MAX_HELD_BYTES: usize = 16 << 20;
const JOB_OVERHEAD: usize = 512;

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A lower master that takes this long over one job has stalled. Salt's own client waits no longer by default.
const STALL: Duration = Duration::from_secs(5);

/// In a ring, how long a job waits for the lower bus to show that it began here.
const RING_PAUSE: Duration = Duration::from_millis(500);

/// How long minions may take to find a master that has restarted. A job published sooner misses them.
const MINIONS_RETURN: Duration = Duration::from_secs(12);

reasons! {
    /// What became of a publication.
    JobFate {
        Published = "published",
        NoMatch = "no_match",
        /// By the lower master's ACL or blacklist.
        Refused = "refused",
        /// Its timeout passed while the lower master was away or stalled.
        Expired = "expired",
        Overflow = "overflow",
        /// The lower master's answer was lost.
        Unconfirmed = "unconfirmed",
        /// It began on the lower master and has come round.
        Looped = "looped",
        /// It was run already, for this upper master or another.
        Duplicate = "duplicate",
        Malformed = "malformed",
        /// It failed verification or was replayed.
        Unverified = "unverified",
        /// It never reached the relay.
        Missed = "missed",
    }
}

#[derive(Default)]
pub struct Downlink {
    /// Not yet checked for loops.
    arriving: VecDeque<Arriving>,
    held: VecDeque<Held>,
    /// With the time at which it left.
    publishing: Option<(Held, Instant)>,
    bytes: usize,
    /// Whether the last attempt got no answer from the lower master.
    is_unreachable: bool,
    resume_at: Option<Instant>,
}

struct Arriving {
    upper: usize,
    load: Bytes,
    at: Now,
}

struct Held {
    upper: usize,
    jid: Jid,
    fun: String,
    user: String,
    run: u64,
    deadline: Instant,
    publish: Publish,
}

impl Downlink {
    pub fn count(&self) -> usize {
        self.arriving.len() + self.held.len() + usize::from(self.publishing.is_some())
    }

    /// Whether the lower master's request port has stopped answering.
    pub fn is_stalled(&self, now: Instant) -> bool {
        self.is_unreachable || self.publishing.as_ref().is_some_and(|(_, sent)| now >= *sent + STALL)
    }

    /// The upper master whose publication of this job has yet to be checked for loops.
    pub fn arriving_from(&self, jid: &Jid) -> Option<usize> {
        let is_it = |job: &&Arriving| Publication::parse(&job.load).is_ok_and(|job| job.jid == *jid);
        self.arriving.iter().find(is_it).map(|job| job.upper)
    }

    /// Gives the minions time to come back as well, though no job more than half the time it has left.
    pub fn on_master_back(&mut self, now: Instant) {
        let halfway = self.held.iter().map(|job| now + (job.deadline - now) / 2).min();
        self.resume_at = halfway.map(|halfway| halfway.min(now + MINIONS_RETURN));
    }
}

impl Relay {
    /// Takes the load of a publication that the link has verified.
    pub fn on_publication(&mut self, upper: usize, load: Bytes, now: Now) {
        self.down.bytes += load.len() + JOB_OVERHEAD;
        self.down.arriving.push_back(Arriving { upper, load, at: now });
        self.admit_jobs(now);
    }

    /// Counts a publication that the link turned down, and has logged.
    pub fn on_unverified(&mut self, upper: usize) {
        self.uppers.links[upper].jobs.count(JobFate::Unverified);
    }

    /// Counts, logs and announces publications that never reached the relay.
    pub fn on_missed_jobs(&mut self, upper: usize, count: u64, now: Now) {
        let link = &mut self.uppers.links[upper];
        link.jobs.warn_of(
            JobFate::Missed,
            count,
            format_args!(
                "{count} jobs that {} published never reached the relay, and did not run here",
                link.name
            ),
        );
        let mut data = MapBuilder::new();
        data.put("count", count as usize);
        let event = self.own_event("missed", data, ItemFlags::empty(), now);
        self.uppers.push(upper, event, Track::EXPRESS, now.mono);
    }

    /// Takes back a change that an earlier run gave as a [`Notice::History`].
    pub fn restore_history(&mut self, change: Change) {
        self.history.apply(change);
    }

    /// Whether this relay passed the job down, in this run or an earlier one.
    pub fn has_published(&self, jid: &str) -> bool {
        self.history.origin(jid).is_some()
    }

    fn change_history(&mut self, change: Change) {
        self.history.apply(change);
        self.uppers.notices.push(Notice::History(change));
    }

    pub(super) fn admit_jobs(&mut self, now: Now) {
        while let Some(Arriving { upper, load, at }) = self.down.arriving.pop_front() {
            let job = Publication::parse(&load);
            let is_undecided = |job: &Publication| {
                self.waiting.awaits_record(job.jid.as_str())
                    || (self.ring.is_proved() && now.mono < at.mono + RING_PAUSE)
            };
            if self.down.bytes <= MAX_HELD_BYTES && job.as_ref().is_ok_and(is_undecided) {
                return self.down.arriving.push_front(Arriving { upper, load, at });
            }
            self.down.bytes -= load.len() + JOB_OVERHEAD;
            match job {
                Ok(job) => self.admit(upper, &job, at, now),
                Err(why) => {
                    let link = &mut self.uppers.links[upper];
                    link.jobs.warn(
                        JobFate::Malformed,
                        format_args!("Did not run a job from {}: {why}", link.name),
                    );
                }
            }
        }
    }

    fn admit(&mut self, upper: usize, publication: &Publication, at: Now, now: Now) {
        let Publication { jid, fields } = publication;
        let (run, known) = (run_key(jid.as_str(), publication.digest()), self.jobs.get(jid.as_str()));
        if self.bears_own_master_id(fields) || known.is_some_and(|job| job.origin == Origin::Below) {
            self.uppers.links[upper].jobs.count(JobFate::Looped);
            return self.ring.suspect();
        }
        if self.history.has_run(run) {
            tracing::info!("Job {jid} came again with the same target, and is not run again");
            return self.uppers.links[upper].jobs.count(JobFate::Duplicate);
        }

        let origin = self.history.origin(jid.as_str()).unwrap_or(upper);
        self.change_history(self.history.admission(run, jid.as_str(), origin));
        let job = self.jobs.get_or_add(jid, now.mono);
        if matches!(job.origin, Origin::Unknown | Origin::Relayed) {
            (job.origin, job.search) = (Origin::Upper(origin), Search::Found);
            job.fun = record::function_name(fields);
            job.track = self.uppers.links[upper].queue.clear_track(now.mono);
            let needs_record =
                self.settings.forward_all_events || self.settings.relay.on_violation == OnViolation::Repair;
            job.record = needs_record.then(|| record::public_part(fields));
        }
        job.publications += 1;
        self.jobs.account(jid.as_str());

        let target = self.watch_publication(upper, publication, at);
        let held = Held {
            upper,
            jid: jid.clone(),
            fun: record::function_name(fields),
            user: fields.text("user").unwrap_or_default().to_owned(),
            run,
            deadline: at.mono + publication.timeout(),
            publish: publication.for_lower_master(
                &self.uppers.links[upper].name,
                target.as_deref(),
                &self.settings,
            ),
        };
        if !self.down.held.is_empty() && self.down.bytes + held.bytes() > MAX_HELD_BYTES {
            return self.give_up(held, JobFate::Overflow, "too many jobs wait for the lower master", now);
        }
        self.down.bytes += held.bytes();
        self.down.held.push_back(held);
    }

    /// The next job for the lower master. One goes at a time, which keeps them in order, and none goes while
    /// its returns would not be heard.
    pub fn next_publish(&mut self, now: Now) -> Option<Publish> {
        if self.down.is_unreachable {
            self.expire_jobs(now);
        }
        let down = &mut self.down;
        if down.publishing.is_some()
            || !self.is_bus_connected
            || down.resume_at.is_some_and(|at| now.mono < at)
        {
            return None;
        }
        let job = down.held.pop_front()?;
        down.bytes -= job.bytes();
        Some(down.publishing.insert((job, now.mono)).0.publish.clone())
    }

    pub fn on_published(&mut self, answer: Published, now: Now) {
        self.expire_jobs(now);
        let Some((job, sent)) = self.down.publishing.take() else { return };
        let is_unanswered = match answer {
            Published::Unknown(_) => now.mono >= sent + STALL,
            _ => matches!(answer, Published::Unreachable(_)),
        };
        let was_unreachable = std::mem::replace(&mut self.down.is_unreachable, is_unanswered);
        match answer {
            Published::Accepted { .. } => self.uppers.links[job.upper].jobs.count(JobFate::Published),
            Published::NoMatch => self.uppers.links[job.upper].jobs.count(JobFate::NoMatch),
            Published::Refused { name, message } => {
                self.give_up(job, JobFate::Refused, &format!("{name}: {message}"), now)
            }
            Published::Unknown(why) => {
                self.give_up(job, JobFate::Unconfirmed, &format!("it may have run: {why}"), now)
            }
            Published::Unreachable(why) => {
                if !was_unreachable {
                    tracing::warn!(
                        "Jobs are held, each for its timeout, until the lower master answers: {why}"
                    );
                }
                self.down.resume_at = Some(now.mono + RETRY_PAUSE);
                self.down.bytes += job.bytes();
                self.down.held.push_front(job);
                self.expire_jobs(now);
            }
        }
    }

    /// Whether the lower master failed to answer, and no job is left to show that it is back.
    pub fn wants_lower_ping(&self) -> bool {
        self.down.is_unreachable && self.down.count() == 0
    }

    pub fn on_lower_ping_answered(&mut self) {
        self.down.is_unreachable &= self.down.count() > 0;
    }

    /// A job expires only while the lower master is away or stalled. One that waits its turn behind others does not.
    pub(super) fn expire_jobs(&mut self, now: Now) {
        let is_lost = !self.is_bus_connected || self.down.is_stalled(now.mono);
        if !is_lost || self.down.held.iter().all(|job| job.deadline >= now.mono) {
            return;
        }
        let (expired, held): (VecDeque<_>, _) =
            self.down.held.drain(..).partition(|job| job.deadline < now.mono);
        self.down.held = held;
        for job in expired {
            self.down.bytes -= job.bytes();
            self.give_up(
                job,
                JobFate::Expired,
                "its timeout passed while the lower master did not answer",
                now,
            );
        }
    }

    /// Says, here and on the upper bus, that a job was not published. It is never tried as another user.
    fn give_up(&mut self, job: Held, fate: JobFate, why: &str, now: Now) {
        let Held { upper, jid, fun, user, run, .. } = job;
        let link = &mut self.uppers.links[upper];
        link.jobs.warn(
            fate,
            format_args!("Job {jid} ({fun}, by {user}) from {} was not published: {why}", link.name),
        );
        if fate != JobFate::Unconfirmed {
            self.change_history(Change::Withdrawn { run });
            if let Some(job) = self.jobs.get_mut(jid.as_str()) {
                job.publications = job.publications.saturating_sub(1);
            }
        }
        let mut data = MapBuilder::new();
        data.put("jid", jid).put("fun", fun).put("user", user).put("reason", fate.name()).put("message", why);
        let event = self.own_event("refused", data, ItemFlags::empty(), now);
        self.uppers.push(upper, event, Track::EXPRESS, now.mono);
    }
}

impl Held {
    fn bytes(&self) -> usize {
        self.publish.body.len() + JOB_OVERHEAD
    }
}
