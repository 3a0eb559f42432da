//! The second step: finds out what an event needs from the lower job cache, and holds the event until then.

use std::rc::Rc;
use std::time::Duration;

use super::context::UpContext;
use super::job_event::{JobEvent, ListEvent, ParkedEvent, ParkedKind, Restoration, Return};
use super::left_out::{LeftOut, Skipped};
use super::lookup_retry::{CacheHealth, LookupTries};
use super::waiting_room::WaitingRoom;
use crate::config::Settings;
use crate::contract;
use crate::lower::job_cache::StoredJob;
use crate::relay::action::{Action, Lookup, LookupAnswer, RecoveryUpdate, ReturnStep};
use crate::relay::annotation::PEER_KEY;
use crate::relay::callers::list_events::ListKind;
use crate::relay::ids::UpperId;
use crate::relay::jobs::{JobOrigin, RecordSearch, load};
use crate::relay::outbox::Outbox;
use crate::salt::ids::Jid;
use crate::salt::msgpack::Fields;
use crate::salt::time::Now;

/// How long a job's events go on without its record after the job cache could not be read.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(2);

/// Room for the ids and the `_relay` of a return that is made whole.
const ADDED_BYTES: usize = 1536;

/// An event may need two things from the lower job cache: the record of a job that is not in the table, and the
/// whole result of a return that was trimmed. The resolver asks for each once, however many events need it.
pub struct Resolver {
    pub room: WaitingRoom,
    health: CacheHealth,
    settings: Rc<Settings>,
}

/// Whether an event may take its next step.
#[derive(PartialEq, Eq)]
pub enum Resolution {
    /// Yes, and its job is in the table.
    Ready,
    /// It comes again from [`WaitingRoom::next_released`], or was left to catch-up.
    Later,
}

impl Resolver {
    pub fn new(settings: Rc<Settings>, waiting_room_bytes: usize) -> Self {
        Self { room: WaitingRoom::new(waiting_room_bytes), health: CacheHealth::default(), settings }
    }

    pub fn reload(&mut self, settings: Rc<Settings>) {
        self.settings = settings;
    }

    pub fn awaits_record(&self, jid: &Jid) -> bool {
        self.room.is_open(|| Lookup::Record(jid.clone()))
    }

    /// Looks up a job for another part: failover, for which it `decides_route`, a retry, or the way down.
    pub fn ask_for_record(&mut self, jid: Jid, decides_route: bool, outbox: &mut Outbox, now: Now) {
        self.room.ask(
            Lookup::Record(jid),
            LookupTries::for_record(false, decides_route, now.mono),
            None,
            outbox,
        );
    }

    pub fn resolve(&mut self, event: JobEvent, left_out: &mut LeftOut, cx: &mut UpContext) -> Resolution {
        let is_known = cx.jobs.get(event.jid()).is_some_and(|job| match job.search {
            RecordSearch::Open { again_at } => cx.now.mono < again_at && !self.awaits_record(&job.jid),
            RecordSearch::Found | RecordSearch::Unpublished => true,
        });
        match event {
            _ if !is_known => self.wait_for_record(event, left_out, cx),
            JobEvent::Return(ret) => self.wait_for_result(ret, cx),
            JobEvent::List(_) => Resolution::Ready,
        }
    }

    fn wait_for_record(&mut self, event: JobEvent, left_out: &mut LeftOut, cx: &mut UpContext) -> Resolution {
        let jid = event.owned_jid();
        // A member of a cluster stores no record of another member's job.
        let is_being_stored = matches!(event, JobEvent::List(list) if list.kind != ListKind::Relayed)
            && event.fields().get(PEER_KEY).is_none();
        let decides_route =
            !is_being_stored && cx.outbox.has_choice() && cx.jobs.history.origin(jid.as_str()).is_none();
        if self.room.has_room(event, cx.outbox) {
            let tries = LookupTries::for_record(is_being_stored, decides_route, cx.now.mono);
            self.room.ask(Lookup::Record(jid), tries, Some(event), cx.outbox);
        } else if decides_route {
            if let Some(id) = event.return_id() {
                cx.outbox.ask(RecoveryUpdate::Return(id, ReturnStep::Missed(None)));
            }
            let message = format_args!(
                "Skipped an event of job {jid}: too many wait for the lower job cache. A return is caught up later"
            );
            left_out.skipped.warn(Skipped::NoRoom, message);
        } else {
            // The route is known without the record, so the job's events go on without it.
            let parked = self.room.close(&Lookup::Record(jid.clone()), cx.outbox);
            self.fill_in_job(&jid, Err(CacheUnread), &parked, None, cx);
            self.room.release(parked, Some(event), cx.outbox);
        }
        Resolution::Later
    }

    /// A return waits for its own whole result, and also behind an earlier return of its minion that does.
    fn wait_for_result(&mut self, ret: Return, cx: &mut UpContext) -> Resolution {
        let lookup = || {
            let (jid, minion) = ret.ids();
            Lookup::Result(jid, minion)
        };
        let (event, is_behind_another) = (JobEvent::Return(ret), self.room.is_open(lookup));
        if !is_behind_another && !ret.may_be_restored() {
            return Resolution::Ready;
        }
        if self.room.has_room(event, cx.outbox) {
            self.room.ask(lookup(), LookupTries::for_result(cx.now.mono), Some(event), cx.outbox);
        } else if is_behind_another {
            self.close_result(&lookup(), &LookupAnswer::Absent, Some(event), cx.outbox);
        } else {
            return Resolution::Ready;
        }
        Resolution::Later
    }

