//! The queue of one upper master, with an account of all that enters and leaves it.

use std::time::Instant;

use crate::config::Settings;
use crate::queue::{Item, ItemFlags, ItemKind, Queue, QueuedItem, Track};
use crate::relay::action::{Actions, RecoveryUpdate, ReturnStep};
use crate::relay::counts::{ReasonCounts, reasons};
use crate::relay::ids::{ReturnId, UpperId};
use crate::relay::limits::RelayLimits;
use crate::status::{DELAY_BUCKETS, Delay, Flow};

/// Room for the envelope of a request, or for an item's own overhead in the queue.
pub const ENVELOPE_BYTES: usize = 1024;

reasons! {
    /// Why an item left a queue undelivered.
    Dropped {
        QueueFull = "queue_full",
        /// Larger than a request or the whole queue.
        TooLarge = "too_large",
        /// The upper master cannot take it, or kept failing on it when it was alone in its request.
        Rejected = "rejected",
        /// Handed to the queue of another upper master, or delivered by another relay. So it is not lost.
        FailedOver = "failed_over",
        /// A heartbeat whose request failed. The next one takes its place.
        Stale = "stale",
    }
}

/// A [`Queue`] that counts, logs and tells recovery of each item that it takes in or lets go. Items enter and
/// leave only through its methods, which is what makes `received = delivered + queued + dropped` hold.
pub struct CountedQueue {
    /// For ordering and batching.
    pub lanes: Queue,
    pub upper: UpperId,
    /// The upper master's name.
    pub name: String,
    is_spooled: bool,
    largest_item: usize,
    returns: FlowCounts,
    others: FlowCounts,
    delay: Delay,
}

/// The counts of either the returns or all other items.
#[derive(Default)]
struct FlowCounts {
    received: u64,
    delivered: u64,
    resent: u64,
    rebuilt: u64,
    dropped: ReasonCounts<Dropped>,
}

impl CountedQueue {
    pub fn new(settings: &Settings, upper: UpperId, limits: RelayLimits, return_lanes: usize) -> Self {
        let max_bytes = settings.relay.queue_max_bytes;
        Self {
            lanes: Queue::new(max_bytes, limits.recovery_bytes_per_item, return_lanes),
            upper,
            name: settings.uppers[upper.index()].name.clone(),
            is_spooled: settings.relay.spool_dir.is_some(),
            largest_item: limits.request_bytes.min(max_bytes).saturating_sub(ENVELOPE_BYTES),
            returns: FlowCounts::default(),
            others: FlowCounts::default(),
            delay: Delay::default(),
        }
    }

    /// The size of the largest item that can be sent.
    pub fn largest_item(&self) -> usize {
        self.largest_item
    }

    /// Whether an item fits, or might once plain events have made way.
    pub fn may_take(&self, item: &Item, track: Track) -> bool {
        self.lanes.fits(item, track) || self.lanes.has_events()
    }

    /// Queues an item, at the cost of plain events if need be, and says whether it found room.
    pub fn push(&mut self, item: Item, track: Track, received: Instant, actions: &mut Actions) -> bool {
        let payload = self.goes_in_spool(&item).then(|| item.bytes().clone());
        let Some(id) = self.push_spooled(item, track, received, actions) else { return false };
        if let Some(payload) = payload {
            actions.push_back(RecoveryUpdate::Queued { upper: self.upper, id, payload }.into());
        }
        true
    }

    /// As [`Self::push`], for an item that is in the spool already. Gives its id if it found room.
    pub fn push_spooled(
        &mut self,
        item: Item,
        track: Track,
        received: Instant,
        actions: &mut Actions,
    ) -> Option<u64> {
        let counts = self.counts_of(&item);
        counts.received += 1;
        counts.rebuilt += u64::from(item.flags().contains(ItemFlags::REBUILT));
        if item.bytes().len() > self.largest_item {
            let why = format!("it has {} bytes, and the limit is {}", item.bytes().len(), self.largest_item);
            self.count_drop(&item, Dropped::TooLarge, &why);
            note_step(&item, ReturnStep::TooLarge(self.upper), actions);
            return None;
        }
        while !self.lanes.fits(&item, track) {
            let why = "its queue has reached queue_max_bytes";
            let Some(evicted) = self.lanes.evict_event() else {
                self.count_drop(&item, Dropped::QueueFull, why);
                note_step(&item, ReturnStep::Missed(Some(self.upper)), actions);
                return None;
            };
            self.count_drop(&evicted.item, Dropped::QueueFull, why);
            self.note_left(&evicted, false, actions);
        }
        note_step(&item, ReturnStep::Queued(self.upper), actions);
        if item.is_of_a_job() {
            tracing::debug!("Queued {item} for {}", self.name);
        }
        Some(self.lanes.push(item, track, received))
    }

