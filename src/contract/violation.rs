//! One way in which one field of a return breaks the contract.

use std::fmt;

use serde::{Serialize, Serializer};

/// A field and what is wrong with it. Both come from small fixed sets, so they can label a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Violation {
    /// One of [`Violation::FIELDS`].
    pub field: &'static str,
    pub cause: Cause,
}

impl Violation {
    /// Every field that a violation can name. `other` stands for any key not listed.
    pub const FIELDS: [&'static str; 9] =
        ["id", "jid", "return", "retcode", "success", "fun_args", "arg", "metadata", "other"];
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.cause {
            Cause::Missing => "is missing",
            Cause::Null => "is null",
            Cause::Mistyped => "has the wrong type",
            Cause::DiffersFromTag => "differs from the tag",
            Cause::Trimmed => "was trimmed to fit max_event_size",
            Cause::FailedStates => "is 0 although states failed",
        };
        write!(f, "{} {what}", self.field)
    }
}

/// What is wrong with a field of a return.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    Missing,
    Null,
    Mistyped,
    DiffersFromTag,
    /// A master put `VALUE_TRIMMED` in place of the value, or of one inside it.
    Trimmed,
    /// A state run has `retcode` 0 and failed states, which `onfail` can make right.
    FailedStates,
}

impl Cause {
    /// A warning is reported, but its return is never repaired or held back.
    pub fn is_warning(self) -> bool {
        self == Self::FailedStates
    }

    /// The name in events, metrics and JSON output.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::Null => "null",
            Self::Mistyped => "mistyped",
            Self::DiffersFromTag => "differs_from_tag",
            Self::Trimmed => "trimmed",
            Self::FailedStates => "failed_states",
        }
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}
