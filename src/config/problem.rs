//! What is wrong with a configuration.

use std::cell::RefCell;
use std::fmt;

use super::{InForce, SettingSource};

/// Every fault found in one reading, so that the operator can mend them together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problems(pub Vec<Problem>);

/// One fault in the config: where it is, what it is, and how to mend it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Problem {
    pub origin: SettingSource,
    pub what: String,
    pub cure: String,
}

impl Problem {
    pub(super) fn new(origin: SettingSource, what: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { origin, what: what.into(), cure: cure.into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.origin != SettingSource::Default {
            write!(f, "{}: ", self.origin)?;
        }
        write!(f, "{}; {}", self.what, self.cure)
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(Problem::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Problems {}

/// What one reading gathers beside the settings.
#[derive(Default)]
pub(super) struct Findings {
    pub problems: RefCell<Vec<Problem>>,
    pub notes: RefCell<Vec<String>>,
    pub in_force: RefCell<Vec<InForce>>,
    /// Each line that has the key `jobs_allow`, whether or not it came to count.
    pub policy_mentions: RefCell<Vec<SettingSource>>,
    /// Whether a file that Salt would skip, or a missing `syndic_master`, is a problem.
    pub is_strict: bool,
}

impl Findings {
    /// Records a fault that stops the relay from starting.
    pub fn problem(&self, origin: SettingSource, what: impl Into<String>, cure: impl Into<String>) {
        push_new(&self.problems, Problem::new(origin, what, cure));
    }

    /// Records something that the operator should know, but that Salt too would start with.
    pub fn note(&self, origin: SettingSource, what: impl Into<String>, cure: impl Into<String>) {
        push_new(&self.notes, Problem::new(origin, what, cure).to_string());
    }

    pub fn check(&self) -> Result<(), Problems> {
        let problems = self.problems.take();
        if problems.is_empty() { Ok(()) } else { Err(Problems(problems)) }
    }
}

fn push_new<T: PartialEq>(list: &RefCell<Vec<T>>, item: T) {
    if !list.borrow().contains(&item) {
        list.borrow_mut().push(item);
    }
}
