//! One sign-in, from the request to the verdict on the master's key.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::error::LinkError;
use super::identity::Identity;
use super::pins::{Pins, fingerprint};
use crate::config::{HashType, Settings, UpperMaster};
use crate::process::disk;
use crate::salt::crypticle::nonce;
use crate::salt::request::{Reply, Request};
use crate::salt::signin::{Answer, Denial, Session, SignIn};
use crate::transport::{Endpoint, Pool};

/// The request port of one upper master, with what it takes to get in.
pub struct RequestPort {
    pins: Arc<Pins>,
    pub(super) pool: Pool,
    pub(super) identity: Rc<Identity>,
    hash_type: HashType,
}

impl RequestPort {
    pub fn new(settings: &Settings, master: &UpperMaster, identity: Rc<Identity>) -> Self {
        let pool = Pool::new(Endpoint::upper(&settings.link, master));
        Self { pins: Pins::new(settings, master).into(), pool, identity, hash_type: settings.link.hash_type }
    }

    /// Gives the session of a trusted master, and whether its key is yet to be pinned. It writes nothing.
    pub async fn sign_in(&self, limit: Duration) -> Result<(Session, bool), LinkError> {
        let attempt = SignIn::new(&self.identity.credentials);
        let reply = self.pool.lease().await?.exchange(attempt.request(), limit).await;
        let failed = |error: io::Error| io::Error::new(error.kind(), format!("the sign-in failed: {error}"));
        match attempt.read(&reply.map_err(|failure| failed(failure.into()))?)? {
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
