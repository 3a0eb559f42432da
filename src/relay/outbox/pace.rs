//! Slows a backlog down while the upper master is crowded.
//!
//! After a master's restart, a hundred relays each have a backlog for its five workers. Every request then waits
//! behind theirs, a direct minion's too. Relays cannot see each other, but each can see that wait: an empty request
//! costs the master nothing, so whatever it takes beyond the link's own delay is time spent in the master's queue.
//!
//! While that time is long, the relay sends its backlog one small batch at a time, with pauses in proportion to the
//! wait. It measures at the end of each pause, and pauses again if the queue has grown meanwhile. An older measurement
//! would let all relays act on the same good news. The longer a batch has been put off, the longer the queue that it
//! will join, so each relay makes progress. Live returns never wait for any of this.
//!
//! A return can cost a master one millisecond or a hundred, by the size of its job. And a master deals requests to
//! its workers in turn, busy or not, so one long batch holds up other senders even while a worker is idle. So the
//! first batch on a new connection holds one item, and batches are sized by their time until the master is calm.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A master whose queue takes longer than this is crowded.
const CROWDED: Duration = Duration::from_millis(100);

/// A master is calm once it has not been crowded for this long. After a restart its crowd takes a moment to come.
const CALM: Duration = Duration::from_secs(5);

/// The pause for each second of waiting beyond [`CROWDED`].
const PAUSE_PER_WAIT: u32 = 16;

/// The share of the way by which one measurement moves the pause. It falls more slowly than it rises, since a quick
/// answer may only mean that the request met an idle worker.
const RISE: f64 = 0.5;
const FALL: f64 = 0.3;

/// What a small batch should take, with its wait.
const SMALL_BATCH: Duration = Duration::from_millis(200);
const GROWTH: f64 = 2.;
const MOST_ITEMS: f64 = 32.;

/// A batch is sized for half of this, so one that takes longer is a reason to measure.
const SLOW_BATCH: Duration = Duration::from_secs(1);

/// An item is part of the backlog once it is this old, or if it is older than the connection.
const LIVE: Duration = Duration::from_secs(10);

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

/// The link's delay is taken to grow by this share of the time that passes, so that a new, longer route is learnt.
const DRIFT: u32 = 1000;

/// A crowd's queue never stands still. So this many measurements in a row that differ by less than this are the
/// link's delay, however long.
const STEADY_COUNT: usize = 5;
const STEADY_SPREAD: Duration = Duration::from_millis(40);

/// When the backlog for one master may go.
pub struct Pace {
    /// The quickest answer, and when that was last worked out.
    link_delay: Option<(Duration, Instant)>,
    /// What the latest probes took.
    measured: VecDeque<Duration>,
    linked_at: Option<Instant>,
    /// When the master was last crowded, or the connection new.
    crowded_at: Option<Instant>,
    /// When the latest batch of the backlog was answered, or the connection new.
    served_at: Option<Instant>,
    pause: Duration,
    /// The size of the next small batch, before rounding.
    items: f64,
    step: PaceStep,
    random: fastrand::Rng,
}

/// What the backlog waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PaceStep {
    Nothing,
    /// The master's queue may be measured from this time on.
    Measurement(Instant),
    /// One batch may go.
    Turn,
}

