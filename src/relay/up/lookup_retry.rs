//! How long the lower job cache is asked for something that is not there, or that cannot be read.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use crate::backoff::Backoff;
use crate::log_limit::OncePerMinute;
use crate::relay::action::LookupAnswer;

/// A master fires an event first and writes to its job cache next. These bound the wait for that write.
const RECORD_WAIT: Duration = Duration::from_secs(3);
const RESULT_WAIT: Duration = Duration::from_secs(10);

/// How long a read that fails is tried again, if only its answer can say which upper master a return is for.
const ROUTE_PATIENCE: Duration = Duration::from_secs(120);

const PAUSES: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(250));

/// The tries of one lookup.
pub struct LookupTries {
    began: Instant,
    /// How long to go on while nothing is found.
    wait: Duration,
    /// How long to go on while the reads fail.
    patience: Duration,
    pauses: Backoff,
}

/// Whether the job cache can be read at all. One that stays unreadable does not hold up each job anew.
#[derive(Default)]
pub struct CacheHealth {
    /// Since when every read has failed.
    failing_since: Option<Instant>,
    log: OncePerMinute,
}

impl LookupTries {
    /// For a job's record. One that `is_being_stored` is worth a short wait, and one that `decides_route` a long
    /// run of failures.
    pub fn for_record(is_being_stored: bool, decides_route: bool, now: Instant) -> Self {
        let wait = if is_being_stored { RECORD_WAIT } else { Duration::ZERO };
        Self {
            began: now,
            wait,
            patience: if decides_route { ROUTE_PATIENCE } else { RECORD_WAIT },
            pauses: PAUSES,
        }
    }

    pub fn for_result(now: Instant) -> Self {
        Self { began: now, wait: RESULT_WAIT, patience: RESULT_WAIT, pauses: PAUSES }
    }

    /// Bears with failed reads for as long as a later asker would.
    pub fn extend_to(&mut self, later: &Self) {
        self.patience = self.patience.max(later.patience);
    }
}

impl CacheHealth {
    /// Takes the answer to one read. Gives the pause before another, unless this answer is to stand.
    pub fn on_answer(
        &mut self,
        answer: &LookupAnswer,
        tries: &mut LookupTries,
        now: Instant,
    ) -> Option<Duration> {
        let is_final = if let LookupAnswer::Failed(error) = answer {
            if self.log.take(now) {
                tracing::warn!("Cannot read the lower job cache: {error}");
            }
            let since = tries.began.min(*self.failing_since.get_or_insert(now));
            error.kind() == ErrorKind::FileTooLarge || now - since >= tries.patience
        } else {
            self.failing_since = None;
            !matches!(answer, LookupAnswer::Absent) || now - tries.began >= tries.wait
        };
        (!is_final).then(|| tries.pauses.pause())
    }
}
