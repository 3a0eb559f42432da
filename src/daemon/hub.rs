//! Joins the relay's logic to the upper links, the lower master's request port and its job cache.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;

use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::MissedTickBehavior;

use super::lookups;
use crate::config::Settings;
use crate::lower::job_cache::{JobCache, Unreadable};
use crate::lower::publisher::Publisher;
use crate::relay::{MAX_UPPERS, Relay, TICK};
use crate::salt::time::Now;
use crate::status::LinkState;
use crate::upper::{Identity, Link, LinkEvent, max_request_bytes};

/// The [`Relay`] as tasks share it. They all run on one thread, and none holds it across an `await`.
pub struct Hub {
    pub cache: Result<JobCache, Unreadable>,
    relay: RefCell<Relay>,
    publisher: Publisher,
    changed: Notify,
    exit_code: Cell<Option<u8>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Daemon,
    /// Only sends: it takes no jobs and fires no start events, so it can run beside the daemon.
    Courier,
}

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error("syndic_master names {0} masters, and the limit is {MAX_UPPERS}")]
    TooManyUppers(usize),
    #[error("cannot get random bytes: {0}")]
    Random(#[from] openssl::error::ErrorStack),
}

impl Hub {
    pub fn new(settings: &Settings) -> Result<Rc<Self>, HubError> {
        if settings.uppers.len() > MAX_UPPERS {
            return Err(HubError::TooManyUppers(settings.uppers.len()));
        }
        let mut seed = [0; 8];
        openssl::rand::rand_bytes(&mut seed)?;
        let request_bytes = max_request_bytes(settings.link.transport);
        Ok(Rc::new(Self {
            cache: JobCache::open(&settings.lower),
            relay: Relay::new(settings, request_bytes, u64::from_le_bytes(seed), Now::read()).into(),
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
        role: Role,
        mut each_turn: impl FnMut(&mut Relay, Now),
    ) -> u8 {
        let start = |(upper, master)| {
            let hub = self.clone();
            let on_event = move |event| hub.on_link_event(upper, event, role);
            match role {
                Role::Daemon => Link::start(settings, master, identity.clone(), on_event),
                Role::Courier => Link::start_send_only(settings, master, identity.clone(), on_event),
            }
        };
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

    fn on_link_event(&self, upper: usize, event: LinkEvent, role: Role) {
        self.tell(|relay, now| match event {
            LinkEvent::State(state, detail) => {
                relay.on_link(upper, state, detail, now);
                if state == LinkState::Connected && role == Role::Daemon {
                    relay.greet(upper, now);
                }
            }
            LinkEvent::Publication(load) => relay.on_publication(upper, load, now),
            LinkEvent::Refused(_) => relay.on_unverified(upper),
            LinkEvent::Outcome(ticket, outcome) => relay.on_outcome(upper, ticket, outcome, now),
            LinkEvent::Fatal(error) => {
                tracing::error!("Stopping: {error}");
                self.exit_code.set(Some(error.exit_code()));
            }
        });
    }
}
