//! Joins the relay to the spool, the quarantine and the catch-up. Each does its disk work in a task of its own.

mod passes;
mod spooler;
mod warden;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use tokio::task::{JoinSet, spawn_local};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Hub;
use crate::catch_up::CatchUp;
use crate::config::Settings;
use crate::lower::job_cache::{JobCache, Unreadable};
use crate::relay::{Notice, Relay};
use crate::salt::time::Now;
use crate::spool::Lane;
use spooler::Spooler;
use warden::Warden;

/// How long a disk that does not answer may hold up the exit.
const CLOSE_LIMIT: Duration = Duration::from_secs(30);

pub struct Recovery {
    catch_up: Rc<RefCell<CatchUp>>,
    /// Why nothing can be rebuilt, if that is so.
    no_cache: Option<Unreadable>,
    loss_alarm: RefCell<Alarm>,
    disk: Option<Disk>,
    stop_passes: CancellationToken,
}

/// All that needs `spool_dir`.
struct Disk {
    spooler: Rc<Spooler>,
    warden: Rc<Warden>,
    writers: JoinSet<()>,
    closing: CancellationToken,
}

impl Recovery {
    /// Runs in the `LocalSet`, before the bus is read and before any link starts.
    pub fn start(settings: &Settings, hub: &Rc<Hub>) -> Result<Self, String> {
        let names: Vec<_> = settings.uppers.iter().map(|upper| upper.name.clone()).collect();
        let spool_dir = settings.relay.spool_dir.as_deref();
        let catch_up =
            Rc::new(RefCell::new(CatchUp::new(names.clone(), spool_dir.is_some(), SystemTime::now())));

        let disk = spool_dir.map(|dir| {
            let max_bytes = settings.relay.spool_max_bytes;
            let (spooler, log) = Spooler::open(dir, max_bytes, &names, hub, catch_up.clone())
                .map_err(|error| format!("cannot use {} (spool_dir): {error}", dir.display()))?;
            let (warden, closing) = (Warden::new(dir, max_bytes), CancellationToken::new());
            let mut writers = JoinSet::new();
            writers.spawn_local(spooler.clone().run(log, closing.clone()));
            writers.spawn_local(warden.clone().run(closing.clone()));
            Ok::<_, String>(Disk { spooler, warden, writers, closing })
        });
        let disk = disk.transpose()?;

        let (cache, stop_passes) = (JobCache::open_for_returns(&settings.lower), CancellationToken::new());
        match &cache {
            Ok(cache) => {
                for upper in (0..names.len()).map(Some).chain([None]) {
                    let (hub, cache, catch_up) = (hub.clone(), cache.clone(), catch_up.clone());
                    let runner = passes::Runner { hub, cache, catch_up, names: names.clone(), upper };
                    spawn_local(stop_passes.clone().run_until_cancelled_owned(runner.run()));
                }
            }
            Err(why) => tracing::warn!("Returns that the relay misses cannot be caught up: {why}"),
        }
        Ok(Self { catch_up, no_cache: cache.err(), loss_alarm: RefCell::default(), disk, stop_passes })
    }

    pub fn on_bus(&self, is_connected: bool) {
        let mut catch_up = self.catch_up.borrow_mut();
        match is_connected {
            true => catch_up.on_bus_connected(SystemTime::now()),
            false => catch_up.on_bus_lost(),
        }
    }

    /// Runs after each change of the relay, and at each tick.
    pub fn each_turn(&self, relay: &mut Relay, now: Now) {
        let mut catch_up = self.catch_up.borrow_mut();
        for notice in relay.take_notices() {
            match (notice, &self.disk) {
                (Notice::Settled { key, stamp, rebuilt: false, .. }, _) => {
                    catch_up.on_read(key, stamp, now.wall)
                }
                (Notice::Settled { key, stamp, only_upper, .. }, _) => {
                    catch_up.on_rebuilt(key, stamp, only_upper)
                }
                (Notice::Missed { upper, key, stamp }, _) => catch_up.on_dropped(key, stamp, upper, now.wall),
                (Notice::Queued { upper, seq, payload }, Some(disk)) => {
                    disk.spooler.spool.borrow_mut().put(Lane::Queue(upper as u32), seq, payload);
                }
                (Notice::Left { upper, seq }, Some(disk)) => {
                    disk.spooler.spool.borrow_mut().remove(Lane::Queue(upper as u32), seq);
                }
                (Notice::Quarantine { body, violations }, Some(disk)) => {
                    disk.warden.hold(body, &violations, now)
                }
                // The relay gives those three only with `spool_dir`.
                (_, None) => {}
            }
        }
        if let Some(why) = &self.no_cache
            && catch_up.abandon()
            && self.loss_alarm.borrow_mut().rings(now.mono)
        {
            tracing::error!(
                "Returns lost to a gap in the lower bus or a full queue cannot be caught up: {why}"
            );
        }
        relay.catching_up = catch_up.windows() as u64;
        relay.spool = self.disk.as_ref().map(|disk| disk.spooler.status(disk.warden.refused()));
    }

    /// Runs when the drain begins. With a spool, the next start goes on from here.
    pub fn stop_catching_up(&self) {
        self.stop_passes.cancel();
    }

    /// Runs last, after a final [`Self::each_turn`].
    pub async fn close(self) {
        self.stop_catching_up();
        let Some(disk) = self.disk else {
            if self.catch_up.borrow().windows() > 0 {
                tracing::warn!(
                    "Stopping before catch-up has ended: `syndic-relay replay --since` can finish it"
                );
            }
            return;
        };
        disk.closing.cancel();
        if timeout(CLOSE_LIMIT, disk.writers.join_all()).await.is_err() {
            tracing::error!("The disk has not answered for {CLOSE_LIMIT:?}");
        }
        let unwritten = disk.spooler.spool.borrow().unwritten_items();
        if unwritten > 0 {
            tracing::error!(
                "{unwritten} items could not be spooled: events are lost, and returns are left to catch-up"
            );
        }
    }
}

/// Lets a lasting fault into the log once a minute.
#[derive(Default)]
struct Alarm {
    last: Option<Instant>,
}

impl Alarm {
    fn rings(&mut self, now: Instant) -> bool {
        let is_due = self.last.is_none_or(|last| now >= last + Duration::from_secs(60));
        if is_due {
            self.last = Some(now);
        }
        is_due
    }
}

/// Does blocking work away from the relay's thread.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("a panic ends the process, and nothing cancels the work")
}
