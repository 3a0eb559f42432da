//! A message about the inventory, signed with a relay's key. Any minion can fire any event, so the tag proves nothing.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::ask::VERSION;
use crate::config::Settings;
use crate::salt::crypto::{PrivateKey, PublicKey};
use crate::salt::msgpack::{Fields, MapBuilder, Pack};

/// The end of the tag `syndic/<id>/inventory`.
pub const PROOF_EVENT: &str = "inventory";

/// Signed ahead of the body, so that nothing else that is signed with the same key can pass for a proof.
const CONTEXT: &[u8] = b"syndic-relay inventory\n";

/// A packed map and its signature, both in base64, since returners write events as JSON.
#[derive(Clone)]
pub struct Proof {
    body: String,
    signature: String,
}

impl Proof {
    /// Says in the relay's name that `content` is its `page`, its `news`, or what came from `below`.
    pub(super) fn sign(
        kind: &str,
        content: impl Pack,
        settings: &Settings,
        key: &PrivateKey,
    ) -> io::Result<Self> {
        let mut body = MapBuilder::new();
        body.put("v", VERSION).put("relay", &settings.id).put("site", &settings.site).put(kind, content);
        let body = body.finish();
        let signature =
            key.sign(&[CONTEXT, &body].concat(), key.key_type().signing()).map_err(io::Error::other)?;
        Ok(Self { body: BASE64_STANDARD.encode(body), signature: BASE64_STANDARD.encode(signature) })
    }

    /// The body, if the relay with this id and key has signed it.
    pub(super) fn open(&self, relay: &str, key: &PublicKey) -> Option<Vec<u8>> {
        let (body, signature) =
            (BASE64_STANDARD.decode(&self.body).ok()?, BASE64_STANDARD.decode(&self.signature).ok()?);
        let is_signed = key.verifies(&[CONTEXT, &body].concat(), &signature, key.key_type().signing());
        (is_signed && Fields::scan(&body).ok()?.text("relay") == Some(relay)).then_some(body)
    }

    pub fn in_event(data: &Fields) -> Option<Self> {
        Some(Self { body: data.text("body")?.into(), signature: data.text("signature")?.into() })
    }

    pub fn event_data(&self) -> MapBuilder {
        let mut data = MapBuilder::new();
        data.put("body", &self.body).put("signature", &self.signature);
        data
    }

    pub fn bytes(&self) -> usize {
        self.body.len() + self.signature.len()
    }
}
