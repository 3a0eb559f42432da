//! Pauses that double up to a ceiling.

use std::time::Duration;

/// The least pause, so that a setting of 0 cannot make a link spin.
const FLOOR: Duration = Duration::from_millis(50);

pub struct Backoff {
    first: Duration,
    ceiling: Duration,
    jitter: bool,
    step: Duration,
}

impl Backoff {
    /// With `jitter` each pause lies between half of its step and the whole, so that relays spread out.
    pub fn new(first: Duration, ceiling: Duration, jitter: bool) -> Self {
        let first = first.max(FLOOR);
        Self { first, ceiling: ceiling.max(first), jitter, step: first }
    }

    pub fn pause(&mut self) -> Duration {
        let step = self.step;
        self.step = step.saturating_mul(2).min(self.ceiling);
        if self.jitter { step.mul_f64(0.5 + fastrand::f64() / 2.0) } else { step }
    }

    pub fn reset(&mut self) {
        self.step = self.first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_to_the_ceiling_and_start_again_after_a_reset() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5), false);
        assert_eq!([(); 5].map(|()| backoff.pause().as_secs()), [1, 2, 4, 5, 5]);
        backoff.reset();
        assert_eq!(backoff.pause().as_secs(), 1);
    }

    #[test]
    fn jitter_spreads_pauses_over_the_upper_half_of_the_step() {
        fastrand::seed(1);
        let mut backoff = Backoff::new(Duration::from_secs(10), Duration::ZERO, true);
        let seconds: std::collections::BTreeSet<_> = (0..200).map(|_| backoff.pause().as_secs()).collect();
        assert_eq!(Vec::from_iter(seconds), [5, 6, 7, 8, 9]);
    }
}
