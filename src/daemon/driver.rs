//! Does what the relay and its recovery ask for, over real connections and real disks.

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{Notify, mpsc};
use tokio::task::{spawn_blocking, spawn_local};
use tokio::time::sleep_until;

use super::{lookups, surveys};
use crate::admin::RelayView;
use crate::config::{Settings, UpperMaster};
use crate::lower::job_cache::JobCache;
use crate::lower::publisher::Publisher;
use crate::process::disk;
use crate::recovery::{self, Recovery, Task, Work};
use crate::relay::{Action, MAX_UPPERS, Relay, RelayLimits, TooManyUppers, UpperId};
use crate::salt::time::Now;
use crate::status::{JobDetail, LinkState, RecoveryStatus, ReloadStatus, Status};
use crate::transport::max_request_bytes;
use crate::upper::{Identity, Link, LinkEvent};

/// How many events may wait for a lower master that does not take them.
const UNFIRED_EVENTS: usize = 64;

/// The [`Relay`] as tasks share it, and the loop that carries out its actions.
///
/// A task that has news gives it through [`Self::update`], which wakes [`Self::run`]. That begins each action, mostly
/// as a task of its own, whose result is news in turn. All run on one thread, and none holds the relay across an
/// `await`.
pub struct Driver {
    /// None if the lower master has a job cache of another kind.
    pub cache: Option<JobCache>,
    settings: RefCell<Arc<Settings>>,
    links: RefCell<BTreeMap<UpperId, Link>>,
    pub reloads: RefCell<ReloadStatus>,
    relay: RefCell<Relay>,
    /// None for a command that only sends. It takes no jobs, fires no start events and stores nothing, so it can
    /// run beside the daemon.
    recovery: Option<RefCell<Recovery>>,
    publisher: Publisher,
    to_fire: OnceCell<mpsc::Sender<Vec<u8>>>,
    changed: Notify,
    exit_code: Cell<Option<u8>>,
}

/// Drops the links when it is dropped.
struct EndsLinks<'a>(&'a RefCell<BTreeMap<UpperId, Link>>);

impl Drop for EndsLinks<'_> {
    fn drop(&mut self) {
        self.0.take();
    }
}

/// Why no relay can be made of the settings.
#[derive(Debug, thiserror::Error)]
pub enum NewRelayError {
    #[error("syndic_master names {0} masters, and the limit is {MAX_UPPERS}")]
    TooMany(usize),
    #[error("cannot get random bytes: {0}")]
    Random(#[from] openssl::error::ErrorStack),
}

/// A relay for real masters, with nothing restored yet.
pub fn new_relay(settings: &Settings) -> Result<Relay, NewRelayError> {
    if settings.uppers.len() > MAX_UPPERS {
        return Err(NewRelayError::TooMany(settings.uppers.len()));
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
            settings: Arc::new(settings.clone()).into(),
            links: RefCell::default(),
            reloads: RefCell::default(),
            relay: relay.into(),
            recovery: recovery.map(RefCell::new),
            publisher: Publisher::new(settings),
            to_fire: OnceCell::new(),
            changed: Notify::new(),
            exit_code: Cell::new(None),
        })
    }

    pub fn relay(&self) -> Ref<'_, Relay> {
        self.relay.borrow()
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    /// The bodies of the events that the relay wants on the lower bus.
    pub fn events_to_fire(&self) -> mpsc::Receiver<Vec<u8>> {
        let (sender, receiver) = mpsc::channel(UNFIRED_EVENTS);
        self.to_fire.set(sender).expect("one task fires them");
        receiver
    }

    /// See [`Relay::reload`].
    pub fn reload(&self, settings: Settings) -> Result<(), TooManyUppers> {
        self.relay.borrow_mut().reload(&settings, Now::read())?;
        if self.settings.replace(settings.into()).uppers != self.settings().uppers {
            self.links.borrow().values().for_each(Link::never_give_up);
        }
        self.changed.notify_one();
        Ok(())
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
    pub async fn run(self: &Rc<Self>, identity: Rc<Identity>) -> u8 {
        // They end with this call, however it ends.
        let _links = EndsLinks(&self.links);
        for (index, master) in self.settings().uppers.iter().enumerate() {
            let link = self.start_link(UpperId::new(index), master, &identity);
            self.links.borrow_mut().insert(UpperId::new(index), link);
        }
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
                    Work::Action(action) => self.begin(action, &identity),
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

    fn start_link(self: &Rc<Self>, upper: UpperId, master: &UpperMaster, identity: &Rc<Identity>) -> Link {
        let (driver, name, settings) = (self.clone(), master.name.clone(), self.settings());
        let on_event = move |event| driver.on_link_event(upper, &name, event);
        match &self.recovery {
            Some(recovery) => {
                let seen = recovery.borrow().seen_earlier(&master.name);
                Link::start(&settings, master, identity.clone(), seen, on_event)
            }
            None => Link::start_send_only(&settings, master, identity.clone(), on_event),
        }
    }

    fn begin(self: &Rc<Self>, action: Action, identity: &Rc<Identity>) {
        let driver = self.clone();
        match action {
            Action::Send { upper, ticket, request } => self.links.borrow()[&upper].send(ticket, request),
            Action::Connect(upper, master) => {
                let link = self.start_link(upper, &master, identity);
                link.never_give_up();
                self.links.borrow_mut().insert(upper, link);
            }
            Action::Disconnect(upper) => drop(self.links.borrow_mut().remove(&upper)),
            Action::Publish(job) => spawn(async move {
                let answer = driver.publisher.publish(&job).await;
                driver.update(|relay, now| relay.on_published(answer, now));
            }),
            Action::FireBelow(body) => drop(self.to_fire.get().map(|events| events.try_send(body))),
            Action::PingLowerMaster => spawn(async move {
                let is_answered = driver.publisher.ping().await;
                driver.update(|relay, now| relay.on_ping(is_answered, now));
            }),
            Action::LookUp { lookup, after } => spawn(async move {
                let answer = lookups::read(driver.cache.as_ref(), &lookup, after).await;
                driver.update(|relay, now| relay.on_lookup(lookup, answer, now));
            }),
            Action::ListRelays { after } => spawn(async move {
                let relays = lookups::list_relays(&driver.settings().lower.cachedir, after).await;
                driver.update(|relay, now| relay.on_relays_listed(&relays, now));
            }),
            Action::Survey(query) => spawn(async move {
                let answer = surveys::read(query, driver.settings(), driver.cache.clone()).await;
                driver.update(|relay, now| relay.on_surveyed(answer, now));
            }),
            Action::Inventory(task) => {
                let (settings, key) = (self.settings(), identity.credentials.key.clone());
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
        Status {
            reloads: self.reloads.borrow().clone(),
            ..self.relay().status(&self.recovery_status(), Now::read())
        }
    }

    fn summary(&self) -> Status {
        Status {
            reloads: self.reloads.borrow().clone(),
            ..self.relay().summary(&self.recovery_status(), Now::read())
        }
    }

    fn job(&self, jid: &str) -> Option<JobDetail> {
        self.relay().job(jid, Now::read())
    }
}

fn spawn(task: impl Future<Output = ()> + 'static) {
    spawn_local(task);
}
