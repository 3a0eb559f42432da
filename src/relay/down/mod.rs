//! The way down, from an upper master's publication to the lower master's request port.
//!
//! ```text
//! parse ──► arrived ──► admit: not looped, not run before, allowed ──► publish queue ──► fates
//!     the relay's own polls, and asks for relays below ────────────────┘
//! ```

mod admitted;
mod fates;
mod policy;
mod publish_queue;
mod request;
mod site_terms;
mod stalls;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use admitted::{AdmittedJob, JOB_OVERHEAD, JobPurpose};
use fates::{JobFates, change_history};
use publish_queue::PublishQueue;
use stalls::Stalls;

use super::action::UnpublishedJob;
use super::callers::{Callers, CallersContext};
use super::enrolment::Enrolment;
use super::ids::UpperId;
use super::jobs::{JobFate, JobOrigin, JobTable, Publication, PublishState, RecordSearch, load, run_key};
use super::loops::RingGuard;
use super::outbox::Outbox;
use super::site::Site;
use crate::config::{OnViolation, Settings};
use crate::inventory::{ASK_FUNCTION, Ask};
use crate::lower::targeted::Targeted;
use crate::salt::ids::Jid;
use crate::salt::publish::Published;
use crate::salt::time::Now;
use crate::salt::trace::TraceParent;

/// The memory for jobs that wait. One job of any size is taken when none waits.
const MAX_WAITING_BYTES: usize = 16 << 20;

/// In a ring, how long a job waits for the lower bus to show that it began here.
const RING_PAUSE: Duration = Duration::from_millis(500);

/// Leads each job through the steps above, in the order in which the jobs came.
pub struct Downstream {
    pub queue: PublishQueue,
    pub fates: JobFates,
    pub stalls: Stalls,
    /// The jobs that cannot yet be told from one that began below and has come round.
    arrived: VecDeque<ArrivedJob>,
    arrived_bytes: usize,
    settings: Rc<Settings>,
}

/// The parts that a job passes on its way down, lent for the length of one call.
pub struct DownContext<'a> {
    pub site: &'a Site,
    pub jobs: &'a mut JobTable,
    pub rings: &'a mut RingGuard,
    pub enrolment: &'a mut Enrolment,
    pub callers: &'a mut Callers,
    pub outbox: &'a mut Outbox,
    pub now: Now,
}

impl DownContext<'_> {
    fn callers(&mut self) -> (&mut Callers, CallersContext<'_>) {
        (
            self.callers,
            CallersContext { site: self.site, jobs: self.jobs, outbox: self.outbox, now: self.now },
        )
    }
}

/// A publication, and when it came from which master.
struct ArrivedJob {
    upper: UpperId,
    publication: Publication,
    bytes: usize,
    at: Now,
    is_looked_up: bool,
}

impl Downstream {
    pub fn new(settings: Rc<Settings>) -> Self {
        Self {
            queue: PublishQueue::default(),
            fates: JobFates::new(settings.uppers.len()),
            stalls: Stalls::default(),
            arrived: VecDeque::new(),
            arrived_bytes: 0,
            settings,
        }
    }

    pub fn reload(&mut self, settings: Rc<Settings>) {
        self.fates.counts.grow_to(settings.uppers.len(), |_| Default::default());
        self.settings = settings;
    }

    /// How many jobs have come and have no fate yet.
    pub fn count(&self) -> usize {
        self.arrived.len() + self.queue.count()
    }

    /// The upper master whose publication of this job has yet to be admitted.
    pub fn arriving_from(&self, jid: &Jid) -> Option<UpperId> {
        self.arrived.iter().find(|job| job.publication.jid == *jid).map(|job| job.upper)
    }

    pub fn on_publication(&mut self, upper: UpperId, load: &[u8], cx: &mut DownContext) {
        let (name, now) = (cx.outbox.name(upper), cx.now);
        self.stalls.on_running(now.mono);
        match Publication::parse(load) {
            Ok(publication) if publication.fields().text("fun") == Some(ASK_FUNCTION) => {
                self.on_asks(upper, &publication, cx)
            }
            Ok(publication) => {
                tracing::debug!(
                    "Job {} ({}) came from {name}",
                    publication.jid,
                    load::function_name(&publication.fields())
                );
                if let Some(about) = publication.asks_about() {
                    self.queue.on_timeout_passed(&about, now.mono);
                }
                let (callers, mut cx) = cx.callers();
                callers.on_arrival(upper, &publication, &mut cx);
                let bytes = load.len() + JOB_OVERHEAD;
                self.arrived_bytes += bytes;
                self.arrived.push_back(ArrivedJob {
                    upper,
                    publication,
                    bytes,
                    at: now,
                    is_looked_up: false,
                });
            }
            Err(why) => self.fates.counts[upper]
                .warn(JobFate::Malformed, format_args!("Did not run a job from {name}: {why}")),
        }
    }

