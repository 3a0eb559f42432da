//! One sign-in, from the request to the verdict on the master's key.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use super::{Identity, LinkError, Pins, fingerprint};
use crate::config::{HashType, Settings, UpperMaster};
use crate::salt::signin::{Answer, Denial, Session, SignIn};
use crate::transport::{Endpoint, Pool};

/// The request port of one upper master, with what it takes to get in.
pub struct Doorway {
    pub pins: Pins,
    pub(super) pool: Pool,
    pub(super) identity: Rc<Identity>,
    hash_type: HashType,
}

impl Doorway {
    pub fn new(settings: &Settings, master: &UpperMaster, identity: Rc<Identity>) -> Self {
        let pool = Pool::new(Endpoint::upper(&settings.link, master));
        Self { pins: Pins::new(settings, master), pool, identity, hash_type: settings.link.hash_type }
    }

    /// Gives the session of a trusted master, and whether its key is yet to be pinned. It writes nothing.
    pub async fn sign_in(&self, limit: Duration) -> Result<(Session, bool), LinkError> {
        let attempt = SignIn::new(&self.identity.credentials);
        let reply = self.pool.lease().await?.exchange(attempt.request(), limit).await;
        let failed = |error: io::Error| io::Error::new(error.kind(), format!("the sign-in failed: {error}"));
        match attempt.read(&reply.map_err(|failure| failed(failure.into()))?)? {
            Answer::Accepted(session) => self.pins.judge(&session).map(|is_new| (session, is_new)),
            Answer::Denied(denial, signed) => {
                self.pins.check_denial(&signed)?;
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
}

/// `text` as one word of a command that can be pasted into a shell.
fn shell_word(text: &str) -> String {
    match text.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-@:".contains(letter)) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