    /// Takes what one read gave, and either asks again or releases the events that waited for it. `arriving_from`
    /// is an upper master whose publication of this job has yet to be admitted.
    pub fn on_answer(
        &mut self,
        lookup: Lookup,
        answer: LookupAnswer,
        arriving_from: Option<UpperId>,
        cx: &mut UpContext,
    ) {
        match self.room.tries_of(&lookup) {
            Some(tries) => {
                if let Some(after) = self.health.on_answer(&answer, tries, cx.now.mono) {
                    return cx.outbox.ask(Action::LookUp { lookup, after });
                }
            }
            // Its events have gone on for want of room, but later ones can still use a record.
            None if matches!(answer, LookupAnswer::Record(_)) => {}
            None => return,
        }
        let Lookup::Record(jid) = &lookup else {
            return self.close_result(&lookup, &answer, None, cx.outbox);
        };
        let parked = self.room.close(&lookup, cx.outbox);
        let stored = match answer {
            LookupAnswer::Record(stored) => Ok(Some(stored)),
            LookupAnswer::Failed(_) => Err(CacheUnread),
            _ => Ok(None),
        };
        self.fill_in_job(jid, stored, &parked, arriving_from, cx);
        self.room.release(parked, None, cx.outbox);
    }

    /// Puts the job in the table with all that is known of it: from the job cache, from an announcement among the
    /// `parked` events, and from the history.
    fn fill_in_job(
        &self,
        jid: &Jid,
        stored: Result<Option<StoredJob>, CacheUnread>,
        parked: &[ParkedEvent],
        arriving_from: Option<UpperId>,
        cx: &mut UpContext,
    ) {
        let remembered = cx.jobs.history.origin(jid.as_str());
        let mut job = cx.jobs.get_or_add(jid, cx.now.mono);
        let (stored, search) = match stored {
            Ok(stored) => (stored, RecordSearch::Unpublished),
            Err(CacheUnread) => (None, RecordSearch::Open { again_at: cx.now.mono + ASK_AGAIN_AFTER }),
        };
        if job.search != RecordSearch::Found {
            job.search = search;
            let announcement =
                parked.iter().find(|event| matches!(event.rest, ParkedKind::List(ListKind::Announcement)));
            let from_cache = stored.as_ref().and_then(|stored| Fields::scan(&stored.load).ok());
            if let Some(load) = from_cache.or(announcement.map(|event| event.fields.fields())) {
                load::apply(&load, announcement.is_some(), &self.settings.uppers, &mut job);
            }
        }
        if let Some(upper) = remembered {
            (job.origin, job.search) = (JobOrigin::Upper(upper), RecordSearch::Found);
        }
        if let (JobOrigin::Relayed, Some(upper)) = (job.origin, arriving_from) {
            // That master published the job, and must keep its own record.
            job.origin = JobOrigin::Upper(upper);
        }
        let is_published = job.origin != JobOrigin::Unknown;
        drop(job);
        if is_published && let Some(stored) = stored {
            let minions = stored.minions.iter().map(String::as_str);
            cx.callers.lists.expect(jid.as_str(), minions, cx.site, cx.jobs, cx.outbox, cx.now);
        }
    }

    /// Takes a `new` event for the record of its job, if the job cache had none when it was asked.
    pub fn take_announcement(&self, list: ListEvent, cx: &mut UpContext) {
        let Some(mut job) = cx.jobs.get_mut(list.jid) else { return };
        if list.kind == ListKind::Announcement && job.search != RecordSearch::Found {
            load::apply(list.fields, true, &self.settings.uppers, &mut job);
            for upper in cx.outbox.route(&mut job, None).iter() {
                cx.outbox.introduce(upper, &mut job, cx.now);
            }
        }
    }

    /// The job cache keeps a minion's first return to a job, so only the first that waits can be made whole.
    fn close_result(
        &mut self,
        lookup: &Lookup,
        answer: &LookupAnswer,
        then: Option<JobEvent>,
        outbox: &mut Outbox,
    ) {
        let mut parked = self.room.close(lookup, outbox);
        if let Some(ParkedEvent { jid, fields, rest: ParkedKind::Return(minion, facts) }) = parked.first_mut()
        {
            facts.restoration = Restoration::Impossible;
            if let LookupAnswer::Result { result, load } = answer
                && let Some(whole) = contract::restore(&fields.fields(), result, load.as_deref().and_then(load::arguments))
                // A trimmed return is better than one that is too large to send.
                && whole.len() + ADDED_BYTES < outbox.largest_item()
                && let Ok(whole) = Fields::scan(&whole)
            {
                facts.violations = contract::check(jid.as_str(), minion.as_str(), &whole);
                (*fields, facts.restoration) = ((&whole).into(), Restoration::Restored);
            }
        }
        self.room.release(parked, then, outbox);
    }
}

/// The lower job cache was not read, so nothing was learnt. It is not the same as a job that has no record.
struct CacheUnread;
