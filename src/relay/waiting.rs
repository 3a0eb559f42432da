//! Events that wait for an answer from the lower job cache, so that the bus reader need not.

use foldhash::HashMap;

use super::Arrival;
use crate::salt::ids::{Jid, MinionId};

/// Past this, events go on without the answer.
const MAX_BYTES: usize = 8 << 20;

/// What a waiting event costs besides its body, the task that asks for it included.
const OVERHEAD: usize = 1024;

/// A question for the lower job cache. Each gets one answer, if only that nothing was found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Lookup {
    /// For [`Relay::on_record`](super::Relay::on_record). A job that `is_announced` is about to be stored, so
    /// it is worth a short wait.
    Record { jid: Jid, is_announced: bool },
    /// For [`Relay::on_result`](super::Relay::on_result). A return is stored just after its event.
    Result { jid: Jid, minion: MinionId },
}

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
}

impl Waiting {
    pub fn is_empty(&self) -> bool {
        self.events == 0
    }

    pub fn count(&self) -> usize {
        self.events
    }

    pub fn has_room(&self, body: &[u8]) -> bool {
        self.is_empty() || self.bytes + body.len() + OVERHEAD <= MAX_BYTES
    }

    pub fn is_half_full(&self) -> bool {
        self.bytes > MAX_BYTES / 2
    }

    pub fn awaits_record(&self, jid: &str) -> bool {
        self.records.contains_key(jid)
    }

    pub fn awaits_result(&self, jid: &str, minion: &str) -> bool {
        !self.results.is_empty()
            && Jid::new(jid).zip(MinionId::new(minion)).is_some_and(|key| self.results.contains_key(&key))
    }

    /// Keeps an event until `lookup` is answered, and asks it unless it is being asked.
    pub fn park(&mut self, lookup: Lookup, body: &[u8], arrival: Arrival) {
        let parked = match lookup.clone() {
            Lookup::Record { jid, .. } => self.records.entry(jid).or_default(),
            Lookup::Result { jid, minion } => self.results.entry((jid, minion)).or_default(),
        };
        if parked.is_empty() {
            self.lookups.push(lookup);
        }
        parked.push(Parked { body: body.to_vec(), arrival });
        self.bytes += body.len() + OVERHEAD;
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
