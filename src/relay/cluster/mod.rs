//! Shares the work with the relays on the other members of a lower master cluster.
//!
//! Each member's bus has every member's events. A relay sends those of its own member, and keeps the others on
//! *standby*. Its *beats* on the bus have a *receipt* for each item that it has delivered.
//!
//! ```text
//! an item from the bus ──► is this relay its carrier? ──yes──► queue ──► delivered ──► a receipt in the next beat
//!                                   │ no                         ▲
//!                                   ▼                            │ its carrier is gone, cut off, or has passed it by
//!                                standby ────────────────────────┘
//!                                   └──► forgotten, at a partner's receipt
//! ```
//!
//! Who carries what is only a preference. An item is given up for a receipt, so a wrong guess costs a repeat.

mod beat;
mod beater;
mod partners;
mod standby;

use std::time::{Duration, Instant};

pub use beat::BEAT_TAG;
use beat::{Beat, BeatKey, Receipt};
use beater::Beater;
use foldhash::HashSet;
use partners::Partners;
use standby::{KeptItem, Standby};

use super::action::{RecoveryUpdate, ReturnStep};
use super::annotation::PEER_KEY;
use super::ids::{UpperId, UpperSet};
use super::jobs::JobTable;
use super::outbox::Outbox;
use crate::config::Settings;
use crate::log_limit::LineBudget;
use crate::queue::{Item, QueuedItem, Track};
use crate::salt::ids::Jid;
use crate::salt::msgpack::Fields;
use crate::salt::time::Now;
use crate::status::ClusterStatus;

/// A link on which a request has waited this long may be cut.
const LINK_PATIENCE: Duration = Duration::from_secs(5);
/// After a change of carriers nothing goes for this long, so that the receipts that are on their way arrive.
const SETTLE: Duration = Duration::from_secs(1);
/// The same after a gap or a stall of the bus, when the partners have yet to be heard.
const LONG_SETTLE: Duration = Duration::from_secs(2);
/// A carrier that has delivered all that came this much later than an item will not deliver that item.
const PASSED_BY: Duration = Duration::from_secs(5);
/// How long, and how many, receipts are kept for items that are not on standby.
const STRAYS_KEPT: Duration = Duration::from_secs(10);
const MOST_STRAYS: usize = 50_000;

/// It does nothing unless the lower master is a member of a cluster.
pub struct Cluster {
    pub partners: Partners,
    beater: Beater,
    standby: Standby,
    /// Receipts for items that are queued or still to come: the newer, then the older.
    strays: [HashSet<(UpperId, Receipt)>; 2],
    strays_since: Instant,
    /// The masters whose queues have yet to be searched for those items.
    unsearched: UpperSet,
    settles_until: Option<Instant>,
    last_event: Instant,
    carried_by_partners: u64,
    lost_events: u64,
    log: LineBudget,
    relay_id: String,
    is_on: bool,
}

impl Cluster {
    pub fn new(settings: &Settings, now: Instant) -> Self {
        Self {
            partners: Partners::new(&settings.id),
            beater: Beater::default(),
            standby: Standby::default(),
            strays: Default::default(),
            strays_since: now,
            unsearched: UpperSet::NONE,
            settles_until: None,
            last_event: now,
            carried_by_partners: 0,
            lost_events: 0,
            log: LineBudget::default(),
            relay_id: settings.id.clone(),
            is_on: settings.lower.cluster.is_some(),
        }
    }

    /// Takes the text of the cluster's private key.
    pub fn on_key(&mut self, key: &[u8]) {
        self.beater.key = BeatKey::new(key);
    }

    pub fn on_bus_connected(&mut self, now: Now) {
        self.beater.on_bus(Some(now));
        self.settle(LONG_SETTLE, now.mono);
    }

    /// No receipt can be heard any more. Another member's relay has read what that member fired, and answers for it.
    pub fn on_bus_lost(&mut self, outbox: &mut Outbox) {
        self.beater.on_bus(None);
        let has_relay = |member: &str| self.partners.has_relay_on(member);
        for kept in self.standby.take_all(|kept| kept.member.as_deref().is_some_and(has_relay)) {
            self.carried_by_partners += 1;
            note(kept.receipt, [ReturnStep::Unparked, ReturnStep::LeftToPartner(kept.upper)], outbox);
        }
    }