    fn on_asks(&mut self, upper: UpperId, publication: &Publication, cx: &mut DownContext) {
        let (jid, counts) = (&publication.jid, &mut self.fates.counts[upper]);
        let name = &self.settings.uppers[upper.index()].name;
        let onward = match Ask::all_in(&publication.fields()) {
            Ok(mut asks) => {
                let allowance = policy::allowance(upper, &self.settings, cx.outbox);
                asks.iter_mut().for_each(|ask| ask.is_without_grains |= !allowance.covers_grains());
                cx.enrolment.on_asks(upper, asks, cx.outbox)
            }
            Err(why) => {
                return counts
                    .warn(JobFate::Malformed, format_args!("Did not answer job {jid} from {name}: {why}"));
            }
        };
        counts.count(JobFate::Inventory);
        if !onward.is_empty() && self.queue.bytes() < MAX_WAITING_BYTES / 2 {
            let jid = cx.callers.waits.polls.new_jid(cx.now.wall);
            let publish = request::for_asks(&jid, onward, name, &self.settings);
            self.queue.push(AdmittedJob::poll(upper, jid, publish, cx.now.mono));
        }
    }

    /// Admits each job of which it is known whether it began below. `awaits_record` says whether the way up is
    /// still finding that out. Gives a job that it should look up first.
    pub fn admit_arrived(
        &mut self,
        awaits_record: impl Fn(&Jid) -> bool,
        cx: &mut DownContext,
    ) -> Option<Jid> {
        loop {
            let is_full = self.arrived_bytes + self.queue.bytes() > MAX_WAITING_BYTES;
            let (job, is_in_ring) = (self.arrived.front_mut()?, cx.rings.is_proved());
            let jid = &job.publication.jid;
            if !is_full {
                if awaits_record(jid) || (is_in_ring && cx.now.mono < job.at.mono + RING_PAUSE) {
                    return None;
                }
                // The table lacks a job that began below if it has forgotten it, or if the bus was lost just then.
                if is_in_ring
                    && cx.jobs.get(jid.as_str()).is_none()
                    && !std::mem::replace(&mut job.is_looked_up, true)
                {
                    return Some(jid.clone());
                }
            }
            let job = self.arrived.pop_front()?;
            self.arrived_bytes -= job.bytes;
            self.admit(job, cx);
        }
    }

    fn admit(&mut self, ArrivedJob { upper, publication, at, .. }: ArrivedJob, cx: &mut DownContext) {
        let (jid, fields) = (&publication.jid, publication.fields());
        let began_below = cx.jobs.get(jid.as_str()).is_some_and(|job| job.origin == JobOrigin::Below)
            || cx.callers.waits.polls.is_own(jid.as_str());
        if began_below || load::bears_master_id(&fields, self.settings.master_id.as_deref()) {
            self.fates.counts[upper]
                .trace(JobFate::Looped, format_args!("Job {jid} began below, and is not run again"));
            return cx.rings.suspect(cx.outbox);
        }
        let run = run_key(jid.as_str(), publication.digest());
        if cx.jobs.history.has_run(run) {
            tracing::info!("Job {jid} came again with the same target, and is not run again");
            return self.fates.counts[upper].count(JobFate::Duplicate);
        }

        let origin = cx.jobs.history.origin(jid.as_str()).unwrap_or(upper);
        change_history(cx.jobs.history.admission(run, jid.as_str(), origin), cx.jobs, cx.outbox);
        let mut job = cx.jobs.get_or_add(jid, cx.now.mono);
        if matches!(job.origin, JobOrigin::Unknown | JobOrigin::Relayed) {
            (job.origin, job.search) = (JobOrigin::Upper(origin), RecordSearch::Found);
            job.fun = load::function_name(&fields);
            job.trace = TraceParent::of(&fields).map(Box::new);
            job.track = cx.outbox.queue(upper).clear_track(cx.now.mono);
            let needs_record =
                self.settings.forward_all_events || self.settings.relay.on_violation == OnViolation::Repair;
            job.record = needs_record.then(|| load::public_part(&fields));
        }
        job.publications += 1;
        (job.publish_state, job.is_accounted_for) = (PublishState::Waiting, false);
        drop(job);

        let (callers, callers_cx) = cx.callers();
        callers.on_admitted(upper, &publication, &mut CallersContext { now: at, ..callers_cx });
        let allowance = policy::allowance(upper, &self.settings, cx.outbox);
        let admitted = AdmittedJob {
            upper,
            jid: jid.clone(),
            fun: load::function_name(&fields),
            user: fields.text("user").unwrap_or_default().to_owned(),
            run,
            deadline: at.mono + publication.timeout(),
            publish: request::for_lower_master(
                &publication,
                cx.outbox.name(upper),
                allowance,
                &self.settings,
            ),
            arrived: at.mono,
            purpose: if publication.asks_about().is_some() { JobPurpose::Question } else { JobPurpose::Work },
            is_named_above: false,
        };
        if let Some(why) = policy::objection(&publication, upper, &self.settings, cx.outbox) {
            return self.fates.give_up(admitted, JobFate::Forbidden, &why, cx.jobs, cx.outbox, cx.now);
        }
        if cx.site.has_partner() && self.stalls.has_outlasted(&publication, at) {
            let why =
                "its timeout passed while this relay stood still, so it is left to the site's other relays";
            return self.fates.give_up(admitted, JobFate::Expired, why, cx.jobs, cx.outbox, cx.now);
        }
        let waiting = self.queue.bytes();
        if waiting > 0 && self.arrived_bytes + waiting + admitted.bytes() > MAX_WAITING_BYTES {
            let why = "too many jobs wait for the lower master";
            return self.fates.give_up(admitted, JobFate::Overflow, why, cx.jobs, cx.outbox, cx.now);
        }
        self.queue.push(admitted);
    }

