//! Opens a master's publications, and lets each through once.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::crypto::{Crypticle, PublicKey, SigningAlgorithm};
use super::msgpack::{Fields, Value};
use super::signin::Session;
use crate::choice::Choice;

/// How long a key serves after it was replaced, for the publications that were already on their way.
const OLD_KEY_GRACE: Duration = Duration::from_secs(30);

/// At least this many publications without a serial are remembered, at about 40 bytes each.
const REMEMBERED: usize = 50_000;

/// The keys and the replay guard for one master. It outlives sign-ins and connections, and its [`Seen`] outlives
/// the process.
pub struct Inbox {
    signatures: Signatures,
    has_signed: bool,
    /// From an earlier run, until the first sign-in.
    earlier: Option<Seen>,
    master_key: Option<PublicKey>,
    current: Option<Guard>,
    replaced: Option<(Guard, Instant)>,
}

/// When a publication must be signed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signatures {
    Always,
    /// Once the master has signed one. All of its minions can seal a job, but none can sign it.
    OnceSeen,
    Never,
}

/// What the next run must know of a master's publications. It is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    /// The [id](Crypticle::id) of the shared key.
    pub key: u64,
    /// The last serial under that key.
    pub serial: i64,
    pub has_signed: bool,
}

/// A publication that may run.
#[derive(Debug, PartialEq, Eq)]
pub struct Opened {
    pub load: Vec<u8>,
    /// How many the master has published since the last that came.
    pub missed: u64,
}

/// Why a publication is not run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it is not a sealed job")]
    Malformed,
    #[error("it has no signature, and sign_pub_messages asks for one")]
    Unsigned,
    #[error(
        "it has no signature, though this master has signed its jobs before; if sign_pub_messages was turned off \
         there on purpose, set `allow_unsigned_jobs: true` under syndic_relay"
    )]
    NoLongerSigned,
    #[error("its signature is not the master's")]
    BadSignature,
    #[error(
        "the master seems to have publish_signing_algorithm: {0:?}, which the relay does not know; upgrade it"
    )]
    UnknownAlgorithm(String),
    /// The first sign of a key rotation: sign in, then open it again.
    #[error("it is not sealed with the master's current key")]
    UnknownKey,
    #[error("it came before, or a later one did")]
    Replayed,
}

impl Inbox {
    pub fn new(signatures: Signatures, earlier: Option<Seen>) -> Self {
        let has_signed = signatures != Signatures::Never && earlier.is_some_and(|seen| seen.has_signed);
        Self { signatures, has_signed, earlier, master_key: None, current: None, replaced: None }
    }

    pub fn seen(&self) -> Option<Seen> {
        let guard = self.current.as_ref()?;
        Some(Seen { key: guard.key.id(), serial: guard.last_serial?, has_signed: self.has_signed })
    }

    /// Takes the keys of a sign-in. What was seen under an unchanged key stays seen.
    pub fn rekey(&mut self, session: &Session, now: Instant) {
        self.master_key = Some(session.master_key.clone());
        let is_granted = |guard: &Guard| guard.key == session.publications;
        if !self.current.as_ref().is_some_and(is_granted) {
            // Members of a cluster can disagree for a moment, so the replaced key may come back.
            let returned = self.replaced.take().map(|(guard, _)| guard).filter(is_granted);
            let last_serial = match self.earlier.take() {
                Some(seen) if seen.key == session.publications.id() => Some(seen.serial),
                // What a master published before the relay first met it was not missed.
                None if self.current.is_none() => None,
                _ => Some(0),
            };
            let guard = returned.unwrap_or_else(|| Guard::new(session.publications.clone(), last_serial));
            self.replaced = self.current.replace(guard).map(|old| (old, now + OLD_KEY_GRACE));
        }
        self.current.iter_mut().for_each(|guard| guard.expects_next = true);
    }