    pub fn on_any_event(&mut self, now: Instant) {
        self.last_event = now;
    }

    pub fn on_beat(&mut self, fields: &Fields, outbox: &mut Outbox, now: Now) {
        let beat = match self.beater.key.as_ref().map(|key| key.open(fields)) {
            Some(Ok(beat)) => beat,
            Some(Err(why)) => return self.log.warn(format_args!("Ignored an event {BEAT_TAG}: {why}")),
            None => return,
        };
        match fields.text(PEER_KEY) {
            None if beat.relay == self.relay_id => {
                if self.beater.is_bus_behind(now.mono) {
                    self.settle(LONG_SETTLE, now.mono);
                }
                self.beater.on_echo(now.mono);
            }
            Some(member) if beat.relay == self.relay_id => self.log.warn(format_args!(
                "The relay on {member} has this one's id, so both send everything; give each its own"
            )),
            Some(member) => self.on_partners_beat(beat, member, outbox, now),
            None => {}
        }
    }

    fn on_partners_beat(&mut self, beat: Beat, member: &str, outbox: &mut Outbox, now: Now) {
        if self.partners.on_beat(&beat, member, outbox, now.mono) {
            self.settle(SETTLE, now.mono);
            self.beater.has_news = true;
        }
        let its_start = beat.listened_ms.and_then(|ms| now.wall.checked_sub(Duration::from_millis(ms)));
        for link in beat.links {
            let Some(upper) = outbox.called(&link.name) else { continue };
            if let (Some(from), Some(own_start)) = (its_start, self.beater.listening_since) {
                outbox.ask(RecoveryUpdate::PartnerListened { upper, from, until: own_start.wall });
            }
            for receipt in link.delivered {
                if self.standby.take((upper, receipt)).is_some() {
                    self.carried_by_partners += 1;
                    note(receipt, [ReturnStep::Unparked], outbox);
                } else if self.strays[0].len() < MOST_STRAYS {
                    self.strays[0].insert((upper, receipt));
                    self.unsearched.add(upper);
                }
                note(receipt, [ReturnStep::LeftToPartner(upper)], outbox);
            }
        }
    }

    /// Whether another relay tells the masters above of the job that this event announces. That job may be one from
    /// above that has yet to reach this relay, and must not be taken for one begun below.
    pub fn leaves_announcement(&self, fields: &Fields) -> bool {
        let has_relay = |member| self.settles_until.is_some() || self.partners.has_relay_on(member);
        self.is_on && fields.text(PEER_KEY).is_some_and(has_relay)
    }

    /// Takes an item that was made of an event with these `fields`. Gives the masters for which it is to be queued now.
    pub fn share(
        &mut self,
        uppers: UpperSet,
        item: &Item,
        fields: &Fields,
        outbox: &mut Outbox,
        now: Instant,
    ) -> UpperSet {
        let Some(receipt) = self.is_on.then(|| Receipt::of(item)).flatten() else { return uppers };
        let (member, mut own) = (fields.text(PEER_KEY), uppers);
        let is_behind = !self.partners.is_empty() && self.beater.is_bus_behind(now);
        for upper in uppers.iter() {
            if self.is_stray(upper, receipt) {
                self.carried_by_partners += 1;
            } else if is_behind
                || self.settles_until.is_some()
                || self.partners.carrier(upper, member).is_some()
            {
                let (item, member) = (item.clone(), member.map(Box::from));
                let not_before = if is_behind { now + LONG_SETTLE } else { now };
                note(receipt, [ReturnStep::Parked], outbox);
                let kept =
                    KeptItem { upper, receipt, item, has_data: true, member, received: now, not_before };
                if let Some(evicted) = self.standby.push(kept) {
                    self.give_up(&evicted, outbox);
                }
            } else {
                continue;
            }
            own.remove(upper);
        }
        own
    }

    pub fn on_delivered(&mut self, upper: UpperId, items: &[QueuedItem]) {
        if self.is_on && !self.partners.is_empty() {
            self.beater.on_delivered(upper, items.iter().filter_map(|queued| Receipt::of(&queued.item)));
        }
    }

