//! The life of a link: sign in, subscribe, serve, and start again.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_util::sync::DropGuard;

use super::context::{LinkContext, LinkEvent};
use super::error::LinkError;
use super::pins::fingerprint;
use crate::backoff::Backoff;
use crate::config::{LinkSettings, Settings};
use crate::salt::signin::Session;
use crate::status::LinkState;
use crate::transport::{Endpoint, Subscription};

/// The least pause between two tries, so that a setting of 0 cannot make a link spin.
const LEAST_PAUSE: Duration = Duration::from_millis(50);

/// A link that lasted this long was sound, so the pauses start small again.
const STABLE: Duration = Duration::from_secs(10);

/// The time allowed for a sign-in doubles up to this, since asking a busy master again only adds to its load.
const LONGEST_SIGN_IN: Duration = Duration::from_secs(60);

/// After a silence, the time that a master which answers again has for the requests from before. One that was only
/// frozen answers them, and nothing is sent twice.
const LATE_REPLY_GRACE: Duration = Duration::from_secs(20);

/// How often a sign-in for new keys may fail outright before the link counts as lost.
const RENEWAL_TRIES: u32 = 3;

/// The task that keeps one link signed in and subscribed, and reports each change of its state.
pub struct Supervisor {
    link: Rc<LinkContext>,
    settings: LinkSettings,
    /// None on a link that only sends.
    publications: Option<mpsc::Sender<Bytes>>,
    /// The time allowed for a sign-in, which grows with each that runs out of it.
    sign_in_limit: Backoff,
    /// Dropping these gives up on the requests that were in flight at a silence.
    stranded: Vec<DropGuard>,
    reported: Option<(LinkState, String)>,
}

impl Supervisor {
    pub fn new(
        settings: &Settings,
        link: Rc<LinkContext>,
        publications: Option<mpsc::Sender<Bytes>>,
    ) -> Self {
        Self {
            link,
            settings: settings.link.clone(),
            publications,
            sign_in_limit: Backoff::new(settings.link.auth_timeout, LONGEST_SIGN_IN),
            stranded: Vec::new(),
            reported: None,
        }
    }

    pub async fn run(mut self) {
        let mut reconnect = self.backoff();
        let mut acceptance = Backoff::new(
            self.settings.acceptance_wait_time.max(LEAST_PAUSE),
            self.settings.acceptance_wait_time_max,
        );
        loop {
            let error = match self.connect().await {
                Err(error) => error,
                Ok((session, subscription)) => {
                    let since = Instant::now();
                    let error = self.serve(session, subscription).await;
                    acceptance.reset();
                    if since.elapsed() >= STABLE {
                        reconnect.reset();
                    }
                    error
                }
            };
            self.link.session.revoke();
            self.link.port.pool.clear();
            if self.is_fatal(&error) {
                (self.link.on_event)(LinkEvent::State(error.state(), error.to_string()));
                return (self.link.on_event)(LinkEvent::Fatal(error));
            }
            self.report(error.state(), error.to_string());
            let backoff =
                if error.state() == LinkState::Connecting { &mut reconnect } else { &mut acceptance };
            sleep(backoff.pause()).await;
        }
    }

    async fn connect(&mut self) -> Result<(Rc<Session>, Option<Subscription>), LinkError> {
        let session = self.sign_in().await?;
        if self.publications.is_none() {
            return Ok((session, None));
        }
        let publisher = Endpoint::publisher(&self.settings, &self.link.master, session.publish_port);
        let introduction = self.link.port.identity.credentials.introduction(&session);
        let subscription =
            Subscription::open(&publisher, self.settings.zmq_filtering, Some(introduction)).await?;
        Ok((session, Some(subscription)))
    }

    /// Runs a link that is up, and gives the reason why it no longer is.
    async fn serve(&mut self, session: Rc<Session>, subscription: Option<Subscription>) -> LinkError {
        self.link.session.grant(session.clone());
        self.report(LinkState::Connected, String::new());
        let stranded = std::mem::take(&mut self.stranded);
        tokio::task::spawn_local(async move {
            sleep(LATE_REPLY_GRACE).await;
            drop(stranded);
        });
        let error = tokio::select! {
            error = listen(subscription.zip(self.publications.clone())) => error,
            error = self.renew_on_demand(session) => error,
        };
        if error.is_timeout() {
            self.stranded.push(self.link.abandon.take().drop_guard());
        }
        error
    }

