//! `jobs_allow`: which functions upper masters may run at this site.

use glob::Pattern;

use crate::salt::publish::FIND_JOB;

pub const KEY: &str = "jobs_allow";

/// The key of the list for each upper master that has none of its own.
pub const OTHER_MASTERS: &str = "*";

/// An allow-list only, since any function that runs another would pass a deny-list.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum JobPolicy {
    #[default]
    Unlimited,
    /// Globs of functions, by a name in `syndic_master` or [`OTHER_MASTERS`].
    Lists(Vec<(String, Vec<Pattern>)>),
}

/// What one upper master may run.
#[derive(Clone, Copy)]
pub enum Allowance<'a> {
    Everything,
    Only(&'a [Pattern]),
}

impl JobPolicy {
    pub fn of(&self, upper: &str) -> Allowance<'_> {
        let Self::Lists(lists) = self else { return Allowance::Everything };
        let list = |key| lists.iter().find(|(name, _)| name == key);
        Allowance::Only(list(upper).or(list(OTHER_MASTERS)).map_or(&[], |(_, globs)| globs))
    }
}

impl Allowance<'_> {
    pub fn is_limited(self) -> bool {
        matches!(self, Self::Only(_))
    }

    /// Under a limit, only a plain name can match, so that no glob lets `test.ping,cmd.run` through.
    pub fn covers(self, function: &str) -> bool {
        let Self::Only(globs) = self else { return true };
        let is_plain = function.chars().all(|letter| letter.is_alphanumeric() || "._-".contains(letter));
        function == FIND_JOB || (is_plain && globs.iter().any(|glob| glob.matches(function)))
    }

    /// Whether the inventory may hold grains.
    pub fn covers_grains(self) -> bool {
        self.covers("grains.items")
    }
}
