//! Which Salt release each upper master runs, since that decides what help its callers need.

use std::time::{Duration, Instant};

use crate::config::{KeepCliWaiting, Settings};
use crate::relay::action::Action;
use crate::relay::ids::{PerUpper, UpperId};
use crate::relay::outbox::Outbox;

/// How soon a master that did not say is asked again.
const RETRY_PAUSE: Duration = Duration::from_secs(60);

/// A master from 3008.7 on shows itself in each publication. Any other is asked, once for each connection.
pub struct Releases {
    setting: KeepCliWaiting,
    uppers: PerUpper<KnownRelease>,
}

/// The releases whose callers behave alike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// Its callers ask every silent minion whether it still runs.
    Before3008,
    /// Its callers ask only the ids whose keys it holds.
    Early3008,
    /// The same, from 3008.7 on. It takes registrations of resources by type.
    Late3008,
}

/// What is known of one master.
#[derive(Default)]
struct KnownRelease {
    /// It is kept through a lost link, for the jobs that are running.
    release: Option<Release>,
    is_current: bool,
    asked: Option<Instant>,
}

impl Releases {
    pub fn new(settings: &Settings) -> Self {
        let uppers = settings.uppers.iter().map(|_| KnownRelease::default()).collect();
        Self { setting: settings.relay.keep_cli_waiting, uppers }
    }

    pub fn of(&self, upper: UpperId) -> Option<Release> {
        self.uppers[upper].release
    }

    /// Whether that master's callers must be kept waiting for a long job.
    pub fn needs_help(&self, upper: UpperId) -> bool {
        self.setting == KeepCliWaiting::Always || self.of(upper).is_some_and(|it| it != Release::Before3008)
    }

    pub fn note(&mut self, upper: UpperId, release: Release) {
        (self.uppers[upper].release, self.uppers[upper].is_current) = (Some(release), true);
    }

    /// Asks the master, unless its release is known.
    pub fn find_out(&mut self, upper: UpperId, outbox: &mut Outbox, now: Instant) {
        let known = &mut self.uppers[upper];
        let was_just_asked = known.asked.is_some_and(|asked| now < asked + RETRY_PAUSE);
        if !known.is_current && !was_just_asked && outbox.links()[upper].is_connected() {
            known.asked = Some(now);
            outbox.ask(Action::AskRelease { upper });
        }
    }

    /// `is_3008` is none if the master did not say. Help that is not needed then does less harm than none.
    pub fn on_answer(&mut self, upper: UpperId, is_3008: Option<bool>) {
        match is_3008 {
            _ if self.uppers[upper].is_current => {}
            Some(true) => self.note(upper, Release::Early3008),
            Some(false) => self.note(upper, Release::Before3008),
            None => _ = self.uppers[upper].release.get_or_insert(Release::Early3008),
        }
    }

    /// A master that was away may be back as another release.
    pub fn on_link_lost(&mut self, upper: UpperId) {
        (self.uppers[upper].is_current, self.uppers[upper].asked) = (false, None);
    }
}
