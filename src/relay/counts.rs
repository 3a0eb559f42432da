//! Counts occurrences by reason and logs them, in one place and at a bounded rate.

use std::fmt;
use std::marker::PhantomData;

use crate::log_limit::LineBudget;
use crate::status::Counts;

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

        impl $crate::relay::counts::Reason for $name {
            const NAMES: &'static [&'static str] = &[$($text),*];

            fn index(self) -> usize {
                self as usize
            }
        }
    };
}
pub(super) use reasons;

/// A counter and a budget of log lines for each reason of a set, so that nothing is logged without being counted.
pub struct ReasonCounts<R> {
    each: Vec<(u64, LineBudget)>,
    reason: PhantomData<R>,
}

impl<R: Reason> Default for ReasonCounts<R> {
    fn default() -> Self {
        Self { each: vec![Default::default(); R::NAMES.len()], reason: PhantomData }
    }
}

impl<R: Reason> ReasonCounts<R> {
    /// Counts something ordinary.
    pub fn count(&mut self, reason: R) {
        self.add(reason, 1);
    }

    /// Counts something ordinary that has happened to a job or a return, and logs it at the debug level.
    pub fn trace(&mut self, reason: R, message: fmt::Arguments) {
        self.count(reason);
        tracing::debug!("{message} [{}]", reason.name());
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
        self.each[reason.index()].1.warn(format_args!("{message} [{}]", reason.name()));
    }

    /// Logs how many lines about `subject` were held back, and lets new ones through.
    pub fn refill(&mut self, subject: fmt::Arguments) {
        for ((_, lines), name) in self.each.iter_mut().zip(R::NAMES) {
            lines.refill(format_args!("{subject} [{name}]"));
        }
    }

    pub fn counts(&self) -> Counts {
        R::NAMES.iter().zip(&self.each).map(|(name, (count, _))| (name.to_string(), *count)).collect()
    }
}
