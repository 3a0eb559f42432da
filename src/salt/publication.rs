//! Opens a master's publications, and lets each through once.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::crypticle::Crypticle;
use super::msgpack::{Fields, Value};
use super::rsa::{Hash, PublicKey};
use super::signin::Session;

/// How long a key serves after it was replaced, for the publications that were already on their way.
const OLD_KEY_GRACE: Duration = Duration::from_secs(30);

/// At least this many publications without a serial are remembered, at about 40 bytes each.
const REMEMBERED: usize = 50_000;

/// The keys and the replay guard for one master. It outlives sign-ins and connections.
pub struct Inbox {
    require_signature: bool,
    master_key: Option<PublicKey>,
    current: Option<Guard>,
    replaced: Option<(Guard, Instant)>,
}

/// Why a publication is not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it is not a sealed job")]
    Malformed,
    #[error("it has no signature, and sign_pub_messages asks for one")]
    Unsigned,
    #[error("its signature is not the master's")]
    BadSignature,
    /// The first sign of a key rotation: sign in, then open it again.
    #[error("it is not sealed with the master's current key")]
    UnknownKey,
    #[error("it came before, or a later one did")]
    Replayed,
}

impl Inbox {
    pub fn new(require_signature: bool) -> Self {
        Self { require_signature, master_key: None, current: None, replaced: None }
    }

    /// Takes the keys of a sign-in. What was seen under an unchanged key stays seen.
    pub fn rekey(&mut self, session: &Session, now: Instant) {
        self.master_key = Some(session.master_key.clone());
        let is_granted = |guard: &Guard| guard.key == session.publications;
        if !self.current.as_ref().is_some_and(is_granted) {
            // Members of a cluster can disagree for a moment, so the replaced key may come back.
            let returned = self.replaced.take().map(|(guard, _)| guard).filter(is_granted);
            let guard = returned.unwrap_or_else(|| Guard::new(session.publications.clone()));
            self.replaced = self.current.replace(guard).map(|old| (old, now + OLD_KEY_GRACE));
        }
    }

    /// The packed load of a publication that is the master's and is new.
    pub fn open(&mut self, envelope: &[u8], now: Instant) -> Result<Vec<u8>, Refusal> {
        let envelope = Fields::scan(envelope).map_err(|_| Refusal::Malformed)?;
        let sealed = envelope.get("load").and_then(Value::as_bytes);
        let sealed = sealed.filter(|_| envelope.text("enc") == Some("aes")).ok_or(Refusal::Malformed)?;
        self.check_signature(&envelope, sealed)?;
        if let Some(opened) = self.current.as_mut().and_then(|guard| guard.open(sealed)) {
            // A master never goes back to a key, and a deleted minion still holds the old one.
            self.replaced.iter_mut().for_each(|(_, until)| *until = now);
            return opened;
        }
        let replaced = self.replaced.as_mut().filter(|(_, until)| now < *until);
        replaced.and_then(|(guard, _)| guard.open(sealed)).unwrap_or(Err(Refusal::UnknownKey))
    }

    fn check_signature(&self, envelope: &Fields, sealed: &[u8]) -> Result<(), Refusal> {
        let Some(signature) = envelope.get("sig") else {
            return if self.require_signature { Err(Refusal::Unsigned) } else { Ok(()) };
        };
        let hash = envelope.text("sig_algo").map_or(Some(Hash::Sha1), Hash::from_signing_name);
        match (&self.master_key, signature.as_bytes(), hash) {
            (Some(key), Some(signature), Some(hash)) if key.verifies(sealed, signature, hash) => Ok(()),
            _ => Err(Refusal::BadSignature),
        }
    }
}

/// One key, and what has been seen under it.
struct Guard {
    key: Rc<Crypticle>,
    last_serial: i64,
    /// A cluster sends no serial, so its publications are known by their random IVs: the newer, then the older.
    seen: [HashSet<[u8; 16]>; 2],
}

impl Guard {
    fn new(key: Rc<Crypticle>) -> Self {
        Self { key, last_serial: 0, seen: Default::default() }
    }

    /// None if the publication is under another key.
    fn open(&mut self, sealed: &[u8]) -> Option<Result<Vec<u8>, Refusal>> {
        let load = self.key.open(sealed)?;
        Some(self.admit(*sealed.first_chunk()?, &load).map(|()| load))
    }

    fn admit(&mut self, iv: [u8; 16], load: &[u8]) -> Result<(), Refusal> {
        match Fields::scan(load).map_err(|_| Refusal::Malformed)?.get("serial").map(Value::as_i64) {
            Some(None) => return Err(Refusal::Malformed),
            Some(Some(serial)) if serial > self.last_serial => self.last_serial = serial,
            None if !self.seen.iter().any(|seen| seen.contains(&iv)) => {
                if self.seen[0].len() == REMEMBERED {
                    self.seen[1] = std::mem::take(&mut self.seen[0]);
                }
                self.seen[0].insert(iv);
            }
            _ => return Err(Refusal::Replayed),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
