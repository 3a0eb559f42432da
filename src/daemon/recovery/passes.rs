//! Makes the passes over the lower job cache that [`CatchUp`] asks for.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use tokio::time::sleep;

use super::{Hub, off_thread};
use crate::catch_up::{CatchUp, Pass, Rebuilder, Scan, Stored};
use crate::lower::job_cache::JobCache;
use crate::relay::Source;
use crate::salt::time::Now;

const IDLE_POLL: Duration = Duration::from_millis(500);
const ROOM_POLL: Duration = Duration::from_millis(50);
/// The pause for each rebuilt return. It leaves the lower master its disk, and the relay's thread to the bus.
const PACE: Duration = Duration::from_micros(500);
/// How many returns are listed at a time.
const LISTED: usize = 256;

/// There is one for each upper master and one for gaps in the bus, so that none waits for another's queue.
pub struct Runner {
    pub hub: Rc<Hub>,
    pub cache: JobCache,
    pub catch_up: Rc<RefCell<CatchUp>>,
    pub names: Vec<String>,
    pub upper: Option<usize>,
}

#[derive(Default)]
struct Outcome {
    rebuilt: u64,
    failed: u64,
    first_error: Option<String>,
}

impl Runner {
    pub async fn run(self) {
        let cause = match self.upper {
            Some(upper) => format!("that the full queue for {} dropped", self.names[upper]),
            None => "that were missed on the lower bus".into(),
        };
        loop {
            sleep(IDLE_POLL).await;
            let due =
                self.has_room().then(|| self.catch_up.borrow_mut().begin(self.upper, SystemTime::now()));
            let Some(pass) = due.flatten() else { continue };
            let Outcome { rebuilt, failed, first_error } = self.make(&pass).await;
            let goes_on = self.catch_up.borrow_mut().finish(pass, failed == 0, SystemTime::now());
            if rebuilt > 0 {
                tracing::warn!("Caught up {rebuilt} returns {cause}, from the lower job cache");
            }
            if let Some(error) = first_error {
                let next = if goes_on { "Trying again in a minute" } else { "Giving up on those" };
                tracing::error!(
                    "{failed} reads failed in the search for returns {cause}; the first: {error}. {next}"
                );
            }
        }
    }

    async fn make(&self, pass: &Pass) -> Outcome {
        let (mut outcome, cache, since) = (Outcome::default(), self.cache.clone(), pass.since());
        let mut scan = match off_thread(move || Scan::since(&cache, since)).await {
            Ok(scan) => scan,
            // The master has stored nothing yet.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return outcome,
            Err(error) => {
                outcome.fail(error);
                return outcome;
            }
        };
        let mut rebuilder = Rebuilder::new(self.cache.clone());
        loop {
            let listed: Vec<_>;
            (listed, scan) = off_thread(move || (scan.by_ref().take(LISTED).collect(), scan)).await;
            if listed.is_empty() {
                self.let_last_ones_settle().await;
                return outcome;
            }
            let found =
                listed.into_iter().filter_map(|stored| stored.map_err(|error| outcome.fail(error)).ok());
            let mut owed: VecDeque<_> =
                found.filter(|stored| self.catch_up.borrow_mut().is_owed(pass, stored)).collect();
            while !owed.is_empty() {
                let rebuilt;
                (rebuilt, owed, rebuilder) =
                    off_thread(move || (rebuilder.take_some(&mut owed), owed, rebuilder)).await;
                let pause = PACE * rebuilt.len() as u32;
                for (stored, body) in rebuilt {
                    match body {
                        Ok(body) => outcome.rebuilt += u64::from(self.feed(pass, &stored, &body).await),
                        Err(error) => outcome.fail(error),
                    }
                }
                sleep(pause).await;
            }
        }
    }

    /// Says whether the return was still owed once there was room: its event may have come in the meantime.
    async fn feed(&self, pass: &Pass, stored: &Stored, body: &[u8]) -> bool {
        while !self.has_room() {
            sleep(ROOM_POLL).await;
        }
        let is_owed = self.catch_up.borrow_mut().is_owed(pass, stored);
        if is_owed {
            self.hub
                .tell(|relay, now| relay.on_event(body, Source::JobCache { only_upper: self.upper }, now));
        }
        is_owed
    }

    /// A return that waits for its job's record is in no queue yet, so a crash would lose it with its window.
    async fn let_last_ones_settle(&self) {
        for _ in 0..100 {
            sleep(ROOM_POLL).await;
            if self.hub.relay().status(Now::read()).lower.waiting == 0 {
                return;
            }
        }
    }

    /// After a gap, one queue with room is enough. What a full one drops is owed to its master separately.
    fn has_room(&self) -> bool {
        let is_served = |upper: &usize| self.upper.is_none_or(|only| only == *upper);
        (0..self.names.len()).filter(is_served).any(|upper| self.hub.relay().has_room(upper))
    }
}

impl Outcome {
    fn fail(&mut self, error: io::Error) {
        self.failed += 1;
        self.first_error.get_or_insert_with(|| error.to_string());
    }
}
