//! The pauses between the tries of anything that can fail.

use std::time::Duration;

/// Pauses that double from a first one up to a ceiling. Each thing that is tried again has a `Backoff` of its own,
/// which also counts the pauses, so that its owner can give up.
#[derive(Debug, Clone, Copy)]
pub struct Backoff {
    first: Duration,
    ceiling: Duration,
    has_jitter: bool,
    pauses: u32,
}

impl Backoff {
    pub const fn new(first: Duration, ceiling: Duration) -> Self {
        Self { first, ceiling, has_jitter: false, pauses: 0 }
    }

    /// With jitter each pause lies between half of its length and the whole, so that relays spread out.
    pub const fn with_jitter(self, has_jitter: bool) -> Self {
        Self { has_jitter, ..self }
    }

    /// The next pause.
    pub fn pause(&mut self) -> Duration {
        let pause = self.nth(self.pauses);
        self.pauses = self.pauses.saturating_add(1);
        pause
    }

    /// The pause that follows `earlier` ones, for an owner that keeps the count itself.
    pub fn nth(&self, earlier: u32) -> Duration {
        let doubled = self.first.saturating_mul(2u32.saturating_pow(earlier));
        let pause = doubled.min(self.ceiling).max(self.first);
        if self.has_jitter { pause.mul_f64(0.5 + fastrand::f64() / 2.0) } else { pause }
    }

    /// How many pauses there have been since the start or the last reset.
    pub fn pauses(&self) -> u32 {
        self.pauses
    }

    pub fn reset(&mut self) {
        self.pauses = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_to_the_ceiling_and_start_again_after_a_reset() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
        assert_eq!([(); 5].map(|()| backoff.pause().as_secs()), [1, 2, 4, 5, 5]);
        assert_eq!((backoff.pauses(), backoff.nth(u32::MAX).as_secs()), (5, 5));
        backoff.reset();
        assert_eq!(backoff.pause().as_secs(), 1);
    }

    #[test]
    fn jitter_spreads_pauses_over_the_upper_half_of_their_length() {
        fastrand::seed(1);
        let mut backoff = Backoff::new(Duration::from_secs(10), Duration::ZERO).with_jitter(true);
        let seconds: std::collections::BTreeSet<_> = (0..200).map(|_| backoff.pause().as_secs()).collect();
        assert_eq!(Vec::from_iter(seconds), [5, 6, 7, 8, 9]);
    }
}
