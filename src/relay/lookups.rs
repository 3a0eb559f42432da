//! What the relay asks the lower job cache, and what it does with the answers.

use super::jobs::Origin;
use super::waiting::{Lookup, Parked};
use super::{Arrival, Relay, Wholeness, record};
use crate::contract;
use crate::lower::job_cache::JobRecord;
use crate::salt::event::{Event, Tag};
use crate::salt::ids::{Jid, MinionId};
use crate::salt::msgpack::Fields;
use crate::salt::time::Now;

impl Relay {
    /// The questions that have come up since the last call.
    pub fn take_lookups(&mut self) -> Vec<Lookup> {
        std::mem::take(&mut self.waiting.lookups)
    }

    /// Answers [`Lookup::Record`].
    pub fn on_record(&mut self, jid: &Jid, stored: Option<JobRecord>, now: Now) {
        let parked = self.waiting.release_job(jid);
        let job = self.jobs.get_or_add(jid, now.mono);
        if job.origin == Origin::Unknown {
            let load = stored.as_ref().and_then(|stored| Fields::scan(&stored.load).ok());
            let announced = parked.iter().find_map(announcement);
            if let Some(load) = load.as_ref().or(announced.as_ref()) {
                record::apply(load, announced.is_some(), &self.settings.uppers, job);
            }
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

    /// Whether the job is in the table. If not, the event waits for its record and comes again.
    pub(super) fn knows_job(
        &mut self,
        jid: &str,
        is_announced: bool,
        body: &[u8],
        arrival: Arrival,
        now: Now,
    ) -> bool {
        if self.jobs.get(jid).is_some() {
            return true;
        }
        let Some(jid) = Jid::new(jid) else { return false };
        if !self.waiting.has_room(body) {
            self.on_record(&jid, None, now);
            return self.jobs.get(jid.as_str()).is_some();
        }
        self.waiting.park(Lookup::Record { jid, is_announced }, body, arrival);
        false
    }

    /// Whether a return now waits for a whole result: its own, or that of one before it.
    pub(super) fn awaits_result(
        &mut self,
        (jid, minion): (&str, &str),
        body: &[u8],
        arrival: Arrival,
        now: Now,
    ) -> bool {
        let Some((jid, minion)) = Jid::new(jid).zip(MinionId::new(minion)) else { return false };
        while !self.waiting.has_room(body) {
            if !self.waiting.awaits_result(jid.as_str(), minion.as_str()) {
                return false;
            }
            self.on_result(&jid, &minion, None, None, now);
        }
        self.waiting.park(Lookup::Result { jid, minion }, body, arrival);
        true
    }

    fn resume(&mut self, parked: Vec<Parked>, now: Now) {
        for Parked { body, arrival } in parked {
            self.dispatch(&body, Arrival { is_resumed: true, ..arrival }, now);
        }
    }
}

/// The data of a `new` event, which serves as the record where the job cache has none. One that a minion
/// fired has the `cmd` of its request.
fn announcement(parked: &Parked) -> Option<Fields<'_>> {
    let event = Event::parse(&parked.body).ok()?;
    (matches!(Tag::of(event.tag), Tag::New { .. }) && event.fields.get("cmd").is_none())
        .then_some(event.fields)
}
