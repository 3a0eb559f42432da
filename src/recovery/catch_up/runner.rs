//! Makes the passes over the lower job cache that [`CatchUp`] asks for.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cache::{CacheRead, Listing, Page, Rebuild, ReturnCache};
use super::owed::CatchUp;
use super::scan::StoredReturn;
use super::search::{Pass, PassEnd};
use crate::relay::{Relay, Source, UpperId};
use crate::salt::time::Now;

/// The pause for each rebuilt return. It leaves the lower master its disk, and the relay's thread to the bus.
const PACE: Duration = Duration::from_micros(500);
/// How much is rebuilt in one read, and then held until the queue has room for it.
const REBUILT_BYTES: usize = 1 << 20;

/// The passes for one upper master. Each master has its own, so that none waits for another's queue.
///
/// A pass goes round three steps until the cache is listed to its end: list a page of returns, rebuild some of
/// those that are owed, and feed them to the relay as it has room.
pub struct PassRunner {
    upper: UpperId,
    name: String,
    running: Option<RunningPass>,
}

/// A pass that is under way.
struct RunningPass {
    pass: Pass,
    next: PassStep,
    /// None once it is at its end, and while a read has it.
    listing: Option<Listing<io::Result<StoredReturn>>>,
    rebuild: Option<Rebuild>,
    owed: VecDeque<StoredReturn>,
    rebuilt: VecDeque<(StoredReturn, Vec<u8>)>,
    fed: u64,
    /// Returns whose files are damaged or too large.
    hopeless: ReadFaults,
    /// Reads that may work another time.
    failed: ReadFaults,
}

/// What a running pass waits for.
enum PassStep {
    Reply,
    /// The end of its pause, and for all that was rebuilt to be fed.
    Time(Instant),
}

/// What one read of a pass gave.
pub enum PassReply {
    Listed(Page<io::Result<StoredReturn>>),
    Rebuilt {
        events: Vec<(StoredReturn, io::Result<Vec<u8>>)>,
        rest: VecDeque<StoredReturn>,
        rebuild: Rebuild,
    },
}

/// How many reads failed, and why the first did.
#[derive(Default)]
struct ReadFaults {
    count: u64,
    first: Option<io::Error>,
}

impl PassRunner {
    pub fn new(upper: UpperId, name: String) -> Self {
        Self { upper, name, running: None }
    }

