//! Answers the relay's questions from the lower job cache, off the relay's thread.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Hub;
use crate::lower::job_cache::JobCache;
use crate::relay::Lookup;

/// A master fires an event first and writes to its job cache next. These bound the wait for that write.
const RECORD_WAIT: Duration = Duration::from_secs(3);
const RESULT_WAIT: Duration = Duration::from_secs(10);

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub async fn answer(hub: Rc<Hub>, lookup: Lookup) {
    let cache = hub.cache.as_ref().ok();
    match lookup {
        Lookup::Record { jid, is_announced } => {
            let (wanted, wait) = (jid.clone(), if is_announced { RECORD_WAIT } else { Duration::ZERO });
            let record = read(cache, wait, move |cache| cache.load(&wanted)).await;
            hub.tell(|relay, now| relay.on_record(&jid, record, now));
        }
        Lookup::Result { jid, minion } => {
            let (job, id) = (jid.clone(), minion.clone());
            let stored =
                read(cache.filter(|cache| cache.holds_returns().is_ok()), RESULT_WAIT, move |cache| {
                    let Some(result) = cache.result(&job, &id)? else { return Ok(None) };
                    Ok(Some((result, cache.load(&job)?.map(|record| record.load))))
                });
            let (result, load) = stored.await.unzip();
            hub.tell(|relay, now| {
                relay.on_result(&jid, &minion, result.as_deref(), load.flatten().as_deref(), now)
            });
        }
    }
}

/// Reads until something is found, or `wait` has passed.
async fn read<T: Send + 'static>(
    cache: Option<&JobCache>,
    wait: Duration,
    attempt: impl FnOnce(&JobCache) -> io::Result<Option<T>> + Clone + Send + 'static,
) -> Option<T> {
    let (deadline, mut pause) = (Instant::now() + wait, FIRST_PAUSE);
    loop {
        let (cache, attempt) = (cache?.clone(), attempt.clone());
        match tokio::task::spawn_blocking(move || attempt(&cache)).await.ok()? {
            Ok(None) if Instant::now() < deadline => sleep(pause).await,
            Ok(found) => return found,
            Err(error) => {
                tracing::warn!("Cannot read the lower job cache: {error}");
                return None;
            }
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
