//! Makes the passes over the lower job cache that [`CatchUp`](crate::recovery::catch_up::CatchUp) asks for.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;

use super::{Recovery, clock};
use crate::lower::job_cache::JobCache;
use crate::process::disk;
use crate::recovery::catch_up::{Pass, PassEnd, Rebuilder, Scan, StoredReturn};
use crate::relay::Source;

const IDLE_POLL: Duration = Duration::from_millis(250);
const ROOM_POLL: Duration = Duration::from_millis(50);
/// The pause for each rebuilt return. It leaves the lower master its disk, and the relay's thread to the bus.
const PACE: Duration = Duration::from_micros(500);
/// How many entries of the cache are listed at a time.
const LISTED: usize = 256;

/// There is one for each upper master, so that none waits for another's queue.
pub struct Runner {
    pub recovery: Rc<Recovery>,
    pub cache: JobCache,
    pub upper: usize,
    pub name: String,
}

#[derive(Default)]
struct Outcome {
    rebuilt: u64,
    /// Returns whose files are damaged or too large.
    hopeless: Faults,
    /// Reads that may work another time.
    failed: Faults,
}

#[derive(Default)]
struct Faults {
    count: u64,
    first: Option<io::Error>,
}

impl Runner {
    pub async fn run(self) {
        let (catch_up, name) = (&self.recovery.catch_up, &self.name);
        loop {
            sleep(IDLE_POLL).await;
            let due = self.has_room().then(|| catch_up.borrow_mut().begin(self.upper, clock()));
            let Some(mut pass) = due.flatten() else { continue };
            let mut outcome = Outcome::default();
            if let Err(error) = self.make(&mut pass, &mut outcome).await {
                outcome.failed.add(error);
            }
            let Outcome { rebuilt, hopeless, failed } = outcome;
            if rebuilt > 0 {
                tracing::warn!(
                    "Caught up {rebuilt} returns from the lower job cache, in the search for {name}"
                );
            }
            if let Faults { count, first: Some(error) } = hopeless {
                tracing::error!("{count} missed returns cannot be rebuilt; the first is {error}");
            }
            let verdict = catch_up.borrow_mut().finish(pass, failed.count == 0, clock());
            let (span, next) = match verdict {
                PassEnd::Done => continue,
                PassEnd::Retry(span, seconds) => (span, format!("Trying again in {seconds} s")),
                PassEnd::GivenUp(span) => (span, "Giving up; `syndic-relay replay` can send them".into()),
            };
            let Faults { count, first: Some(error) } = failed else { continue };
            tracing::error!(
                "Returns {span} may be missing on {name}: {count} reads of the lower job cache failed, the first \
                 with: {error}. {next}"
            );
        }
    }

    async fn make(&self, pass: &mut Pass, outcome: &mut Outcome) -> io::Result<()> {
        let (cache, since) = (self.cache.clone(), pass.since());
        let mut scan = disk::JOB_SCANS.run(move || Scan::since(&cache, since)).await?;
        let mut rebuilder = Rebuilder::new(self.cache.clone());
        loop {
            let listed;
            (listed, scan) = list_some(scan).await?;
            if listed.is_empty() {
                return Ok(());
            }
            let found = listed
                .into_iter()
                .filter_map(|stored| stored.map_err(|error| outcome.failed.add(error)).ok());
            let mut owed: VecDeque<_> =
                found.filter(|stored| self.is_parked(stored) || self.is_owed(pass, stored)).collect();
            while !owed.is_empty() {
                let rebuilt;
                (rebuilt, owed, rebuilder) = disk::JOB_SCANS
                    .run(move || Ok((rebuilder.take_some(&mut owed), owed, rebuilder)))
                    .await?;
                let pause = PACE * rebuilt.len() as u32;
                for (stored, body) in rebuilt {
                    match body {
                        Ok(body) => outcome.rebuilt += u64::from(self.feed(pass, &stored, &body).await),
                        Err(error)
                            if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::FileTooLarge) =>
                        {
                            self.recovery.catch_up.borrow_mut().pass_over(&stored, clock());
                            outcome.hopeless.add(error);
                        }
                        Err(error) => outcome.failed.add(error),
                    }
                }
                sleep(pause).await;
            }
        }
    }

    /// Says whether the return was still owed once there was room and it was not parked.
    async fn feed(&self, pass: &mut Pass, stored: &StoredReturn, body: &[u8]) -> bool {
        loop {
            let verdict = self.recovery.hub.tell(|relay, now| {
                // The bus reader or another pass may just have taken it.
                self.recovery.each_turn(relay, now);
                if !relay.has_room(self.upper) || self.is_parked(stored) {
                    return None;
                }
                let is_owed = self.is_owed(pass, stored);
                if is_owed {
                    relay.on_event(body, Source::JobCache { only_upper: Some(self.upper) }, now);
                    self.recovery.each_turn(relay, now);
                }
                Some(is_owed)
            });
            match verdict {
                Some(is_owed) => return is_owed,
                None => sleep(ROOM_POLL).await,
            }
        }
    }

    fn is_parked(&self, stored: &StoredReturn) -> bool {
        self.recovery.catch_up.borrow().is_parked(stored)
    }

    fn is_owed(&self, pass: &mut Pass, stored: &StoredReturn) -> bool {
        self.recovery.catch_up.borrow_mut().is_owed(pass, stored, clock())
    }

    fn has_room(&self) -> bool {
        self.recovery.hub.relay().has_room(self.upper)
    }
}

impl Faults {
    fn add(&mut self, error: io::Error) {
        self.count += 1;
        self.first.get_or_insert(error);
    }
}

/// Goes through a listing of the job cache, which is opened and read off the relay's thread.
pub async fn for_each_off_thread<I: Iterator<Item: Send> + Send + 'static>(
    listing: impl FnOnce() -> io::Result<I> + Send + 'static,
    mut visit: impl FnMut(I::Item),
) -> io::Result<()> {
    let mut listing = disk::JOB_SCANS.run(listing).await?;
    loop {
        let listed;
        (listed, listing) = list_some(listing).await?;
        if listed.is_empty() {
            return Ok(());
        }
        listed.into_iter().for_each(&mut visit);
    }
}

async fn list_some<I: Iterator<Item: Send> + Send + 'static>(
    mut listing: I,
) -> io::Result<(Vec<I::Item>, I)> {
    disk::JOB_SCANS.run(move || Ok((listing.by_ref().take(LISTED).collect(), listing))).await
}
