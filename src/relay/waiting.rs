//! Events that wait for an answer from the lower job cache, so that the bus reader need not.

use foldhash::HashMap;

use super::Arrival;
use crate::recovery::catch_up::ReturnId;
use crate::salt::ids::{Jid, MinionId};

/// The memory that waiting events have to themselves. Past it they borrow from the queues.
const OWN_BYTES: usize = 8 << 20;

/// What a waiting event costs besides its body, the task that asks for it included.
const OVERHEAD: usize = 1024;

/// A question for the lower job cache. Each gets one answer, if only that it could not be read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Lookup {
    /// For [`Relay::on_record`](super::Relay::on_record). A job that `is_announced` is about to be stored, so
    /// it is worth a short wait. An answer that `decides_route` is worth a long one.
    Record { jid: Jid, is_announced: bool, decides_route: bool },
    /// For [`Relay::on_result`](super::Relay::on_result). A return is stored just after its event.
    Result { jid: Jid, minion: MinionId },
}

/// The lower job cache could not be read, so nothing was learnt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Unanswered;

#[derive(Default)]
pub struct Waiting {
    pub lookups: Vec<Lookup>,
    /// By job, for its record.
    records: HashMap<Jid, Vec<Parked>>,
    /// By job and minion, for a whole result.
    results: HashMap<(Jid, MinionId), Vec<Parked>>,
    bytes: usize,
    events: usize,
}

pub struct Parked {
    pub body: Vec<u8>,
    pub arrival: Arrival,
    /// Given for a return.
    pub id: Option<ReturnId>,
}

impl Waiting {
    pub fn is_empty(&self) -> bool {
        self.events == 0
    }

    pub fn count(&self) -> usize {
        self.events
    }

    /// `lendable` is the most that may be borrowed.
    pub fn has_room(&self, body: &[u8], lendable: usize) -> bool {
        self.is_empty() || self.bytes + body.len() + OVERHEAD <= OWN_BYTES + lendable
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn borrowed_bytes(&self) -> usize {
        self.bytes.saturating_sub(OWN_BYTES)
    }

    pub fn is_half_full(&self) -> bool {
        self.bytes > OWN_BYTES / 2
    }

    pub fn awaits_record(&self, jid: &str) -> bool {
        !self.records.is_empty() && self.records.contains_key(jid)
    }

    pub fn awaits_result(&self, jid: &str, minion: &str) -> bool {
        !self.results.is_empty()
            && Jid::new(jid).zip(MinionId::new(minion)).is_some_and(|key| self.results.contains_key(&key))
    }

    /// Asks a question, unless it is being asked, and gives the events that wait for its answer.
    pub fn ask(&mut self, lookup: Lookup) -> &mut Vec<Parked> {
        let asked = || {
            self.lookups.push(lookup.clone());
            Vec::new()
        };
        match lookup.clone() {
            Lookup::Record { jid, .. } => self.records.entry(jid).or_insert_with(asked),
            Lookup::Result { jid, minion } => self.results.entry((jid, minion)).or_insert_with(asked),
        }
    }

    /// Keeps an event until `lookup` is answered.
    pub fn park(&mut self, lookup: Lookup, event: Parked) {
        self.bytes += event.body.len() + OVERHEAD;
        self.ask(lookup).push(event);
        self.events += 1;
    }

    pub fn release_job(&mut self, jid: &Jid) -> Vec<Parked> {
        let parked = self.records.remove(jid);
        self.release(parked)
    }

    pub fn release_return(&mut self, jid: &Jid, minion: &MinionId) -> Vec<Parked> {
        let parked = self.results.remove(&(jid.clone(), minion.clone()));
        self.release(parked)
    }

    fn release(&mut self, parked: Option<Vec<Parked>>) -> Vec<Parked> {
        let parked = parked.unwrap_or_default();
        self.bytes -= parked.iter().map(|event| event.body.len() + OVERHEAD).sum::<usize>();
        self.events -= parked.len();
        parked
    }
}
