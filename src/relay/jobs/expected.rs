//! The minions expected for one job, and which of them have answered.

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

/// The minions of a job, in the order in which they became known. Each takes about 40 bytes, and the same work
/// however many there are.
#[derive(Default)]
pub struct ExpectedMinions {
    /// Each id followed by `/`, which no id holds.
    names: String,
    has_answered: HashMap<u64, bool>,
    answered: usize,
}

impl ExpectedMinions {
    /// Whether the minion is new.
    pub fn add(&mut self, minion: &str) -> bool {
        let before = self.len();
        self.has_answered.entry(key(minion)).or_insert(false);
        let is_new = self.len() > before;
        if is_new {
            self.names.extend([minion, "/"]);
        }
        is_new
    }

    /// Notes an answer. Gives whether it repeats that of an expected minion.
    pub fn answer(&mut self, minion: &str) -> bool {
        let Some(has_answered) = self.has_answered.get_mut(&key(minion)) else { return false };
        self.answered += usize::from(!*has_answered);
        std::mem::replace(has_answered, true)
    }

    pub fn contains(&self, minion: &str) -> bool {
        self.has_answered.contains_key(&key(minion))
    }

    pub fn is_silent(&self, minion: &str) -> bool {
        self.has_answered.get(&key(minion)) == Some(&false)
    }

    pub fn len(&self) -> usize {
        self.has_answered.len()
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub fn silent_count(&self) -> usize {
        self.len() - self.answered
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.split_terminator('/')
    }

    pub fn silent(&self) -> impl Iterator<Item = &str> {
        self.names().filter(|minion| self.is_silent(minion)).take(self.silent_count())
    }

    pub fn bytes(&self) -> usize {
        self.names.capacity() + self.has_answered.capacity() * 20
    }
}

fn key(minion: &str) -> u64 {
    xxh3_64(minion.as_bytes())
}