    /// When the pause after a read ends.
    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        match self.running.as_ref()?.next {
            PassStep::Time(time) if time > now => Some(time),
            _ => None,
        }
    }

    /// Gives the relay the rebuilt returns that it has room for, and says whether there were any. `catch_up` must
    /// have had all the relay's updates, since the bus reader or another pass may just have taken the same return.
    pub fn feed(&mut self, relay: &mut Relay, catch_up: &mut CatchUp, now: Now) -> bool {
        let Some(running) = &mut self.running else { return false };
        let before = running.fed;
        while relay.has_room(self.upper)
            && let Some((stored, body)) =
                running.rebuilt.pop_front_if(|(stored, _)| !catch_up.is_parked(stored))
        {
            if catch_up.is_owed(&mut running.pass, &stored, now.into()) {
                relay.on_event(&body, Source::JobCache { only_upper: Some(self.upper) }, now);
                running.fed += 1;
            }
        }
        running.fed > before
    }

    /// The next read, if one is due. It also begins and ends passes.
    pub fn next_read(
        &mut self,
        cache: &Arc<dyn ReturnCache>,
        relay: &Relay,
        catch_up: &mut CatchUp,
        now: Now,
    ) -> Option<CacheRead<PassReply>> {
        let Some(running) = &mut self.running else {
            return if relay.has_room(self.upper) { self.begin(cache, catch_up, now) } else { None };
        };
        if !running.rebuilt.is_empty() || !matches!(running.next, PassStep::Time(time) if time <= now.mono) {
            return None;
        }
        running.next = PassStep::Reply;
        if !running.owed.is_empty() {
            let (owed, rebuild) = (std::mem::take(&mut running.owed), running.rebuild.take());
            let cache = cache.clone();
            return Some(Box::new(move || {
                Ok(rebuild_some(owed, rebuild.unwrap_or_else(|| cache.rebuilder())))
            }));
        }
        if let Some(listing) = running.listing.take() {
            return Some(Box::new(move || Ok(PassReply::Listed(Page::read(listing)))));
        }
        self.running.take()?.finish(&self.name, catch_up, now);
        None
    }

    fn begin(
        &mut self,
        cache: &Arc<dyn ReturnCache>,
        catch_up: &mut CatchUp,
        now: Now,
    ) -> Option<CacheRead<PassReply>> {
        let pass = catch_up.begin(self.upper, now.into())?;
        let (cache, since) = (cache.clone(), pass.since());
        self.running = Some(RunningPass {
            pass,
            next: PassStep::Reply,
            listing: None,
            rebuild: None,
            owed: VecDeque::new(),
            rebuilt: VecDeque::new(),
            fed: 0,
            hopeless: ReadFaults::default(),
            failed: ReadFaults::default(),
        });
        Some(Box::new(move || Ok(PassReply::Listed(Page::read(cache.returns_since(since)?)))))
    }

    pub fn on_reply(&mut self, reply: io::Result<PassReply>, catch_up: &mut CatchUp, now: Now) {
        let Some(running) = &mut self.running else { return };
        running.next = PassStep::Time(now.mono);
        match reply {
            Ok(PassReply::Listed(Page { entries, rest })) => {
                running.listing = rest;
                for entry in entries {
                    match entry {
                        // Nothing can be said of a parked return yet, so it is rebuilt and asked about again.
                        Ok(stored)
                            if catch_up.is_parked(&stored)
                                || catch_up.is_owed(&mut running.pass, &stored, now.into()) =>
                        {
                            running.owed.push_back(stored);
                        }
                        Ok(_) => {}
                        Err(error) => running.failed.add(error),
                    }
                }
            }
            Ok(PassReply::Rebuilt { events, rest, rebuild }) => {
                running.next = PassStep::Time(now.mono + PACE * events.len() as u32);
                (running.owed, running.rebuild) = (rest, Some(rebuild));
                for (stored, body) in events {
                    match body {
                        Ok(body) => running.rebuilt.push_back((stored, body)),
                        Err(error)
                            if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::FileTooLarge) =>
                        {
                            catch_up.pass_over(&stored, now.into());
                            running.hopeless.add(error);
                        }
                        Err(error) => running.failed.add(error),
                    }
                }
            }
            Err(error) => {
                running.listing = None;
                running.failed.add(error);
            }
        }
    }
}

impl RunningPass {
    fn finish(self, name: &str, catch_up: &mut CatchUp, now: Now) {
        let Self { pass, fed, hopeless, failed, .. } = self;
        if fed > 0 {
            tracing::warn!("Caught up {fed} returns from the lower job cache, in the search for {name}");
        }
        if let ReadFaults { count, first: Some(error) } = hopeless {
            tracing::error!("{count} missed returns cannot be rebuilt; the first is {error}");
        }
        let (span, next) = match catch_up.finish(pass, failed.count == 0, now.into()) {
            PassEnd::Done => return,
            PassEnd::Retry(span, seconds) => (span, format!("Trying again in {seconds} s")),
            PassEnd::GivenUp(span) => (span, "Giving up; `syndic-relay replay` can send them".into()),
        };
        if let ReadFaults { count, first: Some(error) } = failed {
            tracing::error!(
                "Returns {span} may be missing on {name}: {count} reads of the lower job cache failed, the first \
                 with: {error}. {next}"
            );
        }
    }
}

impl ReadFaults {
    fn add(&mut self, error: io::Error) {
        self.count += 1;
        self.first.get_or_insert(error);
    }
}

/// Rebuilds from the front of `owed` until it has [`REBUILT_BYTES`]. It blocks.
fn rebuild_some(mut owed: VecDeque<StoredReturn>, mut rebuild: Rebuild) -> PassReply {
    let (mut events, mut bytes) = (Vec::new(), 0);
    while bytes < REBUILT_BYTES
        && let Some(stored) = owed.pop_front()
    {
        let Some(body) = rebuild(&stored).transpose() else { continue };
        bytes += body.as_ref().map_or(0, Vec::len);
        events.push((stored, body));
    }
    PassReply::Rebuilt { events, rest: owed, rebuild }
}
