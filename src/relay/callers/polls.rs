//! The relay's own `saltutil.find_job` jobs, with which it learns whether minions still run a job.
//!
//! A poll has a jid of its own because a minion with two masters runs each jid once, and so would answer a caller's
//! question through only one of its relays. Nothing of a poll goes up, and the lower master stores no answer.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use xxhash_rust::xxh3::xxh3_64;

use crate::config::Settings;
use crate::relay::ids::UpperId;
use crate::salt::ids::Jid;
use crate::salt::time::format_jid;

/// Names polls, tells them from other jobs, and keeps them until the way down takes them.
pub struct Polls {
    /// How each of this relay's polls ends its jid, in every run.
    suffix: String,
    latest: SystemTime,
    unsent: VecDeque<Poll>,
}

/// A poll that is to be published below.
pub struct Poll {
    pub jid: Jid,
    pub about: Jid,
    pub minions: Vec<String>,
    /// Those of the job that it is about.
    pub upper: UpperId,
    pub user: Option<String>,
}

impl Polls {
    pub fn new(settings: &Settings) -> Self {
        Self { suffix: poll_suffix(&settings.id), latest: SystemTime::UNIX_EPOCH, unsent: VecDeque::new() }
    }

    pub fn new_jid(&mut self, now: SystemTime) -> Jid {
        self.latest = now.max(self.latest + Duration::from_micros(1));
        Jid::new(&(format_jid(self.latest) + &self.suffix)).expect("it has only letters, digits and `_`")
    }

    pub fn is_own(&self, jid: &str) -> bool {
        jid.ends_with(&self.suffix)
    }

    /// Whether a tag has the jid of one of this relay's polls in it.
    pub fn is_in_tag(&self, tag: &str) -> bool {
        tag.contains(&self.suffix)
    }

    pub fn push(&mut self, poll: Poll) {
        self.unsent.push_back(poll);
    }

    pub fn take(&mut self) -> Option<Poll> {
        self.unsent.pop_front()
    }
}

/// How the jid of each poll of that relay ends.
pub fn poll_suffix(relay_id: &str) -> String {
    format!("_poll{:08x}", xxh3_64(relay_id.as_bytes()) as u32)
}
