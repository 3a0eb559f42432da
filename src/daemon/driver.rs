//! Does what the relay and its recovery ask for, over real connections and real disks.

use std::cell::{Cell, Ref, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Notify;
use tokio::task::{spawn_blocking, spawn_local};
use tokio::time::sleep_until;

use super::{lookups, surveys};
use crate::admin::RelayView;
use crate::config::{Settings, UpperMaster};
use crate::lower::job_cache::JobCache;
use crate::lower::publisher::Publisher;
use crate::process::disk;
use crate::recovery::{self, Recovery, Task, Work};
use crate::relay::{Action, MAX_UPPERS, PerUpper, Relay, RelayLimits, UpperId};
use crate::salt::time::Now;
use crate::status::{JobDetail, LinkState, RecoveryStatus, Status};
use crate::transport::max_request_bytes;
use crate::upper::{Identity, Link, LinkEvent};

/// The [`Relay`] as tasks share it, and the loop that carries out its actions.
///
/// A task that has news gives it through [`Self::update`], which wakes [`Self::run`]. That begins each action, mostly
/// as a task of its own, whose result is news in turn. All run on one thread, and none holds the relay across an
/// `await`.
pub struct Driver {
    /// None if the lower master has a job cache of another kind.
    pub cache: Option<JobCache>,
    settings: Arc<Settings>,
    relay: RefCell<Relay>,
    /// None for a command that only sends. It takes no jobs, fires no start events and stores nothing, so it can
    /// run beside the daemon.
    recovery: Option<RefCell<Recovery>>,
    publisher: Publisher,
    changed: Notify,
    exit_code: Cell<Option<u8>>,
}

/// Why no relay can be made of the settings.
#[derive(Debug, thiserror::Error)]
pub enum NewRelayError {
    #[error("syndic_master names {0} masters, and the limit is {MAX_UPPERS}")]
    TooManyUppers(usize),
    #[error("cannot get random bytes: {0}")]
    Random(#[from] openssl::error::ErrorStack),
}

/// A relay for real masters, with nothing restored yet.
pub fn new_relay(settings: &Settings) -> Result<Relay, NewRelayError> {
    if settings.uppers.len() > MAX_UPPERS {
        return Err(NewRelayError::TooManyUppers(settings.uppers.len()));
    }
    let mut seed = [0; 8];
    openssl::rand::rand_bytes(&mut seed)?;
    let limits =
        RelayLimits::new(max_request_bytes(settings.link.transport), recovery::bytes_per_item(settings));
    Ok(Relay::new(settings, limits, u64::from_le_bytes(seed), Now::read()))
}

impl Driver {
    pub fn new(settings: &Settings, relay: Relay, recovery: Option<Recovery>) -> Rc<Self> {
        Rc::new(Self {
            cache: JobCache::open(&settings.lower).ok(),
            settings: settings.clone().into(),
            relay: relay.into(),
            recovery: recovery.map(RefCell::new),
            publisher: Publisher::new(settings),
            changed: Notify::new(),
            exit_code: Cell::new(None),
        })
    }

    pub fn relay(&self) -> Ref<'_, Relay> {
        self.relay.borrow()
    }

    /// Changes the relay. [`Self::run`] then carries out what follows from that.
    pub fn update(&self, change: impl FnOnce(&mut Relay, Now)) {
        self.changed.notify_one();
        change(&mut self.relay.borrow_mut(), Now::read());
    }

    pub fn update_recovery(&self, change: impl FnOnce(&mut Recovery)) {
        self.changed.notify_one();
        if let Some(recovery) = &self.recovery {
            change(&mut recovery.borrow_mut());
        }
    }

    /// Keeps the links and does what the relay asks, until a link fails for good. Gives the exit code for that.
    pub async fn run(self: &Rc<Self>, settings: &Settings, identity: Rc<Identity>) -> u8 {
        let start = |(index, master): (usize, &UpperMaster)| {
            let (driver, name) = (self.clone(), master.name.clone());
            let on_event = move |event| driver.on_link_event(UpperId::new(index), &name, event);
            match &self.recovery {
                Some(recovery) => {
                    let seen = recovery.borrow().seen_earlier(&master.name);
                    Link::start(settings, master, identity.clone(), seen, on_event)
                }
                None => Link::start_send_only(settings, master, identity.clone(), on_event),
            }
        };
        let links: PerUpper<_> = settings.uppers.iter().enumerate().map(start).collect();
        let mut next_tick = Instant::now();
        let mut alarm = pin!(sleep_until(next_tick.into()));
        loop {
            if let Some(code) = self.exit_code.get() {
                return code;
            }
            let now = Now::read();
            if now.mono >= next_tick {
                self.relay.borrow_mut().tick(&self.recovery_status(), now);
                next_tick = now.mono + self.relay().tick_pause();
            }
            while let Some(work) = self.next_work(now) {
                match work {
                    Work::Action(action) => self.begin(action, &links, &identity),
                    Work::Task(task) => self.begin_task(task),
                }
            }
            let for_recovery =
                self.recovery.as_ref().and_then(|recovery| recovery.borrow().wake_at(now.mono));
            let wake_at = for_recovery.map_or(next_tick, |time| time.min(next_tick)).into();
            if alarm.deadline() != wake_at {
                alarm.as_mut().reset(wake_at);
            }
            tokio::select! {
                biased;
                () = self.changed.notified() => {}
                () = &mut alarm => {}
            }
        }
    }

    /// After [`Self::run`], has recovery write all that is left. Nothing more is sent or published.
    pub async fn finish_writing(self: &Rc<Self>) {
        let Some(recovery) = &self.recovery else { return };
        self.relay.borrow_mut().stop_sending();
        recovery.borrow_mut().close();
        loop {
            while let Some(work) = self.next_work(Now::read()) {
                if let Work::Task(task) = work {
                    self.begin_task(task);
                }
            }
            if !recovery.borrow().is_writing(Instant::now()) {
                return;
            }
            self.changed.notified().await;
        }
    }

    fn next_work(&self, now: Now) -> Option<Work> {
        let relay = &mut *self.relay.borrow_mut();
        match &self.recovery {
            Some(recovery) => recovery.borrow_mut().next_work(relay, now),
            None => relay.next_action(now).map(Work::Action),
        }
    }

    fn begin(self: &Rc<Self>, action: Action, links: &PerUpper<Link>, identity: &Identity) {
        let driver = self.clone();
        match action {
            Action::Send { upper, ticket, request } => links[upper].send(ticket, request),
            Action::Publish(job) => spawn(async move {
                let answer = driver.publisher.publish(&job).await;
                driver.update(|relay, now| relay.on_published(answer, now));
            }),
            Action::PingLowerMaster => spawn(async move {
                let is_answered = driver.publisher.ping().await;
                driver.update(|relay, now| relay.on_ping(is_answered, now));
            }),
            Action::LookUp { lookup, after } => spawn(async move {
                let answer = lookups::read(driver.cache.as_ref(), &lookup, after).await;
                driver.update(|relay, now| relay.on_lookup(lookup, answer, now));
            }),
            Action::ListRelays { after } => spawn(async move {
                let relays = lookups::list_relays(&driver.settings.lower.cachedir, after).await;
                driver.update(|relay, now| relay.on_relays_listed(&relays, now));
            }),
            Action::Survey(query) => spawn(async move {
                let answer = surveys::read(query, driver.settings.clone(), driver.cache.clone()).await;
                driver.update(|relay, now| relay.on_surveyed(answer, now));
            }),
            Action::Inventory(task) => {
                let (settings, key) = (self.settings.clone(), identity.credentials.key.clone());
                spawn(async move {
                    let outcome = disk::INVENTORY.run(move || task.run(&settings, &key)).await;
                    driver.update(|relay, now| relay.on_inventory(outcome, now));
                })
            }
            // These come here only when there is no recovery to take them.
            Action::UpdateRecovery(_) => {}
        }
    }

    fn begin_task(self: &Rc<Self>, task: Task) {
        let driver = self.clone();
        spawn(async move {
            let done = match task.cache_reader() {
                Some(reader) => disk::JOB_SCANS
                    .run(move || Ok(task.run()))
                    .await
                    .unwrap_or_else(|error| reader.failed(error)),
                None => spawn_blocking(move || task.run())
                    .await
                    .expect("a panic ends the process, and nothing cancels a write"),
            };
            driver.update_recovery(|recovery| recovery.on_done(done, Now::read()));
        });
    }

    fn on_link_event(&self, upper: UpperId, name: &str, event: LinkEvent) {
        self.update(|relay, now| match event {
            LinkEvent::State(state, detail) => {
                relay.on_link(upper, state, detail, now);
                if state == LinkState::Connected && self.recovery.is_some() {
                    relay.greet(upper, now);
                }
            }
            LinkEvent::Publication { load, mut missed, seen } => {
                self.update_recovery(|recovery| missed = recovery.on_publication(name, seen, missed));
                if missed > 0 {
                    relay.on_missed_jobs(upper, missed, now);
                }
                relay.on_publication(upper, &load, now);
            }
            LinkEvent::Refused(_) => relay.on_unverified(upper),
            LinkEvent::Outcome(ticket, outcome) => relay.on_outcome(upper, ticket, &outcome, now),
            LinkEvent::Fatal(error) => {
                tracing::error!("Stopping: {error}");
                self.exit_code.set(Some(error.exit_code()));
            }
        });
    }

    fn recovery_status(&self) -> RecoveryStatus {
        self.recovery.as_ref().map(|recovery| recovery.borrow().status()).unwrap_or_default()
    }
}

impl RelayView for Driver {
    fn status(&self) -> Status {
        self.relay().status(&self.recovery_status(), Now::read())
    }

    fn summary(&self) -> Status {
        self.relay().summary(&self.recovery_status(), Now::read())
    }

    fn job(&self, jid: &str) -> Option<JobDetail> {
        self.relay().job(jid, Now::read())
    }
}

fn spawn(task: impl Future<Output = ()> + 'static) {
    spawn_local(task);
}