    /// Opens a publication that is the master's and is new.
    pub fn open(&mut self, envelope: &[u8], now: Instant) -> Result<Opened, Refusal> {
        let envelope = Fields::scan(envelope).map_err(|_| Refusal::Malformed)?;
        let sealed = envelope.get("load").and_then(Value::as_bytes);
        let (Some(sealed), Some("aes")) = (sealed, envelope.text("enc")) else {
            return Err(Refusal::Malformed);
        };
        if let Err(refusal) = self.check_signature(&envelope, sealed) {
            self.current.iter_mut().for_each(|guard| guard.refused += 1);
            return Err(refusal);
        }
        if let Some(opened) = self.current.as_mut().and_then(|guard| guard.open(sealed)) {
            // A master never goes back to a key, and a deleted minion still holds the old one.
            self.replaced.iter_mut().for_each(|(_, until)| *until = now);
            return opened;
        }
        let replaced = self.replaced.as_mut().filter(|(_, until)| now < *until);
        replaced.and_then(|(guard, _)| guard.open(sealed)).unwrap_or(Err(Refusal::UnknownKey))
    }

    fn check_signature(&mut self, envelope: &Fields, sealed: &[u8]) -> Result<(), Refusal> {
        let Some(signature) = envelope.get("sig") else {
            return match self.signatures {
                Signatures::Always => Err(Refusal::Unsigned),
                _ if self.has_signed => Err(Refusal::NoLongerSigned),
                _ => Ok(()),
            };
        };
        // The master's `publish_signing_algorithm` is its own affair, and need not be that of the sign-in.
        let name = envelope.text("sig_algo").unwrap_or(SigningAlgorithm::default().as_str());
        let algorithm = SigningAlgorithm::from_word(name)
            .ok_or_else(|| Refusal::UnknownAlgorithm(name.chars().take(64).collect()))?;
        match (&self.master_key, signature.as_bytes()) {
            (Some(key), Some(signature)) if key.verifies(sealed, signature, algorithm) => {
                self.has_signed = self.signatures != Signatures::Never;
                Ok(())
            }
            _ => Err(Refusal::BadSignature),
        }
    }
}

/// One key, and what has been seen under it.
struct Guard {
    key: Rc<Crypticle>,
    /// None until the first publication that the relay ever had from this master.
    last_serial: Option<i64>,
    /// Whether a jump in the serial means that jobs were missed. A master that serves several transports spends a
    /// serial on each, so that holds only after a sign-in or a step of one.
    expects_next: bool,
    /// Publications refused for their signature since the last that ran. They came, so they were not missed.
    refused: u64,
    /// A cluster sends no serial, so its publications are known by their random first bytes: the newer, then the older.
    seen: [HashSet<[u8; 16]>; 2],
}

impl Guard {
    fn new(key: Rc<Crypticle>, last_serial: Option<i64>) -> Self {
        Self { key, last_serial, expects_next: true, refused: 0, seen: Default::default() }
    }

    /// None if the publication is under another key.
    fn open(&mut self, sealed: &[u8]) -> Option<Result<Opened, Refusal>> {
        let load = self.key.open(sealed)?;
        Some(self.admit(*sealed.first_chunk()?, &load).map(|missed| Opened { load, missed }))
    }

    /// Gives how many publications were missed before this one.
    fn admit(&mut self, start: [u8; 16], load: &[u8]) -> Result<u64, Refusal> {
        match Fields::scan(load).map_err(|_| Refusal::Malformed)?.get("serial").map(Value::as_i64) {
            Some(None) => Err(Refusal::Malformed),
            Some(Some(serial)) if serial > self.last_serial.unwrap_or(0) => {
                let skipped = self.last_serial.replace(serial).map_or(0, |last| serial.abs_diff(last) - 1);
                let missed = skipped.saturating_sub(std::mem::take(&mut self.refused));
                let is_telling = std::mem::replace(&mut self.expects_next, missed == 0);
                Ok(if is_telling { missed } else { 0 })
            }
            None if !self.seen.iter().any(|seen| seen.contains(&start)) => {
                if self.seen[0].len() == REMEMBERED {
                    self.seen[1] = std::mem::take(&mut self.seen[0]);
                }
                self.seen[0].insert(start);
                self.last_serial.get_or_insert(0);
                Ok(0)
            }
            _ => Err(Refusal::Replayed),
        }
    }
}

#[cfg(test)]
mod tests;
