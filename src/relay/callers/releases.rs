//! Which Salt release each upper master runs, since that decides what help its callers need.
//!
//! No master says its release to a minion, and before 3008.7 no harmless request tells them apart. So it is learnt
//! from what the master and its callers do.

use crate::config::{KeepCliWaiting, Settings};
use crate::relay::ids::{PerUpper, UpperId};

/// What has been learnt of each upper master.
pub struct Releases {
    setting: KeepCliWaiting,
    uppers: PerUpper<KnownRelease>,
}

/// The releases whose callers behave alike. A sign of a later one outweighs any of an earlier one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    #[default]
    Unknown,
    /// Its callers ask every silent minion whether it still runs, which shows at the first long job.
    Before3008,
    /// Its callers ask only the ids whose keys it holds. It shows in batches that share a jid.
    Early3008,
    /// The same, from 3008.7 on. It shows in each publication, and takes registrations of resources by type.
    Late3008,
}

/// What is known of one master.
#[derive(Default)]
struct KnownRelease {
    release: Release,
    /// A master that was away may be back as another release. Until its next job, the old one serves the running jobs.
    was_away: bool,
}

impl Releases {
    pub fn new(settings: &Settings) -> Self {
        let uppers = settings.uppers.iter().map(|_| KnownRelease::default()).collect();
        Self { setting: settings.relay.keep_cli_waiting, uppers }
    }

    pub fn grow_to(&mut self, uppers: usize) {
        self.uppers.grow_to(uppers, |_| KnownRelease::default());
    }

    pub fn of(&self, upper: UpperId) -> Release {
        self.uppers[upper].release
    }

    /// Whether that master's callers must be kept waiting for a long job. None while that is not known.
    pub fn needs_help(&self, upper: UpperId, knows_site: bool) -> Option<bool> {
        match self.of(upper) {
            _ if self.setting == KeepCliWaiting::Always => Some(true),
            _ if knows_site => Some(false),
            Release::Unknown => None,
            release => Some(release != Release::Before3008),
        }
    }

    /// Takes what a publication has shown.
    pub fn note(&mut self, upper: UpperId, shown: Release) {
        let known = &mut self.uppers[upper];
        known.release = if std::mem::take(&mut known.was_away) { shown } else { known.release.max(shown) };
    }

    pub fn on_link_lost(&mut self, upper: UpperId) {
        self.uppers[upper].was_away = true;
    }
}