    pub fn beat(&mut self, outbox: &mut Outbox, now: Now) {
        if self.is_on {
            self.beater.send_due(&self.relay_id, flowing(outbox, now.mono), outbox, now);
        }
    }

    pub fn tick(&mut self, jobs: &mut JobTable, outbox: &mut Outbox, now: Now) {
        if !self.is_on {
            return;
        }
        if self.partners.review(flowing(outbox, now.mono), self.last_event) {
            self.settle(SETTLE, now.mono);
            self.beater.has_news = true;
        }
        for upper in std::mem::take(&mut self.unsearched).iter() {
            let is_delivered = |item: &Item| Receipt::of(item).is_some_and(|it| self.is_stray(upper, it));
            outbox.withdraw(upper, is_delivered, jobs);
        }
        if now.mono >= self.strays_since + STRAYS_KEPT || self.strays[0].len() >= MOST_STRAYS {
            (self.strays[1], self.strays_since) = (std::mem::take(&mut self.strays[0]), now.mono);
        }
        self.settles_until.take_if(|until| *until <= now.mono);
        if self.settles_until.is_none() {
            let is_due = |kept: &KeptItem| now.mono >= kept.not_before && is_own(kept, &self.partners);
            for kept in self.standby.take_all(is_due) {
                self.take_over(kept, jobs, outbox, now);
            }
        }
    }

    /// Whether nothing waits that no partner would deliver, and the partners have been told of all deliveries.
    pub fn is_drained(&self) -> bool {
        (self.partners.is_empty() || !self.beater.has_news)
            && !self.standby.iter().any(|kept| is_own(kept, &self.partners))
    }

    pub fn status(&self) -> Option<ClusterStatus> {
        self.is_on.then(|| ClusterStatus {
            partners: self.partners.live_ids(),
            standby: self.standby.count() as u64,
            carried_by_partners: self.carried_by_partners,
        })
    }

    /// How many plain events have been given up for want of room since the last call.
    pub fn take_lost_events(&mut self) -> u64 {
        std::mem::take(&mut self.lost_events)
    }

    pub fn refill_log(&mut self) {
        self.log.refill(format_args!("beats of other relays were ignored"));
    }

    fn is_stray(&self, upper: UpperId, receipt: Receipt) -> bool {
        self.strays.iter().any(|strays| strays.contains(&(upper, receipt)))
    }

    fn settle(&mut self, time: Duration, now: Instant) {
        self.settles_until = self.settles_until.max(Some(now + time));
    }

    fn take_over(&mut self, kept: KeptItem, jobs: &mut JobTable, outbox: &mut Outbox, now: Now) {
        if !kept.has_data || !outbox.linked().any(|upper| upper == kept.upper) {
            return self.give_up(&kept, outbox);
        }
        let upper = UpperSet::only(kept.upper);
        match Jid::new(kept.item.jid()) {
            Some(jid) => outbox.push_return(upper, &mut jobs.get_or_add(&jid, now.mono), kept.item, now),
            None => outbox.push(upper, kept.item, Track::MAIN, now),
        }
        note(kept.receipt, [ReturnStep::Unparked], outbox);
    }

    /// Leaves a return to catch-up. A plain event is lost, unless a partner delivers it after all.
    fn give_up(&mut self, kept: &KeptItem, outbox: &mut Outbox) {
        self.lost_events += u64::from(kept.receipt.as_return().is_none());
        note(kept.receipt, [ReturnStep::Missed(None), ReturnStep::Unparked], outbox);
    }
}

/// Whether it has fallen to this relay.
fn is_own(kept: &KeptItem, partners: &Partners) -> bool {
    let carrier = partners.carrier(kept.upper, kept.member.as_deref());
    carrier.is_none_or(|carrier| carrier.is_past(kept.upper, kept.received + PASSED_BY))
}

fn flowing(outbox: &Outbox, now: Instant) -> UpperSet {
    outbox.links().those(|link| link.is_flowing(LINK_PATIENCE, now))
}

/// Tells recovery, if the receipt is for a return.
fn note(receipt: Receipt, steps: impl IntoIterator<Item = ReturnStep>, outbox: &mut Outbox) {
    let Some(id) = receipt.as_return() else { return };
    steps.into_iter().for_each(|step| outbox.ask(RecoveryUpdate::Return(id, step)));
}
