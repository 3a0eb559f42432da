//! The daemon's handle on one upper master.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::context::{LinkContext, LinkEvent};
use super::identity::Identity;
use super::shared_session::SharedSession;
use super::sign_in::RequestPort;
use super::supervisor::Supervisor;
use super::{jobs, requests};
use crate::config::{Settings, Transport, UpperMaster};
use crate::salt::publication::{Inbox, Seen, Signatures};
use crate::salt::request::Request;

/// Publications that may wait for a sign-in. Further ones wait in the socket.
const HELD_PUBLICATIONS: usize = 256;

/// Signs in, subscribes, and keeps doing so until it is dropped. It needs a `LocalSet`.
pub struct Link {
    shared: Rc<LinkContext>,
    stop: CancellationToken,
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

    /// From now on it goes on trying after a refusal, even as the only link.
    pub fn never_give_up(&self) {
        self.shared.may_give_up.set(false);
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
        let shared = LinkContext {
            master: master.clone(),
            port: RequestPort::new(settings, master, identity),
            session: SharedSession::new(),
            inbox: Inbox::new(signatures, seen).into(),
            request_timeout: settings.relay.request_timeout,
            turns: Semaphore::new(at_once),
            abandon: RefCell::default(),
            has_delivered: Cell::new(false),
            may_give_up: Cell::new(settings.uppers.len() == 1),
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
