//! Answers the relay's questions from the lower job cache, off the relay's thread.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Hub;
use super::alarm::Alarm;
use crate::lower::job_cache::JobCache;
use crate::process::disk;
use crate::relay::{Lookup, Unanswered};

/// A master fires an event first and writes to its job cache next. These bound the wait for that write.
const RECORD_WAIT: Duration = Duration::from_secs(3);
const RESULT_WAIT: Duration = Duration::from_secs(10);

/// How long a read that fails is tried again, if only its answer can say which upper master a return is for.
const ROUTE_PATIENCE: Duration = Duration::from_secs(120);

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// What the lookups have in common.
#[derive(Default)]
pub struct Health {
    /// Since when every read has failed. A cache that stays unreadable does not hold up each job anew.
    failing_since: Cell<Option<Instant>>,
    alarm: RefCell<Alarm>,
}

pub async fn answer(hub: Rc<Hub>, lookup: Lookup) {
    let cache = hub.cache.as_ref().ok();
    match lookup {
        Lookup::Record { jid, is_announced, decides_route } => {
            let (wanted, wait) = (jid.clone(), if is_announced { RECORD_WAIT } else { Duration::ZERO });
            let patience = if decides_route { ROUTE_PATIENCE } else { RECORD_WAIT };
            let record = hub.lookups.read(cache, wait, patience, move |cache| cache.load(&wanted)).await;
            hub.tell(|relay, now| relay.on_record(&jid, record, now));
        }
        Lookup::Result { jid, minion } => {
            let (job, id, cache) =
                (jid.clone(), minion.clone(), cache.filter(|cache| cache.holds_returns().is_ok()));
            let stored = hub.lookups.read(cache, RESULT_WAIT, RESULT_WAIT, move |cache| {
                let Some(result) = cache.result(&job, &id)? else { return Ok(None) };
                Ok(Some((result, cache.load(&job)?.map(|record| record.load))))
            });
            let (result, load) = stored.await.unwrap_or_default().unzip();
            hub.tell(|relay, now| {
                relay.on_result(&jid, &minion, result.as_deref(), load.flatten().as_deref(), now)
            });
        }
    }
}

impl Health {
    /// Reads until something is found, nothing has been for `wait`, or the reads have failed for `patience`.
    async fn read<T: Send + 'static>(
        &self,
        cache: Option<&JobCache>,
        wait: Duration,
        patience: Duration,
        attempt: impl FnOnce(&JobCache) -> io::Result<Option<T>> + Clone + Send + 'static,
    ) -> Result<Option<T>, Unanswered> {
        let Some(cache) = cache else { return Ok(None) };
        let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            let (cache, attempt) = (cache.clone(), attempt.clone());
            match disk::JOB_LOOKUPS.run(move || attempt(&cache)).await {
                Ok(found) => {
                    self.failing_since.set(None);
                    if found.is_some() || began.elapsed() >= wait {
                        return Ok(found);
                    }
                }
                Err(error) => {
                    if self.alarm.borrow_mut().rings(Instant::now().into_std()) {
                        tracing::warn!("Cannot read the lower job cache: {error}");
                    }
                    let since = self.failing_since.get().unwrap_or_else(Instant::now);
                    self.failing_since.set(Some(since));
                    if error.kind() == io::ErrorKind::FileTooLarge || since.min(began).elapsed() >= patience {
                        return Err(Unanswered);
                    }
                }
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}
