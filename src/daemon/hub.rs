//! Joins the relay's logic to the upper links, the lower master's request port and its job cache.

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::{MissedTickBehavior, sleep};

use super::job_log::{JobLog, Records};
use super::lookups;
use crate::config::{Settings, UpperMaster};
use crate::lower::job_cache::{CacheUnusable, JobCache};
use crate::lower::publisher::Publisher;
use crate::recovery::state::Journal;
use crate::relay::{MAX_UPPERS, Relay, TICK};
use crate::salt::publication::Seen;
use crate::salt::time::Now;
use crate::status::LinkState;
use crate::transport::max_request_bytes;
use crate::upper::{Identity, Link, LinkEvent};

const PING_PAUSE: Duration = Duration::from_secs(1);

/// The [`Relay`] as tasks share it. They all run on one thread, and none holds it across an `await`.
pub struct Hub {
    pub cache: Result<JobCache, CacheUnusable>,
    pub lookups: lookups::Health,
    pub job_log: Rc<JobLog>,
    /// Whether another daemon has run since this one last did. It then had the jobs that this one seems to have
    /// missed.
    pub was_replaced: Cell<bool>,
    /// How far each upper master's publications had come in the last run, until its first in this one.
    seen_earlier: RefCell<BTreeMap<String, Seen>>,
    relay: RefCell<Relay>,
    role: Role,
    publisher: Publisher,
    changed: Notify,
    exit_code: Cell<Option<u8>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Daemon,
    /// Only sends: it takes no jobs and fires no start events, so it can run beside the daemon.
    ReturnSender,
}

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error("syndic_master names {0} masters, and the limit is {MAX_UPPERS}")]
    TooManyUppers(usize),
    #[error("cannot get random bytes: {0}")]
    Random(#[from] openssl::error::ErrorStack),
}

impl Hub {
    /// `jobs` has the history of earlier runs. Only the daemon adds to it.
    pub fn new(settings: &Settings, jobs: Option<Journal>, role: Role) -> Result<Rc<Self>, HubError> {
        if settings.uppers.len() > MAX_UPPERS {
            return Err(HubError::TooManyUppers(settings.uppers.len()));
        }
        let mut seed = [0; 8];
        openssl::rand::rand_bytes(&mut seed)?;
        let request_bytes = max_request_bytes(settings.link.transport);
        let mut relay = Relay::new(settings, request_bytes, u64::from_le_bytes(seed), Now::read());
        let earlier = jobs.as_ref().map(Records::read).transpose().unwrap_or_else(|error| {
            tracing::error!("Cannot read which jobs have run, so one may run again: {error}");
            None
        });
        let Records { changes, seen } = earlier.unwrap_or_default();
        changes.into_iter().for_each(|change| relay.restore_history(change));
        Ok(Rc::new(Self {
            role,
            cache: JobCache::open(&settings.lower),
            lookups: lookups::Health::default(),
            job_log: JobLog::new(jobs.filter(|_| role == Role::Daemon)),
            was_replaced: Cell::new(false),
            seen_earlier: seen.into(),
            relay: relay.into(),
            publisher: Publisher::new(settings),
            changed: Notify::new(),
            exit_code: Cell::new(None),
        }))
    }

    pub fn relay(&self) -> Ref<'_, Relay> {
        self.relay.borrow()
    }

    /// Tells the relay something. [`Self::run`] then carries out what follows from it.
    pub fn tell<T>(&self, news: impl FnOnce(&mut Relay, Now) -> T) -> T {
        self.changed.notify_one();
        news(&mut self.relay.borrow_mut(), Now::read())
    }

    /// Keeps the links and does what the relay asks, until a link fails for good. Gives the exit code for that.
    ///
    /// `each_turn` must take the relay's notices. It runs before any request that follows from them is sent.
    pub async fn run(
        self: &Rc<Self>,
        settings: &Settings,
        identity: Rc<Identity>,
        mut each_turn: impl FnMut(&mut Relay, Now),
    ) -> u8 {
        let start = |(upper, master): (usize, &UpperMaster)| {
            let (hub, name) = (self.clone(), master.name.clone());
            let seen = self.seen_earlier.borrow().get(&name).copied();
            let on_event = move |event| hub.on_link_event(upper, &name, event);
            match self.role {
                Role::Daemon => Link::start(settings, master, identity.clone(), seen, on_event),
                Role::ReturnSender => Link::start_send_only(settings, master, identity.clone(), on_event),
            }
        };
        spawn_local(self.clone().ping_when_wanted());
        let links: Vec<_> = settings.uppers.iter().enumerate().map(start).collect();
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => self.relay.borrow_mut().tick(Now::read()),
                () = self.changed.notified() => {}
            }
            each_turn(&mut self.relay.borrow_mut(), Now::read());
            if let Some(code) = self.exit_code.get() {
                return code;
            }
            self.carry_out(&links);
        }
    }

    fn carry_out(self: &Rc<Self>, links: &[Link]) {
        let (mut relay, now) = (self.relay.borrow_mut(), Now::read());
        if let Some(job) = relay.next_publish(now) {
            let hub = self.clone();
            spawn_local(async move {
                hub.job_log.flush().await;
                let answer = hub.publisher.publish(&job).await;
                hub.tell(|relay, now| relay.on_published(answer, now));
            });
        }
        for lookup in relay.take_lookups() {
            spawn_local(lookups::answer(self.clone(), lookup));
        }
        for (upper, link) in links.iter().enumerate() {
            while let Some((ticket, request)) = relay.next_request(upper, now) {
                link.send(ticket, request);
            }
        }
    }

    async fn ping_when_wanted(self: Rc<Self>) {
        loop {
            sleep(PING_PAUSE).await;
            let is_wanted = self.relay().wants_lower_ping();
            if is_wanted && self.publisher.ping().await {
                self.tell(|relay, _| relay.on_lower_ping_answered());
            }
        }
    }

    fn on_link_event(&self, upper: usize, name: &str, event: LinkEvent) {
        self.tell(|relay, now| match event {
            LinkEvent::State(state, detail) => {
                relay.on_link(upper, state, detail, now);
                if state == LinkState::Connected && self.role == Role::Daemon {
                    relay.greet(upper, now);
                }
            }
            LinkEvent::Publication { load, missed, seen } => {
                let is_first = self.seen_earlier.borrow_mut().remove(name).is_some();
                if missed > 0 && !(is_first && self.was_replaced.get()) {
                    relay.on_missed_jobs(upper, missed, now);
                }
                seen.into_iter().for_each(|seen| self.job_log.note_seen(name, seen));
                relay.on_publication(upper, load, now);
            }
            LinkEvent::Refused(_) => relay.on_unverified(upper),
            LinkEvent::Outcome(ticket, outcome) => relay.on_outcome(upper, ticket, outcome, now),
            LinkEvent::Fatal(error) => {
                tracing::error!("Stopping: {error}");
                self.exit_code.set(Some(error.exit_code()));
            }
        });
    }
}
