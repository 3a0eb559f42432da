//! The relays on the other members of the cluster, and which relay carries each member's traffic.
//!
//! Each relay works that out for itself from the same beats. If two disagree for a moment, something goes up twice or
//! a little later.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::beat::Beat;
use crate::relay::callers::poll_suffix;
use crate::relay::ids::{UpperId, UpperSet};
use crate::relay::outbox::Outbox;

/// A relay beats each second.
const GONE_AFTER: Duration = Duration::from_secs(4);

/// Each relay that has been heard in this run, by its id.
pub struct Partners {
    known: BTreeMap<String, Partner>,
    own_id: String,
    /// The upper masters to which this relay's own link is flowing.
    own_flowing: UpperSet,
}

/// Another relay, as of its last beat.
pub struct Partner {
    /// The id of its master in the cluster.
    member: String,
    poll_suffix: String,
    heard: Instant,
    /// The upper masters that it has in common with this relay. None once it is gone, or does not read its bus.
    uppers: UpperSet,
    flowing: UpperSet,
    /// For each of them, when the oldest item came that it has yet to deliver.
    done_until: BTreeMap<UpperId, Option<Instant>>,
}

impl Partner {
    /// Whether it has nothing left for that master that came at this time or before.
    pub fn is_past(&self, upper: UpperId, time: Instant) -> bool {
        self.done_until.get(&upper).copied().flatten() > Some(time)
    }
}

impl Partners {
    pub fn new(own_id: &str) -> Self {
        Self { known: BTreeMap::new(), own_id: own_id.into(), own_flowing: UpperSet::NONE }
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    /// The ids of those that are heard at present.
    pub fn live_ids(&self) -> Vec<String> {
        self.known
            .iter()
            .filter(|(_, partner)| partner.uppers != UpperSet::NONE)
            .map(|(id, _)| id.clone())
            .collect()
    }

    pub fn has_poll_in(&self, tag: &str) -> bool {
        self.known.values().any(|partner| tag.contains(&partner.poll_suffix))
    }

    pub fn has_relay_on(&self, member: &str) -> bool {
        self.known.values().any(|partner| partner.member == member && partner.uppers != UpperSet::NONE)
    }

    /// Says whether that changes who carries what.
    pub fn on_beat(&mut self, beat: &Beat, member: &str, outbox: &Outbox, now: Instant) -> bool {
        let (uppers, flowing, done_until) = Default::default();
        let poll_suffix = poll_suffix(&beat.relay);
        let mut partner =
            Partner { member: member.into(), poll_suffix, heard: now, uppers, flowing, done_until };
        for link in beat.links.iter().filter(|_| beat.listened_ms.is_some()) {
            let Some(upper) = outbox.called(&link.name) else { continue };
            partner.uppers.add(upper);
            if link.is_flowing {
                partner.flowing.add(upper);
            }
            partner.done_until.insert(upper, now.checked_sub(Duration::from_millis(link.backlog_ms)));
        }
        let state = (partner.uppers, partner.flowing);
        let earlier = self.known.insert(beat.relay.clone(), partner).map(|old| (old.uppers, old.flowing));
        if state.0 != UpperSet::NONE && earlier.is_none_or(|(uppers, _)| uppers == UpperSet::NONE) {
            tracing::info!("The relay {} serves {member}, another member of the cluster", beat.relay);
        }
        if earlier.is_none() && !beat.links.iter().any(|link| outbox.called(&link.name).is_some()) {
            tracing::warn!(
                "The relay {} on {member} has none of this one's names in syndic_master, so both send everything",
                beat.relay
            );
        }
        earlier != Some(state)
    }

    /// Likewise. Time counts only up to `last_event`, since a bus that stands still says nothing of any partner.
    pub fn review(&mut self, own_flowing: UpperSet, last_event: Instant) -> bool {
        let mut has_changed = std::mem::replace(&mut self.own_flowing, own_flowing) != own_flowing;
        for (id, partner) in &mut self.known {
            if partner.uppers != UpperSet::NONE && last_event > partner.heard + GONE_AFTER {
                tracing::warn!("The relay {id} is no longer heard, so others carry for {}", partner.member);
                (partner.uppers, partner.flowing, has_changed) = (UpperSet::NONE, UpperSet::NONE, true);
            }
        }
        has_changed && !self.is_empty()
    }

    /// The partner that takes a member's traffic to that master, or none if this relay does. No member is its own.
    ///
    /// A relay whose link flows comes first, then the member's own relay, and then the one with the lowest id.
    pub fn carrier(&self, upper: UpperId, member: Option<&str>) -> Option<&Partner> {
        let own_rank = (!self.own_flowing.has(upper), member.is_some(), self.own_id.as_str());
        let ranked =
            self.known.iter().filter(|(_, partner)| partner.uppers.has(upper)).map(|(id, partner)| {
                ((!partner.flowing.has(upper), member != Some(&partner.member), id.as_str()), partner)
            });
        ranked.min_by_key(|(rank, _)| *rank).filter(|(rank, _)| *rank < own_rank).map(|(_, partner)| partner)
    }
}