    /// Removes a batch that the upper master has acknowledged.
    pub fn deliver(&mut self, batch: &[QueuedItem], now: Instant, actions: &mut Actions) {
        self.lanes.finish(batch);
        for queued in batch {
            self.counts_of(&queued.item).delivered += 1;
            if queued.item.kind() == ItemKind::Return {
                let seconds = (now - queued.received).as_secs_f64();
                self.delay.buckets[DELAY_BUCKETS.partition_point(|&bound| bound < seconds)] += 1;
                self.delay.sum_seconds += seconds;
            }
            if queued.item.is_of_a_job() {
                tracing::debug!("{} acknowledged {}", self.name, queued.item);
            }
            self.note_left(queued, false, actions);
        }
    }

    /// Removes an item that was alone in its request, and that the upper master will never take.
    pub fn reject(&mut self, queued: &QueuedItem, why: &str, actions: &mut Actions) {
        self.lanes.finish(std::slice::from_ref(queued));
        self.count_drop(&queued.item, Dropped::Rejected, why);
        self.note_left(queued, false, actions);
    }

    /// Puts a batch back where it stood, to be sent again. Heartbeats are dropped instead.
    pub fn put_back(&mut self, batch: Vec<QueuedItem>) {
        self.lanes.put_back(batch);
        self.others.dropped.add(Dropped::Stale, self.lanes.extract_perishable().len() as u64);
    }

    /// Counts an item that goes again although the upper master may have had it.
    pub fn count_resend(&mut self, item: &Item) {
        self.counts_of(item).resent += 1;
    }

    /// Gives up the waiting items that `is_wanted` picks, for another upper master to take.
    pub fn hand_over(
        &mut self,
        is_wanted: impl FnMut(&Item) -> bool,
        actions: &mut Actions,
    ) -> Vec<QueuedItem> {
        let moved = self.lanes.extract(is_wanted);
        for queued in &moved {
            let counts =
                if queued.item.kind() == ItemKind::Return { &mut self.returns } else { &mut self.others };
            counts
                .dropped
                .trace(Dropped::FailedOver, format_args!("Took {} back from {}", queued.item, self.name));
            self.note_left(queued, true, actions);
        }
        moved
    }

    pub fn refill_logs(&mut self) {
        self.returns.dropped.refill(format_args!("returns for {} were dropped", self.name));
        self.others.dropped.refill(format_args!("events for {} were dropped", self.name));
    }

    /// The flow of returns, that of all other items, and the delay of returns.
    pub fn status(&self) -> (Flow, Flow, Delay) {
        let flow = |counts: &FlowCounts, queued| Flow {
            received: counts.received,
            delivered: counts.delivered,
            queued,
            dropped: counts.dropped.counts(),
            resent: counts.resent,
            rebuilt: counts.rebuilt,
        };
        let (returns, others) = self.lanes.counts();
        (flow(&self.returns, returns), flow(&self.others, others), self.delay.clone())
    }

    fn count_drop(&mut self, item: &Item, reason: Dropped, why: &str) {
        let counts = if item.kind() == ItemKind::Return { &mut self.returns } else { &mut self.others };
        counts.dropped.warn(reason, format_args!("Dropped {item} for {}: {why}", self.name));
    }

    fn note_left(&self, queued: &QueuedItem, has_moved: bool, actions: &mut Actions) {
        let upper = self.upper;
        note_step(
            &queued.item,
            if has_moved { ReturnStep::Moved(upper) } else { ReturnStep::Left(upper) },
            actions,
        );
        if self.goes_in_spool(&queued.item) {
            actions.push_back(RecoveryUpdate::Left { upper, id: queued.id, has_moved }.into());
        }
    }

    fn goes_in_spool(&self, item: &Item) -> bool {
        self.is_spooled && !item.flags().contains(ItemFlags::TRANSIENT)
    }

    fn counts_of(&mut self, item: &Item) -> &mut FlowCounts {
        if item.kind() == ItemKind::Return { &mut self.returns } else { &mut self.others }
    }
}

/// Recovery follows only what the lower job cache can hold. It would take the relay's own failure for the minion's
/// return, and so not catch that up.
fn note_step(item: &Item, step: ReturnStep, actions: &mut Actions) {
    if item.kind() == ItemKind::Return && !item.flags().contains(ItemFlags::NOT_RUN) {
        let id = ReturnId::new(item.jid_bytes(), item.name_bytes(), item.stamp());
        actions.push_back(RecoveryUpdate::Return(id, step).into());
    }
}
