//! How much of an event an upper master may see, and under which tag.
//!
//! A master's bus also carries what it says to itself: orders between its own processes, and the arguments and
//! results of what it runs. Another master must neither obey the first nor learn the second.

use std::sync::LazyLock;

use glob::Pattern;

use crate::relay::jobs::load;
use crate::salt::event::Tag;

/// Tags that a master takes from no minion, and warns of in its log.
const BLACKLISTED: &str = "salt/job/*/publish salt/job/*/new salt/job/*/return salt/key salt/cloud/* \
                           salt/run/* salt/cluster/* salt/wheel/*/new salt/wheel/*/return";

/// Tags that a master of some release acts on, whoever fired them.
const CONTROL: &str = "salt/batch/* cluster/* rotate_* salt/key* salt/job*/publish";

static NEVER_BARE: LazyLock<Vec<Pattern>> = LazyLock::new(|| {
    let globs = BLACKLISTED.split_whitespace().chain(CONTROL.split_whitespace());
    globs.map(|glob| Pattern::new(glob).expect("a valid glob")).collect()
});

/// The events of runners, wheels and salt-cloud, and the result of a runner in the master's own schedule.
const RUNNER_PREFIXES: [&str; 4] = ["salt/run/", "salt/wheel/", "salt/cloud/", "__schedule_return"];

/// What the members of a master cluster tell each other: their shared key, and whole job loads.
const CLUSTER_PREFIXES: [&str; 3] = ["cluster/runner/delegate", "cluster/peer/", "rotate_cluster_aes_key"];

/// Which keys of an event may go up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exposure {
    Whole,
    /// It holds a job's load, with the credentials of whoever ran it. The harmless keys go.
    JobLoad,
    /// Only who ran what, and whether it worked.
    Summary,
}

impl Exposure {
    /// `tag` is without the prefixes of the tiers below.
    pub fn of(tag: &str, forward_runner_data: bool) -> Self {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| tag.starts_with(prefix));
        if matches!(Tag::of(tag), Tag::Error { .. } | Tag::Publish { .. }) {
            Self::JobLoad
        } else if starts(&CLUSTER_PREFIXES) || (starts(&RUNNER_PREFIXES) && !forward_runner_data) {
            Self::Summary
        } else {
            Self::Whole
        }
    }

    pub fn shows(self, key: &[u8]) -> bool {
        match self {
            Self::Whole => true,
            Self::JobLoad => load::is_public(key) || matches!(key, b"error" | b"cmd" | b"to"),
            Self::Summary => matches!(key, b"fun" | b"user" | b"jid" | b"success"),
        }
    }
}

/// Whether the event may cross only under `syndic/<id>/`.
pub fn needs_prefix(tag: &str) -> bool {
    NEVER_BARE.iter().any(|glob| glob.matches(tag))
}

/// Whether the event is an order for a master's reactor. It holds that master's root key, and a reactor finds it
/// anywhere in a tag, so a prefix does not make it harmless.
pub fn is_reactor_order(tag: &str) -> bool {
    tag.contains("salt/reactors/manage")
}
