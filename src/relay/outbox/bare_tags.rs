//! Who fires a plain event under its own tag on one upper master: the relay, or the engine there.
//!
//! A minion with two masters sends each event to both, so it comes up through two relays. These send it under their
//! prefixed tags alone, each as a *copy*, and the engine fires the bare tag once.
//!
//! That is decided as the event leaves, since a master that restarts may come back without its engine.

use std::time::{Duration, Instant, SystemTime};

use crate::config::Settings;
use crate::queue::{Item, ItemHeader, ItemKind};
use crate::relay::annotation;
use crate::salt::msgpack::{Fields, MapBuilder};

/// An engine that runs asks within this time of a new connection.
const FIRST_WORD: Duration = Duration::from_secs(5);
/// One that starts with its master may take this long.
const NEXT_WORD: Duration = Duration::from_secs(60);

/// Knows whose turn it is, and makes the copies.
pub struct BareTags {
    firer: Firer,
    /// How long the events of the next connection wait for an engine.
    patience: Duration,
    /// Since when the lower bus has been read without a gap.
    pub listening_since: Option<SystemTime>,
    relay_id: String,
    site: String,
}

/// Who fires the bare tags on the present connection.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Firer {
    Relay,
    Engine,
    /// The relay will, unless an engine asks before then.
    UndecidedUntil(Instant),
}

impl BareTags {
    pub fn new(settings: &Settings) -> Self {
        let may_have_partner = settings.site != settings.id && settings.lower.cluster.is_none();
        Self {
            firer: Firer::Relay,
            patience: if may_have_partner { FIRST_WORD } else { Duration::ZERO },
            listening_since: None,
            relay_id: settings.id.clone(),
            site: settings.site.clone(),
        }
    }

    pub fn on_connected(&mut self, now: Instant) {
        if matches!(self.firer, Firer::UndecidedUntil(until) if until <= now) {
            self.patience = self.patience.min(FIRST_WORD);
        }
        self.firer = Firer::UndecidedUntil(now + self.patience);
    }

    /// The engine on that master has said whether it fires them.
    pub fn on_word(&mut self, does_engine_fire: bool) {
        (self.firer, self.patience) =
            if does_engine_fire { (Firer::Engine, NEXT_WORD) } else { (Firer::Relay, Duration::ZERO) };
    }

    pub fn are_events_held(&self, now: Instant) -> bool {
        matches!(self.firer, Firer::UndecidedUntil(until) if now < until)
    }

    /// What goes in the item's place, if the engine is to fire it. Its times are spans, so no clocks need agree.
    pub fn copy_of(&self, item: &Item, now: SystemTime) -> Option<Item> {
        if self.firer != Firer::Engine || item.kind() != ItemKind::Event {
            return None;
        }
        let fields = Fields::scan(item.map()).ok()?;
        let millis = |time: Duration| time.as_millis() as u64;
        let listened = self.listening_since.and_then(|since| item.stamp().duration_since(since).ok());
        let mut copy = MapBuilder::new();
        copy.put("by", &self.relay_id).put("site", &self.site).put_some("listened_ms", listened.map(millis));
        copy.put("age_ms", millis(now.duration_since(item.stamp()).unwrap_or_default()));
        let mut added = MapBuilder::new();
        added.put(annotation::KEY, annotation::with_copy(&fields, &self.relay_id, copy));
        let name = &format!("syndic/{}/{}", self.relay_id, item.name());
        let header = ItemHeader { kind: ItemKind::Verbatim, name, ..item.header() };
        Some(header.splice(&fields, |key| key != annotation::KEY.as_bytes(), added))
    }
}