    async fn renew_on_demand(&mut self, mut session: Rc<Session>) -> LinkError {
        let mut futile = self.backoff();
        let mut earliest = Instant::now();
        loop {
            self.link.session.sign_in_asked_for().await;
            if self.link.has_delivered.take() {
                futile.reset();
            } else {
                tokio::time::sleep_until(earliest).await;
            }
            let fresh = match self.renew().await {
                Ok(fresh) => fresh,
                Err(error) => return error,
            };
            // Sign-ins that change nothing are spaced out, or a stream of junk could keep the master busy.
            if fresh.requests == session.requests && fresh.publications == session.publications {
                earliest = Instant::now() + futile.pause();
            } else {
                futile.reset();
                tracing::info!("Upper master {} has rotated its keys", self.link.master.name);
            }
            session = fresh;
            self.link.session.grant(session.clone());
        }
    }

    /// Signs in while the subscription stays up. A slow master is waited for as long as a request would be.
    async fn renew(&mut self) -> Result<Rc<Session>, LinkError> {
        let (since, mut backoff, mut failures) = (Instant::now(), self.backoff(), 0);
        loop {
            let error = match self.sign_in().await {
                Err(error) if error.state() == LinkState::Connecting => error,
                verdict => return verdict,
            };
            failures += u32::from(!error.is_timeout());
            if failures == RENEWAL_TRIES || since.elapsed() >= self.link.request_timeout {
                return Err(error);
            }
            sleep(backoff.pause()).await;
        }
    }

    async fn sign_in(&mut self) -> Result<Rc<Session>, LinkError> {
        let LinkContext { port, master, inbox, .. } = &*self.link;
        let verdict = port.sign_in(self.sign_in_limit.pause()).await;
        if !verdict.as_ref().is_err_and(LinkError::is_timeout) {
            self.sign_in_limit.reset();
        }
        let (session, is_new) = verdict?;
        if is_new {
            let file = port.pin(&session).await?;
            let finger = fingerprint(&session.master_key, self.settings.hash_type);
            tracing::info!("Pinned the key of upper master {} in {}: {finger}", master.name, file.display());
        }
        inbox.borrow_mut().rekey(&session, std::time::Instant::now());
        Ok(Rc::new(session))
    }

    fn is_fatal(&self, error: &LinkError) -> bool {
        self.link.may_give_up.get()
            && match error {
                LinkError::Rejected { .. } => !self.settings.rejected_retry,
                error => matches!(error, LinkError::WrongFinger { .. }),
            }
    }

    fn report(&mut self, state: LinkState, detail: String) {
        let news = (state, detail.clone());
        if self.reported.replace(news.clone()) == Some(news) {
            return;
        }
        let name = &self.link.master.name;
        match state {
            LinkState::Connected => tracing::info!("Connected to upper master {name}"),
            LinkState::Rejected => tracing::error!("Upper master {name}: {detail}"),
            LinkState::Connecting | LinkState::Pending => tracing::warn!("Upper master {name}: {detail}"),
        }
        (self.link.on_event)(LinkEvent::State(state, detail));
    }

    fn backoff(&self) -> Backoff {
        let LinkSettings { recon_default, recon_max, recon_randomize, .. } = self.settings;
        Backoff::new(recon_default.max(LEAST_PAUSE), recon_max).with_jitter(recon_randomize)
    }
}

/// Passes publications on until the subscription fails.
async fn listen(route: Option<(Subscription, mpsc::Sender<Bytes>)>) -> LinkError {
    let Some((mut subscription, publications)) = route else { return std::future::pending().await };
    loop {
        match subscription.next().await {
            Ok(envelope) => _ = publications.send(envelope).await,
            Err(error) => {
                return std::io::Error::new(error.kind(), format!("lost the subscription: {error}")).into();
            }
        }
    }
}
