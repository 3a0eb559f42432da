//! Joins the relay to the catch-up, the bookmark, the spool and the quarantine. Each does its disk work in a task
//! of its own.

mod absences;
mod bookmark;
mod passes;
mod spooler;
mod warden;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Hub;
use super::alarm::Alarm;
use crate::config::Settings;
use crate::lower::job_cache::{CacheUnusable, JobCache};
use crate::recovery::catch_up::{CatchUp, Clock, Span, millis};
use crate::recovery::state::Journal;
use crate::relay::{Notice, Relay};
use crate::salt::time::Now;
use spooler::{OldMarks, Spooler};
use warden::Warden;

/// How long a disk that does not answer may hold up the exit.
const CLOSE_LIMIT: Duration = Duration::from_secs(30);

pub struct Recovery {
    hub: Rc<Hub>,
    catch_up: RefCell<CatchUp>,
    /// Why nothing can be rebuilt, if that is so.
    no_cache: Option<CacheUnusable>,
    /// Then, the time that is lost and that the log has yet to name.
    unreported: RefCell<(Option<Span>, Alarm)>,
    /// Both need `spool_dir`.
    spool: Option<(Rc<Spooler>, Rc<Warden>)>,
    writers: RefCell<JoinSet<()>>,
    stop_passes: CancellationToken,
    closing: CancellationToken,
}

impl Recovery {
    /// Runs in the `LocalSet`, before the bus is read and before any link starts.
    pub fn start(settings: &Settings, hub: &Rc<Hub>, journal: Option<Journal>) -> Result<Rc<Self>, String> {
        let names: Vec<_> = settings.uppers.iter().map(|upper| upper.name.clone()).collect();
        let (mut writers, closing) = (JoinSet::new(), CancellationToken::new());
        let (mut spool, mut old_marks) = (None, OldMarks::default());
        if let Some(dir) = settings.relay.spool_dir.as_deref() {
            let max_bytes = settings.relay.spool_max_bytes;
            let (spooler, log) = Spooler::open(dir, max_bytes, &names, hub, &mut old_marks)
                .map_err(|error| format!("cannot use {} (spool_dir): {error}", dir.display()))?;
            let warden = Warden::new(dir, max_bytes);
            writers.spawn_local(spooler.clone().run(log, closing.clone()));
            writers.spawn_local(warden.clone().run(closing.clone()));
            spool = Some((spooler, warden));
        }

        let mut catch_up = CatchUp::new(names.clone(), settings.forward_all_events, clock());
        bookmark::restore(&mut catch_up, journal.as_ref(), &old_marks, settings);
        let cache = JobCache::open_for_returns(&settings.lower);
        let recovery = Rc::new(Self {
            hub: hub.clone(),
            catch_up: catch_up.into(),
            no_cache: cache.clone().err(),
            unreported: RefCell::default(),
            spool,
            writers: writers.into(),
            stop_passes: CancellationToken::new(),
            closing,
        });
        recovery.writers.borrow_mut().spawn_local(recovery.clone().keep_bookmark(journal, old_marks.records));

        let stop = || recovery.stop_passes.clone();
        match cache {
            Ok(cache) => {
                let looking = recovery.clone().look_into_absences(cache.clone(), settings.clone());
                spawn_local(stop().run_until_cancelled_owned(looking));
                for (upper, name) in names.into_iter().enumerate() {
                    let runner =
                        passes::Runner { recovery: recovery.clone(), cache: cache.clone(), upper, name };
                    spawn_local(stop().run_until_cancelled_owned(runner.run()));
                }
            }
            Err(why) => tracing::warn!("Returns that the relay misses cannot be caught up: {why}"),
        }
        Ok(recovery)
    }

    pub fn on_bus(&self, is_connected: bool) {
        let mut catch_up = self.catch_up.borrow_mut();
        match is_connected {
            true => catch_up.on_bus_connected(clock()),
            false => catch_up.on_bus_lost(),
        }
    }

    /// Runs after each change of the relay, and at each tick.
    pub fn each_turn(&self, relay: &mut Relay, now: Now) {
        let (mut catch_up, clock) = (self.catch_up.borrow_mut(), clock());
        for notice in relay.take_notices() {
            match (notice, &self.spool) {
                (Notice::Return(id, step), _) => catch_up.on_step(id, step, clock),
                (Notice::History(change), _) => self.hub.job_log.note_change(change),
                (Notice::Queued { upper, id, payload }, Some((spooler, _))) => {
                    spooler.spool.borrow_mut().put(upper, id, payload);
                }
                (Notice::Left { upper, id, has_moved }, Some((spooler, _))) => match has_moved {
                    true => spooler.spool.borrow_mut().remove_moved(upper, id),
                    false => spooler.spool.borrow_mut().remove(upper, id),
                },
                (Notice::Quarantine { body, violations }, Some((_, warden))) => {
                    warden.hold(body, &violations, now)
                }
                // The relay gives those three only with `spool_dir`.
                (_, None) => {}
            }
        }
        if let Some(why) = &self.no_cache {
            self.report_loss(catch_up.abandon(), why, now);
        }
        relay.catching_up = catch_up.open_spans() as u64;
        relay.spool = self.spool.as_ref().map(|(spooler, warden)| spooler.status(warden.refused()));
    }

    fn report_loss(&self, lost: Option<Span>, why: &CacheUnusable, now: Now) {
        let (unreported, alarm) = &mut *self.unreported.borrow_mut();
        *unreported = [*unreported, lost].into_iter().flatten().reduce(Span::hull);
        if let Some(lost) = unreported.take_if(|_| self.closing.is_cancelled() || alarm.rings(now.mono)) {
            tracing::error!("Returns {lost} may be missing above, and cannot be caught up: {why}");
        }
    }

    /// Runs when the drain begins. The next start goes on from the bookmark.
    pub fn stop_catching_up(&self) {
        self.stop_passes.cancel();
    }

    /// Runs last.
    pub async fn close(&self) {
        self.stop_catching_up();
        self.closing.cancel();
        self.hub.tell(|relay, now| self.each_turn(relay, now));
        if timeout(CLOSE_LIMIT, self.writers.take().join_all()).await.is_err() {
            tracing::error!("The disk has not answered for {CLOSE_LIMIT:?}");
        }
        let unwritten =
            self.spool.as_ref().map_or(0, |(spooler, _)| spooler.spool.borrow().unwritten_items());
        if unwritten > 0 {
            tracing::error!(
                "{unwritten} items could not be spooled: events are lost, and returns are left to catch-up"
            );
        }
    }
}

fn clock() -> Clock {
    let uptime = clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has this clock");
    Clock { wall: millis(SystemTime::now()), uptime: Duration::from(uptime).as_millis() as u64 }
}
