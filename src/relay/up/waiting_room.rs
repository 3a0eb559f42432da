//! Events that wait for an answer from the lower job cache, so that the bus reader need not.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::time::Duration;

use foldhash::HashMap;

use super::job_event::{JobEvent, ParkedEvent, ParkedKind};
use super::lookup_retry::LookupTries;
use crate::relay::action::{Action, Lookup, RecoveryUpdate, ReturnStep};
use crate::relay::outbox::Outbox;
use crate::salt::msgpack::Fields;

/// What a waiting event costs besides its map, the task that reads for it included.
const OVERHEAD: usize = 1024;

/// The open lookups, each with the events that wait for it in their order, and the events that may now go on.
///
/// Recovery is told of each return from when it is parked until it is taken out again, so that it neither
/// rebuilds that return nor forgets it in a crash.
pub struct WaitingRoom {
    /// The memory that its events have to themselves. Past it they borrow up to half of what the queues have free.
    own_bytes: usize,
    open: HashMap<Lookup, OpenLookup>,
    released: VecDeque<ParkedEvent>,
    bytes: usize,
    events: usize,
}

/// A question that the job cache has yet to answer for good.
struct OpenLookup {
    tries: LookupTries,
    parked: Vec<ParkedEvent>,
}

impl WaitingRoom {
    pub fn new(own_bytes: usize) -> Self {
        Self { own_bytes, open: HashMap::default(), released: VecDeque::new(), bytes: 0, events: 0 }
    }

    pub fn count(&self) -> usize {
        self.events
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_half_full(&self) -> bool {
        self.bytes > self.own_bytes / 2
    }

    /// One event of any size always has room.
    pub fn has_room(&self, event: JobEvent, outbox: &Outbox) -> bool {
        let free = outbox.queues().map(|queue| queue.max_bytes().saturating_sub(queue.bytes())).min();
        self.events == 0 || self.bytes + cost(event.fields()) <= self.own_bytes + free.unwrap_or(0) / 2
    }

    /// Whether a lookup is open. `lookup` is not called while none is, which spares most returns an allocation.
    pub fn is_open(&self, lookup: impl FnOnce() -> Lookup) -> bool {
        !self.open.is_empty() && self.open.contains_key(&lookup())
    }

    pub fn tries_of(&mut self, lookup: &Lookup) -> Option<&mut LookupTries> {
        Some(&mut self.open.get_mut(lookup)?.tries)
    }

    /// Opens a lookup, unless it is open, and keeps `event` until it is closed.
    pub fn ask(&mut self, lookup: Lookup, tries: LookupTries, event: Option<JobEvent>, outbox: &mut Outbox) {
        let open = match self.open.entry(lookup) {
            Entry::Occupied(mut open) => {
                open.get_mut().tries.extend_to(&tries);
                open.into_mut()
            }
            Entry::Vacant(place) => {
                outbox.ask(Action::LookUp { lookup: place.key().clone(), after: Duration::ZERO });
                place.insert(OpenLookup { tries, parked: Vec::new() })
            }
        };
        let Some(event) = event else { return };
        tracing::debug!("Holding {event} until the lower job cache answers");
        open.parked.push(park(event, outbox));
        self.bytes += cost(event.fields());
        self.events += 1;
        outbox.lend(self.bytes.saturating_sub(self.own_bytes));
    }

    /// Closes a lookup, and gives its events for [`Self::release`].
    pub fn close(&mut self, lookup: &Lookup, outbox: &mut Outbox) -> Vec<ParkedEvent> {
        let parked = self.open.remove(lookup).map(|open| open.parked).unwrap_or_default();
        self.bytes -= parked.iter().map(|event| cost(&event.fields.fields())).sum::<usize>();
        self.events -= parked.len();
        outbox.lend(self.bytes.saturating_sub(self.own_bytes));
        parked
    }

    /// Lets events go on, and `then` one that must not overtake them. They go ahead of any that were released
    /// before and are still here, since those came later.
    pub fn release(&mut self, events: Vec<ParkedEvent>, then: Option<JobEvent>, outbox: &mut Outbox) {
        let then = then.map(|event| park(event, outbox));
        events.into_iter().chain(then).rev().for_each(|event| self.released.push_front(event));
    }

    pub fn next_released(&mut self, outbox: &mut Outbox) -> Option<ParkedEvent> {
        let event = self.released.pop_front()?;
        if self.released.is_empty() {
            self.released.shrink_to(64);
        }
        if let ParkedKind::Return(_, facts) = &event.rest {
            outbox.ask(RecoveryUpdate::Return(facts.id, ReturnStep::Unparked));
        }
        Some(event)
    }
}

fn park(event: JobEvent, outbox: &mut Outbox) -> ParkedEvent {
    if let Some(id) = event.return_id() {
        outbox.ask(RecoveryUpdate::Return(id, ReturnStep::Parked));
    }
    event.to_parked()
}

fn cost(fields: &Fields) -> usize {
    fields.owned_bytes() + OVERHEAD
}