    /// Asks for the next publish or ping, if one is due.
    pub fn start_publish(&mut self, cx: &mut DownContext) {
        while let Some(poll) = cx.callers.waits.polls.take() {
            if self.queue.bytes() < MAX_WAITING_BYTES / 2 {
                let publish = request::for_poll(&poll, cx.outbox.name(poll.upper), &self.settings);
                self.queue.push(AdmittedJob::poll(poll.upper, poll.jid, publish, cx.now.mono));
            }
        }
        if self.queue.is_unreachable() {
            self.expire(cx);
        }
        if let Some(action) = self.queue.next_action(cx.site.is_bus_connected(), cx.now.mono) {
            cx.outbox.ask(action);
        }
    }

    pub fn on_published(&mut self, answer: Published, cx: &mut DownContext) {
        // A late answer ends a stall, but the jobs that ran out of time during it must not run.
        self.expire(cx);
        let Some(job) = self.queue.on_published(&answer, cx.now.mono) else { return self.expire(cx) };
        let minions = match &answer {
            Published::Accepted { minions } => Some(&minions[..]),
            Published::NoMatch => Some(&[][..]),
            _ => None,
        };
        if let (Some(minions), JobPurpose::Work) = (minions, job.purpose) {
            let (callers, mut cx) = cx.callers();
            callers.on_published(&job.jid, minions, &mut cx);
        }
        self.fates.on_answer(job, answer, cx.jobs, cx.outbox, cx.now);
    }

    /// Takes the minions that a job which was not published was meant for.
    pub fn on_targeted(&mut self, job: &UnpublishedJob, targeted: Targeted, cx: &mut DownContext) {
        let (callers, mut callers_cx) = cx.callers();
        // The minions further down are known only in part.
        let concerns_site =
            callers.on_targeted(job, targeted, &mut callers_cx) || self.settings.lower.order_masters;
        self.fates.on_targeted(job, concerns_site, cx.jobs, cx.outbox, cx.now);
    }

    /// Gives up on the jobs whose time has run out, and has the minions named of those that are held.
    pub fn expire(&mut self, cx: &mut DownContext) {
        for job in self.queue.take_expired(cx.site.is_bus_connected(), cx.now.mono) {
            let why = "its timeout passed while the lower master did not answer";
            self.fates.give_up(job, JobFate::Expired, why, cx.jobs, cx.outbox, cx.now);
        }
        for job in self.queue.newly_held(cx.site.is_bus_connected(), cx.now.mono) {
            cx.outbox.ask(job.survey(None));
        }
    }

    pub fn refill_logs(&mut self) {
        for (fates, upper) in self.fates.counts.values_mut().zip(&self.settings.uppers) {
            fates.refill(format_args!("jobs from {} were not run", upper.name));
        }
    }
}
