//! The steps that need files or the relay's key, and so are taken away from the relay's thread.

use std::io;
use std::sync::Arc;

use super::ask::Ask;
use super::page::page;
use super::proof::Proof;
use super::roster::Roster;
use crate::config::Settings;
use crate::lower::minion_files::MinionFiles;
use crate::salt::crypto::{PrivateKey, PublicKey};
use crate::salt::ids::MinionId;
use crate::salt::msgpack::{Bin, MapBuilder};

/// One such step.
pub enum InventoryTask {
    Rescan(Arc<Roster>),
    Answer(Arc<Roster>, Ask),
    /// Sign a map as the content of this kind.
    Sign(&'static str, MapBuilder),
    /// Check what a relay below has signed, and sign for it.
    Vouch(MinionId, Proof),
}

/// What a step gave.
pub enum InventoryOutcome {
    Rescanned(Roster),
    Signed(Proof),
}

impl InventoryTask {
    /// It blocks.
    pub fn run(self, settings: &Settings, key: &PrivateKey) -> io::Result<InventoryOutcome> {
        let signed = match self {
            Self::Rescan(roster) => return roster.rescanned(settings).map(InventoryOutcome::Rescanned),
            Self::Answer(roster, ask) => Proof::sign("page", page(&roster, &ask, settings)?, settings, key),
            Self::Sign(kind, content) => Proof::sign(kind, content, settings, key),
            Self::Vouch(relay, proof) => {
                Proof::sign("below", Bin(&check(&relay, &proof, settings)?), settings, key)
            }
        };
        signed.map(InventoryOutcome::Signed)
    }
}

fn check(relay: &MinionId, proof: &Proof, settings: &Settings) -> io::Result<Vec<u8>> {
    let key = MinionFiles::open(&settings.lower)?.key(relay.as_str())?;
    let key = key.and_then(|pem| PublicKey::from_pem(&pem).ok());
    let body = key.and_then(|key| proof.open(relay.as_str(), &key));
    body.ok_or_else(|| {
        io::Error::other(format!("it is not signed with the key that is accepted for {relay}"))
    })
}
