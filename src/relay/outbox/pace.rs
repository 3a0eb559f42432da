//! Slows a backlog down while the upper master is crowded.
//!
//! After a master's restart, a hundred relays each have a backlog for its five workers. Every request then waits
//! behind theirs, a direct minion's too. Relays cannot see each other, but each can see that wait: an empty request
//! costs the master nothing, so whatever it takes beyond the link's own delay is time spent in the master's queue.
//!
//! While that time is long, the relay sends its backlog one small batch at a time, measures again after each, and
//! pauses in between. The pause is in proportion to the wait, so the queue stays short and seldom runs dry. Live
//! returns never wait for it.
//!
//! A return can cost a master one millisecond or a hundred, by the size of its job. And a master deals requests to
//! its workers in turn, busy or not, so one long batch holds up other senders even while a worker is idle. So the
//! first batch on a new connection holds one item, and under a crowded master batches are sized by their time.

use std::time::{Duration, Instant};

/// A master whose queue takes longer than this is crowded.
const CROWDED: Duration = Duration::from_millis(200);

/// The pause for each second of waiting beyond that.
const PAUSE_PER_WAIT: u32 = 16;

/// The share of the way by which one measurement moves the pause. It falls more slowly than it rises, since a quick
/// answer may only mean that the request met an idle worker.
const RISE: f64 = 0.5;
const FALL: f64 = 0.3;

/// What a small batch should take, with its wait.
const SMALL_BATCH: Duration = Duration::from_millis(400);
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

/// When the backlog for one master may go.
pub struct Pace {
    /// The quickest answer, and when that was last worked out.
    link_delay: Option<(Duration, Instant)>,
    linked_at: Option<Instant>,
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
    Measurement,
    /// One batch may go from this time on.
    Turn(Instant),
}

impl Pace {
    /// Relays must differ in their `seed`, so that they do not pause in step.
    pub fn new(seed: u64) -> Self {
        Self {
            link_delay: None,
            linked_at: None,
            pause: Duration::ZERO,
            items: MOST_ITEMS,
            step: PaceStep::Nothing,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn on_link_change(&mut self, now: Instant) {
        (self.linked_at, self.pause, self.step) = (Some(now), Duration::ZERO, PaceStep::Measurement);
        self.items = 1.;
    }

    /// Items that came before this are the backlog.
    pub fn backlog_before(&self, now: Instant) -> Option<Instant> {
        now.checked_sub(LIVE).max(self.linked_at)
    }

    pub fn wants_measurement(&self) -> bool {
        self.step == PaceStep::Measurement
    }

    pub fn holds_backlog(&self, now: Instant) -> bool {
        match self.step {
            PaceStep::Nothing => false,
            PaceStep::Measurement => true,
            PaceStep::Turn(from) => now < from,
        }
    }

    /// The most returns and the most events in the next batch of the backlog, if that is to be a small one. An
    /// event always costs a master little.
    pub fn small_batch(&self, now: Instant) -> Option<(usize, usize)> {
        let is_turn = self.step != PaceStep::Nothing && !self.holds_backlog(now);
        is_turn.then_some((self.items.round() as usize, MOST_ITEMS as usize))
    }

    pub fn on_backlog_sent(&mut self) {
        if self.step != PaceStep::Nothing {
            self.step = PaceStep::Measurement;
        }
    }

    pub fn on_batch_answered(&mut self, took: Duration, is_backlog: bool, now: Instant) {
        let took = self.time_in_queue(took, now);
        if self.step == PaceStep::Nothing {
            if took > SLOW_BATCH {
                self.step = PaceStep::Measurement;
            }
        } else if is_backlog {
            // Without a crowd, a slow batch is the link's doing or the items' own.
            let change = if self.pause.is_zero() { GROWTH } else { SMALL_BATCH.div_duration_f64(took) };
            self.items = (self.items * change.clamp(1. / GROWTH, GROWTH)).clamp(1., MOST_ITEMS);
        }
    }

    pub fn on_probe_answered(&mut self, took: Duration, now: Instant) {
        let waited = self.time_in_queue(took, now);
        let wanted = (waited.saturating_sub(CROWDED) * PAUSE_PER_WAIT).min(LONGEST_PAUSE);
        let share = if wanted > self.pause { RISE } else { FALL };
        self.pause = self.pause.mul_f64(1. - share) + wanted.mul_f64(share);
        if self.pause < SHORTEST_PAUSE {
            self.pause = Duration::ZERO;
        }
        self.step = match self.pause.is_zero() && self.items == MOST_ITEMS {
            true => PaceStep::Nothing,
            false => PaceStep::Turn(now + self.pause.mul_f64(2. * self.random.f64())),
        };
    }

    fn time_in_queue(&mut self, took: Duration, now: Instant) -> Duration {
        let delay = self.link_delay.map_or(took, |(delay, at)| took.min(delay + (now - at) / DRIFT));
        self.link_delay = Some((delay, now));
        took - delay
    }
}
