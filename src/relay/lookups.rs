//! What the relay asks the lower job cache, and what it does with the answers.

use std::time::Duration;

use super::jobs::{Origin, Search};
use super::waiting::{Lookup, Parked, Unanswered};
use super::{Arrival, Notice, Relay, Skipped, Wholeness, record};
use crate::contract;
use crate::lower::job_cache::StoredJob;
use crate::recovery::catch_up::{ReturnId, Step};
use crate::salt::event::{Event, Tag};
use crate::salt::ids::{Jid, MinionId};
use crate::salt::msgpack::Fields;
use crate::salt::time::Now;

/// How long a job's events go on without its record after the job cache could not be read.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(2);

/// An event that may have to wait for the job cache.
#[derive(Clone, Copy)]
pub struct Waiter<'a> {
    pub body: &'a [u8],
    pub arrival: Arrival,
    /// Given for a return.
    pub id: Option<ReturnId>,
}

impl Relay {
    /// The questions that have come up since the last call.
    pub fn take_lookups(&mut self) -> Vec<Lookup> {
        std::mem::take(&mut self.waiting.lookups)
    }

    /// Answers [`Lookup::Record`].
    pub fn on_record(&mut self, jid: &Jid, answer: Result<Option<StoredJob>, Unanswered>, now: Now) {
        let parked = self.waiting.release_job(jid);
        let job = self.jobs.get_or_add(jid, now.mono);
        let (stored, search) = match answer {
            Ok(stored) => (stored, Search::Unpublished),
            Err(Unanswered) => (None, Search::Open { again_at: now.mono + ASK_AGAIN_AFTER }),
        };
        if job.search != Search::Found {
            job.search = search;
            let load = stored.as_ref().and_then(|stored| Fields::scan(&stored.load).ok());
            let announced =
                parked.iter().filter_map(|parked| Event::parse(&parked.body).ok()).find(is_announcement);
            if let Some(load) = load.as_ref().or(announced.as_ref().map(|event| &event.fields)) {
                record::apply(load, announced.is_some(), &self.settings.uppers, job);
            }
        }
        if let Some(upper) = self.history.origin(jid.as_str()) {
            (job.origin, job.search) = (Origin::Upper(upper), Search::Found);
        }
        if let Some(upper) = self.down.arriving_from(jid).filter(|_| job.origin == Origin::Relayed) {
            // That master published the job, and must keep its own record.
            job.origin = Origin::Upper(upper);
        }
        if let Some(stored) = stored.filter(|_| job.origin != Origin::Unknown) {
            self.expect(jid.as_str(), stored.minions.iter().map(String::as_str), now);
        }
        self.jobs.account(jid.as_str());
        self.resume(parked, now);
        self.admit_jobs(now);
    }

    /// Answers [`Lookup::Result`] with the stored result, and the job's stored load if there is one.
    pub fn on_result(
        &mut self,
        jid: &Jid,
        minion: &MinionId,
        result: Option<&[u8]>,
        load: Option<&[u8]>,
        now: Now,
    ) {
        let mut parked = self.waiting.release_return(jid, minion);
        let Some(first) = parked.first_mut() else { return };
        let largest = self.uppers.links.iter().map(|link| link.largest_item()).min().unwrap_or(0);
        let whole = Event::parse(&first.body).ok().and_then(|event| {
            let data = contract::restore(&event.fields, result?, load.and_then(record::arguments))?;
            Some(Event::body(event.tag, &data))
        });
        // A trimmed return is better than one that is too large to send.
        first.arrival.wholeness =
            match whole.filter(|body| body.len() + 1024 < largest && Event::parse(body).is_ok()) {
                Some(body) => {
                    first.body = body;
                    Wholeness::Restored
                }
                None => Wholeness::Final,
            };
        self.resume(parked, now);
    }

    /// Takes a `new` event for the record of its job, if the job cache had none when it was asked.
    pub(super) fn take_announcement(&mut self, jid: &str, event: &Event, now: Now) {
        let job = self.jobs.get_mut(jid).filter(|job| job.search != Search::Found && is_announcement(event));
        let Some(job) = job else { return };
        record::apply(&event.fields, true, &self.settings.uppers, job);
        for upper in self.uppers.route(job, None).iter() {
            self.uppers.introduce(upper, job, now);
        }
        self.jobs.account(jid);
    }

    /// Whether the event may go on with what the table has of its job. If not, it waits for the job's record and
    /// comes again.
    pub(super) fn knows_job(&mut self, jid: &str, is_announced: bool, event: Waiter, now: Now) -> bool {
        let is_known = self.jobs.get(jid).is_some_and(|job| match job.search {
            Search::Open { again_at } => now.mono < again_at && !self.waiting.awaits_record(jid),
            _ => true,
        });
        if is_known {
            return true;
        }
        let Some(jid) = Jid::new(jid) else { return false };
        let decides_route =
            !is_announced && self.uppers.has_choice() && self.history.origin(jid.as_str()).is_none();
        if self.has_waiting_room(event.body) {
            self.park(Lookup::Record { jid, is_announced, decides_route }, event);
            false
        } else if decides_route {
            self.uppers.notices.extend(event.id.map(|id| Notice::Return(id, Step::Missed(None))));
            let message = format_args!(
                "Skipped an event of job {jid}: too many wait for the lower job cache. A return is caught up later"
            );
            self.skipped.warn(Skipped::NoRoom, message);
            false
        } else {
            self.on_record(&jid, Err(Unanswered), now);
            self.jobs.get(jid.as_str()).is_some()
        }
    }

    /// Whether a return now waits for a whole result: its own, or that of one before it.
    pub(super) fn awaits_result(&mut self, (jid, minion): (&str, &str), event: Waiter, now: Now) -> bool {
        let Some((jid, minion)) = Jid::new(jid).zip(MinionId::new(minion)) else { return false };
        while !self.has_waiting_room(event.body) {
            if !self.waiting.awaits_result(jid.as_str(), minion.as_str()) {
                return false;
            }
            self.on_result(&jid, &minion, None, None, now);
        }
        self.park(Lookup::Result { jid, minion }, event);
        true
    }

    fn has_waiting_room(&self, body: &[u8]) -> bool {
        let free =
            self.uppers.links.iter().map(|link| link.queue.max_bytes().saturating_sub(link.queue.bytes()));
        self.waiting.has_room(body, free.min().unwrap_or(0) / 2)
    }

    fn park(&mut self, lookup: Lookup, Waiter { body, arrival, id }: Waiter) {
        self.uppers.notices.extend(id.map(|id| Notice::Return(id, Step::Parked)));
        self.waiting.park(lookup, Parked { body: body.to_vec(), arrival, id });
        self.settle_loan();
    }

    fn resume(&mut self, parked: Vec<Parked>, now: Now) {
        self.settle_loan();
        for Parked { body, arrival, id } in parked {
            self.uppers.notices.extend(id.map(|id| Notice::Return(id, Step::Unparked)));
            self.dispatch(&body, Arrival { is_resumed: true, ..arrival }, now);
        }
    }

    fn settle_loan(&mut self) {
        let bytes = self.waiting.borrowed_bytes();
        self.uppers.links.iter_mut().for_each(|link| link.queue.lend(bytes));
    }
}

/// Whether the lower master announces a job with this event. Its data serves as the record where the job cache has
/// none. A `new` event that a minion fired has the `cmd` of its request.
fn is_announcement(event: &Event) -> bool {
    matches!(Tag::of(event.tag), Tag::New { .. }) && event.fields.get("cmd").is_none()
}
