//! Counts occurrences by reason and logs them, in one place and at a bounded rate.

use std::fmt;
use std::marker::PhantomData;

use crate::status::Counts;

/// Lines that one [`Throttle`] lets through between two refills.
const LINES_PER_REFILL: u32 = 10;

/// A small fixed set of reasons. [`reasons!`] declares one.
pub trait Reason: Copy {
    /// The names in `/status` and in metric labels, in the order of [`Self::index`].
    const NAMES: &'static [&'static str];

    fn index(self) -> usize;

    fn name(self) -> &'static str {
        Self::NAMES[self.index()]
    }
}

macro_rules! reasons {
    ($(#[$doc:meta])* $name:ident { $($(#[$each:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $name { $($(#[$each])* $variant,)* }

        impl $crate::relay::tally::Reason for $name {
            const NAMES: &'static [&'static str] = &[$($text),*];

            fn index(self) -> usize {
                self as usize
            }
        }
    };
}
pub(super) use reasons;

pub struct Tally<R> {
    each: Vec<(u64, Throttle)>,
    reason: PhantomData<R>,
}

impl<R: Reason> Default for Tally<R> {
    fn default() -> Self {
        Self { each: vec![Default::default(); R::NAMES.len()], reason: PhantomData }
    }
}

impl<R: Reason> Tally<R> {
    /// Counts something ordinary.
    pub fn count(&mut self, reason: R) {
        self.add(reason, 1);
    }

    pub fn add(&mut self, reason: R, count: u64) {
        self.each[reason.index()].0 += count;
    }

    /// Counts a fault and logs it.
    pub fn warn(&mut self, reason: R, message: fmt::Arguments) {
        self.warn_of(reason, 1, message);
    }

    /// Counts several faults and logs them in one line.
    pub fn warn_of(&mut self, reason: R, count: u64, message: fmt::Arguments) {
        self.add(reason, count);
        if self.each[reason.index()].1.admits() {
            tracing::warn!("{message} [{}]", reason.name());
        }
    }

    /// Logs how many lines about `subject` were held back, and lets new ones through.
    pub fn refill(&mut self, subject: fmt::Arguments) {
        for ((_, throttle), name) in self.each.iter_mut().zip(R::NAMES) {
            throttle.refill(format_args!("{subject} [{name}]"));
        }
    }

    pub fn counts(&self) -> Counts {
        R::NAMES.iter().zip(&self.each).map(|(name, (count, _))| (name.to_string(), *count)).collect()
    }
}

#[derive(Clone, Default)]
pub struct Throttle {
    asked: u32,
}

impl Throttle {
    pub fn admits(&mut self) -> bool {
        self.asked = self.asked.saturating_add(1);
        self.asked <= LINES_PER_REFILL
    }

    pub fn refill(&mut self, subject: fmt::Arguments) {
        let held_back = std::mem::take(&mut self.asked).saturating_sub(LINES_PER_REFILL);
        if held_back > 0 {
            tracing::warn!("{held_back} more {subject}");
        }
    }
}
