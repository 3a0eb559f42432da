//! One sign-in, from the request to the verdict on the master's key.

use std::cell::Cell;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use super::error::LinkError;
use super::identity::Identity;
use super::pins::{Pins, fingerprint};
use crate::config::{HashType, Settings, UpperMaster};
use crate::process::disk;
use crate::salt::crypto::nonce;
use crate::salt::inquiry::{Disagreement, Inquiry};
use crate::salt::request::{Reply, Request};
use crate::salt::signin::{Answer, Credentials, Denial, Session, SignIn};
use crate::transport::{Endpoint, Pool};

/// The request port of one upper master, with what it takes to get in.
pub struct RequestPort {
    pins: Arc<Pins>,
    pub(super) pool: Pool,
    pub(super) identity: Rc<Identity>,
    hash_type: HashType,
    /// What the last inquiry into the master's algorithms found.
    disagreement: Cell<Option<Disagreement>>,
}

impl RequestPort {
    pub fn new(settings: &Settings, master: &UpperMaster, identity: Rc<Identity>) -> Self {
        let pool = Pool::new(Endpoint::upper(&settings.link, master));
        Self {
            pins: Pins::new(settings, master).into(),
            pool,
            identity,
            hash_type: settings.link.hash_type,
            disagreement: Cell::default(),
        }
    }

    /// Gives the session of a trusted master, and whether its key is yet to be pinned. It writes nothing.
    pub async fn sign_in(&self, limit: Duration) -> Result<(Session, bool), LinkError> {
        // An older master answers nothing to an algorithm that it lacks, and the worker that had it answers no more.
        let agrees = self.disagreement.get().is_some_and(|found| !found.is_real());
        if self.identity.credentials.suite.needs_3008_7() && !agrees {
            self.check_algorithms(limit).await?;
        }
        let attempt = SignIn::new(&self.identity.credentials).map_err(io::Error::other)?;
        let reply =
            self.exchange(attempt.request(), limit).await.inspect_err(|_| self.disagreement.set(None))?;
        let answer = attempt.read(&reply);
        if answer.as_ref().is_err_and(|error| error.may_come_of(self.identity.credentials.suite)) {
            self.check_algorithms(limit).await?;
        }
        match answer? {
            Answer::Accepted(session) => {
                let (key, endorsement) = (session.master_key.clone(), session.endorsement.clone());
                let is_new = self.with_pins(move |pins| pins.judge(&key, endorsement.as_ref())).await?;
                Ok((session, is_new))
            }
            Answer::Denied(denial, signed) => {
                self.with_pins(move |pins| pins.check_denial(&signed)).await?;
                let id = shell_word(&self.identity.credentials.id);
                Err(match denial {
                    Denial::Pending => LinkError::Pending {
                        id,
                        finger: fingerprint(&self.identity.public_key, self.hash_type),
                    },
                    Denial::Rejected => LinkError::Rejected { id },
                    Denial::Full => LinkError::Full,
                })
            }
        }
    }

    async fn exchange(&self, request: Vec<u8>, limit: Duration) -> io::Result<Bytes> {
        let reply = self.pool.lease().await?.exchange(request, limit).await.map_err(io::Error::from);
        reply.map_err(|error| io::Error::new(error.kind(), format!("the sign-in failed: {error}")))
    }

    /// Fails if the master has other algorithms than the relay, and names them.
    async fn check_algorithms(&self, limit: Duration) -> Result<(), LinkError> {
        let Credentials { id, suite, .. } = &self.identity.credentials;
        let mut inquiry = Inquiry::new(id, *suite, self.disagreement.get());
        loop {
            if let Some(found) = inquiry.read(&self.exchange(inquiry.question(), limit).await?) {
                self.disagreement.set(Some(found));
                return if found.is_real() { Err(LinkError::Algorithms(found)) } else { Ok(()) };
            }
        }
    }

    /// Pins the key of a session, and gives the file that holds it.
    pub async fn pin(&self, session: &Session) -> Result<PathBuf, LinkError> {
        let key = session.master_key.clone();
        self.with_pins(move |pins| Ok(pins.pin(&key)?.into())).await
    }

    async fn with_pins<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Pins) -> Result<T, LinkError> + Send + 'static,
    ) -> Result<T, LinkError> {
        let pins = self.pins.clone();
        disk::KEY_FILES.run(move || Ok(work(&pins))).await?
    }

    /// Sends one request, once, and gives the master's reply.
    pub async fn send(&self, request: &Request, session: &Session, limit: Duration) -> io::Result<Reply> {
        let (key, nonce) = (&session.requests, nonce());
        let sealed = request.seal(&self.identity.credentials, key, &nonce, SystemTime::now());
        let reply = self.pool.lease().await?.exchange(sealed, limit).await?;
        Ok(Reply::read(&reply, key, &nonce))
    }
}

/// `text` as one word of a command that can be pasted into a shell.
fn shell_word(text: &str) -> String {
    match text.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-@:".contains(letter)) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