impl Pace {
    /// Relays must differ in their `seed`, so that they do not pause in step.
    pub fn new(seed: u64) -> Self {
        Self {
            link_delay: None,
            measured: VecDeque::new(),
            linked_at: None,
            crowded_at: None,
            served_at: None,
            pause: Duration::ZERO,
            items: MOST_ITEMS,
            step: PaceStep::Nothing,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn on_link_change(&mut self, now: Instant) {
        (self.linked_at, self.crowded_at, self.served_at) = (Some(now), Some(now), Some(now));
        (self.pause, self.items, self.step) = (Duration::ZERO, 1., PaceStep::Measurement(now));
    }

    /// Whether an item that came at `received` is part of the backlog.
    pub fn is_backlog(&self, received: Instant, now: Instant) -> bool {
        Some(received) < self.backlog_before(now)
    }

    /// While the backlog is held, only items from this time on may go.
    pub fn holds_before(&self, now: Instant) -> Option<Instant> {
        self.backlog_before(now).filter(|_| matches!(self.step, PaceStep::Measurement(_)))
    }

    pub fn wants_measurement(&self, now: Instant) -> bool {
        matches!(self.step, PaceStep::Measurement(from) if from <= now)
    }

    /// The most returns and the most events in the next batch of the backlog, if that is to be a small one. An
    /// event always costs a master little.
    pub fn small_batch(&self) -> Option<(usize, usize)> {
        (self.step == PaceStep::Turn).then_some((self.items.round() as usize, MOST_ITEMS as usize))
    }

    pub fn on_backlog_sent(&mut self, now: Instant) {
        if self.step != PaceStep::Nothing {
            self.step = PaceStep::Measurement(now);
        }
    }

    pub fn on_batch_answered(&mut self, took: Duration, is_backlog: bool, now: Instant) {
        let took = self.time_in_queue(took, now);
        if self.step == PaceStep::Nothing {
            if took > SLOW_BATCH {
                (self.step, self.served_at) = (PaceStep::Measurement(now), Some(now));
            }
        } else if is_backlog {
            // Under a calm master, a slow batch is the link's doing or the items' own.
            let change = if self.is_calm(now) { GROWTH } else { SMALL_BATCH.div_duration_f64(took) };
            self.items = (self.items * change.clamp(1. / GROWTH, GROWTH)).clamp(1., MOST_ITEMS);
            (self.step, self.served_at) = (self.after_a_pause(now), Some(now));
        }
    }

    pub fn on_probe_answered(&mut self, took: Duration, now: Instant) {
        if let Some(delay) = self.steady_delay(took) {
            (self.link_delay, self.pause) = (Some((delay, now)), Duration::ZERO);
        }
        let waited = self.time_in_queue(took, now);
        let wanted = (waited.saturating_sub(CROWDED) * PAUSE_PER_WAIT).min(LONGEST_PAUSE);
        let share = if wanted > self.pause { RISE } else { FALL };
        self.pause = self.pause.mul_f64(1. - share) + wanted.mul_f64(share);
        if self.pause < SHORTEST_PAUSE {
            self.pause = Duration::ZERO;
        } else {
            self.crowded_at = Some(now);
        }
        self.step = if self.is_calm(now) && self.items == MOST_ITEMS {
            PaceStep::Nothing
        } else if self.served_at.is_none_or(|served| served + wanted <= now) {
            PaceStep::Turn
        } else {
            self.after_a_pause(now)
        };
    }

    fn backlog_before(&self, now: Instant) -> Option<Instant> {
        now.checked_sub(LIVE).max(self.linked_at)
    }

    fn is_calm(&self, now: Instant) -> bool {
        self.crowded_at.is_none_or(|crowded| crowded + CALM <= now)
    }

    fn after_a_pause(&mut self, now: Instant) -> PaceStep {
        PaceStep::Measurement(now + self.pause.mul_f64(2. * self.random.f64()))
    }

    /// Notes what a probe took. Gives the link's delay if the latest ones show that it has grown.
    fn steady_delay(&mut self, took: Duration) -> Option<Duration> {
        self.measured.push_back(took);
        self.measured.drain(..self.measured.len().saturating_sub(STEADY_COUNT));
        let (least, most) = (*self.measured.iter().min()?, *self.measured.iter().max()?);
        let is_steady = self.measured.len() == STEADY_COUNT && most - least < STEADY_SPREAD;
        (is_steady && least > self.link_delay?.0 + STEADY_SPREAD).then_some(least)
    }

    fn time_in_queue(&mut self, took: Duration, now: Instant) -> Duration {
        let delay = self.link_delay.map_or(took, |(delay, at)| took.min(delay + (now - at) / DRIFT));
        self.link_delay = Some((delay, now));
        took - delay
    }
}
