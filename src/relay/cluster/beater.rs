//! Sends the relay's own beats, and notices from their echoes whether the bus is up to date.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::beat::{Beat, BeatKey, BeatLink, Receipt, VERSION};
use crate::relay::action::Action;
use crate::relay::ids::{UpperId, UpperSet};
use crate::relay::outbox::Outbox;
use crate::salt::time::Now;

const INTERVAL: Duration = Duration::from_secs(1);
/// The least pause between beats that have news. A crash repeats what was delivered within it.
const NEWS_INTERVAL: Duration = Duration::from_millis(50);
/// That keeps a beat well under a master's `max_event_size`.
const MOST_RECEIPTS: usize = 10_000;
/// Without an echo for this long, the master or the relay has stood still.
const STALE_AFTER: Duration = Duration::from_secs(3);
/// A master that frames its bus in another way logs an error for each beat, so they then come this seldom.
const UNHEARD_INTERVAL: Duration = Duration::from_secs(60);
const FIRST_TRIES: u32 = 10;

/// When the next beat is due, and what it has to tell.
#[derive(Default)]
pub struct Beater {
    pub key: Option<BeatKey>,
    /// Since when the bus has been read without a gap.
    pub listening_since: Option<Now>,
    pub has_news: bool,
    delivered: BTreeMap<UpperId, Vec<Receipt>>,
    sent: Option<Instant>,
    /// When a beat last came back on this connection to the bus, and how many were sent before the first did.
    echo: Option<Instant>,
    tries: u32,
}

impl Beater {
    pub fn on_bus(&mut self, listening_since: Option<Now>) {
        (self.listening_since, self.has_news) = (listening_since, true);
        if listening_since.is_some() {
            (self.echo, self.tries) = (None, 0);
        }
    }

    pub fn on_delivered(&mut self, upper: UpperId, receipts: impl Iterator<Item = Receipt>) {
        let waiting = self.delivered.entry(upper).or_default();
        waiting.extend(receipts);
        self.has_news |= !waiting.is_empty();
    }

    pub fn on_echo(&mut self, now: Instant) {
        self.echo = Some(now);
    }

    /// Whether what is being read may be old, so that a partner's word of it is still to come.
    pub fn is_bus_behind(&self, now: Instant) -> bool {
        self.echo.is_some_and(|echo| now > echo + STALE_AFTER)
    }

    pub fn send_due(&mut self, relay_id: &str, flowing: UpperSet, outbox: &mut Outbox, now: Now) {
        let pause = match self.has_news {
            _ if self.echo.is_none() && self.tries >= FIRST_TRIES => UNHEARD_INTERVAL,
            true if self.echo.is_some() => NEWS_INTERVAL,
            _ => INTERVAL,
        };
        let (Some(key), true) =
            (&self.key, pause != UNHEARD_INTERVAL || self.sent < now.mono.checked_sub(pause))
        else {
            return (self.delivered, self.has_news) = Default::default();
        };
        if self.sent.is_some_and(|sent| now.mono < sent + pause) {
            return;
        }
        let (age, mut room) = (|time: Instant| (now.mono - time).as_millis() as u64, MOST_RECEIPTS);
        let link = |upper| {
            let waiting = self.delivered.entry(upper).or_default();
            let delivered: Vec<_> = waiting.drain(..waiting.len().min(room)).collect();
            room -= delivered.len();
            let backlog_ms = outbox.queue(upper).oldest().map_or(0, age);
            BeatLink {
                name: outbox.name(upper).into(),
                is_flowing: flowing.has(upper),
                backlog_ms,
                delivered,
            }
        };
        let links = outbox.linked().map(link).collect();
        let listened_ms = self.listening_since.map(|since| age(since.mono));
        if let Some(body) = key.seal(&Beat { v: VERSION, relay: relay_id.into(), listened_ms, links }, now) {
            outbox.ask(Action::FireBelow(body));
        }
        (self.sent, self.has_news) = (Some(now.mono), room == 0);
        self.tries = self.tries.saturating_add(self.listening_since.is_some().into());
        if self.echo.is_none() && self.tries == FIRST_TRIES {
            tracing::warn!(
                "The relay's beats do not come back on the lower bus, so a relay on another member of the cluster \
                 would send everything too"
            );
        }
    }
}
