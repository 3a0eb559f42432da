//! What is done only so that a caller on an upper master waits for the right minions, and for long enough.

mod keep_waiting;
pub mod list_events;
mod lists;

use keep_waiting::KeepWaiting;
pub use lists::MinionLists;

use super::ids::UpperId;
use super::jobs::{JobTable, Publication};
use super::outbox::Outbox;
use crate::config::Settings;
use crate::salt::time::Now;

/// The two helps for upper callers: lists of whom to expect, and a way to keep a 3008 CLI from giving up.
pub struct Callers {
    pub lists: MinionLists,
    pub keep_waiting: KeepWaiting,
}

impl Callers {
    pub fn new(settings: &Settings) -> Self {
        Self { lists: MinionLists::new(&settings.id), keep_waiting: KeepWaiting::new(settings) }
    }

    /// Sees each job that is about to be published below, and gives another packed `tgt` for it if need be.
    pub fn on_publication(
        &mut self,
        upper: UpperId,
        publication: &Publication,
        jobs: &mut JobTable,
        outbox: &mut Outbox,
        at: Now,
    ) -> Option<Vec<u8>> {
        let fields = publication.fields();
        if let Some(about) = keep_waiting::asked_about(&fields, "arg") {
            return self.keep_waiting.on_find_job(upper, publication, about, jobs, at);
        }
        if jobs.get_mut(publication.jid.as_str()).is_some_and(|mut job| lists::note_batch(&mut job, at)) {
            self.keep_waiting.join(publication.jid.as_str(), upper, outbox, at);
        }
        self.keep_waiting.watch(upper, publication, at);
        None
    }

    pub fn tick(&mut self, jobs: &JobTable, outbox: &mut Outbox, now: Now) {
        self.lists.send_due(jobs, outbox, now);
        self.keep_waiting.tick(jobs, outbox, now);
    }
}
