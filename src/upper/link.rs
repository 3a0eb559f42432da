//! The daemon's handle on one upper master.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::access::Access;
use super::supervisor::Supervisor;
use super::{Doorway, Identity, LinkError, jobs, requests};
use crate::config::{Settings, Transport, UpperMaster};
use crate::salt::publication::{Inbox, Refusal, Seen, Signatures};
use crate::salt::request::{Outcome, Request};
use crate::status::LinkState;

/// Publications that may wait for a sign-in. Further ones wait in the socket.
const HELD_PUBLICATIONS: usize = 256;

/// Signs in, subscribes, and keeps doing so until it is dropped. It needs a `LocalSet`.
pub struct Link {
    shared: Rc<Shared>,
    stop: CancellationToken,
}

/// What a link tells its owner. It logs each change of state and each refusal itself.
#[derive(Debug)]
pub enum LinkEvent {
    /// The state has changed, or the reason for it has. A sign-in for a rotated key changes neither.
    State(LinkState, String),
    /// The packed load of a job that is verified and was not seen before. `missed` counts those that should have
    /// come before it, and `seen` is for the next run's [`Link::start`].
    Publication {
        load: Bytes,
        missed: u64,
        seen: Option<Seen>,
    },
    /// A publication that must not run.
    Refused(Refusal),
    Outcome(u64, Outcome),
    /// The only upper master rejected our key or failed `syndic_finger`. The link has stopped.
    Fatal(LinkError),
}

/// What the tasks of a link have in common.
pub(super) struct Shared {
    pub master: UpperMaster,
    pub doorway: Doorway,
    pub access: Access,
    pub inbox: RefCell<Inbox>,
    pub request_timeout: Duration,
    /// Over `ws`, requests take turns: a 3008 master's worker pools mix up the replies to simultaneous ones.
    pub turns: Semaphore,
    /// Cancelled to give up on the requests that were in flight when the link fell silent.
    pub era: RefCell<CancellationToken>,
    /// Set by each request that the master handled. It shows that the last sign-in was of use.
    pub has_delivered: Cell<bool>,
    pub on_event: Box<dyn Fn(LinkEvent)>,
}

impl Link {
    pub fn start(
        settings: &Settings,
        master: &UpperMaster,
        identity: Rc<Identity>,
        seen: Option<Seen>,
        on_event: impl Fn(LinkEvent) + 'static,
    ) -> Self {
        let link = Self::new(settings, master, identity, seen, Box::new(on_event));
        let (sender, publications) = mpsc::channel(HELD_PUBLICATIONS);
        link.spawn(jobs::open_each(link.shared.clone(), publications));
        link.spawn(Supervisor::new(settings, link.shared.clone(), Some(sender)).run());
        link
    }

    /// Starts a link that takes no jobs, and so can run beside the daemon's.
    pub fn start_send_only(
        settings: &Settings,
        master: &UpperMaster,
        identity: Rc<Identity>,
        on_event: impl Fn(LinkEvent) + 'static,
    ) -> Self {
        let mut settings = settings.clone();
        // The daemon may be holding that port.
        settings.link.source_ret_port = None;
        let link = Self::new(&settings, master, identity, None, Box::new(on_event));
        link.spawn(Supervisor::new(&settings, link.shared.clone(), None).run());
        link
    }

    /// Sends a request beside those in flight. Exactly one [`LinkEvent::Outcome`] follows, after this call.
    pub fn send(&self, ticket: u64, request: Request) {
        let shared = self.shared.clone();
        self.spawn(async move {
            let outcome = requests::deliver(&shared, request).await;
            (shared.on_event)(LinkEvent::Outcome(ticket, outcome));
        });
    }

    fn new(
        settings: &Settings,
        master: &UpperMaster,
        identity: Rc<Identity>,
        seen: Option<Seen>,
        on_event: Box<dyn Fn(LinkEvent)>,
    ) -> Self {
        let signatures = match (settings.link.sign_pub_messages, settings.relay.allow_unsigned_jobs) {
            (true, _) => Signatures::Always,
            (false, false) => Signatures::OnceSeen,
            (false, true) => Signatures::Never,
        };
        let at_once = if settings.link.transport == Transport::Ws { 1 } else { Semaphore::MAX_PERMITS };
        let shared = Shared {
            master: master.clone(),
            doorway: Doorway::new(settings, master, identity),
            access: Access::new(),
            inbox: Inbox::new(signatures, seen).into(),
            request_timeout: settings.relay.request_timeout,
            turns: Semaphore::new(at_once),
            era: RefCell::default(),
            has_delivered: Cell::new(false),
            on_event,
        };
        Self { shared: Rc::new(shared), stop: CancellationToken::new() }
    }

    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        tokio::task::spawn_local(self.stop.clone().run_until_cancelled_owned(task));
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
